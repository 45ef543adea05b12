"""Pulsar's REST paths for a topic's subscriptions."""

from collections import defaultdict
from functools import partial
from typing import Annotated
from urllib.parse import quote

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from geminga.admin.namespaces import check_bundle
from geminga.admin.policies import refuse_properties
from geminga.admin.server import (
    NAMESPACE,
    TOPIC,
    namespace_of,
    number_in,
    query_flag,
    read_body,
    topic_of,
)
from geminga.admin.topic_requests import (
    Forwarded,
    Merge,
    Operation,
    Outcome,
    TopicRequests,
    total_removed,
)
from geminga.broker.served import ServedTopic
from geminga.broker.subscription import Subscription
from geminga.errors import ConflictError, InvalidError, UnsupportedError
from geminga.topic.compacted import COMPACTION_CURSOR
from geminga.wire.ids import LATEST
from geminga.wire.names import TopicName, check_free_name

SUBSCRIPTION = TOPIC + "/subscription/{subscription}"
_OF_A_NAMESPACE = ("clearBacklog", "clearBacklog/{subscription}", "unsubscribe/{subscription}")

Long = Annotated[int, Meta(ge=-LATEST, le=LATEST)]


class Start(Struct, rename="camel"):
    ledger_id: Long = LATEST
    entry_id: Long = 0
    batch_index: Long = -1
    excluded: bool = False
    properties: dict[str, str] | None = None

    async def place(self, served: ServedTopic, request: web.Request) -> tuple[int, int]:
        """The first offset wanted and, if only a part of that batch is, a bit for each message."""
        if served.name != topic_of(request) and 0 <= self.ledger_id < LATEST:
            raise UnsupportedError("A message id belongs to one partition: name that partition")
        offset = served.ids.offset_from(self.ledger_id, self.entry_id)
        if not served.ids.place(self.ledger_id, self.entry_id).exact:
            return offset, 0
        facts = await served.topic.reader.facts(offset) if self.batch_index >= 0 else None
        if not (facts and facts.is_batch):
            return offset + self.excluded, 0
        if (first := self.batch_index + self.excluded) >= facts.message_count:
            return offset + 1, 0
        return offset, (1 << facts.message_count) - (1 << first) if first else 0


def routes(requests: TopicRequests) -> list[web.RouteDef]:
    api, replicated = _Subscriptions(requests), f"{SUBSCRIPTION}/replicatedSubscriptionStatus"
    table: list[tuple[str, str, Operation, Merge | None]] = [
        ("GET", f"{TOPIC}/subscriptions", api.names, _all_names),
        ("DELETE", SUBSCRIPTION, api.delete, total_removed),
        ("POST", f"{SUBSCRIPTION}/resetcursor", api.reset_to_id, total_removed),
        ("POST", f"{SUBSCRIPTION}/resetcursor/{{number}}", api.reset_to_time, total_removed),
        ("POST", f"{SUBSCRIPTION}/skip/{{number}}", api.skip, None),
        ("POST", f"{SUBSCRIPTION}/skip_all", api.skip, total_removed),
        ("POST", f"{SUBSCRIPTION}/expireMessages", api.expire_to_id, None),
        ("POST", f"{SUBSCRIPTION}/expireMessages/{{number}}", api.expire, total_removed),
        ("POST", f"{TOPIC}/all_subscription/expireMessages/{{number}}", api.expire, total_removed),
        ("GET", replicated, api.is_replicated, _all_statuses),
        ("POST", replicated, api.set_replicated, total_removed),
    ]
    on_existing = requests.handler(api.create, total_removed)

    async def create(request: web.Request) -> web.StreamResponse:
        """Like a consumer's first use, it makes the topic if the policies allow that."""
        start: Start = await read_body(request, Start | None) or Start()
        refuse_properties(start.properties)
        check_free_name("subscription", request.match_info["subscription"])
        topic, broker = topic_of(request), requests.broker
        if not await broker.discovery.partitions_for_client(topic, create=True):
            await requests.require_owner(request, topic)
            await broker.topics.get(topic, create=True)
        return await on_existing(request)

    return [
        web.put(SUBSCRIPTION, create),
        *(
            web.post(f"{NAMESPACE}{bundle}/{path}", partial(api.on_namespace, path))
            for bundle in ("", "/{bundle:0[xX][^/]*}")
            for path in _OF_A_NAMESPACE
        ),
        *(
            web.route(method, path, requests.handler(do, merge))
            for method, path, do, merge in table
        ),
    ]


class _Subscriptions:
    def __init__(self, requests: TopicRequests) -> None:
        self._requests = requests
        self._served = requests.served

    async def on_namespace(self, path: str, request: web.Request) -> web.Response:
        """Clears or deletes a subscription on each topic that has it, or else clears them all."""
        check_bundle(request)
        on_each, only = self._requests.on_each, request.match_info.get("subscription")
        topics = await self._requests.broker.discovery.topics(namespace_of(request))
        listed = await on_each(
            topics, partial(self.names, request), Forwarded("GET", "subscriptions")
        )
        holders = defaultdict[str, list[TopicName]](list)
        for topic, names in zip(topics, listed, strict=True):
            for name in names.body:
                if only in (None, name) and name != COMPACTION_CURSOR:
                    holders[name].append(topic)
        outcomes = [Outcome(removed=0)]
        for name, some in holders.items():
            suffix = f"subscription/{quote(name, safe='')}"
            if path.startswith("unsubscribe"):
                here, forwarded = partial(self._delete, name, False), Forwarded("DELETE", suffix)
            else:
                here, forwarded = (
                    partial(self._skip, name, None),
                    Forwarded("POST", f"{suffix}/skip_all"),
                )
            outcomes += await on_each(some, here, forwarded)
        return total_removed(outcomes).response()

    async def names(self, _: web.Request, topic: TopicName) -> Outcome:
        return Outcome(sorted((await self._served(topic)).subscriptions))

    async def create(self, request: web.Request, topic: TopicName) -> Outcome:
        start: Start = await read_body(request, Start | None) or Start()
        served, name = await self._served(topic), request.match_info["subscription"]
        replicated = query_flag(request, "replicated")
        offset, _ = await start.place(served, request)
        if name in served.subscriptions:
            raise ConflictError("Subscription already exists for topic")
        _refuse_compaction(name)
        served.set_replicated(served.add_subscription(name, offset, durable=True), replicated)
        return await _saved(served, None)

    async def delete(self, request: web.Request, topic: TopicName) -> Outcome:
        force = query_flag(request, "force")
        return await self._delete(request.match_info["subscription"], force, topic)

    async def _delete(self, name: str, force: bool, topic: TopicName) -> Outcome:
        served = await self._served(topic)
        subscription = served.subscription(name)
        if subscription.consumers and not force:
            raise InvalidError(
                "Subscription has active connected consumers: close them, or force it"
            )
        served.remove_subscription(subscription)
        return await _saved(served, subscription.backlog)

    async def reset_to_id(self, request: web.Request, topic: TopicName) -> Outcome:
        start: Start = await read_body(request, Start)
        served = await self._served(topic)
        return await _reset(served, request, *await start.place(served, request))

    async def reset_to_time(self, request: web.Request, topic: TopicName) -> Outcome:
        served = await self._served(topic)
        offset = await served.topic.reader.offset_at_time(number_in(request, "number"))
        return await _reset(served, request, offset)

    async def skip(self, request: web.Request, topic: TopicName) -> Outcome:
        entries = number_in(request, "number") if "number" in request.match_info else None
        return await self._skip(request.match_info["subscription"], entries, topic)

    async def _skip(self, name: str, entries: int | None, topic: TopicName) -> Outcome:
        _refuse_compaction(name)
        served = await self._served(topic)
        subscription = served.subscription(name)
        wanted = subscription.backlog if entries is None else entries
        return await _saved(served, subscription.skip(wanted))

    async def expire(self, request: web.Request, topic: TopicName) -> Outcome:
        served = await self._served(topic)
        if "subscription" in request.match_info:
            chosen = [_movable(served, request)]
        else:
            chosen = [it for it in served.subscriptions.values() if it.name != COMPACTION_CURSOR]
        now_ms = served.topic.claim.runtime.wall_clock_ms()
        before_ms = max(now_ms - number_in(request, "number") * 1000, 0)
        return await _saved(served, sum([await each.expire(before_ms) for each in chosen]))

    async def expire_to_id(self, request: web.Request, topic: TopicName) -> Outcome:
        """Here an excluded message is one that stays."""
        last: Start = await read_body(request, Start)
        served = await self._served(topic)
        offset, _ = await replace(last, excluded=not last.excluded).place(served, request)
        return await _saved(served, _movable(served, request).drop_below(offset))

    async def is_replicated(self, request: web.Request, topic: TopicName) -> Outcome:
        served = await self._served(topic)
        return Outcome(
            {str(topic): served.subscription(request.match_info["subscription"]).replicated}
        )

    async def set_replicated(self, request: web.Request, topic: TopicName) -> Outcome:
        wanted: bool = await read_body(request, bool)
        served = await self._served(topic)
        if not wanted and served.policies.active:
            raise ConflictError(f"{topic} has a standby, so all its subscriptions are replicated")
        served.set_replicated(_movable(served, request), wanted)
        return await _saved(served, None)


def _movable(served: ServedTopic, request: web.Request) -> Subscription:
    subscription = served.subscription(request.match_info["subscription"])
    _refuse_compaction(subscription.name)
    return subscription


def _refuse_compaction(name: str) -> None:
    if name == COMPACTION_CURSOR:
        raise InvalidError(f"{name} keeps what has yet to be compacted: only compaction moves it")


async def _reset(
    served: ServedTopic, request: web.Request, offset: int, unacked: int = 0
) -> Outcome:
    subscription = _movable(served, request)
    skipped = subscription.cursor.backlog(offset)
    subscription.seek(offset, unacked)
    return await _saved(served, skipped)


async def _saved(served: ServedTopic, removed: int | None) -> Outcome:
    await served.topic.state.saved()
    return Outcome(removed=removed)


def _all_names(outcomes: list[Outcome]) -> Outcome:
    return Outcome(sorted({name for outcome in outcomes for name in outcome.body}))


def _all_statuses(outcomes: list[Outcome]) -> Outcome:
    return Outcome({topic: it for outcome in outcomes for topic, it in outcome.body.items()})
