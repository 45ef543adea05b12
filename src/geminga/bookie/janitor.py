"""Keeps a bookie's disk in order: measures it, saves indexes, and frees what is not wanted."""

import asyncio
from contextlib import aclosing, suppress

from geminga.bookie.commits import COMMIT_OVERHEAD_BYTES_MAX, RUN_OVERHEAD_BYTES
from geminga.bookie.segment import Segment
from geminga.bookie.storage import COMMIT_RUNS_MAX, Storage
from geminga.errors import UnavailableError
from geminga.runtime.tasks import Tasks, wait_for_wakeup
from geminga.wire.run import Run

MEASURE_INTERVAL_S = 1.0
RETRY_INTERVAL_S = 10.0
MOVE_BYTES = 1 << 20
MOVE_RUNS_WHEN_BUSY = 64  # Writers wait while the index takes in a move, run by run.
# The share of a segment that compacting it must free.
GAIN_MIN = 0.5
GAIN_MIN_WHEN_SHORT = 0.1


class Janitor:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._log = storage.log
        self._disk = storage.disk
        self._compaction_due = asyncio.Event()
        self._compacting = asyncio.Lock()
        self._saved_damage_reports = storage.index.damage_reports
        self._tasks = Tasks()

    async def start(self) -> None:
        self._storage.untidy.set()
        self._tasks.spawn(self._keep_tidying())
        self._tasks.spawn(self._keep_compacting())

    async def close(self) -> None:
        await self._tasks.close()

    async def compact(self, gain_min: float) -> None:
        """Returns when no segment is worth it, or can be moved in the space that is left."""
        async with self._compacting:
            await self._storage.remove_unused()
            await self._measure()
            gains = [(self._gain(segment), segment.number) for segment in self._log.sealed()]
            for gain, number in sorted(gains, reverse=True):
                segment = self._log.segments.get(number)
                if gain >= gain_min and segment and self._can_empty(segment):
                    await self._empty(segment)
                    await self._storage.remove_unused()
                    await self._measure()
                    self._storage.counters.compacted_segments += 1

    async def _keep_tidying(self) -> None:
        storage = self._storage
        while True:
            was_short, untidy = self._disk.short, storage.untidy.is_set()
            storage.untidy.clear()
            with suppress(UnavailableError):
                await self._measure()
                if self._disk.failure:
                    return
                if untidy or (self._disk.short and not was_short):
                    self._compaction_due.set()
                await self._save_what_is_new()
            with suppress(TimeoutError):
                async with asyncio.timeout(MEASURE_INTERVAL_S):
                    await storage.untidy.wait()

    async def _measure(self) -> None:
        with self._disk.explained():
            await self._disk.measure()

    async def _save_what_is_new(self) -> None:
        with self._disk.explained():
            await self._disk.tend_ballast()
            if not self._disk.full:  # Indexes can wait: a start would scan those segments.
                await self._log.save_indexes()
        if self._saved_damage_reports != (reports := self._storage.index.damage_reports):
            await self._storage.checkpoint()
            self._saved_damage_reports = reports

    async def _keep_compacting(self) -> None:
        while True:
            await wait_for_wakeup(self._compaction_due, RETRY_INTERVAL_S)
            try:
                await self.compact(GAIN_MIN_WHEN_SHORT if self._disk.short else GAIN_MIN)
            except UnavailableError:
                await asyncio.sleep(MEASURE_INTERVAL_S)

    def _moved_bytes(self, segment: Segment) -> float:
        """What its wanted runs would take at the end of the log."""
        size_bytes = self._storage.index.usage[segment.number].size_bytes
        runs = segment.run_count * size_bytes / max(1, segment.run_bytes)
        commits = 1 + size_bytes // MOVE_BYTES + runs // COMMIT_RUNS_MAX
        return size_bytes + runs * RUN_OVERHEAD_BYTES + commits * COMMIT_OVERHEAD_BYTES_MAX

    def _gain(self, segment: Segment) -> float:
        return 1 - self._moved_bytes(segment) / max(1, segment.end)

    def _can_empty(self, segment: Segment) -> bool:
        """Flawed runs stay where they are until healed or dropped: they may yet read back."""
        flawed = self._storage.index.usage[segment.number].flawed_entries
        needed_bytes = self._moved_bytes(segment) + 2 * COMMIT_OVERHEAD_BYTES_MAX
        return not flawed and needed_bytes <= self._disk.free_bytes

    async def _empty(self, segment: Segment) -> None:
        loop = asyncio.get_running_loop()
        runs: list[Run] = []
        size_bytes = 0
        async with aclosing(self._storage.reader.walk(segment)) as walk:
            began_s = loop.time()
            async for more in walk:
                # It takes half the disk's time at most, unless writers need the space more.
                yielding = self._storage.busy and not self._disk.short
                runs_max = MOVE_RUNS_WHEN_BUSY if yielding else COMMIT_RUNS_MAX
                for run in more:
                    runs.append(run)
                    size_bytes += len(run.data)
                    if size_bytes >= MOVE_BYTES or len(runs) >= runs_max:
                        await self._storage.move(segment, runs)
                        runs, size_bytes = [], 0
                await asyncio.sleep(loop.time() - began_s if yielding else 0)
                began_s = loop.time()
        await self._storage.move(segment, runs)
