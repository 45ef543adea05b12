"""Puts a backup into a metadata store, and squares it with what has happened on the bookies since.

The first step marks the store as being restored, which stops every creation, recovery and drop.
Only the last step lifts that, so a restore that is cut short anywhere is simply run again.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from geminga.bookie.drop_orders import DROPS_PREFIX
from geminga.bookie.identity import BookieId
from geminga.bookie.pool import BookiePool
from geminga.bookie.registry import KNOWN_PREFIX, LEDGER_COUNTER_KEY, KnownBookie
from geminga.errors import ConflictError, UnavailableError
from geminga.ledger import rebuild
from geminga.ledger.backup import Backup, decode_all
from geminga.ledger.ids import RESTORING
from geminga.ledger.poll import Poll
from geminga.ledger.records import LEDGERS_PREFIX, Fragment, LedgerMetadata, Loss, ledger_key
from geminga.metadata.identity import IDENTITY_KEY, ClusterIdentity
from geminga.metadata.store import ABSENT, MetadataStore, Record, Transaction
from geminga.metadata.values import DamagedValueError, decode, encode
from geminga.wire.bookie_messages import NO_LEDGER, Holding, Status
from geminga.wire.run import Run

# Ids that were handed out but reached no bookie that answers left no trace. They are in this gap.
IDS_SKIPPED = 100_000
FENCES_AT_ONCE = 64

T = TypeVar("T")


@dataclass
class Findings:
    """How the ledgers differ from the backup. One ledger may be in several lists."""

    ledgers: dict[int, LedgerMetadata] = field(default_factory=dict)  # All, as they will be.
    closed: list[LedgerMetadata] = field(default_factory=list)  # They were open in the backup.
    moved: list[LedgerMetadata] = field(default_factory=list)
    deleted: list[LedgerMetadata] = field(default_factory=list)  # Readers will skip them.
    incomplete: list[tuple[LedgerMetadata, int]] = field(default_factory=list)  # With an entry.
    unplaced: list[LedgerMetadata] = field(default_factory=list)  # Made after the backup.
    placed: list[LedgerMetadata] = field(default_factory=list)  # Likewise, but given to an owner.
    rewound: list[str] = field(default_factory=list)  # Topics whose subscriptions start over.
    next_ledger_id: int = 0


# Knows the ledgers' contents. It returns the keys that give unplaced ledgers to their owners.
Place = Callable[["Restore", Findings], Awaitable[dict[str, bytes]]]


class Restore:
    """Call `plan`, `call_bookies`, `write_records` and `place_ledgers`, with no broker running."""

    def __init__(
        self, store: MetadataStore, backup: Backup, pool: BookiePool, now_ms: int, place: Place
    ) -> None:
        self.backup = backup
        self.now_ms = now_ms
        self.changes: dict[str, bytes | None] = {}
        self.answering: dict[BookieId, Status] = {}
        self.silent: list[BookieId] = []
        self._store = store
        self._pool = pool
        self._place = place
        self._values: dict[str, bytes] = {}  # What the store holds once `changes` are made.
        self._counter = self._backed_up_counter = _counter_in(backup.values)

    async def plan(self) -> None:
        """Changes nothing."""
        async with aclosing(self._store.snapshot()) as records:
            present = {record.key: record.value async for record in records}
        self._require_same_cluster(present)
        with suppress(DamagedValueError):
            self._counter = max(self._counter, _counter_in(present))
        # An old drop order may name a copy that has since become the only one.
        values = {k: v for k, v in self.backup.values.items() if not k.startswith(DROPS_PREFIX)}
        for key, value in present.items():
            # A bookie's own record is newer, and the end of a closed ledger never moves.
            with suppress(DamagedValueError):
                if (key.startswith(KNOWN_PREFIX) and _decode(present, key, KnownBookie)) or (
                    key.startswith(LEDGERS_PREFIX)
                    and (_decode(present, key, LedgerMetadata).closed or key not in values)
                ):
                    values[key] = value
        self._values = values
        self.changes = {
            key: values.get(key)
            for key in sorted({*values, *present} - {LEDGER_COUNTER_KEY})
            if values.get(key) != present.get(key)
        }

    async def call_bookies(self) -> None:
        """Finds out which of the bookies in the backup or the store answer. Changes nothing."""
        await self._pool.refresh()
        recorded = [it.id for it in decode_all(self._values, KNOWN_PREFIX, KnownBookie).values()]
        with Poll(lambda bookie: self._pool.client(bookie).status()) as poll:
            poll.ask(*self._pool.live)
            while poll.awaited:
                await poll.wait()
        self.answering = dict(sorted(poll.answers.items()))
        self.silent = sorted({*recorded, *self._pool.known} - {*self.answering})

    async def write_records(self) -> None:
        """After this, bookies can start on a store that was empty."""
        identity = self.backup.values[IDENTITY_KEY]
        await self._write({LEDGER_COUNTER_KEY: encode(RESTORING), IDENTITY_KEY: identity})
        await self._write(self.changes)

    async def preview(self) -> Findings:
        """What `place_ledgers` would find. Changes nothing."""
        return (await self._reconcile(await self._list_holdings()))[0]

    async def place_ledgers(self) -> Findings:
        """Ends the restore, going by the bookies that answer."""
        # A broker that was only frozen must get nothing confirmed after the count.
        ledgers = {it.ledger_id: it.closed for it in self._ledgers(await self._list_holdings())}
        await self._fence([ledger_id for ledger_id, closed in ledgers.items() if not closed])
        findings, changes = await self._reconcile(await self._list_holdings())
        async for order in self._store.scan(DROPS_PREFIX):  # From a repair that was under way.
            changes[order.key] = None
        await self._write(changes)
        await self._write({LEDGER_COUNTER_KEY: encode(findings.next_ledger_id - 1)})
        return findings

    def may_follow_another(self, ledger_id: int) -> bool:
        """Whether another restore can have come between the backup and that ledger."""
        return ledger_id > self._backed_up_counter + IDS_SKIPPED // 2

    async def entries(self, ledger: LedgerMetadata) -> AsyncGenerator[bytes, None]:
        """Those of a ledger in the findings, up to the first that no member can read."""
        entry = 0
        while entry <= ledger.last_entry:
            for member in ledger.fragments[ledger.fragment_index(entry)].ensemble:
                if member in self.answering and (run := await self._run_at(member, ledger, entry)):
                    break
            else:
                return
            for data in run.entries():
                yield data
            entry = run.last_entry + 1

    def _require_same_cluster(self, present: dict[str, bytes]) -> None:
        """A store that was only initialised, as a start on an empty one does, counts as empty."""
        if IDENTITY_KEY not in present:
            return
        found = _decode(present, IDENTITY_KEY, ClusterIdentity)
        used = any(key.startswith((LEDGERS_PREFIX, KNOWN_PREFIX)) for key in present)
        if found != self.backup.cluster and (used or found.name != self.backup.cluster.name):
            raise ConflictError(
                f"the backup is of cluster {self.backup.cluster.name!r}, and the metadata store "
                f"belongs to another, named {found.name!r}: restore into an empty store"
            )

    async def _list_holdings(self) -> dict[int, dict[BookieId, Holding]]:
        holdings: dict[int, dict[BookieId, Holding]] = defaultdict(dict)
        for bookie in self.answering:
            async for holding in self._pool.client(bookie).holdings():
                if holding.held or holding.damaged:
                    holdings[holding.ledger_id][bookie] = holding
        return dict(holdings)

    def _ledgers(self, holdings: dict[int, dict[BookieId, Holding]]) -> list[LedgerMetadata]:
        ledgers = list(decode_all(self._values, LEDGERS_PREFIX, LedgerMetadata).values())
        ledgers += [
            rebuild.record_for_unplaced(ledger_id, held, self.now_ms)
            for ledger_id, held in holdings.items()
            if ledger_key(ledger_id) not in self._values
        ]
        return sorted(ledgers, key=lambda ledger: ledger.ledger_id)

    async def _fence(self, ledger_ids: list[int]) -> None:
        # On every bookie: the writer may have moved to any of them, and not yet have written.
        for bookie in self.answering:
            fence = self._pool.client(bookie).fence
            for start in range(0, len(ledger_ids), FENCES_AT_ONCE):
                await asyncio.gather(*map(fence, ledger_ids[start : start + FENCES_AT_ONCE]))

    async def _reconcile(
        self, holdings: dict[int, dict[BookieId, Holding]]
    ) -> tuple[Findings, dict[str, bytes | None]]:
        findings = Findings()
        changes: dict[str, bytes | None] = {}
        highest = max([self._counter, *(it.highest_ledger_id for it in self.answering.values())])
        for old in self._ledgers(holdings):
            held, key = holdings.get(old.ledger_id, {}), ledger_key(old.ledger_id)
            new = rebuild.relocated(old if old.closed else await self._closed(old, held), held)
            if new.losses and rebuild.first_missing(whole := replace(new, losses=()), held) is None:
                new = whole  # An earlier run wrote it off, without the bookie that has it.
            missing = rebuild.first_missing(new, held)
            lacking = missing is not None or not old.closed
            if lacking and not held and self._have_answered(old.fragments[0], old):
                if missing is not None:
                    new = replace(new, losses=(Loss(0, new.last_entry),))
                if key in self.backup.values:
                    findings.deleted.append(new)
            elif missing is not None:
                findings.incomplete.append((new, missing))
            elif not old.closed and not self._have_answered(old.fragments[-1], old):
                findings.incomplete.append((new, new.last_entry + 1))
            if key not in self.backup.values:
                findings.unplaced.append(new)
            else:
                if not old.closed:
                    findings.closed.append(new)
                if new.fragments != old.fragments:
                    findings.moved.append(new)
            if new != old:
                changes[key] = encode(new)
            findings.ledgers[new.ledger_id] = new
            highest = max(highest, old.ledger_id)
        findings.next_ledger_id = highest + 1 + IDS_SKIPPED
        changes.update(await self._place(self, findings))
        return findings, changes

    async def _closed(self, ledger: LedgerMetadata, held: rebuild.Holdings) -> LedgerMetadata:
        end = rebuild.true_end(ledger, held)
        for bookie, holding in held.items():
            has_it = any(first <= end <= last for first, last in holding.held)
            if has_it and (run := await self._run_at(bookie, ledger, end)):
                return ledger.closed_at(end, run.ledger_bytes)
        return ledger.closed_at(end, ledger.fragments[-1].bytes_before)

    async def _run_at(self, bookie: BookieId, ledger: LedgerMetadata, entry: int) -> Run | None:
        found = await self._pool.client(bookie).read(ledger.ledger_id, entry, entry, 1)
        return found.runs[0] if found.runs else None

    def _have_answered(self, fragment: Fragment, ledger: LedgerMetadata) -> bool:
        """Whether every ack quorum has a member that could say for sure what it holds."""
        sure = [
            member
            for member in fragment.ensemble
            if member in self.answering
            and self.answering[member].unknown_through_ledger < ledger.ledger_id
        ]
        return len(sure) >= ledger.quorums.blocking

    async def _write(self, changes: dict[str, bytes | None]) -> None:
        for transaction in _in_transactions(changes.items()):
            try:
                await self._store.commit(transaction)
            except UnavailableError as error:
                raise UnavailableError(f"{error}; run the restore again") from error


def _in_transactions(changes: Iterable[tuple[str, bytes | None]]) -> list[Transaction]:
    transactions: list[Transaction] = []
    for key, value in changes:
        single = Transaction(write={key: value})
        if transactions and (joined := transactions[-1] | single).fits():
            transactions[-1] = joined
        else:
            transactions.append(single)
    return transactions


def _counter_in(values: dict[str, bytes]) -> int:
    return _decode(values, LEDGER_COUNTER_KEY, int) if LEDGER_COUNTER_KEY in values else NO_LEDGER


def _decode(values: dict[str, bytes], key: str, kind: type[T]) -> T:
    return decode(Record(key, values[key], ABSENT), kind)
