"""Keeps a topic's cursors, progress and standing in its state ledger.

Each entry is a format byte and one record, which replaces any earlier record of the same thing.
A ledger is deleted only once a later one holds a record of everything.
"""

import asyncio
from collections.abc import Callable

import msgspec

from geminga.errors import GemingaError, UnavailableError
from geminga.ledger.errors import LostEntriesError
from geminga.ledger.records import Quorums
from geminga.metadata.values import UnreadableValueError
from geminga.topic.appender import Appender
from geminga.topic.claim import Claim
from geminga.topic.cursor import Cursor, SavedCursor
from geminga.topic.progress import Progress
from geminga.topic.records import ChainLink, LedgerKind
from geminga.topic.share import NOT_TRANSLATED, decode_bitmap, encode_bitmap
from geminga.topic.standing import Standing
from geminga.wire.entry import ENTRY_ID_BITS

FORMAT = b"\x01"
SAVE_DELAY_S = 0.05  # For acks that nobody waits for.
READ_BYTES = 4 << 20

# A new owner reads the whole ledger, so it is kept short.
LEDGER_ENTRIES_MAX = 10_000
LEDGER_BYTES_MAX = 8 << 20
FULL_SAVES_PER_LEDGER_MIN = 4


class RemovedCursor(msgspec.Struct, tag=3, array_like=True):
    name: str


_Record = SavedCursor | RemovedCursor | Progress | Standing
_DECODER: msgspec.msgpack.Decoder[_Record]
_DECODER = msgspec.msgpack.Decoder(_Record, dec_hook=decode_bitmap)


def _encode(record: _Record) -> bytes:
    return FORMAT + msgspec.msgpack.encode(record, enc_hook=encode_bitmap)


def decode_record(data: bytes, topic: object = "a topic") -> _Record:
    if not data.startswith(FORMAT):
        raise UnreadableValueError(f"a newer Geminga wrote the cursors of {topic}")
    return _DECODER.decode(data[len(FORMAT) :])


class TopicState:
    def __init__(
        self, claim: Claim, quorums: Quorums, on_failed: Callable[[GemingaError], None]
    ) -> None:
        self.cursors: dict[str, Cursor] = {}
        self.progress = Progress()
        self.standing = Standing()
        self.stirred = True  # Set at every change and save, for whoever tends the topic.
        self.saved_offset = 0  # A new owner would replay the log from here.
        self.on_saved: Callable[[], None] = lambda: None
        self.on_changed: Callable[[str], None] = lambda _: None
        self.appender = Appender(
            claim, LedgerKind.STATE, quorums, lambda _: None, self._sealed, on_failed
        )
        self._claim = claim
        self._closed_ledgers: list[int] = []
        self._complete_ledger: int | None = None
        self._full_size = (0, 0)  # Entries and bytes.
        self._dirty: dict[str, None] = {}
        self._progress_dirty = self._standing_dirty = False
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: list[asyncio.Future[None]] = []  # For the next save.
        self._saving: list[asyncio.Future[None]] | None = None  # For the one in flight.
        self._abandoned = False

    async def load(self, spare_progress: bytes) -> None:
        for link in await self._claim.recover(LedgerKind.STATE):
            self._closed_ledgers.append(link.ledger_id)
            await self._replay(link)
            if link.rewind:
                self._rewind()
        self.standing.instance = self._claim.record.instance
        self.saved_offset = self.progress.offset
        if spare_progress:
            in_ledger = self.progress
            self._apply(spare_progress)
            self.progress = max(in_ledger, self.progress, key=lambda progress: progress.offset)

    @property
    def has_old_ledgers(self) -> bool:
        return len(self._closed_ledgers) > 1

    @property
    def _unsaved(self) -> bool:
        return bool(self._dirty) or self._progress_dirty or self._standing_dirty

    def encode_progress(self) -> bytes:
        return _encode(self.progress)

    def changed(self, name: str) -> None:
        """The cursor was made, moved or removed. It is saved shortly."""
        self._dirty[name] = None
        self._save_soon()
        self.on_changed(name)

    def standing_changed(self) -> None:
        self._standing_dirty = True
        self._save_soon()

    def checkpoint(self) -> None:
        """Saves the progress shortly, and with it the links' cursors, which may lag safely."""
        self._progress_dirty = True
        self._save_soon()

    def saved(self) -> asyncio.Future[None]:
        """Done once every change so far is durable."""
        future = asyncio.get_running_loop().create_future()
        if self._abandoned:
            self._refuse([future])
        elif self._unsaved:
            self._waiting.append(future)
            self._save()
        elif self._saving is not None:
            self._saving.append(future)
        else:
            future.set_result(None)
        return future

    async def delete_old_ledgers(self) -> None:
        # Oldest first, or a cursor could outlive the record of its removal.
        while self._closed_ledgers and self._closed_ledgers[0] < (self._complete_ledger or 0):
            await self._claim.delete_ledger(LedgerKind.STATE, self._closed_ledgers[0])
            del self._closed_ledgers[0]

    def abandon(self) -> None:
        self._abandoned = True
        self.appender.abandon()
        if self._timer:
            self._timer.cancel()
        self._refuse([*self._waiting, *(self._saving or ())])

    async def _replay(self, link: ChainLink) -> None:
        entry = 0
        while entry < link.entries:
            try:
                runs = await self._claim.read(link.ledger_id, entry, link.entries - 1, READ_BYTES)
            except LostEntriesError as loss:
                entry = loss.last_entry + 1
                continue
            for run in runs:
                for data in run.entries():
                    self._apply(data)
            entry = runs[-1].last_entry + 1

    def _rewind(self) -> None:
        self.progress = Progress()
        for cursor in self.cursors.values():
            cursor.reset(0)
            if share := cursor.share:
                share.offset, share.lows, share.floors = NOT_TRANSLATED, {}, {}

    def _apply(self, data: bytes) -> None:
        record = decode_record(data, self._claim.name)
        if isinstance(record, Progress):
            self.progress = record
        elif isinstance(record, Standing):
            self.standing = record
        elif isinstance(record, RemovedCursor):
            self.cursors.pop(record.name, None)
        else:
            self.cursors[record.name] = Cursor.load(record)
            self.cursors[record.name].saved_bytes = len(data)

    def _save_soon(self) -> None:
        self.stirred = True
        if self._timer is None and self._saving is None and not self._abandoned:
            self._timer = asyncio.get_running_loop().call_later(SAVE_DELAY_S, self._save)

    def _save(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._saving is not None:
            return
        ledger_id = self.appender.ledger_id
        full = ledger_id is None or ledger_id != self._complete_ledger
        names, self._dirty = self._dirty, {}
        with_progress, self._progress_dirty = full or self._progress_dirty, False
        if with_progress:
            names |= {name: None for name, c in self.cursors.items() if full or c.is_link}
        # The standing goes first, because it holds the record of a cursor's removal.
        entries = [_encode(self.standing)] if full or self._standing_dirty else []
        self._standing_dirty = False
        entries += map(self._encode_cursor, names)
        if with_progress:
            entries.append(self.encode_progress())
        if full:
            self._full_size = (len(entries), sum(map(len, entries)))
        offset = self.progress.offset if with_progress else self.saved_offset
        self._saving, self._waiting = self._waiting, []
        self.appender.append(entries, lambda position: self._stored(position, full, offset))

    def _encode_cursor(self, name: str) -> bytes:
        cursor = self.cursors.get(name)
        data = _encode(cursor.save() if cursor else RemovedCursor(name))
        if cursor:
            cursor.saved_bytes = len(data)
        return data

    def _stored(self, position: int, full: bool, offset: int) -> None:
        self.saved_offset, self.stirred = offset, True
        if full:
            self._complete_ledger = position >> ENTRY_ID_BITS
        waiting, self._saving = self._saving or [], None
        for future in waiting:
            if not future.done():
                future.set_result(None)
        entries, size_bytes = (FULL_SAVES_PER_LEDGER_MIN * size for size in self._full_size)
        if self.appender.ledger_entries > max(
            LEDGER_ENTRIES_MAX, entries
        ) or self.appender.ledger_bytes > max(LEDGER_BYTES_MAX, size_bytes):
            self.appender.roll()
        if self._waiting:
            self._save()
        elif self._unsaved:
            self._save_soon()
        self.on_saved()

    def _sealed(self, link: ChainLink) -> None:
        self._closed_ledgers.append(link.ledger_id)

    def _refuse(self, waiting: list[asyncio.Future[None]]) -> None:
        for future in waiting:
            if not future.done():
                future.set_exception(UnavailableError(f"{self._claim.name} is being unloaded"))
