"""Copies runs straight from other bookies, for repair."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from geminga.bookie.client import LEDGERS_PER_CALL_MAX, PULL_BYTES, BookieClient
from geminga.bookie.identity import BookieId
from geminga.bookie.index import Index
from geminga.bookie.pool import BookiePool
from geminga.bookie.storage import Storage
from geminga.errors import GemingaError, InvalidError
from geminga.wire.bookie_messages import Progress, Pulled, Span, Wanted
from geminga.wire.run import Run

PULLS_AT_ONCE_MAX = 3
PIECE_BYTES = 7 << 19  # Two make a full commit. A pull holds one as it fetches the next.
PULL_BYTES_WHEN_BUSY = 512 << 10
REST_S_MAX = 1.0  # A longer pull has waited for a silent source, and used nothing.
FETCHES_AT_ONCE_MAX = 64
FETCH_BYTES_MIN = 32 << 10
FETCH_TIMEOUT_S = 30.0
MISS_COST_BYTES = 1 << 10  # Charged for entries that nobody has, so that their list is bounded.
SILENT_S = 1.0


@dataclass(slots=True)
class _Job:
    wanted: Wanted
    next_entry: int
    missing: list[Span] = field(default_factory=list)
    problem: str = ""

    def miss(self, first_entry: int, last_entry: int, problem: str) -> None:
        first_entry = max(first_entry, self.wanted.first_entry)
        if self.missing and self.missing[-1][1] + 1 == first_entry:
            first_entry = self.missing.pop()[0]
        self.missing.append((first_entry, min(last_entry, self.wanted.last_entry)))
        self.problem = self.problem or problem


_Piece = list[tuple[_Job, Run]]


class Puller:
    def __init__(self, bookie: BookieId, storage: Storage, pool: BookiePool) -> None:
        """The pool is started by the first pull, since most bookies never need it."""
        self._bookie = bookie
        self._storage = storage
        self._pool = pool
        self._pool_started = False
        self._starting = asyncio.Lock()
        self._slots = asyncio.Semaphore(PULLS_AT_ONCE_MAX)
        self._turn_when_busy = asyncio.Lock()

    async def close(self) -> None:
        await self._pool.close()

    async def pull(self, wanted: Sequence[Wanted], max_bytes: int) -> Pulled:
        if len(wanted) > LEDGERS_PER_CALL_MAX or any(each.first_entry < 0 for each in wanted):
            raise InvalidError(f"pull up to {LEDGERS_PER_CALL_MAX} ranges, each from entry 0 or up")
        async with self._starting:
            if not self._pool_started:
                await self._pool.start()
                self._pool_started = True
        async with self._slots:
            if not self._storage.busy:
                return await self._copy(wanted, min(max_bytes, PULL_BYTES))
            async with self._turn_when_busy:
                loop = asyncio.get_running_loop()
                began_s = loop.time()
                pulled = await self._copy(wanted, min(max_bytes, PULL_BYTES_WHEN_BUSY))
                taken_s = loop.time() - began_s
                if self._storage.added_within(taken_s):  # Writers get at least half of the time.
                    await asyncio.sleep(min(taken_s, REST_S_MAX))
                return pulled

    async def _copy(self, wanted: Sequence[Wanted], max_bytes: int) -> Pulled:
        if refusal := self._storage.refusal():
            raise type(refusal)(str(refusal))
        jobs = [_Job(each, each.first_entry) for each in wanted]
        fetch = _Fetch(self._bookie, self._storage.index, self._pool, jobs, max_bytes)
        stored: list[tuple[int, int]] = []  # Each run's bytes and entries.
        piece = await fetch.next_piece()
        while piece:
            async with asyncio.TaskGroup() as tasks:
                storing = tasks.create_task(self._store(piece))
                piece = [] if self._storage.busy else await fetch.next_piece()
            stored += storing.result()
        progress = [Progress(job.next_entry, sorted(job.missing), job.problem) for job in jobs]
        return Pulled(progress, sum(size for size, _ in stored), sum(count for _, count in stored))

    async def _store(self, piece: _Piece) -> list[tuple[int, int]]:
        refusals = await self._storage.copy_in([run for _, run in piece])
        stored = []
        for place, (job, run) in enumerate(piece):
            if refusal := refusals.get(place):
                job.miss(run.first_entry, run.last_entry, f"bookie {self._bookie}: {refusal}")
            else:
                stored.append((len(run.data), run.count))
                self._storage.counters.pulled_bytes += len(run.data)
        return stored


class _Fetch:
    """Gathers what one pull is to store, until its bytes or its time are spent."""

    def __init__(
        self, bookie: BookieId, index: Index, pool: BookiePool, jobs: list[_Job], max_bytes: int
    ) -> None:
        self._bookie = bookie
        self._index = index
        self._pool = pool
        self._jobs = jobs
        self._left_bytes = max(1, max_bytes)
        self._deadline_s = asyncio.get_running_loop().time() + FETCH_TIMEOUT_S
        self._failed: dict[BookieId, str] = {}  # Not asked again in this pull.
        self._piece: _Piece = []
        self._room_bytes = self._read_bytes = 0  # Left in the piece, and the most for one read.

    async def next_piece(self) -> _Piece:
        """Empty once the pull is over."""
        jobs = [job for job in self._jobs if job.next_entry <= job.wanted.last_entry]
        self._room_bytes = size_bytes = min(self._left_bytes, PIECE_BYTES)
        # What little is left of a piece is not worth a read, if another piece follows.
        slack_bytes = size_bytes // 8 if self._left_bytes > size_bytes else 0
        count = max(1, min(len(jobs), FETCHES_AT_ONCE_MAX, size_bytes // FETCH_BYTES_MIN))
        self._read_bytes = size_bytes // count
        queue = iter(jobs)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._deadline_s), asyncio.TaskGroup() as fetchers:
                for _ in range(count):
                    fetchers.create_task(self._work_through(queue, slack_bytes))
        self._left_bytes -= size_bytes - self._room_bytes
        piece, self._piece = self._piece, []
        return piece

    async def _work_through(self, queue: Iterator[_Job], slack_bytes: int) -> None:
        for job in queue:
            ledger_id, last_entry = job.wanted.ledger_id, job.wanted.last_entry
            while gap := self._index.next_gap(ledger_id, job.next_entry, last_entry):
                job.next_entry = gap[0]
                if self._room_bytes <= slack_bytes:
                    break
                job.next_entry = await self._fetch(job, *gap)
            else:
                job.next_entry = last_entry + 1

    async def _fetch(self, job: _Job, first_entry: int, last_entry: int) -> int:
        """Returns where to go on."""
        problems = []
        next_held = last_entry + 1
        for source in self._sources(job.wanted):
            if source.id in self._failed:
                problems.append(self._failed[source.id])
                continue
            try:
                max_bytes = min(self._read_bytes, self._room_bytes)
                found = await source.read(job.wanted.ledger_id, first_entry, last_entry, max_bytes)
            except GemingaError as error:
                self._failed[source.id] = str(error)
                problems.append(str(error))
                continue
            if found.runs:
                self._piece += [(job, run) for run in found.runs]
                self._room_bytes -= sum(len(run.data) for run in found.runs)
                return found.runs[-1].last_entry + 1
            problems.append(
                f"bookie {source.id}: entry {first_entry} is {found.answer.name.lower()}"
            )
            if found.next_held is not None and found.next_held > first_entry:
                next_held = min(next_held, found.next_held)
        job.miss(first_entry, next_held - 1, "; ".join(problems) or "no other bookie holds it")
        self._room_bytes -= MISS_COST_BYTES
        return next_held

    def _sources(self, wanted: Wanted) -> list[BookieClient]:
        """Those that answer come first, and ledgers differ in which of them they start with."""
        others = [BookieId(*source) for source in wanted.sources]
        clients = [self._pool.client(other) for other in others if other != self._bookie]
        turn = wanted.ledger_id % max(1, len(clients))
        return sorted(
            clients[turn:] + clients[:turn],
            key=lambda client: (
                client.trouble is not None or client.silent_s > SILENT_S,
                client.id not in self._pool.live,
            ),
        )
