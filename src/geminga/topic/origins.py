"""Converts between a place in this topic and how far each origin has got there."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from geminga.errors import ConflictError
from geminga.topic.progress import Marks
from geminga.topic.topic import Topic
from geminga.wire.digest import Stretch, stretches_of
from geminga.wire.entry import ENTRY_ID_BITS, NO_POSITION


class Latest(NamedTuple):
    """The last entry that a copy has of an origin."""

    position: int = NO_POSITION
    publish_time_ms: int = 0  # Zero if it is not known.


def latest_of(topic: Topic, origin: int) -> Latest:
    progress = topic.state.progress
    return Latest(progress.link_marks.get(origin, NO_POSITION), progress.link_times.get(origin, 0))


async def stretches(topic: Topic, start: int, end: int) -> AsyncIterator[Stretch]:
    async for run, first in topic.reader.pieces(start, end):
        stop = min(end, first + run.count)
        for stretch in stretches_of(run, first, max(start, first), stop, topic.instance):
            yield stretch


async def marks_at(topic: Topic, offset: int) -> Marks:
    """For each origin, a position that parts its entries before the offset from its others."""
    progress, chain = topic.state.progress, topic.chain
    offset = max(offset, chain.start)
    own = chain.position_at(offset) - 1 if offset < chain.end else progress.own_position
    if offset >= progress.replicas_end:
        return progress.link_marks | {topic.instance: own}
    landmarks = [*progress.landmarks, progress.latest]
    before = next((it.link_marks for it in reversed(landmarks) if it.offset <= offset), {})
    after = next(it for it in landmarks if it.offset >= offset)
    marks = after.link_marks | {topic.instance: own}
    unsure = {origin for origin, mark in after.link_marks.items() if before.get(origin) != mark}
    async for stretch in stretches(topic, offset, after.offset if unsure else offset):
        if stretch.origin in unsure:
            unsure.remove(stretch.origin)
            marks[stretch.origin] = stretch.position - 1
        if not unsure:
            break
    return marks


def offset_within(topic: Topic, marks: Marks) -> int:
    """An offset before which every entry is at or below its origin's mark. It reads nothing."""
    progress, chain = topic.state.progress, topic.chain
    own_mark = marks.get(topic.instance, NO_POSITION)
    best = chain.start
    for landmark in [*progress.landmarks, progress.latest]:
        if any(marks.get(origin, NO_POSITION) < at for origin, at in landmark.link_marks.items()):
            break
        if landmark.own_position > own_mark:
            return max(best, min(landmark.offset, chain.offset_after(own_mark)))
        best = max(best, landmark.offset)
    return best


async def first_beyond(topic: Topic, marks: Marks) -> tuple[int, tuple[int, int] | None]:
    """The offset of the first entry above its origin's mark, and its identity if there is one."""
    end = topic.chain.end
    async for stretch in stretches(topic, offset_within(topic, marks), end):
        passed = max(marks.get(stretch.origin, NO_POSITION) + 1 - stretch.position, 0)
        if passed < stretch.count:
            return stretch.offset + passed, (stretch.origin, stretch.position + passed)
    return end, None


async def has_trimmed_beyond(topic: Topic, marks: Marks) -> bool:
    """Whether an entry above its origin's mark may have been trimmed."""
    progress, start = topic.state.progress, topic.chain.start
    if not start:
        return False
    trimmed = await marks_at(topic, start)
    after = next(it for it in [*progress.landmarks, progress.latest] if it.offset >= start)
    trimmed[topic.instance] = min(trimmed[topic.instance], after.own_position)
    return any(
        last > marks.get(origin, NO_POSITION) and last >= progress.link_firsts.get(origin, 0)
        for origin, last in trimmed.items()
    )


async def check_same_past(topic: Topic, cluster: str, theirs: Latest) -> None:
    """Raises, from then on, if that cluster knows other entries by positions of this topic.

    A cluster that is started from an older copy of its disks gives out ledger ids a second time.
    The marks and acks of its peers would then pass over new entries.
    """
    if (cursor := topic.link_cursors.get(cluster)) is None:
        return
    covered = topic.chain.offset_after(theirs.position) - 1
    position = topic.chain.position_at(covered)
    # A ledger that the link had reached is in the past that both share.
    if position >> ENTRY_ID_BITS > cursor.link_position >> ENTRY_ID_BITS and not cursor.unshared:
        same = position == theirs.position
        if same and theirs.publish_time_ms and (ours := await topic.reader.facts(covered)):
            same = ours.publish_time_ms == theirs.publish_time_ms
        if not same:
            cursor.unshared = True
            topic.state.checkpoint()
    if cursor.unshared:
        raise ConflictError(
            f"{topic.name} has gone back to an older copy here, and {cluster} would take its new "
            "messages for ones that it has: copy those to another topic, delete this one here, "
            "and run `geminga geo reseed`"
        )
