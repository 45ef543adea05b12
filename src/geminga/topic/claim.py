"""One owner's right to change a topic's metadata. Every change is conditional on it."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec.structs import replace

from geminga.errors import GemingaError, UnavailableError
from geminga.ledger.client import LedgerClient
from geminga.ledger.records import Quorums
from geminga.metadata.store import ABSENT, MetadataStore, Transaction
from geminga.metadata.values import decode, encode
from geminga.runtime import Runtime
from geminga.topic.records import (
    ChainLink,
    LedgerKind,
    Rest,
    Start,
    TopicRecord,
    link_key,
    links_prefix,
    start_key,
    topic_key,
)
from geminga.wire.entry import LEDGER_ID_MAX
from geminga.wire.names import TopicName
from geminga.wire.run import Run

INSTANCE_BITS = 62


def new_instance(runtime: Runtime) -> int:
    return runtime.random.randrange(1, 1 << INSTANCE_BITS)


class Writer(Protocol):
    @property
    def ledger_id(self) -> int: ...

    @property
    def blocked_reason(self) -> str | None: ...

    def append(self, entries: list[bytes]) -> int: ...

    async def close(self) -> object: ...

    def abandon(self) -> None: ...


class Claim(Protocol):
    """A topic's ledgers, as its owner reaches them. `StoredClaim` says what each method does."""

    runtime: Runtime
    name: TopicName
    record: TopicRecord
    found_at_rest: Rest | None  # As its last owner left it.

    @property
    def short_of_space(self) -> bool: ...

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> list[Run]: ...

    async def leave(self, rest: Rest) -> None: ...

    async def start(self) -> Start: ...

    async def recover(self, kind: LedgerKind) -> list[ChainLink]: ...

    async def create_ledger(
        self,
        kind: LedgerKind,
        quorums: Quorums,
        on_confirmed: Callable[[Run], None],
        on_failed: Callable[[GemingaError], None],
    ) -> Writer: ...

    async def seal(
        self, kind: LedgerKind, ledger_id: int, entries: int, size_bytes: int
    ) -> ChainLink: ...

    async def delete_ledger(
        self, kind: LedgerKind, ledger_id: int, new_start: Start | None = None
    ) -> None: ...


class StoredClaim:
    """Methods raise `StaleRevisionError` once another owner has claimed the topic."""

    def __init__(
        self,
        runtime: Runtime,
        store: MetadataStore,
        ledgers: LedgerClient,
        name: TopicName,
        record: TopicRecord,
        revision: int,
    ) -> None:
        self.runtime = runtime
        self.name = name
        self.record = record
        self.found_at_rest: Rest | None = None
        self._store = store
        self._ledgers = ledgers
        self._revision = revision
        self._is_first = record.epoch == 1  # So no earlier owner has left anything.

    @classmethod
    async def take(
        cls,
        runtime: Runtime,
        store: MetadataStore,
        ledgers: LedgerClient,
        name: TopicName,
        ownership: Transaction,
        allow_creation: Callable[[], Awaitable[Transaction]],
    ) -> "StoredClaim":
        """`allow_creation` is asked only if the topic does not exist. It raises to refuse."""
        key = topic_key(name)
        while True:
            if found := await store.get(key):
                record = decode(found, TopicRecord)
                guard = Transaction({key: found.revision})
            else:
                record = TopicRecord(new_instance(runtime), epoch=0)
                guard = await allow_creation() | Transaction({key: ABSENT})
            rest, record = record.rest, replace(record, epoch=record.epoch + 1, rest=None)
            write = Transaction(write={key: encode(record)})
            revision = await store.commit(ownership | guard | write)
            claim = cls(runtime, store, ledgers, name, record, revision)
            claim.found_at_rest = rest
            if not record.deleting:
                return claim
            await claim.destroy()

    @property
    def short_of_space(self) -> bool:
        return self._ledgers.short_of_space

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> list[Run]:
        return await self._ledgers.read(ledger_id, first, last, max_bytes)

    async def leave(self, rest: Rest) -> None:
        await self._rewrite(replace(self.record, rest=rest))

    async def destroy(self) -> None:
        """Deletes the topic. If this is cut short, the next claim finishes it."""
        await self._rewrite(replace(self.record, deleting=True))
        for kind in LedgerKind:
            for link in await self._links(kind):
                await self.delete_ledger(kind, link.ledger_id)
        keys = (start_key(self.record.instance), topic_key(self.name))
        await self._store.commit(self._guarded(dict.fromkeys(keys)))

    async def start(self) -> Start:
        """As earlier owners left it."""
        found = None if self._is_first else await self._store.get(start_key(self.record.instance))
        return decode(found, Start) if found else Start()

    async def recover(self, kind: LedgerKind) -> list[ChainLink]:
        """Fences and closes what earlier owners left open. Returns the ledgers with entries."""
        closed = []
        for link in [] if self._is_first else await self._links(kind):
            if link.closed_ms is None:
                ledger = await self._ledgers.recover(link.ledger_id)
                entries = ledger.last_entry + 1
                link = await self.seal(kind, link.ledger_id, entries, ledger.length_bytes)
            if link.entries:
                closed.append(link)
        return closed

    async def create_ledger(
        self,
        kind: LedgerKind,
        quorums: Quorums,
        on_confirmed: Callable[[Run], None],
        on_failed: Callable[[GemingaError], None],
    ) -> Writer:
        """After an `UnavailableError` an empty ledger may exist. The next owner deletes it."""

        def attach(ledger_id: int) -> Transaction:
            if ledger_id > LEDGER_ID_MAX:
                raise UnavailableError(f"this cluster has used all {LEDGER_ID_MAX} ledger ids")
            key = link_key(self.record.instance, kind, ledger_id)
            return self._guarded({key: encode(ChainLink(ledger_id))})

        # The names that BookKeeper's tools look for.
        custom = {
            "application": b"pulsar",
            "component": b"managed-ledger",
            "pulsar/managed-ledger": f"{self.name.namespace}/persistent/{self.name.local}".encode(),
        }
        if kind is LedgerKind.STATE:
            custom["pulsar/cursor"] = b"*"
        elif kind is LedgerKind.COMPACTED:
            custom["component"] = b"compacted-ledger"
        return await self._ledgers.create(
            quorums,
            owner=str(self.name),
            custom=custom,
            attach=attach,
            on_confirmed=on_confirmed,
            on_failed=on_failed,
        )

    async def seal(
        self, kind: LedgerKind, ledger_id: int, entries: int, size_bytes: int
    ) -> ChainLink:
        """Records a closed ledger's extent, or deletes it if it is empty."""
        link = ChainLink(ledger_id, entries, size_bytes, self.runtime.wall_clock_ms())
        if entries:
            key = link_key(self.record.instance, kind, ledger_id)
            await self._store.commit(await self._overwrite(key, encode(link)))
        else:
            await self.delete_ledger(kind, ledger_id)
        return link

    async def delete_ledger(
        self, kind: LedgerKind, ledger_id: int, new_start: Start | None = None
    ) -> None:
        detach = self._guarded({link_key(self.record.instance, kind, ledger_id): None})
        if new_start is not None:
            detach |= await self._overwrite(start_key(self.record.instance), encode(new_start))
        await self._ledgers.delete(ledger_id, detach)

    async def _links(self, kind: LedgerKind) -> list[ChainLink]:
        prefix = links_prefix(self.record.instance, kind)
        return [decode(record, ChainLink) async for record in self._store.scan(prefix)]

    async def _rewrite(self, record: TopicRecord) -> None:
        write = self._guarded({topic_key(self.name): encode(record)})
        self._revision = await self._store.commit(write)
        self.record = record

    async def _overwrite(self, key: str, value: bytes) -> Transaction:
        # Conditional on the key too, so that a write which timed out cannot land over a later one.
        found = await self._store.get(key)
        return self._guarded({key: value}) | Transaction({key: found.revision if found else ABSENT})

    def _guarded(self, write: dict[str, bytes | None]) -> Transaction:
        return Transaction({topic_key(self.name): self._revision}, write)
