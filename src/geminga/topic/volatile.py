"""A non-persistent topic: the same log, whose only copy is in the broker's cache."""

import asyncio
from collections.abc import Callable

from geminga.errors import GemingaError
from geminga.ledger.errors import LostEntriesError
from geminga.ledger.records import Quorums
from geminga.runtime import Runtime
from geminga.topic.claim import new_instance
from geminga.topic.records import ChainLink, LedgerKind, Rest, Start, TopicRecord
from geminga.wire.names import TopicName
from geminga.wire.run import Run, build_run


class VolatileWriter:
    blocked_reason = None

    def __init__(self, ledger_id: int, on_confirmed: Callable[[Run], None]) -> None:
        self.ledger_id = ledger_id
        self._on_confirmed = on_confirmed
        self._waiting: list[bytes] = []
        self._entries = self._size_bytes = 0

    def append(self, entries: list[bytes]) -> int:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._confirm)
        first_entry = self._entries + len(self._waiting)
        self._waiting += entries
        return first_entry

    async def close(self) -> None:
        """Its appender has waited for every entry."""

    def abandon(self) -> None:
        """Its appender ignores what is still confirmed."""

    def _confirm(self) -> None:
        entries, self._waiting = self._waiting, []
        run = build_run(self.ledger_id, self._entries, self._entries - 1, self._size_bytes, entries)
        self._entries, self._size_bytes = run.last_entry + 1, run.ledger_bytes
        self._on_confirmed(run)


class VolatileClaim:
    """Stores nothing. Its ledger ids are its own, so its runs need a cache apart from the rest."""

    short_of_space = False

    def __init__(self, runtime: Runtime, name: TopicName, new_id: Callable[[], int]) -> None:
        self.runtime = runtime
        self.name = name
        self.record = TopicRecord(new_instance(runtime), epoch=1)
        self.found_at_rest: Rest | None = None
        self._new_id = new_id

    async def leave(self, rest: Rest) -> None:
        pass

    async def start(self) -> Start:
        return Start()

    async def recover(self, kind: LedgerKind) -> list[ChainLink]:
        return []

    async def read(self, ledger_id: int, first: int, last: int, max_bytes: int) -> list[Run]:
        raise LostEntriesError(first, last)

    async def create_ledger(
        self,
        kind: LedgerKind,
        quorums: Quorums,
        on_confirmed: Callable[[Run], None],
        on_failed: Callable[[GemingaError], None],
    ) -> VolatileWriter:
        return VolatileWriter(self._new_id(), on_confirmed)

    async def seal(
        self, kind: LedgerKind, ledger_id: int, entries: int, size_bytes: int
    ) -> ChainLink:
        return ChainLink(ledger_id, entries, size_bytes, self.runtime.wall_clock_ms())

    async def delete_ledger(
        self, kind: LedgerKind, ledger_id: int, new_start: Start | None = None
    ) -> None:
        pass
