"""What can be asked of one bookie.

Every failure is a `GemingaError`: see `errors.py`. One that is only `UnavailableError` says
nothing about whether the request took effect. No call waits for ever.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from geminga.bookie.channel import CALL_TIMEOUT_S, Channel
from geminga.bookie.errors import BookieBusyError, error_of
from geminga.bookie.identity import BookieId
from geminga.errors import GemingaError, UnavailableError
from geminga.wire import bookie_messages as messages
from geminga.wire.bookie_messages import NO_LEDGER, Answer, Holding, Pulled, Reply, Status, Tail
from geminga.wire.run import DamagedRunError, Run, checked_run

QUEUED_BYTES_MAX = 32 << 20
QUEUED_RUN_OVERHEAD_BYTES = 400  # What a waiting run costs in memory beyond its own bytes.
ADD_BYTES_MAX = 1 << 20
CALLS_AT_ONCE_MAX = 256
LEDGERS_PER_CALL_MAX = 1000
PULL_BYTES = 64 << 20
PULL_TIMEOUT_S = 90.0

R = TypeVar("R")

OnAdded = Callable[[BookieId, Run, GemingaError | None], None]


class ReadResult(NamedTuple):
    answer: Answer  # About the first entry asked for.
    runs: list[Run]  # Verified and consecutive; the first holds that entry. Empty unless FOUND.
    next_held: int | None = None  # With no runs: the next entry that this bookie can read.


class PullRange(NamedTuple):
    ledger_id: int
    first_entry: int
    last_entry: int
    sources: Sequence[BookieId]


class BookieClient:
    def __init__(self, bookie: BookieId, channel: Channel) -> None:
        self.id = bookie
        self.queued_bytes = 0  # Of runs that have no outcome yet.
        self._channel = channel
        self._loop = asyncio.get_running_loop()
        self._unsent: list[tuple[Run, OnAdded]] = []
        self._unsent_bytes = 0
        self._call_slots = asyncio.Semaphore(CALLS_AT_ONCE_MAX)

    @property
    def trouble(self) -> str | None:
        """Why the last connection failed, until a new one works. Calls are still attempted."""
        return self._channel.trouble

    @property
    def silent_s(self) -> float:
        """For how long an answer has been due and nothing has come: it shows a freeze early."""
        return self._channel.silent_s

    @property
    def has_room(self) -> bool:
        """Whether `add` would send a run, of any size."""
        return self.queued_bytes < QUEUED_BYTES_MAX

    def disconnect(self, reason: str) -> None:
        """Fails every call under way, and sets `trouble`."""
        self._send_adds()
        self._channel.reset(reason)

    def add(self, run: Run, on_added: OnAdded) -> None:
        """Calls back once, later, with no error if the run is synced. A repeat is harmless."""
        if not self.has_room:
            busy = BookieBusyError(f"bookie {self.id}: it is too far behind")
            self._loop.call_soon(on_added, self.id, run, busy)
            return
        if not self._unsent:
            self._loop.call_soon(self._send_adds)
        cost_bytes = len(run.data) + QUEUED_RUN_OVERHEAD_BYTES
        self._unsent.append((run, on_added))
        self._unsent_bytes += cost_bytes
        self.queued_bytes += cost_bytes
        if self._unsent_bytes >= ADD_BYTES_MAX:
            self._send_adds()

    async def add_recovered(self, runs: Sequence[Run]) -> None:
        """Writes through a fence, and into the reserve of a full disk. Returns once synced."""
        request = messages.Add([run.data for run in runs], recovery=True)
        for refusal in (await self._call(request, messages.Added)).refusals.values():
            raise error_of(refusal, self.id.name)

    async def read(
        self,
        ledger_id: int,
        first_entry: int,
        last_entry: int,
        max_bytes: int,
        *,
        fence: bool = False,
    ) -> ReadResult:
        """May stop early. With `fence`, the answer is given only after a synced fence."""
        request = messages.Read(ledger_id, first_entry, last_entry, max_bytes, fence)
        found = await self._call(request, messages.Found)
        try:
            runs = [checked_run(data) for data in found.runs]
        except DamagedRunError as error:
            raise UnavailableError(f"bookie {self.id}: {error}") from error
        in_order = bool(runs) == (found.answer is Answer.FOUND)
        entry = first_entry
        for run in runs:
            in_order &= run.ledger_id == ledger_id and run.first_entry <= entry <= run.last_entry
            entry = run.last_entry + 1
        if not in_order:
            raise UnavailableError(f"bookie {self.id}: it sent other entries than those asked for")
        return ReadResult(found.answer, runs, found.next_held)

    async def fence(self, ledger_id: int) -> Tail:
        """Returns once the fence, and every add taken before it, is synced."""
        return await self._call(messages.AskTail(ledger_id, fence=True), Tail)

    async def tail(self, ledger_id: int) -> Tail:
        return await self._call(messages.AskTail(ledger_id, fence=False), Tail)

    async def publish_confirmed(self, ledger_id: int, last_confirmed: int) -> Tail:
        """For an idle writer. The bookie may forget it in a restart, or if it holds no run."""
        return await self._call(messages.AskTail(ledger_id, False, last_confirmed), Tail)

    async def holdings(self, after_ledger: int = NO_LEDGER) -> AsyncIterator[Holding]:
        """Yields every ledger of which it has anything, in id order, fetched a page at a time."""
        while True:
            page = await self._call(messages.ListHoldings(after_ledger), messages.Holdings)
            for holding in page.ledgers:
                yield holding
            if not page.more:
                return
            after_ledger = page.ledgers[-1].ledger_id

    async def holdings_of(self, ledger_ids: Sequence[int]) -> list[Holding]:
        """One for each id, in that order; empty for a ledger of which it has nothing."""
        found: list[Holding] = []
        while asked := list(ledger_ids[len(found) : len(found) + LEDGERS_PER_CALL_MAX]):
            found += (await self._call(messages.AskHoldings(asked), messages.Holdings)).ledgers
        return found

    async def pull(self, ranges: Sequence[PullRange], max_bytes: int = PULL_BYTES) -> Pulled:
        """Has this bookie copy what it lacks or has damaged, through any fence, and sync it.

        It stops near `max_bytes`: call again from each range's `next_entry` until that is past
        the range. Give it at most `LEDGERS_PER_CALL_MAX` ranges.
        """
        wanted = [
            messages.Wanted(
                ledger_id, first, last, [(one.name, one.incarnation) for one in sources]
            )
            for ledger_id, first, last, sources in ranges
        ]
        return await self._call(messages.Pull(wanted, max_bytes), Pulled, PULL_TIMEOUT_S)

    async def start_scrub(self) -> Status:
        """Has the bookie begin checking all that it holds. Damage shows in its registration."""
        return await self._call(messages.StartScrub(), Status)

    async def status(self) -> Status:
        """Answered without touching the disk, so it serves as a ping."""
        return await self._call(messages.AskStatus(), Status)

    async def clear_unknown(self, through_ledger: int) -> Status:
        """Ends `unknown_through_ledger`, if it is still that. The ledgers stay fenced.

        Call it once every such ledger with this bookie in its last fragment is closed.
        """
        return await self._call(messages.ClearUnknown(through_ledger), Status)

    def _send_adds(self) -> None:
        if self._unsent:
            adds, cost_bytes = self._unsent, self._unsent_bytes
            self._unsent, self._unsent_bytes = [], 0
            request = messages.Add([run.data for run, _ in adds], recovery=False)
            self._channel.send(request, partial(self._finish_adds, adds, cost_bytes))
            self._channel.flush()

    def _finish_adds(
        self, adds: list[tuple[Run, OnAdded]], cost_bytes: int, reply: Reply | GemingaError
    ) -> None:
        self.queued_bytes -= cost_bytes
        if isinstance(reply, messages.Added):
            for index, (run, on_added) in enumerate(adds):
                refusal = reply.refusals.get(index)
                on_added(self.id, run, error_of(refusal, self.id.name) if refusal else None)
        else:
            for run, on_added in adds:
                on_added(self.id, run, self._failure(reply))

    async def _call(
        self, request: messages.Request, kind: type[R], timeout_s: float = CALL_TIMEOUT_S
    ) -> R:
        outcome: asyncio.Future[Reply | GemingaError] = self._loop.create_future()

        def on_reply(reply: Reply | GemingaError) -> None:
            self._call_slots.release()  # Only now: a cancelled call still occupies the bookie.
            if not outcome.done():
                outcome.set_result(reply)

        try:
            async with asyncio.timeout(timeout_s):
                await self._call_slots.acquire()
        except TimeoutError:
            raise UnavailableError(f"bookie {self.id}: too many calls are waiting for it") from None
        self._channel.send(request, on_reply, timeout_s)
        if isinstance(reply := await outcome, kind):
            return reply
        raise self._failure(reply)

    def _failure(self, reply: Reply | GemingaError) -> GemingaError:
        if isinstance(reply, GemingaError):
            return reply
        return UnavailableError(f"bookie {self.id}: it answered with a {type(reply).__name__}")
