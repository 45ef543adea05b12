"""One file of the log, and its table of runs.

The table is in memory until the segment's index file is saved. After that, only the first key of
each page is, so memory does not grow with the number of runs. An index file is only a short cut:
all of it can be had again by scanning the segment.
"""

import asyncio
import logging
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import starmap
from operator import attrgetter
from struct import Struct

import msgspec
from crc32c import crc32c

from geminga.bookie.commits import Row, scan
from geminga.bookie.extents import Extent
from geminga.bookie.folder import DOCUMENT_PREFIX, FORMAT, Folder, decode_document, encode_document
from geminga.bookie.index import Index

log = logging.getLogger(__name__)

SALT_BITS = 64
PAGE_ROWS = 128
PAGES_PER_LOOKUP_MAX = 16
LEDGERS_PER_TURN = 1000

_ROW = Struct(">qqIIII")
_PAGE = Struct(">qqI")  # Its first ledger and entry, and its checksum.
_EXTENT = Struct(">qqqqBI")  # Ledger, last confirmed, first entry, last entry, health, size.
_PAGE_BYTES = PAGE_ROWS * _ROW.size
_FILE_NAME = re.compile(rf"(\d{{10}})-([0-9a-f]{{16}})\.{FORMAT}\.(seg|idx)")

_first_entry = attrgetter("first_entry")


class _Summary(msgspec.Struct, array_like=True):
    salt: int
    run_count: int
    run_bytes: int
    pages: bytes
    extents: bytes


def parse_file_name(name: str) -> tuple[int, int] | None:
    """The number and the salt, if it is the name of a segment or its index."""
    match = _FILE_NAME.fullmatch(name)
    return (int(match[1]), int(match[2], 16)) if match else None


class Segment:
    def __init__(self, folder: Folder, number: int, salt: int) -> None:
        self.number = number
        self.salt = salt
        self.name = f"{number:010d}-{salt:016x}.{FORMAT}.seg"
        self.index_name = f"{number:010d}-{salt:016x}.{FORMAT}.idx"
        self.end = 0  # Of its last commit.
        self.synced_end = 0  # Below `end` only if the last commit is doubtful.
        self.run_count = 0
        self.run_bytes = 0
        self._folder = folder
        self._unsaved: dict[int, list[Row]] | None = {}  # By ledger, in entry order.
        self._pages = b""
        self._rows_at = 0
        self._rebuilt = False
        self._rebuilding = asyncio.Lock()

    @property
    def indexed(self) -> bool:
        return self._unsaved is None

    def add_row(self, row: Row, *, intact: bool = True) -> None:
        if self._unsaved is None:
            raise RuntimeError(f"segment {self.name} is sealed")
        _enter(self._unsaved, row, intact)
        self.run_count += 1
        self.run_bytes += row.size_bytes

    async def rows(self, ledger_id: int, first_entry: int, last_entry: int) -> Iterator[Row]:
        """The runs that overlap a range, in order; only the first of them if there are many."""
        while self._unsaved is None:
            pages = range(len(self._pages) // _PAGE.size)
            first = max(0, bisect_right(pages, (ledger_id, first_entry), key=self._page_key) - 1)
            end = bisect_right(pages, (ledger_id, last_entry), key=self._page_key)
            data = await self._read_pages(first, min(end, first + PAGES_PER_LOOKUP_MAX))
            if data is not None:
                return (
                    Row(*cells)
                    for cells in _ROW.iter_unpack(data)
                    if cells[0] == ledger_id and first_entry - cells[2] < cells[1] <= last_entry
                )
        rows = self._unsaved.get(ledger_id, [])
        start = max(0, bisect_right(rows, first_entry, key=_first_entry) - 1)
        end = bisect_right(rows, last_entry, key=_first_entry)
        end = min(end, start + PAGES_PER_LOOKUP_MAX * PAGE_ROWS)
        return (row for row in rows[start:end] if row.last_entry >= first_entry)

    async def all_rows(self) -> list[Row]:
        while self._unsaved is None:
            if (data := await self._read_pages(0, len(self._pages) // _PAGE.size)) is not None:
                return list(starmap(Row, _ROW.iter_unpack(data)))
        return [row for rows in self._unsaved.values() for row in rows]

    async def save_index(self, index: Index) -> None:
        """Only once nothing more will be written to the segment."""
        if (unsaved := self._unsaved) is None:
            return
        table, extents = bytearray(), bytearray()
        # A rebuilt table lacks the runs whose headers are lost. They must not turn absent.
        ledger_ids = {*unsaved, *index.ledger_ids} if self._rebuilt else unsaved
        for count, ledger_id in enumerate(array("q", sorted(ledger_ids)), 1):
            rows, confirmed = unsaved.get(ledger_id, []), index.last_confirmed(ledger_id)
            table += b"".join(starmap(_ROW.pack, rows))
            within = () if self._rebuilt else (rows[0].first_entry, rows[-1].last_entry)
            for first, last, segment, health, size_bytes in index.parts(ledger_id, *within):
                if segment == self.number:
                    extents += _EXTENT.pack(ledger_id, confirmed, first, last, health, size_bytes)
            if count % LEDGERS_PER_TURN == 0:
                await asyncio.sleep(0)
        pages = b"".join(
            _PAGE.pack(*_ROW.unpack_from(table, at)[:2], crc32c(table[at : at + _PAGE_BYTES]))
            for at in range(0, len(table), _PAGE_BYTES)
        )
        summary = _Summary(self.salt, self.run_count, self.run_bytes, pages, bytes(extents))
        document = encode_document(summary)
        await self._folder.write(self.index_name, [document, bytes(table)])
        self._unsaved, self._pages, self._rows_at = None, pages, len(document)

    async def load_index(self) -> Iterator[tuple[int, Extent, int]] | None:
        """Arguments for `Index.put`, or None if the segment must be scanned instead."""
        try:
            async with self._folder.opened(self.index_name) as file:
                data = await file.read(0, DOCUMENT_PREFIX.size)
                size_bytes = DOCUMENT_PREFIX.size + int.from_bytes(data[:4], "big")
                data = await file.read(0, min(size_bytes, await file.size()))
        except OSError:
            return None
        summary = decode_document(data, _Summary)
        if summary is None or summary.salt != self.salt:
            return None
        self._unsaved, self._pages, self._rows_at = None, summary.pages, size_bytes
        self.run_count, self.run_bytes = summary.run_count, summary.run_bytes
        return (
            (ledger_id, Extent(first, last, self.number, health, size), confirmed)
            for ledger_id, confirmed, first, last, health, size in _EXTENT.iter_unpack(
                summary.extents
            )
        )

    def _page_key(self, page: int) -> tuple[int, int]:
        return _PAGE.unpack_from(self._pages, page * _PAGE.size)[:2]

    async def _read_pages(self, first: int, end: int) -> bytes | None:
        """None if the table has had to be rebuilt in memory."""
        pages, offset = self._pages, self._rows_at + first * _PAGE_BYTES
        try:
            [data] = await self._folder.read(self.index_name, (offset, (end - first) * _PAGE_BYTES))
        except OSError:
            data = b""
        checksums = [
            crc for *_, crc in _PAGE.iter_unpack(pages[first * _PAGE.size : end * _PAGE.size])
        ]
        if checksums == [
            crc32c(data[at : at + _PAGE_BYTES]) for at in range(0, len(data), _PAGE_BYTES)
        ]:
            return data
        async with self._rebuilding:
            if self._unsaved is None and self._pages is pages:
                await self._rebuild_table()
        return None

    async def _rebuild_table(self) -> None:
        table: dict[int, list[Row]] = {}
        async with self._folder.opened(self.name) as file:
            async for header, intact in scan(file, self.salt, self.end):
                for (row, _), row_intact in zip(header.runs, intact, strict=True):
                    _enter(table, row, row_intact)
        log.warning("%s could not be read, and was rebuilt", self._folder.path / self.index_name)
        self._unsaved, self._rebuilt = table, True


def _enter(table: dict[int, list[Row]], row: Row, intact: bool) -> None:
    """Of two copies of a run, the table keeps the later, unless that one is bad."""
    rows = table.get(row.ledger_id)
    if rows is None:
        table[row.ledger_id] = [row]
    elif rows[-1].first_entry < row.first_entry:
        rows.append(row)
    elif rows[at := bisect_left(rows, row.first_entry, key=_first_entry)][1] != row.first_entry:
        rows.insert(at, row)
    elif intact:
        rows[at] = row
