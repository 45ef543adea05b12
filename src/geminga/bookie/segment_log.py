"""The log of segments. Its methods that write are never cancelled, and are called one at a time
but for a commit that `takes_another` allows."""

import asyncio
from collections.abc import Sequence
from random import Random

from geminga.bookie.checkpoint import CHECKPOINT_FILE, Checkpoint, SegmentRecord
from geminga.bookie.commits import lay_out
from geminga.bookie.extents import Extent, Health
from geminga.bookie.folder import Folder
from geminga.bookie.index import Index
from geminga.bookie.registry import LogMark
from geminga.bookie.segment import SALT_BITS, Segment
from geminga.runtime.disk import File
from geminga.wire.run import Run

SEGMENT_RUNS_MAX = 32_768  # Bounds the one table that is in memory.

# A sync is quicker when the file has not grown, so small commits write zeros for those to come.
ZEROS_BYTES = 256 << 10
SMALL_COMMIT_BYTES = 32 << 10
ZEROS_AFTER_BYTES = 1 << 20  # A segment that is sealed early wastes little.


class SegmentLog:
    def __init__(self, folder: Folder, random: Random) -> None:
        self.folder = folder
        self.index = Index()
        self.segments: dict[int, Segment] = {}  # Oldest first.
        self.active: Segment | None = None
        self.next_segment = 0
        self.mark: LogMark | None = None  # The end of this process's last commit.
        self._random = random
        self._file: File | None = None
        self._laid_out_end = self._file_end = 0  # Both count commits that are under way.
        self._active_is_listed = False
        self._indexing = asyncio.Lock()

    def sealed(self) -> list[Segment]:
        return [segment for segment in self.segments.values() if segment is not self.active]

    @property
    def writing(self) -> bool:
        return self.active is not None and self.active.end < self._laid_out_end

    def is_full(self, segment_bytes: int) -> bool:
        active = self.active
        return bool(
            active and (self._laid_out_end >= segment_bytes or active.run_count >= SEGMENT_RUNS_MAX)
        )

    def takes_another(self, segment_bytes: int) -> bool:
        """Whether a commit may wait at the disk, behind the one that is being written."""
        return self.writing and not self.is_full(segment_bytes)

    async def commit(self, runs: Sequence[Run], fences: Sequence[int], zeros_end_max: int) -> int:
        """Writes and syncs, and only then enters the runs. Returns how much the file grew."""
        segment, file = await self._open_active()
        start = self._laid_out_end
        buffers, rows, end = lay_out(segment.salt, start, runs, fences)
        file_end = max(end, self._file_end)
        if end > self._file_end and end - start <= SMALL_COMMIT_BYTES and end > ZEROS_AFTER_BYTES:
            file_end = max(end, min(end + ZEROS_BYTES, zeros_end_max))
            buffers.append(bytes(file_end - end))
        grown_bytes = file_end - self._file_end
        self._laid_out_end, self._file_end = end, file_end
        try:
            await file.write(start, buffers)
        except OSError:
            self.seal()  # A second sync of this file could succeed without writing anything.
            raise
        segment.end = segment.synced_end = end
        self.mark = LogMark(segment.number, end)
        for run, row in zip(runs, rows, strict=True):
            segment.add_row(row)
            extent = Extent(row[1], run.last_entry, segment.number, Health.GOOD, row.size_bytes)
            self.index.put(row.ledger_id, extent, run.last_confirmed)
        return grown_bytes

    def seal(self) -> None:
        """Nothing more goes into the active segment. The next checkpoint records where it ends."""
        if self._file:
            self._file.close()
        self.active = self._file = None

    async def checkpoint(self) -> None:
        index, damage = self.index, self.index.damage_by_segment()
        # The active segment needs no marks: it is scanned, and no range in it has been dropped.
        records = [
            SegmentRecord(number, segment.salt, segment.synced_end)
            if segment is self.active
            else SegmentRecord(
                number,
                segment.salt,
                segment.synced_end,
                segment.end,
                index.usage[number].dead,
                damage[number],
            )
            for number, segment in self.segments.items()
        ]
        index.fenced.run_optimize()
        index.deleted.run_optimize()
        checkpoint = Checkpoint(
            self.next_segment,
            records,
            index.fenced.serialize(),
            index.deleted.serialize(),
            index.fenced_through,
            index.unknown_through,
            index.highest_ledger_id,
        )
        await self.folder.save(CHECKPOINT_FILE, checkpoint)

    async def remove_unused(self) -> None:
        unused = [each for each in self.sealed() if not self.index.usage[each.number].entries]
        if not unused:
            return
        async with self._indexing:
            before = self.segments
            self.segments = {number: each for number, each in before.items() if each not in unused}
            try:
                await self.checkpoint()
            except OSError:
                self.segments = before
                raise
        for segment in unused:
            del self.index.usage[segment.number]
            await self.folder.remove(segment.name)
            await self.folder.remove(segment.index_name)

    async def save_indexes(self) -> None:
        """Unlike the other writers, this may run beside a commit."""
        async with self._indexing:
            for segment in self.sealed():
                if not segment.indexed and self.index.usage[segment.number].entries:
                    await segment.save_index(self.index)
                    await self.folder.sync()

    async def _open_active(self) -> tuple[Segment, File]:
        if self.active is None or self._file is None:
            segment = Segment(self.folder, self.next_segment, self._random.getrandbits(SALT_BITS))
            self.next_segment += 1
            self._file = await self.folder.create(segment.name)
            self.active = self.segments[segment.number] = segment
            self._laid_out_end = self._file_end = 0
            self._active_is_listed = False
        if not self._active_is_listed:
            await self.checkpoint()
            self._active_is_listed = True
        return self.active, self._file
