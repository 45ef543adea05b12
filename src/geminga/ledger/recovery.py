"""Takes a ledger from its writer, and closes it after every entry that may have been confirmed."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from geminga.bookie.client import ReadResult
from geminga.bookie.identity import BookieId
from geminga.errors import UnavailableError
from geminga.ledger.errors import RolledBackError
from geminga.ledger.poll import Poll
from geminga.ledger.reader import found_runs, why_not_found
from geminga.ledger.records import (
    LAST_POSSIBLE_ENTRY,
    Ensemble,
    Fragment,
    LedgerMetadata,
    LedgerState,
    swapped,
)
from geminga.ledger.roster import Roster
from geminga.ledger.table import LedgerTable
from geminga.wire.bookie_messages import Answer
from geminga.wire.run import Run

log = logging.getLogger(__name__)

READ_BYTES = 4 << 20
TRY_A_SPARE_AFTER_S = 0.5
OUTSIDERS_ANSWER_S = 1.0


async def recover(table: LedgerTable, roster: Roster, ledger_id: int) -> LedgerMetadata:
    """Any number may run at once, or crash at any point: the first close stored is the end."""

    def begin(stored: LedgerMetadata) -> LedgerMetadata:
        return stored if stored.closed else replace(stored, state=LedgerState.IN_RECOVERY)

    # From here on the writer cannot change the ensemble, so fencing this one stops it.
    began = await table.update(ledger_id, begin)
    if began.closed:
        return began
    try:
        return await _Recovery(table, roster, began).run()
    except UnavailableError:
        # If another recovery won, repair may have moved the copies that this one was looking for.
        if (stored := await table.fetch(ledger_id)).closed:
            return stored
        raise


class _Recovery:
    def __init__(self, table: LedgerTable, roster: Roster, began: LedgerMetadata) -> None:
        self._table = table
        self._roster = roster
        self._health = roster.health
        self._began = began
        self._ledger_id = began.ledger_id
        self._quorums = began.quorums
        # Only the writer's own ensemble can say that an entry is absent. Replacements are kept
        # apart until the close, or a later recovery would take their silence for a negative.
        self._witnesses = began.fragments[-1].ensemble
        self._replacements: list[Fragment] = []

    async def run(self) -> LedgerMetadata:
        fragment = self._began.fragments[-1]
        last_entry = max(await self._fence(), fragment.first_entry - 1)
        length_bytes = None
        while runs := await self._find(last_entry + 1):
            await self._write_back(runs)
            last_entry, length_bytes = runs[-1].last_entry, runs[-1].ledger_bytes
        if length_bytes is None:
            length_bytes = await self._length_through(last_entry)
        await self._require_nothing_elsewhere(last_entry)

        def close(stored: LedgerMetadata) -> LedgerMetadata:
            for replacement in self._replacements:
                stored = stored.with_last_fragment(replacement)
            return stored.closed_at(last_entry, length_bytes)

        closed = await self._update_unless_closed(close)
        log.info("recovered %s: it ends at entry %d", closed.title, closed.last_entry)
        return closed

    async def _fence(self) -> int:
        """Returns an entry that the writer is known to have confirmed."""
        with Poll(lambda bookie: self._health.of(bookie).client.fence(self._ledger_id)) as poll:
            poll.ask(*self._witnesses)
            while len(poll.answers) < self._quorums.blocking:
                if len(poll.answers) + len(poll.awaited) < self._quorums.blocking:
                    raise self._blocked(
                        f"{self._quorums.blocking} of its bookies must be fenced",
                        "; ".join(map(str, poll.failures.values())),
                    )
                await poll.wait()
        return max(tail.last_confirmed for tail in poll.answers.values())

    async def _find(self, entry: int) -> list[Run]:
        """The runs from this entry on, or none if the writer can never have it confirmed."""

        async def read_from(bookie: BookieId) -> ReadResult:
            # The fence matters: a member that missed the first one could say "absent", and then
            # take the entry and complete the writer's quorum.
            client = self._health.of(bookie).client
            return await client.read(
                self._ledger_id, entry, LAST_POSSIBLE_ENTRY, READ_BYTES, fence=True
            )

        with Poll(read_from) as poll:
            poll.ask(*self._witnesses)
            while poll.awaited:
                await poll.wait()
                if runs := found_runs(poll):
                    return runs
                if self._count_negatives(poll) >= self._quorums.blocking:
                    return []
        doubters = [str(it) for it, got in poll.answers.items() if got.answer is Answer.DOUBTFUL]
        if self._count_negatives(poll) + len(doubters) < self._quorums.write:
            raise self._blocked(f"entry {entry} may have been confirmed", why_not_found(poll))
        log.warning(
            "%s ends before entry %d, which no bookie has: it was in a torn last write on %s",
            self._began.title,
            entry,
            ", ".join(sorted(doubters)),
        )
        return []

    def _count_negatives(self, poll: Poll[ReadResult]) -> int:
        return sum(result.answer is Answer.ABSENT for result in poll.answers.values())

    async def _write_back(self, runs: list[Run]) -> None:
        """Gets the runs onto an ack quorum, with spares standing in for members that fail."""
        members = self._replacements[-1].ensemble if self._replacements else self._witnesses
        spares: list[BookieId] = []
        ack = self._quorums.ack
        with Poll(lambda bookie: self._health.of(bookie).client.add_recovered(runs)) as poll:
            poll.ask(*members)
            while len(poll.answers) < ack:
                possible = len(poll.answers) + len(poll.awaited) >= ack
                if possible and await poll.wait(TRY_A_SPARE_AFTER_S):
                    continue
                lagging = [member for member in members if member not in poll.answers]
                hopeful_spares = sum(spare not in poll.failures for spare in spares)
                if hopeful_spares <= len(lagging) and (
                    spare := await self._enlist([*members, *spares], lagging[0])
                ):
                    spares.append(spare)
                    poll.ask(spare)
                elif not possible:
                    raise self._blocked(
                        f"entry {runs[0].first_entry} must be copied to {ack} bookies",
                        "; ".join(map(str, poll.failures.values())),
                    )
        if (ensemble := _with_stand_ins(members, poll, ack)) != members:
            first = runs[0]
            bytes_before = first.ledger_bytes - (len(first.data) - first.start_of(0))
            self._replacements.append(Fragment(first.first_entry, ensemble, bytes_before))

    async def _enlist(self, asked: list[BookieId], leaving: BookieId) -> BookieId | None:
        """Chooses a spare, and notes it so that deleting the ledger frees what it was sent."""
        spare = self._roster.spare(asked, leaving, last_resort=True)
        if spare is None:
            return None
        stored = await self._update_unless_closed(
            lambda stored: replace(stored, former=tuple(sorted({*stored.former, spare})))
        )
        return None if stored.closed else spare

    async def _require_nothing_elsewhere(self, last_entry: int) -> None:
        """A store that was rolled back may have forgotten the writer's move to other bookies."""
        outsiders = [
            bookie
            for bookie in self._roster.sites
            if bookie not in self._witnesses and self._health.of(bookie).responsive
        ]
        with Poll(lambda bookie: self._health.of(bookie).client.tail(self._ledger_id)) as poll:
            poll.ask(*outsiders)
            while poll.awaited and await poll.wait(OUTSIDERS_ANSWER_S):
                pass
        for bookie, tail in poll.answers.items():
            # Nothing is ever sent to a bookie before the ledger's record names it.
            if tail.last_confirmed > last_entry or (
                tail.last_entry > last_entry
                and bookie not in (await self._table.fetch(self._ledger_id)).holders()
            ):
                raise RolledBackError.shown_by(
                    f"it does not know that {self._began.title} went on to bookie {bookie}"
                )

    async def _length_through(self, last_entry: int) -> int:
        fragment = self._began.fragments[-1]
        if last_entry < fragment.first_entry:
            return fragment.bytes_before
        wanted = (self._ledger_id, last_entry, last_entry, 1)
        with Poll(lambda bookie: self._health.of(bookie).client.read(*wanted)) as poll:
            poll.ask(*self._witnesses)
            while poll.awaited:
                await poll.wait()
                if runs := found_runs(poll):
                    return runs[0].ledger_bytes
        why = why_not_found(poll)
        if len(poll.answers) < self._quorums.blocking:  # Nor could it be fenced now.
            raise self._blocked(f"its size is in entry {last_entry}", why)
        # The end is certain. A size that was damaged is no reason to keep the topic shut.
        log.warning("the recorded size of %s will be too low: %s", self._began.title, why)
        return fragment.bytes_before

    async def _update_unless_closed(
        self, change: Callable[[LedgerMetadata], LedgerMetadata]
    ) -> LedgerMetadata:
        return await self._table.update(
            self._ledger_id, lambda stored: stored if stored.closed else change(stored)
        )

    def _blocked(self, need: str, reasons: str) -> UnavailableError:
        return UnavailableError(f"cannot recover {self._began.title} yet: {need} ({reasons})")


def _with_stand_ins(members: Ensemble, poll: Poll[None], ack_quorum: int) -> Ensemble:
    """Swaps in as few of the spares that have the runs as make an ack quorum."""
    stand_ins = [bookie for bookie in poll.answers if bookie not in members]
    lacking = [member for member in members if member not in poll.answers]
    lacking.sort(key=lambda member: member not in poll.failures)
    while sum(member in poll.answers for member in members) < ack_quorum:
        members = swapped(members, lacking.pop(0), stand_ins.pop(0))
    return members
