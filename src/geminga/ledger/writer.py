"""The one writer of an open ledger."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from geminga.bookie.errors import FencedError
from geminga.errors import GemingaError, InvalidError, NotFoundError, UnavailableError
from geminga.ledger.errors import LedgerFencedError, RolledBackError
from geminga.ledger.quorum import Quorum
from geminga.ledger.records import Ensemble, Fragment, LedgerMetadata, LedgerState
from geminga.ledger.roster import Roster
from geminga.ledger.table import LedgerTable
from geminga.metadata.store import StoreUnavailableError
from geminga.runtime.tasks import Backoff, Tasks
from geminga.wire.run import Run, build_run

log = logging.getLogger(__name__)

RUN_BYTES_MAX = 1 << 20  # One larger entry makes a run of its own.
RUN_BYTES_ENOUGH = 200 << 10  # It goes without waiting for the one before, to keep disks busy.
ENTRY_OVERHEAD_BYTES = 4
FRAGMENTS_MAX = 100  # Bounds the ledger's record.


class WriterHost(Protocol):
    """Does for all writers what would otherwise cost each of them a task or a timer."""

    table: LedgerTable
    roster: Roster
    tasks: Tasks

    def went_idle(self, writer: "LedgerWriter") -> None: ...

    def ended(self, writer: "LedgerWriter") -> None: ...


class LedgerWriter:
    def __init__(
        self,
        host: WriterHost,
        metadata: LedgerMetadata,
        on_confirmed: Callable[[Run], None],
        on_failed: Callable[[GemingaError], None],
    ) -> None:
        self.ledger_id = metadata.ledger_id
        self.metadata = metadata  # As this writer last knew it to be stored.
        self._host = host
        self._on_confirmed = on_confirmed
        self._on_failed = on_failed
        self._quorum = Quorum(
            host.roster.health, self.ensemble, metadata.quorums.ack, self._confirmed, self._rejected
        )
        self._next_entry = 0
        self._cut_bytes = 0
        self._uncut: list[bytes] = []
        self._uncut_bytes = 0
        self._should_move = False
        self._mover: asyncio.Task[None] | None = None
        self._drained: asyncio.Event | None = None  # Made when the close begins.
        self._end: GemingaError | None = None

    @property
    def ensemble(self) -> Ensemble:
        return self.metadata.fragments[-1].ensemble

    @property
    def last_confirmed(self) -> int:
        return self._quorum.last_confirmed

    @property
    def pending_bytes(self) -> int:
        """Of entries appended and not confirmed. The caller bounds it."""
        return self._cut_bytes + self._uncut_bytes - self._quorum.confirmed_bytes

    @property
    def blocked_reason(self) -> str | None:
        """Why nothing can be confirmed at present. Writing resumes unaided."""
        if self._end:
            return str(self._end)
        if len(self._quorum.members) < self.metadata.quorums.ack:
            return f"{self.metadata.title} is waiting for the metadata store to change its bookies"
        return self._host.roster.shortfall(self._quorum.members, self.metadata.quorums)

    def append(self, entries: list[bytes]) -> int:
        """Returns the first entry's id. It neither waits nor calls back."""
        if self._end or self._drained:
            raise self._end or InvalidError(f"{self.metadata.title} is being closed")
        first_entry = self._next_entry
        self._next_entry += len(entries)
        size_bytes = sum(map(len, entries))
        if self._uncut and not self._fits(len(entries), size_bytes):
            self._cut(first_entry)
        if self._fits(len(entries), size_bytes):
            self._uncut += entries
            self._uncut_bytes += size_bytes
        else:
            self._cut_to_size(entries, first_entry)
        if self._uncut and (self._uncut_bytes >= RUN_BYTES_ENOUGH or not self._quorum.pending):
            self._cut(self._next_entry)
        return first_entry

    async def close(self) -> LedgerMetadata:
        """Waits for what is pending, and for the store if it is away: set a deadline."""
        self._drained = self._drained or asyncio.Event()
        if self._quorum.pending:
            await self._drained.wait()
        if self._mover:
            await asyncio.wait([self._mover])
        if self.metadata.closed:
            return self.metadata
        if self._end:
            raise self._end
        try:
            self.metadata = await self._store(self._closed)
        except GemingaError as error:
            self._fail(error)
            raise
        self._stop(InvalidError(f"{self.metadata.title} is closed"))
        return self.metadata

    def abandon(self) -> None:
        """Stops with no further callback, and leaves the ledger open for a recovery."""
        self._stop(LedgerFencedError(f"{self.metadata.title} was given up by its writer"))

    def review(self) -> bool:
        """Acts on a change in the roster. Returns whether it is idle and would like to move."""
        self._quorum.send_missing()
        self._should_move = self._better_ensemble() is not None
        if self._should_move and self._quorum.pending:
            self.start_moving()
        return self._should_move and not self._mover

    def start_moving(self) -> asyncio.Task[None]:
        if self._mover is None:
            self._mover = self._host.tasks.spawn(self._move())
        return self._mover

    def _fits(self, count: int, size_bytes: int) -> bool:
        overhead_bytes = ENTRY_OVERHEAD_BYTES * (len(self._uncut) + count)
        return self._uncut_bytes + size_bytes + overhead_bytes <= RUN_BYTES_MAX

    def _cut_to_size(self, entries: list[bytes], first_entry: int) -> None:
        for entry_id, entry in enumerate(entries, first_entry):
            if self._uncut and not self._fits(1, len(entry)):
                self._cut(entry_id)
            self._uncut.append(entry)
            self._uncut_bytes += len(entry)
        if not self._fits(0, 0):
            self._cut(self._next_entry)

    def _cut(self, next_entry: int) -> None:
        entries, self._uncut, self._uncut_bytes = self._uncut, [], 0
        first_entry = next_entry - len(entries)
        run = build_run(self.ledger_id, first_entry, self.last_confirmed, self._cut_bytes, entries)
        self._cut_bytes = run.ledger_bytes
        self._quorum.write(run)
        if self._should_move:
            self.start_moving()

    def _confirmed(self, run: Run) -> None:
        if not self._quorum.pending:
            if self._uncut:
                self._cut(self._next_entry)
            elif self._drained:
                self._drained.set()
            else:
                self._host.went_idle(self)
        self._on_confirmed(run)

    def _rejected(self, error: GemingaError) -> None:
        if isinstance(error, FencedError):
            self._fail(self._fenced())
        else:
            self._fail(RolledBackError.shown_by(f"id {self.ledger_id} came up twice ({error})"))

    def _better_ensemble(self) -> Ensemble | None:
        if self._end or (self._drained and not self._quorum.pending):
            return None
        if len(self.metadata.fragments) >= FRAGMENTS_MAX and not self.blocked_reason:
            return None
        better = self._host.roster.improved(self.ensemble, self.metadata.quorums)
        return None if better == self.ensemble else better

    async def _move(self) -> None:
        health, backoff = self._host.roster.health, Backoff(longest_s=0.5)
        try:
            while ensemble := self._better_ensemble():
                if len(self.metadata.fragments) >= FRAGMENTS_MAX:
                    raise UnavailableError(
                        f"{self.metadata.title} has changed bookies too often to do so again"
                    )
                # Until the store and the newcomers have answered, the old ensemble may still do.
                joining = [member for member in ensemble if member not in self.ensemble]
                try:
                    await self._host.table.fetch(self.ledger_id)
                except StoreUnavailableError:
                    await backoff.wait()
                    continue
                await health.roll_call(joining)
                if self._better_ensemble() and not any(health.of(it).complaint for it in joining):
                    await self._change_ensemble(ensemble)
        except GemingaError as error:
            self._fail(error)
        finally:
            self._mover, self._should_move = None, False

    async def _change_ensemble(self, ensemble: Ensemble) -> None:
        old = self.metadata.fragments[-1]
        new = Fragment(self.last_confirmed + 1, ensemble, self._quorum.confirmed_bytes)

        def changed(stored: LedgerMetadata) -> LedgerMetadata:
            self._require_unchanged(stored, old, new)
            return stored.with_last_fragment(new)

        self._quorum.begin_change(ensemble)
        self.metadata = await self._store(changed)
        log.info(
            "%s goes on from entry %d on %s",
            self.metadata.title,
            new.first_entry,
            ", ".join(map(str, ensemble)),
        )
        self._quorum.finish_change(ensemble)

    def _closed(self, stored: LedgerMetadata) -> LedgerMetadata:
        if stored.closed and stored.last_entry == self.last_confirmed:
            return stored
        self._require_unchanged(stored, self.metadata.fragments[-1])
        return stored.closed_at(self.last_confirmed, self._quorum.confirmed_bytes)

    def _require_unchanged(self, stored: LedgerMetadata, *last_fragments: Fragment) -> None:
        if stored.state is not LedgerState.OPEN:
            raise self._fenced()
        if stored.fragments[-1] not in last_fragments:
            raise RolledBackError.shown_by(f"it has forgotten where {stored.title} is")

    async def _store(self, change: Callable[[LedgerMetadata], LedgerMetadata]) -> LedgerMetadata:
        """Goes on until the outcome is known, since a commit that timed out may land any time."""
        backoff = Backoff(longest_s=0.5)
        while not self._end:
            try:
                return await self._host.table.update(self.ledger_id, change)
            except StoreUnavailableError:
                await backoff.wait()
            except NotFoundError:
                raise self._fenced() from None
        raise self._end

    def _fenced(self) -> LedgerFencedError:
        return LedgerFencedError(f"{self.metadata.title} is fenced: it takes no more entries")

    def _fail(self, error: GemingaError) -> None:
        if not self._end:
            error = self._fenced() if isinstance(error, NotFoundError) else error
            self._stop(error)
            self._on_failed(error)

    def _stop(self, end: GemingaError) -> None:
        if self._end:
            return
        self._end = end
        self._quorum.stop()
        self._uncut, self._uncut_bytes, self._cut_bytes = [], 0, self._quorum.confirmed_bytes
        self._host.ended(self)
        if self._drained:
            self._drained.set()
        if self._mover:
            self._mover.cancel()
