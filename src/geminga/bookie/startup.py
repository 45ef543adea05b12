"""Rebuilds the index from a folder, and judges what a crash or the disk has done to it."""

import logging
from random import Random

from pyroaring import BitMap64

from geminga.bookie.checkpoint import CHECKPOINT_FILE, Checkpoint, SegmentRecord
from geminga.bookie.commits import Scanned, scan
from geminga.bookie.extents import Extent, Health
from geminga.bookie.folder import Folder
from geminga.bookie.index import Index, Stretch
from geminga.bookie.registry import LogMark
from geminga.bookie.segment import Segment, parse_file_name
from geminga.bookie.segment_log import SegmentLog
from geminga.runtime.disk import File

log = logging.getLogger(__name__)


async def load_log(
    folder: Folder, random: Random, ledger_counter: int, mark: LogMark | None
) -> SegmentLog:
    """Every segment comes back sealed. `ledger_counter` is the highest ledger id made so far."""
    # A process that was killed may have left a checkpoint that a power cut would still undo.
    await folder.sync()
    saved = await folder.load(CHECKPOINT_FILE, Checkpoint)
    losses = [] if saved else [f"{CHECKPOINT_FILE} is missing or damaged"]
    checkpoint = saved or Checkpoint()
    segment_log = SegmentLog(folder, random)
    index = segment_log.index
    _restore(index, checkpoint)

    names = set(await folder.names())
    unlisted = await _sort_out_unlisted(folder, checkpoint, names)
    if unlisted and saved:
        losses.append(f"{CHECKPOINT_FILE} is older than the segments")
    for record in checkpoint.segments + unlisted:
        segment = segment_log.segments[record.number] = Segment(folder, record.number, record.salt)
        if loss := await _load_segment(folder, index, segment, record, segment.name in names):
            losses.append(f"{segment.name} {loss}")
    segment_log.next_segment = max([checkpoint.next_segment - 1, *segment_log.segments]) + 1
    if mark and _ends_before(segment_log, mark):
        losses.append("it is an older copy of the folder, or has lost the end of its log")

    if losses:
        index.distrust_through(ledger_counter)
        log.warning(
            "%s: %s. Ledgers up to %d are fenced here, and what this bookie lacks of them is "
            "unknown until repair has checked them",
            folder.path,
            "; ".join(losses[:3]),
            index.unknown_through,
        )
    if index.damaged_entries:
        log.warning("%s: %d entries are damaged", folder.path, index.damaged_entries)
    return segment_log


def _ends_before(segment_log: SegmentLog, mark: LogMark) -> bool:
    marked = segment_log.segments.get(mark.segment)
    return marked.end < mark.end if marked else segment_log.next_segment <= mark.segment


def _restore(index: Index, checkpoint: Checkpoint) -> None:
    if checkpoint.fenced:
        index.fenced = BitMap64.deserialize(checkpoint.fenced)
        index.deleted = BitMap64.deserialize(checkpoint.deleted)
    index.fenced_through = checkpoint.fenced_through
    index.unknown_through = checkpoint.unknown_through
    index.highest_ledger_id = checkpoint.highest_ledger_id


async def _sort_out_unlisted(
    folder: Folder, checkpoint: Checkpoint, names: set[str]
) -> list[SegmentRecord]:
    """Removes what a crash left behind. Returns segments that the checkpoint should have known."""
    listed = {(record.number, record.salt) for record in checkpoint.segments}
    found = []
    for name in sorted(names):
        if (parsed := parse_file_name(name)) is None or parsed in listed:
            continue
        if parsed[0] >= checkpoint.next_segment and name.endswith(".seg"):
            async with folder.opened(name) as file:
                if await file.size():
                    found.append(SegmentRecord(*parsed))
                    continue
        await folder.remove(name)
    return found


async def _load_segment(
    folder: Folder, index: Index, segment: Segment, record: SegmentRecord, present: bool
) -> str | None:
    """Returns what was lost, if there is no telling which ledgers it belonged to."""
    loss = None
    segment.synced_end, segment.end = record.synced_end, record.end or 0
    damaged = list(record.damaged)
    if record.end is not None and (saved := await segment.load_index()) is not None:
        for ledger_id, extent, last_confirmed in saved:
            index.put(ledger_id, extent, last_confirmed)
            if not present:
                damaged.append(Stretch(ledger_id, extent.first_entry, extent.last_entry))
    elif present:
        async with folder.opened(segment.name) as file:
            loss = await _scan_segment(file, index, segment, record)
    else:
        loss = "is missing"
    for stretch in record.dead:
        index.drop(stretch, segment.number)
    index.usage[segment.number].dead = record.dead
    for stretch in damaged:
        index.note_reading(stretch, segment.number, intact=False)
    return loss


async def _scan_segment(
    file: File, index: Index, segment: Segment, record: SegmentRecord
) -> str | None:
    """One commit is written at a time, so any commit proves that those before it were synced."""
    loss = None
    last: Scanned | None = None
    end = 0
    async for commit in scan(
        file, segment.salt, await file.size() if record.end is None else record.end
    ):
        if last:
            _enter(index, segment, last, Health.DAMAGED)
        if commit.header.start != end:
            loss = f"is unreadable from byte {end} to {commit.header.start}"
        last, end = commit, commit.header.end
    if end < record.synced_end:
        loss = f"is unreadable from byte {end} on"
    segment.end = segment.synced_end = max(end, record.synced_end)
    if last is None:
        return loss
    start = last.header.start
    if start < record.synced_end:
        _enter(index, segment, last, Health.DAMAGED)
        return loss
    _enter(index, segment, last, Health.DOUBTFUL)
    if not all(last.intact):
        segment.synced_end = start
        log.warning(
            "the last commit in %s is incomplete or damaged: %d of its runs are doubtful",
            segment.name,
            last.intact.count(False),
        )
    if record.end is None:
        # It may be only in the cache, where a sync that once failed will not look at it again.
        await file.write(start, [await file.read(start, end - start)])
    return loss


def _enter(index: Index, segment: Segment, commit: Scanned, health_if_bad: Health) -> None:
    for (row, last_confirmed), intact in zip(commit.header.runs, commit.intact, strict=True):
        segment.add_row(row, intact=intact)
        health = Health.GOOD if intact else health_if_bad
        extent = Extent(row.first_entry, row.last_entry, segment.number, health, row.size_bytes)
        index.put(row.ledger_id, extent, last_confirmed)
    for ledger_id in commit.header.fences:
        index.fence(ledger_id)
