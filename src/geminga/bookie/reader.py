"""Reads runs back, verifies each, and tells the index what it finds."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from itertools import chain, compress, groupby, islice, takewhile
from operator import attrgetter

from geminga.bookie.commits import Row
from geminga.bookie.index import Stretch, gaps
from geminga.bookie.segment import Segment
from geminga.bookie.segment_log import SegmentLog
from geminga.bookie.space import PASSING
from geminga.errors import UnavailableError
from geminga.runtime.direct_io import DIRECT_BYTES_MIN
from geminga.runtime.network import cause_of
from geminga.wire.bookie_messages import LAST_POSSIBLE_ENTRY, Answer, Found
from geminga.wire.run import Run

log = logging.getLogger(__name__)

REPLY_BYTES_MAX = 4 << 20  # Unless one run is larger.
EXTENTS_PER_REPLY_MAX = 16
DISK_READS_PER_EXTENT_MAX = 32
DISK_BYTES_PER_EXTENT_ENOUGH = 16 << 20  # Other ledgers' runs may be nearly all of it.
DISK_READS_AT_ONCE_MAX = 8
DISK_READ_BYTES_MAX = 5 << 20  # Each read may wait behind a commit, so a reply takes just one.
WALK_BYTES_MAX = 1 << 20
WALK_RUNS_ENOUGH = 64  # Checking a run takes time whatever its size, and writers wait meanwhile.
SKIP_BYTES_MAX = 64 << 10  # Reading through so much costs less than another trip to the disk.


class Reader:
    """Flawed runs are tried again whenever they are asked for: the fault may have passed."""

    def __init__(self, segment_log: SegmentLog, on_damage: Callable[[], None]) -> None:
        self._log = segment_log
        self._index = segment_log.index
        self._on_damage = on_damage
        self._disk_slots = asyncio.Semaphore(DISK_READS_AT_ONCE_MAX)

    async def read(
        self, ledger_id: int, first_entry: int, last_entry: int, max_bytes: int
    ) -> Found:
        found: list[bytes] = []
        entry, room_bytes = first_entry, min(max_bytes, REPLY_BYTES_MAX)
        for _ in range(EXTENTS_PER_REPLY_MAX):
            if (extent := self._index.extent_at(ledger_id, entry)) is None:
                break
            stretch = Stretch(ledger_id, entry, min(last_entry, extent.last_entry))
            runs = await self._read_stretch(self._log.segments[extent.segment], stretch, room_bytes)
            if not runs:
                now = self._index.extent_at(ledger_id, entry)
                if now and now.segment != extent.segment:  # It moved while we were reading.
                    continue
                break
            found += [run.data for run in runs]
            room_bytes -= sum(len(run.data) for run in runs)
            entry = runs[-1].last_entry + 1
            if entry > last_entry or entry <= extent.last_entry or room_bytes <= 0:
                break
        if found:
            return Found(Answer.FOUND, found)
        answer = self._index.answer_without_runs(ledger_id, entry)
        return Found(answer, [], self._index.next_readable(ledger_id, entry + 1))

    async def conflicts(self, run: Run) -> bool:
        """Whether another run is held for any of its entries."""
        for part in self._index.parts(run.ledger_id, run.first_entry, run.last_entry):
            stretch = Stretch(run.ledger_id, part.first_entry, part.last_entry)
            rows = await self._rows(self._log.segments[part.segment], stretch)
            if not all(row.describes(run) for row in rows):
                return True
        return False

    async def walk(self, segment: Segment) -> AsyncGenerator[list[Run], None]:
        """Checks all that is wanted of a segment, in file order, and yields what is intact."""
        sealed = segment is not self._log.active
        try:
            rows = await segment.all_rows()
        except OSError as error:
            self._require_disk_fault(error)
            rows = []
        entries = 0
        for window in _windows(sorted(rows, key=attrgetter("offset")), _fits_a_walk):
            counts = [self.wanted_entries(segment, row) for row in window]
            entries += sum(counts)
            wanted = list(compress(window, counts))
            yield [run for run in await self._fetch(segment, wanted) if run] if wanted else []
        usage = self._index.usage.get(segment.number)
        if sealed and usage and usage.entries > entries:
            self._note_entries_without_rows(segment, rows)

    def wanted_entries(self, segment: Segment, run: Row | Run) -> int:
        """How many of the run's entries the index has in that segment."""
        parts = self._index.parts(run.ledger_id, run.first_entry, run.last_entry)
        return sum(part.entry_count for part in parts if part.segment == segment.number)

    async def _read_stretch(self, segment: Segment, stretch: Stretch, room_bytes: int) -> list[Run]:
        rows = await self._rows(segment, stretch)
        entry = stretch.first_entry
        if (first := next(rows, None)) is None or first.first_entry > entry:
            last_entry = first.first_entry - 1 if first else stretch.last_entry
            self._note(segment, [stretch._replace(last_entry=last_entry)])
            return []
        chosen: list[Row] = []
        for row in chain([first], rows):
            if chosen and (row.first_entry != entry or row.size_bytes > room_bytes):
                break
            chosen.append(row)
            entry, room_bytes = row.last_entry + 1, room_bytes - row.size_bytes
        runs = await self._fetch(segment, *_windows_of_a_reply(chosen))
        return list(filter(None, takewhile(bool, runs)))

    async def _rows(self, segment: Segment, stretch: Stretch) -> Iterator[Row]:
        try:
            return await segment.rows(*stretch)
        except OSError as error:
            self._require_disk_fault(error)
            return iter(())

    async def _fetch(self, segment: Segment, *windows: Sequence[Row]) -> list[Run | None]:
        """For all of the first window's rows, and as many more as the disk gives."""
        spans = [(window[0].offset, _span_bytes(window)) for window in windows]
        try:
            async with self._disk_slots:
                found = await self._log.folder.read(segment.name, *spans)
        except OSError as error:
            self._require_disk_fault(error)
            found = [b""]
        rows = list(chain(*windows[: len(found)]))
        runs = [
            row.verified(data[row.offset - start : row.offset - start + row.size_bytes])
            for data, window, (start, _) in zip(found, windows, spans, strict=False)
            for row in window
        ]
        usage = self._index.usage.get(segment.number)
        if usage and (usage.flawed_entries or None in runs):
            bad = []
            for row, run in zip(rows, runs, strict=True):
                stretch = Stretch(row.ledger_id, row.first_entry, row.last_entry)
                if run:
                    self._index.note_reading(stretch, segment.number, intact=True)
                else:
                    bad.append(stretch)
            self._note(segment, bad)
        return runs

    def _note_entries_without_rows(self, segment: Segment, rows: list[Row]) -> None:
        """A table that was rebuilt from a damaged segment may lack some runs altogether."""
        by_ledger = {key: list(group) for key, group in groupby(rows, attrgetter("ledger_id"))}
        lacking = [
            Stretch(ledger_id, *gap)
            for ledger_id in self._index.ledger_ids
            for gap in gaps(by_ledger.get(ledger_id, []), 0, LAST_POSSIBLE_ENTRY)
        ]
        self._note(segment, lacking)

    def _note(self, segment: Segment, bad: list[Stretch]) -> None:
        news = [
            each for each in bad if self._index.note_reading(each, segment.number, intact=False)
        ]
        if news:
            log.warning(
                "%s is damaged in %d places, first at entries %d to %d of ledger %d",
                self._log.folder.path / segment.name,
                len(news),
                news[0].first_entry,
                news[0].last_entry,
                news[0].ledger_id,
            )
            self._on_damage()

    def _require_disk_fault(self, error: OSError) -> None:
        if error.errno in PASSING:
            raise UnavailableError(f"cannot read {self._log.folder.path}: {cause_of(error)}")


def _span_bytes(window: Sequence[Row]) -> int:
    return window[-1].offset + window[-1].size_bytes - window[0].offset


def _windows_of_a_reply(rows: Sequence[Row]) -> Iterator[list[Row]]:
    windows = _windows(rows, lambda _, size_bytes: size_bytes <= DISK_READ_BYTES_MAX)
    total_bytes = 0
    for window in islice(windows, DISK_READS_PER_EXTENT_MAX):
        yield window
        if (total_bytes := total_bytes + _span_bytes(window)) >= DISK_BYTES_PER_EXTENT_ENOUGH:
            return


def _fits_a_walk(runs: int, size_bytes: int) -> bool:
    """However small the runs, a read is large enough to come from the disk and not its cache."""
    return size_bytes <= (WALK_BYTES_MAX if runs <= WALK_RUNS_ENOUGH else 2 * DIRECT_BYTES_MIN)


def _windows(rows: Sequence[Row], fits: Callable[[int, int], bool]) -> Iterator[list[Row]]:
    """Groups neighbours that one read of the disk can fetch, while their count and span fit."""
    window: list[Row] = []
    end = 0
    for row in rows:
        near = 0 <= row.offset - end <= SKIP_BYTES_MAX
        end = row.offset + row.size_bytes
        if window and not (near and fits(len(window) + 1, end - window[0].offset)):
            yield window
            window = []
        window.append(row)
    if window:
        yield window
