"""The ids that a topic shows its clients, and the places that their ids stand for."""

from typing import NamedTuple

from geminga.catalog.records import Policies
from geminga.errors import InvalidError
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import NO_POSITION
from geminga.wire.ids import (
    LATEST,
    PLAIN,
    epoch_after,
    is_label_of,
    join_id,
    label_in,
    ledger_and_entry,
    make_label,
    position_in,
)


class Place(NamedTuple):
    """Where a client's id led."""

    offset: int
    label: int = PLAIN  # As the client gave it.
    position: int = NO_POSITION
    exact: bool = False  # The entry at that offset is the one that it named.
    passes_trimmed: bool = False  # Entries that follow it in the id's own cluster are gone here.


class TopicIds:
    def __init__(self, topic: Topic) -> None:
        self.label = PLAIN
        self._topic = topic

    def configure(self, policies: Policies) -> None:
        topic, standing = self._topic, self._topic.state.standing
        if not standing.id_epoch and not (policies.linked and topic.name.persistent):
            return
        if not standing.id_epoch and topic.chain.spans:
            standing.plain_position_max = topic.chain.position_at(topic.chain.end - 1) + 1
        first = standing.id_epoch or epoch_after(0, topic.shared_clock_ms)
        if (epoch := max(first, policies.epoch)) != standing.id_epoch:
            standing.id_epoch = epoch
            topic.state.standing_changed()
        self.label = make_label(epoch, topic.instance)

    def shown(self, offset: int, label: int | None = None) -> tuple[int, int]:
        """For an offset that the topic does not hold, the id that comes before every other."""
        position = self._topic.position_at(offset)
        return ledger_and_entry(join_id(self.label if label is None else label, position))

    def message_id(self, offset: int, label: int | None = None) -> pb.MessageId:
        ledger_id, entry_id = self.shown(offset, label)
        partition = self._topic.name.partition_index
        return pb.MessageId(ledger_id=ledger_id, entry_id=entry_id, partition=partition)

    def is_foreign(self, ledger_id: int, entry_id: int) -> bool:
        """Whether another cluster, or an earlier topic of this name, gave out that id."""
        if (label := label_in(ledger_id)) != PLAIN:
            return not is_label_of(label, self._topic.instance)
        standing = self._topic.state.standing
        ordinary = 0 <= ledger_id < LATEST
        newer = position_in(ledger_id, max(entry_id, 0)) > standing.plain_position_max
        return bool(standing.id_epoch) and ordinary and newer

    def place(self, ledger_id: int, entry_id: int) -> Place:
        """The first entry at or after an id of this topic's own, which need not exist."""
        label, position = label_in(ledger_id), position_in(ledger_id, entry_id)
        plain = (ledger_id, entry_id) if label == PLAIN else ledger_and_entry(position)
        offset = self._topic.offset_from(*plain)
        exact = position != NO_POSITION and self._topic.position_at(offset) == position
        return Place(offset, label, position, exact)

    def offset_from(self, ledger_id: int, entry_id: int) -> int:
        if self.is_foreign(ledger_id, entry_id):
            raise InvalidError(
                f"The id {ledger_id}:{entry_id} is not one that this cluster's {self._topic.name} "
                "gave out: use an id from here, or a time"
            )
        return self.place(ledger_id, entry_id).offset

    async def last(self, label: int | None = None, horizon: int = 0) -> pb.MessageId:
        """That of the last message for one who reads the compacted view up to a horizon."""
        topic, view = self._topic, self._topic.compacted
        reader, offset, kept = topic.reader, topic.chain.end - 1, -1
        at = offset
        if view and offset < horizon:
            at = view.entry_id_of(offset) if offset >= 0 else -1
            offset = view.index.offsets[at] if at >= 0 else -1
            reader, kept = view.reader, view.kept_bits(offset)
        facts = await reader.facts(at)
        message_id = self.message_id(offset if facts else -1, label)
        if facts and facts.is_batch:
            message_id.batch_index = (facts.message_count if kept < 0 else kept.bit_length()) - 1
        return message_id
