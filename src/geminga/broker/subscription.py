"""A cursor and the consumers that share it."""

import asyncio
from typing import Protocol

from pyroaring import BitMap64

from geminga.broker.consumer import Consumer
from geminga.broker.dispatch.base import Dispatcher
from geminga.broker.dispatch.keyed import KeyedDispatcher
from geminga.broker.dispatch.limits import DispatchLimits
from geminga.broker.dispatch.ordered import OrderedDispatcher
from geminga.broker.dispatch.shared import SharedDispatcher
from geminga.broker.dispatch.slots import check_routing
from geminga.broker.ids import Place, TopicIds
from geminga.topic.cursor import Cursor, span
from geminga.topic.meter import Meter
from geminga.topic.share import Share
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError, unacked_bits
from geminga.wire.events import Acks
from geminga.wire.ids import LABEL_MAX, PLAIN, epoch_of, is_label_of, make_label

# After a seek its consumer is closed, and comes back expecting the reader's cursor to be there.
READER_LINGER_S = 60.0


class Host(Protocol):
    """A subscription's topic, as it is served."""

    topic: Topic
    ids: TopicIds
    limits: DispatchLimits

    def on_deserted(self, subscription: "Subscription") -> None: ...

    def on_foreign_acks(self, subscription: "Subscription", acks: Acks) -> None: ...


class Subscription:
    def __init__(self, host: Host, cursor: Cursor, durable: bool) -> None:
        self.topic = host.topic
        self.cursor = cursor
        self.name = cursor.name
        self.durable = durable
        self.kind: pb.Subscribe.Type | None = None  # Of its present or last consumers.
        self.dispatcher: Dispatcher | None = None
        self.sent = Meter()
        self.expired = Meter()  # Entries that were dropped for their age.
        self.lingers_until = 0.0
        self.dispatch_from = 0.0
        self._settled = True  # Until it is made or moved, and again once that is saved.
        self.dropped = 0  # Entries that a TTL or a quota took.
        self.start: Place | None = None  # The id that it was last told to start at.
        self._host = host
        self._seeks = 0
        self._oldest = (-1, 0)  # An offset, and when that entry was published.
        self._redeliveries: dict[int, int] = {}

    @property
    def consumers(self) -> list[Consumer]:
        return list(self.dispatcher.consumers) if self.dispatcher else []

    @property
    def backlog(self) -> int:
        return self.cursor.backlog(self.topic.chain.end)

    @property
    def kind_name(self) -> str:
        return "None" if self.kind is None else pb.Subscribe.Type.Name(self.kind)

    @property
    def replicated(self) -> bool:
        return self.cursor.share is not None

    @property
    def label(self) -> int:
        """Of the ids that its consumers are shown: above any that they may have seen elsewhere."""
        label, instance = self._host.ids.label, self.topic.instance
        share, start = self.cursor.share, self.start
        shown = (
            self.cursor.label,
            share.label if share else PLAIN,
            start.label if start else PLAIN,
        )
        for seen in shown:
            if label < seen < LABEL_MAX:
                own = is_label_of(seen, instance)
                label = seen if own else make_label(epoch_of(seen) + 1, instance)
        return label

    @property
    def horizon(self) -> int:
        return self.dispatcher.horizon if isinstance(self.dispatcher, OrderedDispatcher) else 0

    def relabel(self) -> None:
        """Only for those without a label. One that is dropping ids would ack past all of them."""
        label, share = self.label, self.cursor.share
        for consumer in self.consumers:
            if consumer.framer.label == PLAIN:
                consumer.framer.label = label
                consumer.was_shown_plain_ids |= label == PLAIN
            if share and share.label < consumer.framer.label:
                share.label = consumer.framer.label
                self._changed()

    def outrun_foreign_ids(self) -> None:
        """Sends all again, under higher ids, to a consumer that may have dropped it."""
        if isinstance(dispatcher := self.dispatcher, OrderedDispatcher):
            for consumer in dispatcher.consumers:
                if consumer.may_be_dropping and consumer.framer.label < self.label:
                    consumer.framer.label = self.label
                    dispatcher.redeliver(consumer, None)
            self.relabel()
            self.dispatch()

    def unacked_entries(self, consumer: Consumer) -> int:
        return self.dispatcher.unacked_entries(consumer) if self.dispatcher else 0

    def check_room(self, request: pb.Subscribe) -> None:
        """Raises if those who are attached leave no room for this consumer."""
        others = self.consumers
        if others and request.type != self.kind:
            raise RefusalError(
                pb.ConsumerBusy, f"Subscription {self.name} has {self.kind_name} consumers"
            )
        if others and request.type == pb.Subscribe.Exclusive:
            raise RefusalError(
                pb.ConsumerBusy,
                f"Exclusive subscription {self.name} has a consumer at {others[0].connection.peer}",
            )
        if request.type == pb.Subscribe.Key_Shared:
            check_routing(request.key_routing, others)

    def add(self, consumer: Consumer, kind: pb.Subscribe.Type) -> None:
        if self.dispatcher is None:
            self.kind = kind
            self.dispatcher = self._new_dispatcher()
            if self.dispatch_from > asyncio.get_running_loop().time():
                self.dispatcher.wait_until(self.dispatch_from)
        self.lingers_until = 0.0
        consumer.connection.consumers[consumer.consumer_id] = consumer
        self.dispatcher.add(consumer)
        self.relabel()
        if (start := self.start) and start.exact and self.cursor.mark <= start.offset:
            consumer.framer.start_position = self.topic.position_at(start.offset)
            consumer.framer.start_shown = (start.label, start.position)
            consumer.was_shown_plain_ids |= start.label == PLAIN
        self.dispatch()

    def remove(self, consumer: Consumer) -> None:
        if self.dispatcher is None:
            return
        self.dispatcher.remove(consumer)
        if self.dispatcher.consumers:
            self.dispatch()
        else:
            self.dispatcher.close()
            self.dispatcher = None
            self._host.on_deserted(self)

    def dispatch(self) -> None:
        if self.dispatcher:
            self.dispatcher.dispatch_soon()

    def acknowledge(self, consumer: Consumer, acks: Acks) -> None:
        topic, cursor = self.topic, self.cursor
        if acks.cumulative and not isinstance(self.dispatcher, OrderedDispatcher):
            return  # It would cover what other consumers hold.
        if acks.label == consumer.framer.label:
            consumer.may_be_dropping = False
        elif not consumer.was_shown(acks.label):
            self._host.on_foreign_acks(self, acks)
            if acks.cumulative and PLAIN < consumer.framer.label < acks.label < LABEL_MAX:
                cursor.label, consumer.may_be_dropping = max(cursor.label, acks.label), True
                self._changed()
                self.outrun_foreign_ids()
            return
        offsets = topic.offsets_of(acks.positions)
        if acks.cumulative:
            cursor.ack_below(max(offsets, default=-1) + 1)
        for position, ack_set in acks.partial:
            for offset in topic.offsets_of([position]):
                if acks.cumulative:
                    cursor.ack_below(offset)
                if cursor.ack_part(offset, unacked_bits(ack_set)):
                    offsets.append(offset)
        self.take_acks(BitMap64(offsets), consumer)

    def redeliver(self, consumer: Consumer, positions: list[int]) -> None:
        if self.dispatcher:
            offsets = self.topic.offsets_of(positions) if positions else None
            self.dispatcher.redeliver(consumer, offsets)
            self.dispatch()

    def seek(self, offset: int, unacked: int = 0, start: Place | None = None) -> None:
        """`unacked` has a bit for each message still wanted from the batch at that offset."""
        topic, share = self.topic, self.cursor.share
        if share:
            era = share.next_era(topic.shared_clock_ms, topic.instance)
            # What is trimmed here may come after the place sought, and be kept elsewhere.
            rewound = offset <= topic.chain.start and not (start and start.exact)
            rewound |= bool(start and start.passes_trimmed)
            share = Share(era, share.made_ms, share.asked, share.label, rewound=rewound)
        self.restart(offset, share)
        self.start = start
        self.cursor.label = self.label
        if unacked and topic.earliest <= offset < topic.chain.end:
            self.cursor.ack_part(offset, unacked)

    def restart(self, offset: int, share: Share | None) -> None:
        self.lingers_until = asyncio.get_running_loop().time() + READER_LINGER_S
        self.dismiss_consumers()
        self.cursor.reset(max(offset, self.topic.earliest))
        self.cursor.share, self.start = share, None
        self._seeks += 1
        self._redeliveries.clear()
        self.unsettle()

    def unsettle(self) -> None:
        self._settled = not self.durable
        self._changed()

    async def settle(self) -> None:
        """Waits until its making, or its last seek, would outlive a crash. Acks need not."""
        if not self._settled:
            await self.topic.state.saved()
            self._settled = True

    def skip(self, entries: int) -> int:
        """Acks the oldest entries of the backlog. Returns how many there were."""
        unacked = self._unacked_below(self.topic.chain.end)
        if entries < len(unacked):
            unacked.remove_range(unacked[entries], self.topic.chain.end)
        skipped = len(unacked)
        if unacked:
            self.cursor.ack_below(unacked.max() + 1)
        self.take_acks(unacked)
        return skipped

    def drop_below(self, offset: int) -> int:
        """For a policy. Unlike acks, this does not reach other clusters. Returns the count."""
        unacked = self._unacked_below(offset)
        if unacked:
            self.cursor.pass_range(self.cursor.mark, offset)
            self.dropped += len(unacked)
            self.take_acks(unacked)
        return len(unacked)

    async def expire(self, before_ms: int) -> int:
        """Drops the backlog up to the first entry that is no older than that."""
        seeks = self._seeks
        if not await self.has_older_than(before_ms):
            return 0
        end = await self.topic.reader.expired_until(
            self.cursor.mark, self.topic.chain.end, before_ms
        )
        entries = self.drop_below(end) if seeks == self._seeks else 0
        self.expired.add(entries, 0)
        return entries

    async def has_older_than(self, time_ms: int) -> bool:
        chain = self.topic.chain
        if (offset := max(self.cursor.mark, chain.start)) >= chain.end:
            return False
        closed_ms = chain.span_at(offset).closed_ms
        if closed_ms is not None and closed_ms < time_ms:
            return True
        if self._oldest[0] != offset:
            facts = await self.topic.reader.facts(offset)
            self._oldest = (offset, facts.publish_time_ms if facts else 0)
        return self._oldest[1] < time_ms

    def dismiss_consumers(self, assigned_url: str | None = None) -> None:
        for consumer in self.consumers:
            consumer.dismiss(assigned_url)

    def take_acks(self, offsets: BitMap64, consumer: Consumer | None = None) -> None:
        self.cursor.ack(offsets)
        if self._redeliveries:
            for offset in offsets:
                self._redeliveries.pop(offset, None)
        self._changed()
        if self.dispatcher:
            self.dispatcher.acked(consumer, offsets)
            self.dispatch()

    def _unacked_below(self, end: int) -> BitMap64:
        return span(self.cursor.mark, end) - self.cursor.acked

    def _changed(self) -> None:
        if self.durable:
            self.topic.state.changed(self.name)

    def _new_dispatcher(self) -> Dispatcher:
        parts = (self.topic, self.cursor, self.sent, self._host.limits)
        if self.kind in (pb.Subscribe.Exclusive, pb.Subscribe.Failover):
            return OrderedDispatcher(*parts, failover=self.kind == pb.Subscribe.Failover)
        spread = SharedDispatcher if self.kind == pb.Subscribe.Shared else KeyedDispatcher
        return spread(*parts, self._redeliveries)
