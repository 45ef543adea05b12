"""Group commit. Everything is written, and answered, in the order in which it was asked for.

Two tasks take turns, so that a busy disk finds its next commit ready when it ends one.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from geminga.bookie.batch import Batch, Refusals, Write
from geminga.bookie.channel import CALL_TIMEOUT_S
from geminga.bookie.commits import RUN_OVERHEAD_BYTES
from geminga.bookie.drop_orders import DropOrder
from geminga.bookie.errors import DifferentBytesError, FencedError, ReadOnlyError
from geminga.bookie.index import Stretch
from geminga.bookie.reader import Reader
from geminga.bookie.segment import Segment
from geminga.bookie.segment_log import SegmentLog
from geminga.bookie.space import DiskState
from geminga.errors import GemingaError, UnavailableError
from geminga.runtime.tasks import Tasks
from geminga.wire.bookie_messages import NO_LEDGER
from geminga.wire.run import Run

COMMIT_BYTES_ENOUGH = 3 << 19
COMMIT_BYTES_MAX = 4 << 20
COMMIT_RUNS_MAX = 4096
BUSY_FOR_S = 1.0  # After a writer's add, background work yields for so long.
CLOSE_TIMEOUT_S = 10.0
STALLED_AFTER_S = CALL_TIMEOUT_S  # By then its client has given up on a write, and sends it anew.
SEALING_GAIN_BYTES_MIN = 64 << 10


@dataclass(slots=True)
class Counters:
    added_runs: int = 0
    added_entries: int = 0
    written_bytes: int = 0
    read_bytes: int = 0
    commits: int = 0
    commit_seconds: float = 0.0
    recent_commit_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=1024))
    pulled_bytes: int = 0
    compacted_segments: int = 0
    scrubbed_bytes: int = 0
    scrubs: int = 0


class _Chore(NamedTuple):
    work: Callable[[], Awaitable[None]]
    outcome: asyncio.Future[GemingaError | None]


class Storage:
    """Each connection bounds what it queues here. Clients that come back on new ones are held
    off by refusing every write while an earlier one is overdue."""

    def __init__(self, segment_log: SegmentLog, disk: DiskState, reader: Reader) -> None:
        self.log = segment_log
        self.index = segment_log.index
        self.disk = disk
        self.reader = reader
        self.counters = Counters()
        self.untidy = asyncio.Event()  # Set when a segment was sealed or something was dropped.
        self.operator_refusal: ReadOnlyError | None = None
        self._loop = asyncio.get_running_loop()
        self._writes: deque[Write] = deque()
        self._queued_bytes = 0
        self._committing: deque[Batch] = deque()
        self._occupied = False  # With a chore, or with putting a batch together.
        self._segment_bytes = 0  # By which the latest batch was split: a disk may grow meanwhile.
        self._chores: deque[_Chore] = deque()
        self._unsynced_fences: set[int] = set()
        self._wakeup = asyncio.Event()
        self._added_at_s = -BUSY_FOR_S
        self._closed = False
        self._tasks = Tasks()

    async def start(self) -> None:
        self._tasks.spawn(self._keep_writing())
        self._tasks.spawn(self._keep_writing())
        with suppress(ReadOnlyError):  # A full disk still serves, and can still be freed.
            await self._do(self.log.checkpoint)

    async def close(self) -> None:
        """Leaves every segment sealed and indexed if the disk allows, for a quick next start."""
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT_S):
                await self._do(self._finish)
        self._closed = True
        await self._tasks.close()
        self.log.seal()

    @property
    def busy(self) -> bool:
        return self.added_within(BUSY_FOR_S)

    def added_within(self, seconds: float) -> bool:
        return self._loop.time() - self._added_at_s < seconds

    def refusal(self) -> ReadOnlyError | None:
        return self.disk.refusal() or self._stall() or self.operator_refusal

    def add(self, runs: Sequence[Run], recovery: bool, on_done: Callable[[Refusals], None]) -> None:
        """Calls back, later, once every run that is not refused has been synced."""
        refusals: Refusals = {}
        if not recovery:
            self._added_at_s = self._loop.time()
            for place, run in enumerate(runs):
                if self.index.is_fenced(run.ledger_id):
                    refusals[place] = FencedError(f"ledger {run.ledger_id} is fenced")
        self._queue(Write(runs, (), recovery, refusals, on_done, self._loop.time()))

    async def fence(self, ledger_id: int) -> None:
        """Returns once the fence is synced, and with it every add that came before it."""
        if self.index.is_fenced(ledger_id) and ledger_id not in self._unsynced_fences:
            return
        self.index.fence(ledger_id)  # Before any await, so that no add slips in behind it.
        self._unsynced_fences.add(ledger_id)
        for error in (await self._write((), (ledger_id,), may_use_reserve=True)).values():
            raise error

    async def copy_in(self, runs: Sequence[Run]) -> Refusals:
        """Stores runs from peers, through any fence."""
        return await self._write(runs, (), may_use_reserve=False)

    async def move(self, segment: Segment, runs: Sequence[Run]) -> None:
        """Rewrites at the end of the log those runs that are still wanted from the segment."""

        async def rewrite() -> None:
            await self._commit(
                [run for run in runs if self.reader.wanted_entries(segment, run)], ()
            )

        await self._do(rewrite)

    async def drop(self, orders: Sequence[DropOrder]) -> None:
        """Returns once no restart can bring the entries back."""
        await self._do(partial(self._drop, orders))

    async def clear_unknown(self, through_ledger: int) -> None:
        if self.index.unknown_through == through_ledger:
            self.index.unknown_through = NO_LEDGER
            await self._do(self.log.checkpoint)

    async def remove_unused(self) -> None:
        await self._do(self.log.remove_unused)

    async def checkpoint(self) -> None:
        await self._do(self.log.checkpoint)

    async def _write(
        self, runs: Sequence[Run], fences: Sequence[int], *, may_use_reserve: bool
    ) -> Refusals:
        outcome: asyncio.Future[Refusals] = self._loop.create_future()
        now_s = self._loop.time()
        self._queue(Write(runs, fences, may_use_reserve, {}, outcome.set_result, now_s))
        return await asyncio.shield(outcome)

    def _queue(self, write: Write) -> None:
        if stall := self._stall():
            write.refuse(stall)
            self._loop.call_soon(write.on_done, write.refusals)
        else:
            self._writes.append(write)
            self._queued_bytes += write.size_bytes
            self._wakeup.set()

    def _stall(self) -> ReadOnlyError | None:
        waiting = self._committing[0].writes if self._committing else self._writes
        if waiting and self._loop.time() - waiting[0].queued_at_s > STALLED_AFTER_S:
            return ReadOnlyError(
                f"disk stalled: a write has waited over {STALLED_AFTER_S:.0f} s; check the disk"
            )
        return None

    async def _do(self, work: Callable[[], Awaitable[None]]) -> None:
        """Has a writing task do it between commits. Cancelling the caller does not stop it."""
        chore = _Chore(work, self._loop.create_future())
        self._chores.append(chore)
        self._wakeup.set()
        if error := await asyncio.shield(chore.outcome):
            raise error

    async def _keep_writing(self) -> None:
        try:
            while True:
                while not self._may_begin():
                    self._wakeup.clear()
                    await self._wakeup.wait()
                if self._writes:
                    await self._commit_waiting_writes()
                if self._chores and not self._committing:
                    chore, self._occupied = self._chores.popleft(), True
                    chore.outcome.set_result(await self._attempt(chore.work))
                    self._occupied = False
        except Exception as error:  # A bug. Say so in the registration, so that writers leave.
            self.disk.fail(f"internal error ({error!r}): see the log, then restart the bookie")
            raise

    def _may_begin(self) -> bool:
        if self._occupied:
            return False
        if not self._committing:
            return bool(self._writes or self._chores)
        # A short queue does better to wait, and grow.
        due = self._queued_bytes >= COMMIT_BYTES_ENOUGH and not self._chores
        # Free space does not yet show the commit under way, which matters when little is left.
        return due and not self.disk.short and self.log.takes_another(self._segment_bytes)

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> GemingaError | None:
        if self.disk.failure:
            return self.disk.refusal()
        if self._closed:
            return UnavailableError("it is stopping")
        try:
            await work()
        except OSError as error:
            self.untidy.set()
            return self.disk.explain(error)
        return None

    async def _commit_waiting_writes(self) -> None:
        self._committing.append(batch := Batch())
        unstored, self._occupied = list(self._committing), True
        await self._fill(batch, unstored)
        self._occupied = False
        if self._writes:
            self._wakeup.set()
        fences = [ledger_id for write in batch.writes for ledger_id in write.fences]
        if error := await self._attempt(partial(self._commit, batch.runs, fences)):
            for write in batch.writes:
                write.refuse(error)
        else:
            self._unsynced_fences.difference_update(fences)
            self.counters.added_runs += len(batch.runs)
            self.counters.added_entries += sum(run.count for run in batch.runs)
        for earlier in unstored[:-1]:  # One with nothing to write would overtake them.
            await earlier.answered.wait()
        self._committing.popleft().answer()

    async def _fill(self, batch: Batch, unstored: list[Batch]) -> None:
        """The index does not yet show the unstored batches, this one included."""
        # Were a long queue answered all at once, the disk would idle until writers had sent more.
        enough_bytes = min(max(self._queued_bytes // 3, COMMIT_BYTES_ENOUGH), COMMIT_BYTES_MAX)
        while (
            self._writes and batch.size_bytes < enough_bytes and len(batch.runs) < COMMIT_RUNS_MAX
        ):
            batch.writes.append(write := self._writes.popleft())
            self._queued_bytes -= write.size_bytes
            for place, run in enumerate(write.runs):
                if place in write.refusals:
                    continue
                wanted_bytes = batch.size_bytes + len(run.data) + RUN_OVERHEAD_BYTES
                refusal = await self._conflict(run, unstored)
                if not refusal and not write.may_use_reserve:
                    refusal = self.disk.make_room(wanted_bytes) or self.operator_refusal
                if refusal:
                    write.refusals[place] = refusal
                else:
                    batch.add(run)

    async def _conflict(self, run: Run, unstored: list[Batch]) -> GemingaError | None:
        """A repeat of a run is no conflict, and is written again: the old copy may have rotted."""
        if run.ledger_id in self.index.deleted:
            return FencedError(f"ledger {run.ledger_id} was deleted")
        try:
            if not (any(it.conflicts(run) for it in unstored) or await self.reader.conflicts(run)):
                return None
        except UnavailableError as error:
            return error
        return DifferentBytesError(
            f"it holds other bytes for entries {run.first_entry} to {run.last_entry} of ledger "
            f"{run.ledger_id}: was the metadata store rolled back?"
        )

    async def _commit(self, runs: Sequence[Run], fences: Sequence[int]) -> None:
        if not runs and not fences:
            return
        segment_bytes = self._segment_bytes = self.disk.segment_bytes
        zeros_end_max = 0 if self.disk.short else segment_bytes
        for some_runs in _split(runs, segment_bytes):
            began_s = self._loop.time()
            size_bytes = await self.log.commit(some_runs, fences, zeros_end_max)
            fences = ()
            self.disk.spend(size_bytes)
            self.counters.commits += 1
            self.counters.written_bytes += size_bytes
            self.counters.commit_seconds += (taken_s := self._loop.time() - began_s)
            self.counters.recent_commit_seconds.append(taken_s)
            if self.log.is_full(segment_bytes) and not self.log.writing:
                self.log.seal()
                self.untidy.set()

    async def _drop(self, orders: Sequence[DropOrder]) -> None:
        for order in orders:
            stretch = Stretch(order.ledger_id, order.first_entry, order.last_entry)
            active, parts = self.log.active, self.index.parts(*stretch)
            if order.deleted:
                self.index.delete(order.ledger_id)
            else:
                self.index.drop(stretch)
            # Sealed, a range drop applies to whole segments and never to a copy that comes later.
            touched = active and any(part.segment == active.number for part in parts)
            if active and touched and (not order.deleted or self._is_worth_freeing(active)):
                self.log.seal()
        deleted = [order.ledger_id for order in orders if order.deleted]
        self._unsynced_fences.update(deleted)
        await self.log.checkpoint()
        self._unsynced_fences.difference_update(deleted)
        self.untidy.set()

    def _is_worth_freeing(self, active: Segment) -> bool:
        """Sealing it at every deletion would leave ever more small segments."""
        usage = self.index.usage[active.number]
        gain_bytes = active.end - usage.size_bytes
        mostly_unwanted = gain_bytes >= max(usage.size_bytes, SEALING_GAIN_BYTES_MIN)
        return mostly_unwanted or self.disk.short or not usage.entries

    async def _finish(self) -> None:
        self._closed = True
        self.log.seal()
        await self.log.checkpoint()
        await self.log.save_indexes()


def _split(runs: Sequence[Run], size_bytes_max: int) -> Iterator[Sequence[Run]]:
    """A small disk has small segments, and a commit must not make one too large to compact."""
    start = size_bytes = 0
    for place, run in enumerate(runs):
        if size_bytes >= size_bytes_max:
            yield runs[start:place]
            start, size_bytes = place, 0
        size_bytes += len(run.data)
    yield runs[start:]
