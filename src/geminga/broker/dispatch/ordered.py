"""Exclusive and Failover: one consumer at a time gets everything, in order."""

from pyroaring import BitMap64

from geminga.broker.consumer import Consumer
from geminga.broker.dispatch.base import STEP_ENTRIES_MAX, Dispatcher
from geminga.broker.dispatch.limits import DispatchLimits
from geminga.broker.dispatch.slots import accepts
from geminga.topic.compacted import CompactedView
from geminga.topic.cursor import Cursor, span
from geminga.topic.meter import Meter
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.routing import slot_of


class OrderedDispatcher(Dispatcher):
    def __init__(
        self, topic: Topic, cursor: Cursor, sent: Meter, limits: DispatchLimits, *, failover: bool
    ) -> None:
        super().__init__(topic, cursor, sent, limits)
        self.active: Consumer | None = None
        self._failover = failover
        # A later compaction does not move it, or a reader could see a key and miss its deletion.
        self.horizon = 0

    def add(self, consumer: Consumer) -> None:
        super().add(consumer)
        self._elect()
        if consumer is not self.active:
            self._announce(consumer)

    def remove(self, consumer: Consumer) -> None:
        super().remove(consumer)
        self._elect()

    def step(self) -> bool:
        consumer = self.active
        if consumer is None or not consumer.ready:
            return False
        if self.read_offset < self.horizon and (view := self.topic.compacted):
            return self._step_in_view(consumer, view)
        plain = self.read_offset >= self.cursor.partial_end and not consumer.key_routing.ranges
        most = min(consumer.framer.permits, STEP_ENTRIES_MAX) if plain else 1
        if not (fresh := self.fresh(most)):
            return False
        piece, offsets = fresh
        framed = 1
        if plain:
            framed = self.frame_many(consumer, piece, offsets)
        elif accepts(consumer, slot_of(self.read_facts(piece, offsets[0]))):  # A reader's ranges.
            self.frame_one(consumer, piece, offsets[0], 0)
        self.read_offset = offsets[framed - 1] + 1
        return True

    def redeliver(self, consumer: Consumer, offsets: list[int] | None) -> None:
        if consumer is self.active:
            self._rewind()

    def acked(self, consumer: Consumer | None, offsets: BitMap64) -> None:
        """The cursor is all that there is to update."""

    def unacked_entries(self, consumer: Consumer) -> int:
        return self.cursor.backlog(self.read_offset) if consumer is self.active else 0

    def count_as_acked(self, consumer: Consumer) -> None:
        self.cursor.ack_below(self.read_offset)

    def _step_in_view(self, consumer: Consumer, view: CompactedView) -> bool:
        cursor = self.cursor
        start = cursor.next_unacked(self.read_offset)
        end = max(start, min(view.next_kept(start), self.horizon))
        kept: list[int] = []
        if start == end < self.horizon:
            if not (piece := self.feed.compacted_piece(view, start)):
                return False
            first = view.entry_id_of(start)
            stop = min(piece.end, first + min(consumer.framer.permits, STEP_ENTRIES_MAX))
            for at, (offset, position) in enumerate(zip(*view.places(first, stop), strict=True)):
                if offset >= self.horizon or consumer.framer.permits <= 0:
                    break
                entry = piece.run.entry(first - piece.first_offset + at)
                self._frame_kept(consumer, entry, offset, position, view.kept_bits(offset))
                kept.append(offset)
            end = kept[-1] + 1
        cursor.ack(span(start, end) - BitMap64(kept))  # What compaction took, nobody can ack.
        self.read_offset = end
        return True

    def _frame_kept(
        self, consumer: Consumer, entry: bytes, offset: int, position: int, bits: int
    ) -> None:
        if self.cursor.is_acked(offset) or (bits != -1 and self.cursor.ack_part(offset, bits)):
            return
        if consumer.key_routing.ranges:
            self.facts.read(entry, 0, len(entry))
            if not accepts(consumer, slot_of(self.facts)):
                return
        self.frame_entry(consumer, entry, offset, position, 0)

    def _rewind(self) -> None:
        self.read_offset = self.cursor.mark

    def _elect(self) -> None:
        """The first of the highest priority; partitions are dealt round those by name."""
        best = min((consumer.priority for consumer in self.consumers), default=0)
        eligible = [consumer for consumer in self.consumers if consumer.priority == best]
        partition = self.topic.name.partition_index
        if partition >= 0:
            eligible.sort(key=lambda consumer: consumer.name)
        elected = eligible[max(partition, 0) % len(eligible)] if eligible else None
        if elected is not self.active:
            deposed, self.active = self.active, elected
            view = self.topic.compacted
            self.horizon = view.horizon if view and elected and elected.reads_compacted else 0
            if elected and not self.horizon:
                self.leave_view()
            self._rewind()
            for consumer in (deposed, elected):
                if consumer and consumer.attached:
                    self._announce(consumer)

    def _announce(self, consumer: Consumer) -> None:
        if self._failover:
            consumer.connection.send(
                pb.ActiveConsumerChange(
                    consumer_id=consumer.consumer_id, is_active=consumer is self.active
                )
            )
