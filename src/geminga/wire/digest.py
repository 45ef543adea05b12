"""Single passes over a stored run, for what a topic remembers about its entries."""

from mypy_extensions import i64

from geminga.wire.entry import NO_POSITION, EntryFacts, position_of
from geminga.wire.run import Run


class ProducerTail:
    """A producer's last entry in a run."""

    def __init__(self) -> None:
        self.index: i64 = 0
        # Each pair is of what was published here, and of what was published elsewhere.
        self.own_time_ms: i64 = 0
        self.replica_time_ms: i64 = 0
        # Of its last message that lacks no chunk.
        self.completed_sequence_id: i64 = -1
        self.replica_sequence_id: i64 = -1


class RunDigest:
    def __init__(self, run: Run, link_targets: list[bytes]) -> None:
        self.message_count: i64 = 0
        self.producers: dict[bytes, ProducerTail] = {}
        self.link_marks: dict[int, int] = {}  # Origin instance to its last position.
        self.link_firsts: dict[int, int] = {}  # And to its first.
        self.link_times: dict[int, int] = {}  # And to the publish time of its last.
        self.own_position: i64 = NO_POSITION  # Of the last entry that has no other origin.
        # What does not travel: so many replicas at the start, and then for each target, indexes.
        self.leading_replicas: i64 = 0
        self.staying: list[list[int]] = [[] for _ in link_targets]

        facts = EntryFacts()
        name: bytes | None = None
        tail = ProducerTail()
        origin: i64 = 0
        mark: i64 = NO_POSITION
        mark_ms: i64 = 0
        for index in range(run.count):
            facts.read_stored(run, index)
            self.message_count += facts.message_count
            if facts.is_replica and index == self.leading_replicas:
                self.leading_replicas += 1
            elif facts.is_replica or facts.replicate_to is not None:
                for number, target in enumerate(link_targets):
                    if not facts.travels_to(target):
                        self.staying[number].append(index)
            if facts.origin_instance != 0:
                if facts.origin_instance != origin:
                    if origin != 0:
                        self.link_marks[origin], self.link_times[origin] = mark, mark_ms
                    origin = facts.origin_instance
                    self.link_firsts.setdefault(origin, facts.origin_position)
                mark, mark_ms = facts.origin_position, facts.publish_time_ms
            else:
                self.own_position = position_of(run.ledger_id, run.first_entry + index)
            if name is None or facts.producer_name != name:
                name = facts.producer_name
                tail = self.producers.setdefault(name, ProducerTail())
            tail.index = index
            if facts.is_replica:
                tail.replica_time_ms = facts.publish_time_ms
            else:
                tail.own_time_ms = facts.publish_time_ms
            if facts.more_chunks_follow:
                continue
            if facts.is_replica:
                tail.replica_sequence_id = facts.last_sequence_id()
            else:
                tail.completed_sequence_id = facts.last_sequence_id()
        if origin != 0:
            self.link_marks[origin], self.link_times[origin] = mark, mark_ms


class Stretch:
    """Neighbouring entries that were neighbours at their origin too, with one audience."""

    def __init__(self, offset: i64, origin: i64, position: i64, audience: list[bytes] | None):
        self.offset = offset
        self.origin = origin
        self.position = position  # Of the first, at the origin.
        self.audience = audience  # The clusters that may hold them, if that is not all.
        self.count: i64 = 1

    @property
    def end(self) -> i64:
        return self.offset + self.count

    @property
    def last_position(self) -> i64:
        return self.position + self.count - 1

    def reaches(self, cluster: bytes) -> bool:
        return self.audience is None or cluster in self.audience

    def is_continued_by(
        self, offset: i64, origin: i64, position: i64, audience: list[bytes] | None
    ) -> bool:
        return (
            offset == self.offset + self.count
            and origin == self.origin
            and position == self.position + self.count
            and (self.audience is None if audience is None else audience == self.audience)
        )


def stretches_of(run: Run, first_offset: i64, start: i64, stop: i64, own: i64) -> list[Stretch]:
    """For the offsets from `start` to `stop`. `own` is the origin of entries that name none."""
    facts = EntryFacts()
    found: list[Stretch] = []
    last: Stretch | None = None
    for offset in range(start, stop):
        index: i64 = offset - first_offset
        facts.read_stored(run, index)
        origin, position = facts.origin_instance, facts.origin_position
        audience = facts.replicate_to
        if origin == 0:
            origin, position = own, position_of(run.ledger_id, run.first_entry + index)
            if facts.is_replica:
                audience = []  # It has no identity that another cluster would know.
        elif audience is not None:
            audience.append(facts.origin_cluster() or b"")
        if last is not None and last.is_continued_by(offset, origin, position, audience):
            last.count += 1
        else:
            last = Stretch(offset, origin, position, audience)
            found.append(last)
    return found


def first_published_from(run: Run, start: i64, time_ms: i64) -> i64:
    """The index of the first entry from `start` that is no older, or the run's count."""
    facts = EntryFacts()
    for index in range(start, run.count):
        facts.read_stored(run, index)
        if facts.publish_time_ms >= time_ms:
            return index
    return run.count
