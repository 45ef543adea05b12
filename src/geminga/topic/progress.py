"""How far each producer and each origin has got. A replay of the log rebuilds it."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from geminga.wire.digest import ProducerTail, RunDigest
from geminga.wire.entry import NO_POSITION

# Those that wrote least recently are forgotten first.
PRODUCERS_REMEMBERED_MAX = 10_000
ORIGINS_REMEMBERED_MAX = 10_000
LANDMARKS_MAX = 64
LANDMARK_ENTRIES_MIN = 1024

T = TypeVar("T")
Marks = dict[int, int]  # For each origin (a topic's instance), a position there.


class Watermark(Struct, array_like=True):
    """A producer's last stored entry."""

    offset: int
    # Each pair is of what was published here, and of what was published elsewhere.
    own_time_ms: int = 0
    replica_time_ms: int = 0
    # Of the last message that lacks no chunk. Not the highest: a producer may have started afresh.
    completed_sequence_id: int = -1
    replica_sequence_id: int = -1

    @property
    def sequence_id_anywhere(self) -> int:
        """Of the later message, so that a lost cluster's late tail hides none of a successor's."""
        own = (self.own_time_ms, self.completed_sequence_id)
        replica = (self.replica_time_ms, self.replica_sequence_id)
        return max(own, replica, key=lambda it: (it[1] >= 0, it))[1]

    def follow(self, tail: ProducerTail, first_offset: int) -> None:
        self.offset = first_offset + tail.index
        self.own_time_ms = tail.own_time_ms or self.own_time_ms
        self.replica_time_ms = tail.replica_time_ms or self.replica_time_ms
        if tail.completed_sequence_id >= 0:
            self.completed_sequence_id = tail.completed_sequence_id
        if tail.replica_sequence_id >= 0:
            self.replica_sequence_id = tail.replica_sequence_id


class Landmark(Struct, array_like=True, frozen=True):
    """The last position of each origin among the entries before an offset."""

    offset: int
    own_position: int
    link_marks: Marks


class Progress(Struct, tag=2, array_like=True):
    offset: int = 0  # The entries before this one are accounted for.
    producers: dict[bytes, Watermark] = {}
    link_marks: Marks = {}
    own_position: int = NO_POSITION
    replicas_end: int = 0  # From this offset on, no entry has another origin.
    landmarks: list[Landmark] = []
    link_firsts: Marks = {}  # From these on, it has had all that was addressed to it.
    # In a standby pair: the promotion last seen, and the offset at which it began to stand by.
    epoch: int | None = None
    standby_from: int | None = None
    link_times: dict[int, int] = {}  # For each origin, the publish time of the entry at its mark.

    @property
    def latest(self) -> Landmark:
        return Landmark(self.offset, self.own_position, dict(self.link_marks))

    def add(self, digest: RunDigest, first_offset: int, count: int) -> None:
        has_replicas, had_replicas = bool(digest.link_marks), self.replicas_end == first_offset
        if has_replicas or had_replicas:
            self._leave_landmark(first_offset, at_a_turn=has_replicas != had_replicas)
        self.offset = first_offset + count
        if has_replicas:
            self.replicas_end = self.offset
        self.own_position = max(self.own_position, digest.own_position)
        for name, tail in digest.producers.items():
            watermark = self.producers[name] = self.producers.pop(name, Watermark(0))
            watermark.follow(tail, first_offset)
        for instance, position in digest.link_marks.items():
            self.link_marks.pop(instance, None)
            self.link_marks[instance] = position
            self.link_times[instance] = digest.link_times[instance]
            self.link_firsts.setdefault(instance, digest.link_firsts[instance])
        while len(self.producers) > PRODUCERS_REMEMBERED_MAX:
            del self.producers[next(iter(self.producers))]
        while len(self.link_marks) > ORIGINS_REMEMBERED_MAX:
            oldest = next(iter(self.link_marks))
            del self.link_marks[oldest]
            self.link_firsts.pop(oldest, None)
            self.link_times.pop(oldest, None)

    def follow_promotion(self, epoch: int, standing_by: bool) -> bool:
        """Returns whether it is news. Of a producer that reconnects, only what crossed before a
        promotion is surely its own: a late tail, or what it left here, may be a predecessor's."""
        if (epoch, standing_by) == (self.epoch, self.standby_from is not None):
            return False
        standby_from = self.offset if self.standby_from is None else self.standby_from
        never_replaced = self.epoch is None and not standing_by
        for watermark in () if never_replaced else self.producers.values():
            watermark.replica_sequence_id = last = watermark.sequence_id_anywhere
            surely = not standing_by and watermark.offset >= standby_from
            watermark.completed_sequence_id = last if surely else -1
        self.epoch, self.standby_from = epoch, standby_from if standing_by else None
        return True

    def _leave_landmark(self, offset: int, *, at_a_turn: bool) -> None:
        """A turn, between replicas and own entries, gets one unless turns come thick and fast."""
        crowded = self.landmarks[-2 if at_a_turn else -1 :][:1]
        if offset and not (crowded and offset - crowded[0].offset < LANDMARK_ENTRIES_MIN):
            self.landmarks.append(Landmark(offset, self.own_position, dict(self.link_marks)))
            thin(self.landmarks, LANDMARKS_MAX, lambda landmark: landmark.offset)


def thin(samples: list[T], size_max: int, place: Callable[[T], int]) -> None:
    """Keeps the first and the last, and leaves gaps that widen with their distance from the end."""
    if len(samples) > size_max:
        at = [place(sample) for sample in samples]
        del samples[
            min(range(1, len(at) - 1), key=lambda n: (at[n + 1] - at[n - 1]) / (at[-1] - at[n] + 1))
        ]
