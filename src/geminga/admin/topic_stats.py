"""A topic's statistics, under Pulsar's names. What is not measured is left out."""

from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from geminga.admin.bookkeeper_ledgers import metadata_line
from geminga.admin.server import TOPIC, query_flag, reply, topic_of
from geminga.admin.topic_requests import Forwarded, Operation, Outcome, TopicRequests, iso_time
from geminga.broker.consumer import Consumer
from geminga.broker.dispatch.base import Dispatcher
from geminga.broker.dispatch.ordered import OrderedDispatcher
from geminga.broker.dispatch.spread import SpreadDispatcher
from geminga.broker.producer import Producer
from geminga.broker.served import Link, ServedTopic
from geminga.broker.subscription import Subscription
from geminga.errors import NotFoundError
from geminga.geo.inbound import InboundLink
from geminga.metadata.store import MetadataStore, StoreUnavailableError
from geminga.repair.records import WORK_PREFIX, work_in, work_key
from geminga.topic.chain import Span
from geminga.topic.cursor import LINK_CURSOR_PREFIX, Cursor
from geminga.topic.meter import Meter
from geminga.topic.records import ChainLink
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.names import TopicName

Stats = dict[str, Any]

ACKED_RANGES_SHOWN_MAX = 1000

_NOT_SUMMED = {"replicationDelayInSeconds": max, "connected": min}


def routes(requests: TopicRequests) -> list[web.RouteDef]:
    async def stats(_: web.Request, topic: TopicName) -> Outcome:
        return Outcome(await topic_stats(await requests.served(topic)))

    async def internal(request: web.Request, topic: TopicName) -> Outcome:
        found = _internal_stats(await requests.served(topic))
        if topic.persistent:
            await mark_under_replicated(requests.broker.catalog.store, found["ledgers"])
        if query_flag(request, "metadata") and topic.persistent:
            for ledger in found["ledgers"]:
                with suppress(NotFoundError):  # Trimmed meanwhile.
                    stored = await requests.broker.ledgers.metadata(ledger["ledgerId"])
                    ledger["metadata"] = metadata_line(stored)
        return Outcome(found)

    async def last_id(_: web.Request, topic: TopicName) -> Outcome:
        return Outcome(shown_id(await (await requests.served(topic)).ids.last()))

    async def of_each(request: web.Request, operation: Operation, suffix: str) -> Stats:
        partitions = await requests.partitions(topic := topic_of(request))
        if not partitions:
            raise NotFoundError(f"{topic} is not partitioned: use {suffix}")
        forwarded = Forwarded("GET", suffix, request.query)
        outcomes = await requests.on_each(partitions, partial(operation, request), forwarded)
        by_name = {str(name): it.body for name, it in zip(partitions, outcomes, strict=True)}
        return {"metadata": {"partitions": len(partitions)}, "partitions": by_name}

    async def partitioned(request: web.Request) -> web.Response:
        found = await of_each(request, stats, "stats")
        total = _with_average(_summed(list(found["partitions"].values()))) | found
        wanted = query_flag(request, "perPartition", default=True)
        return reply(total if wanted else total | {"partitions": {}})

    async def partitioned_internal(request: web.Request) -> web.Response:
        return reply(await of_each(request, internal, "internalStats"))

    return [
        web.get(f"{TOPIC}/stats", requests.handler(stats)),
        web.get(f"{TOPIC}/internalStats", requests.handler(internal)),
        web.get(f"{TOPIC}/lastMessageId", requests.handler(last_id)),
        web.get(f"{TOPIC}/partitioned-stats", partitioned),
        web.get(f"{TOPIC}/partitioned-internalStats", partitioned_internal),
    ]


def shown_id(message_id: pb.MessageId) -> Stats:
    return {
        "ledgerId": message_id.ledger_id,
        "entryId": message_id.entry_id,
        "partitionIndex": message_id.partition,
        "batchIndex": message_id.batch_index,
    }


async def topic_stats(served: ServedTopic) -> Stats:
    topic, subscriptions = served.topic, list(served.subscriptions.values())
    producers = list(served.inflow.producers.values())
    replication = {target: await _outbound(link) for target, link in list(served.links.items())}
    for link in producers:
        if isinstance(link, InboundLink):
            replication.setdefault(link.source.cluster, {}).update(
                _rates("In", link.received),
                inboundConnection=link.connection.peer,
                inboundConnectedSince=iso_time(link.since_ms),
            )
    marks = [cursor.mark for cursor in topic.state.cursors.values()]
    stats = {
        **_traffic("In", topic.stored),
        **_summed([_traffic("Out", Meter()), *(_traffic("Out", s.sent) for s in subscriptions)]),
        "storageSize": topic.chain.bytes_from(0),
        "backlogSize": topic.chain.bytes_from(min(marks, default=topic.chain.end)),
        "publishers": [_publisher(each) for each in producers if not isinstance(each, InboundLink)],
        "subscriptions": {each.name: _subscription(each) for each in subscriptions},
        "replication": replication,
        "deduplicationStatus": "Enabled" if served.policies.deduplication else "Disabled",
    }
    if reason := topic.appender.blocked_reason:
        stats["blockedReason"] = reason
    return _with_average(stats)


async def _outbound(link: Link) -> Stats:
    """Nothing comes in, unless a link from that cluster is attached and says otherwise."""
    stats = _rates("In", Meter()) | await link.stats()
    if "outboundConnectedSince" in stats:
        stats["outboundConnectedSince"] = iso_time(stats["outboundConnectedSince"])
    return stats


def _rates(direction: str, meter: Meter) -> Stats:
    rates = meter.rates()
    return {f"msgRate{direction}": rates[0], f"msgThroughput{direction}": rates[1]}


def _traffic(direction: str, meter: Meter) -> Stats:
    counters = {
        f"msg{direction}Counter": meter.messages,
        f"bytes{direction}Counter": meter.size_bytes,
    }
    return _rates(direction, meter) | counters


def _with_average(stats: Stats) -> Stats:
    messages = stats["msgInCounter"]
    return stats | {"averageMsgSize": stats["bytesInCounter"] / messages if messages else 0.0}


def _client(client: Producer | Consumer) -> Stats:
    return {
        "address": client.connection.peer,
        "clientVersion": client.connection.client_version,
        "connectedSince": iso_time(client.since_ms),
    }


def _publisher(producer: Producer) -> Stats:
    return {
        "producerId": producer.producer_id,
        "producerName": producer.name,
        "msgThroughputIn": producer.received.rates().bytes_per_s,
        **_client(producer),
    }


def _subscription(subscription: Subscription) -> Stats:
    dispatcher = subscription.dispatcher
    delayed = dispatcher.delayed.count if isinstance(dispatcher, SpreadDispatcher) else 0
    consumers = [
        {
            "consumerName": consumer.name,
            "availablePermits": consumer.framer.permits,
            "unackedMessages": subscription.unacked_entries(consumer),
            **_traffic("Out", consumer.sent),
            **_client(consumer),
        }
        for consumer in subscription.consumers
    ]
    stats = {
        **_traffic("Out", subscription.sent),
        "msgBacklog": subscription.backlog,
        "msgBacklogNoDelayed": subscription.backlog - delayed,
        "msgDelayed": delayed,
        "msgRateExpired": subscription.expired.rates().messages_per_s,
        "totalMsgExpired": subscription.expired.messages,
        "unackedMessages": sum(map(subscription.unacked_entries, subscription.consumers)),
        "type": subscription.kind_name,
        "consumers": consumers,
        "isDurable": subscription.durable,
        "durable": subscription.durable,
        "isReplicated": subscription.replicated,
        "replicated": subscription.replicated,
        "subscriptionProperties": {},  # None are kept.
        "entriesDroppedByPolicy": subscription.dropped,
    }
    if isinstance(dispatcher, OrderedDispatcher) and dispatcher.active:
        stats["activeConsumerName"] = dispatcher.active.name
    if dispatcher and dispatcher.feed.stall_reason:
        stats["stallReason"] = dispatcher.feed.stall_reason
    return stats


def _summed(parts: list[Stats]) -> Stats:
    total = {}
    for key in dict.fromkeys(key for part in parts for key in part):
        values = [part[key] for part in parts if key in part]
        if key in _NOT_SUMMED:
            total[key] = _NOT_SUMMED[key](values)
        elif isinstance(values[0], dict):
            total[key] = _summed(values)
        elif isinstance(values[0], list):
            total[key] = [item for items in values for item in items]
        else:
            total[key] = values[0] if isinstance(values[0], str | bool) else sum(values)
    return total


def _position(served: ServedTopic, offset: int) -> str:
    return "{}:{}".format(*served.ids.shown(offset))


def _read_position(served: ServedTopic, cursor: Cursor) -> str:
    """The next entry to be read. Past the last one, as in Pulsar, it is that one's id plus 1."""
    reader: Link | Dispatcher | None
    if cursor.is_link:
        reader = served.links.get(cursor.name.removeprefix(LINK_CURSOR_PREFIX))
    else:
        reader = served.subscriptions[cursor.name].dispatcher
    chain = served.topic.chain
    offset = cursor.next_unacked(max(reader.read_offset if reader else 0, chain.start))
    if offset < chain.end:
        return _position(served, offset)
    ledger_id, entry_id = served.ids.shown(chain.end - 1)
    return f"{ledger_id}:{entry_id + 1}"


def _cursor(served: ServedTopic, cursor: Cursor) -> Stats:
    end = served.topic.chain.end
    ranges: list[str] = []
    first = cursor.unacked_until(cursor.mark, end)
    while first < end and len(ranges) < ACKED_RANGES_SHOWN_MAX:
        after = cursor.next_unacked(first)
        ranges.append(f"({_position(served, first - 1)}..{_position(served, after - 1)}]")
        first = cursor.unacked_until(after, end)
    return {
        "markDeletePosition": _position(served, cursor.mark - 1),
        "readPosition": _read_position(served, cursor),
        "properties": {},
        "individuallyDeletedMessages": f"[{','.join(ranges)}{',...' * (first < end)}]",
        "entriesAckedBeyondMark": len(cursor.acked),
        "backlog": cursor.backlog(end),
    }


def _ledger(held: Span | ChainLink) -> Stats:
    return {
        "ledgerId": held.ledger_id,
        "entries": held.entries,
        "size": held.size_bytes,
        "offloaded": False,
    }


async def mark_under_replicated(store: MetadataStore, ledgers: list[Stats]) -> None:
    """As the auditor last found them. The rest of the stats are served without the store."""
    with suppress(StoreUnavailableError):
        any_listed = (await store.page(WORK_PREFIX, limit=1)).records
        for ledger in ledgers:
            listed = await store.get(work_key(ledger["ledgerId"])) if any_listed else None
            ledger["underReplicated"] = bool(listed and work_in(listed).missing)


def _internal_stats(served: ServedTopic) -> Stats:
    """Positions are ids as clients see them, while ledgers have the ids that bookies know."""
    topic, chain = served.topic, served.topic.chain
    stats = {
        "entriesAddedCounter": chain.end - served.opened_at,
        "numberOfEntries": chain.end - chain.start,
        "totalSize": chain.bytes_from(0),
        "currentLedgerEntries": topic.appender.ledger_entries,
        "currentLedgerSize": topic.appender.ledger_bytes,
        "lastConfirmedEntry": _position(served, chain.end - 1),
        "state": "ClosedLedger" if topic.appender.ledger_id is None else "LedgerOpened",
        "ledgers": list(map(_ledger, chain.spans)),
        "schemaLedgers": [],  # Schemas are in the metadata store.
        "cursors": {name: _cursor(served, it) for name, it in topic.state.cursors.items()},
    }
    if topic.state.standing.terminated:
        stats["state"] = "Terminated"
    if topic.compacted:
        stats["compactedLedger"] = _ledger(topic.compacted.link)
    return stats
