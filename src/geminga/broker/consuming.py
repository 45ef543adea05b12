"""Attaches and closes consumers, and answers their requests."""

from typing import Any

from geminga.broker.connection import ClientConnection, Handler
from geminga.broker.consumer import Consumer
from geminga.broker.ids import Place
from geminga.broker.producing import close_if_silent
from geminga.broker.registry import TopicRegistry
from geminga.broker.served import ServedTopic
from geminga.broker.subscription import Subscription
from geminga.catalog.catalog import Catalog
from geminga.errors import ForbiddenError, InvalidError, UnavailableError
from geminga.topic.compacted import COMPACTION_CURSOR
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError, unacked_bits
from geminga.wire.entry import NO_POSITION
from geminga.wire.ids import join_id, ledger_and_entry
from geminga.wire.names import TopicName, check_free_name

ORDERED = (pb.Subscribe.Exclusive, pb.Subscribe.Failover)


class Consuming:
    def __init__(self, catalog: Catalog, registry: TopicRegistry) -> None:
        self.handlers: dict[type, Handler] = {
            pb.Subscribe: self._subscribe,
            pb.CloseConsumer: self._close,
            pb.Unsubscribe: self._unsubscribe,
            pb.Seek: self._seek,
            pb.GetLastMessageId: self._last_message_id,
            pb.ConsumerStats: self._stats,
        }
        self._catalog = catalog
        self._registry = registry

    async def _subscribe(self, connection: ClientConnection, request: pb.Subscribe) -> pb.Success:
        if earlier := connection.consumers.get(request.consumer_id):
            earlier.detach()  # The client has given it up, and has emptied its queue.
        topic = TopicName.parse(request.topic)
        name = check_free_name("subscription", request.subscription)
        if request.consumer_name:
            check_free_name("consumer", request.consumer_name)
        if name == COMPACTION_CURSOR:
            raise ForbiddenError(f"The subscription name {name} is kept for compaction")
        if request.read_compacted and (request.type not in ORDERED or not topic.persistent):
            raise ForbiddenError(
                "To read compacted, use an Exclusive or Failover subscription of a persistent topic"
            )
        served = await self._registry.for_client(topic, create=request.force_topic_creation)
        if request.HasField("schema"):
            idle = not served.client_count and not served.topic.chain.spans
            await self._catalog.schemas.admit_consumer(topic, request.schema, idle)
        await _evict_dead_rivals(served, connection, request)
        subscription = await _subscription_for(served, request)
        served.check_serving()
        if served.subscriptions.get(name) is not subscription:
            raise UnavailableError(f"Subscription {name} was removed meanwhile")
        subscription.check_room(request)
        subscription.add(Consumer(connection, subscription, request), request.type)
        return pb.Success(request_id=request.request_id)

    async def _close(self, connection: ClientConnection, request: pb.CloseConsumer) -> pb.Success:
        consumer = connection.consumers.get(request.consumer_id)
        if isinstance(consumer, Consumer):
            consumer.detach()
            state = consumer.source.topic.state
            if not state.appender.blocked_reason:
                await state.saved()
        return pb.Success(request_id=request.request_id)

    async def _unsubscribe(
        self, connection: ClientConnection, request: pb.Unsubscribe
    ) -> pb.Success:
        served, subscription, consumer = self._attached(connection, request)
        if len(subscription.consumers) > 1 and not request.force:
            raise RefusalError(
                pb.ConsumerBusy, f"Subscription {subscription.name} has other consumers"
            )
        consumer.detach()
        served.remove_subscription(subscription)
        await served.topic.state.saved()
        return pb.Success(request_id=request.request_id)

    async def _seek(self, connection: ClientConnection, request: pb.Seek) -> pb.Success:
        served, subscription, _ = self._attached(connection, request)
        topic, target = served.topic, request.message_id
        if not topic.name.persistent:
            raise ForbiddenError("A non-persistent topic keeps no message to seek to")
        if request.HasField("message_id"):
            place = await served.place(target.ledger_id, target.entry_id, subscription.durable)
        elif request.HasField("publish_time"):
            place = Place(await topic.reader.offset_at_time(request.publish_time))
        else:
            raise InvalidError("A seek needs a message id or a publish time")
        served.check_serving()
        subscription = served.subscription(subscription.name)  # It may be gone by now.
        unacked = unacked_bits(list(target.ack_set)) if place.exact else 0
        subscription.seek(place.offset, unacked, place)
        await subscription.settle()
        return pb.Success(request_id=request.request_id)

    async def _last_message_id(
        self, connection: ClientConnection, request: pb.GetLastMessageId
    ) -> pb.GetLastMessageIdResponse:
        served, subscription, consumer = self._attached(connection, request)
        label, start = consumer.framer.label, subscription.start
        last = await served.ids.last(label, subscription.horizon)
        # The client compares it with the id that it started at, which may have an older label.
        if start and start.position != NO_POSITION and start.label != label:
            remaining = served.topic.chain.end - start.offset
            if remaining <= int(start.exact):
                last.ledger_id, last.entry_id = ledger_and_entry(
                    join_id(start.label, start.position)
                )
        return pb.GetLastMessageIdResponse(
            request_id=request.request_id,
            consumer_mark_delete_position=served.ids.message_id(
                subscription.cursor.mark - 1, label
            ),
            last_message_id=last,
        )

    async def _stats(
        self, connection: ClientConnection, request: pb.ConsumerStats
    ) -> pb.ConsumerStatsResponse:
        _, subscription, consumer = self._attached(connection, request)
        return pb.ConsumerStatsResponse(
            request_id=request.request_id,
            consumer_name=consumer.name,
            available_permits=max(consumer.framer.permits, 0),
            unacked_messages=subscription.unacked_entries(consumer),
            address=connection.peer,
            type=subscription.kind_name,
            backlog=subscription.backlog,
        )

    def _attached(
        self, connection: ClientConnection, request: Any
    ) -> tuple[ServedTopic, Subscription, Consumer]:
        consumer = connection.consumers.get(request.consumer_id)
        if not isinstance(consumer, Consumer):
            raise RefusalError(pb.ConsumerNotFound, "The consumer is not attached")
        served = self._registry.open[consumer.source.topic.name]
        return served, served.subscription(consumer.source.name), consumer


async def _subscription_for(served: ServedTopic, request: pb.Subscribe) -> Subscription:
    """Finds or makes it, and readies it for one more consumer."""
    name, durable = request.subscription, request.durable and served.name.persistent
    if (
        durable
        and served.sharing
        and (request.replicate_subscription_state or served.is_shared(name))
    ):
        known = served.subscriptions.get(name)
        if not (known and known.dispatcher) or request.type == pb.Subscribe.Failover:
            await served.sharing.ask_peers(name)
    start = None if name in served.subscriptions else await _start_of(served, request)
    served.check_serving()
    subscription = served.subscriptions.get(name)
    if subscription is None:
        if start is None:
            raise UnavailableError(f"Subscription {name} was removed meanwhile")
        subscription = served.add_subscription(name, start.offset, durable=durable)
        subscription.start = start
    if subscription.durable != durable:
        kind = "durable" if subscription.durable else "a reader's"
        raise ForbiddenError(f"Subscription {name} exists, and is {kind}: choose another name")
    if durable and request.replicate_subscription_state:
        served.set_replicated(subscription, True)
    if served.sharing:
        served.sharing.before_serving(subscription)
    if durable:
        await served.shorten_backlog(subscription)
        await subscription.settle()
        served.topic.state.appender.prepare()
    return subscription


async def _start_of(served: ServedTopic, request: pb.Subscribe) -> Place:
    """For a new subscription. A reader's start is inclusive: its client drops what it has seen."""
    topic = served.topic
    if not topic.name.persistent:
        return Place(topic.chain.end)
    if not request.durable and request.start_message_rollback_duration_sec:
        back_ms = request.start_message_rollback_duration_sec * 1000
        now_ms = topic.claim.runtime.wall_clock_ms()
        return Place(await topic.reader.offset_at_time(now_ms - back_ms))
    if not request.durable and request.HasField("start_message_id"):
        start = request.start_message_id
        return await served.place(start.ledger_id, start.entry_id, durable=False)
    earliest = request.initial_position == pb.Subscribe.Earliest
    return Place(topic.earliest if earliest else topic.chain.end)


async def _evict_dead_rivals(
    served: ServedTopic, connection: ClientConnection, request: pb.Subscribe
) -> None:
    """Go's client never tries again after a refusal, even if the rival was its own last life."""
    subscription = served.subscriptions.get(request.subscription)
    if subscription is None:
        return
    try:
        subscription.check_room(request)
    except RefusalError:
        for rival in dict.fromkeys(consumer.connection for consumer in subscription.consumers):
            if rival is not connection:
                await close_if_silent(rival)
