"""Pulsar's REST paths for topics: making, listing, finding, unloading and deleting them."""

from functools import partial
from typing import Any

from aiohttp import web
from msgspec import Struct

from geminga.admin import (
    inheritance,
    lookup,
    schemas,
    subscriptions,
    topic_messages,
    topic_policies,
    topic_stats,
    topic_upkeep,
)
from geminga.admin.namespaces import check_bundle
from geminga.admin.peers import changed
from geminga.admin.policies import refuse_properties
from geminga.admin.server import (
    NAMESPACE,
    TOPIC,
    TOPICS,
    HttpError,
    namespace_of,
    no_content,
    query_flag,
    read_body,
    reply,
    topic_of,
)
from geminga.admin.topic_requests import (
    Forwarded,
    Outcome,
    TopicRequests,
    ignoring_missing,
    total_removed,
)
from geminga.broker.broker import Broker
from geminga.catalog.catalog import PartitionCountError
from geminga.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from geminga.geo.config_sync import ConfigSync
from geminga.wire.names import PERSISTENT, TopicName

_MODES = {"PERSISTENT": [True], "NON_PERSISTENT": [False], "ALL": [True, False]}


class PartitionCount(Struct, omit_defaults=True):
    partitions: int
    properties: dict[str, str] | None = None


def routes(broker: Broker, config_sync: ConfigSync) -> list[web.RouteDef]:
    requests = TopicRequests(broker)
    api = _Topics(requests, config_sync)
    return [
        web.get(TOPICS, api.list_of_domain),
        web.get(f"{TOPICS}/partitioned", api.list_partitioned),
        web.get(f"{NAMESPACE}/topics", api.list_by_mode),
        web.put(f"{NAMESPACE}/unload", api.unload_namespace),
        web.put(f"{NAMESPACE}/{{bundle}}/unload", api.unload_namespace),
        web.put(TOPIC, api.create),
        web.delete(TOPIC, api.delete),
        web.get(f"{TOPIC}/partitions", api.partitions),
        web.put(f"{TOPIC}/partitions", api.create_partitioned),
        web.post(f"{TOPIC}/partitions", api.grow),
        web.delete(f"{TOPIC}/partitions", api.delete_partitioned),
        web.post(f"{TOPIC}/createMissedPartitions", api.create_missed),
        web.put(f"{TOPIC}/unload", requests.handler(api.unload, total_removed)),
        *subscriptions.routes(requests),
        *inheritance.routes(requests),
        *topic_stats.routes(requests),
        *topic_messages.routes(requests),
        *topic_upkeep.routes(requests),
        *topic_policies.routes(broker, config_sync),
        *lookup.routes(broker),
        *schemas.routes(broker.catalog, config_sync, broker.discovery.exists),
    ]


class _Topics:
    def __init__(self, requests: TopicRequests, config_sync: ConfigSync) -> None:
        self._requests = requests
        self._broker = requests.broker
        self._catalog = requests.broker.catalog
        self._config_sync = config_sync

    async def list_of_domain(self, request: web.Request) -> web.Response:
        wanted = request.match_info["domain"] == PERSISTENT
        return reply([str(name) for name in await self._names(request, [wanted])])

    async def list_by_mode(self, request: web.Request) -> web.Response:
        if (mode := request.query.get("mode", "PERSISTENT").upper()) not in _MODES:
            raise HttpError(400, f"The parameter mode must be one of {', '.join(_MODES)}")
        return reply([str(name) for name in await self._names(request, _MODES[mode])])

    async def list_partitioned(self, request: web.Request) -> web.Response:
        await self._catalog.require(namespace := namespace_of(request))
        await self._catalog.partitioned.refresh()
        names, domain = self._catalog.partitioned_topics(namespace), request.match_info["domain"]
        return reply([str(name) for name in names if name.domain == domain])

    async def _names(self, request: web.Request, persistent: list[bool]) -> list[TopicName]:
        topics = partial(self._broker.discovery.topics, namespace_of(request))
        return [name for kind in persistent for name in await topics(persistent=kind)]

    async def create(self, request: web.Request) -> web.Response:
        topic, discovery = topic_of(request), self._broker.discovery
        refuse_properties(await read_body(request, dict[str, Any] | None))
        if await discovery.partitions(topic, must_exist=False) or await discovery.exists(topic):
            raise ConflictError("This topic already exists")
        await self._requests.require_owner(request, topic)
        await self._broker.topics.get(topic, create=True)
        return no_content()

    async def partitions(self, request: web.Request) -> web.Response:
        creates = query_flag(request, "checkAllowAutoCreation")
        count = await self._broker.discovery.partitions_for_client(
            topic_of(request), create=creates
        )
        return reply(PartitionCount(count))

    async def create_partitioned(self, request: web.Request) -> web.Response:
        topic = topic_of(request)
        await self._catalog.create_partitioned(topic, await _count(request))
        return await changed(self._config_sync, topic.path)

    async def grow(self, request: web.Request) -> web.Response:
        topic = topic_of(request)
        try:
            await self._catalog.grow_partitioned(topic, await _count(request))
        except PartitionCountError as error:
            raise HttpError(422, str(error)) from error
        await inheritance.bequeath(self._requests, topic)
        return await changed(self._config_sync, topic.path)

    async def create_missed(self, request: web.Request) -> web.Response:
        """None can be missing: a partition exists as soon as the count includes it."""
        if not await self._requests.partitions(topic := topic_of(request)):
            raise NotFoundError(f"{topic} is not partitioned")
        return no_content()

    async def unload(self, _: web.Request, topic: TopicName) -> Outcome:
        await self._broker.topics.unload(topic)
        return Outcome()

    async def unload_namespace(self, request: web.Request) -> web.Response:
        check_bundle(request)
        owned = filter(self._broker.ownership.owner, await self._names(request, _MODES["ALL"]))
        await self._requests.on_each(
            owned, partial(self.unload, request), Forwarded("PUT", "unload")
        )
        return no_content()

    async def delete(self, request: web.Request) -> web.Response:
        topic = topic_of(request)
        if await self._broker.discovery.partitions(topic, must_exist=topic.partition_index < 0):
            raise ConflictError(f"{topic} is partitioned: use delete-partitioned-topic")
        await self._requests.require_owner(request, topic)
        delete = partial(
            self._delete, force=query_flag(request, "force"), dry_run=query_flag(request, "dryRun")
        )
        return (await ignoring_missing(delete)(request, topic)).response()

    async def delete_partitioned(self, request: web.Request) -> web.Response:
        topic = topic_of(request)
        partitions = await self._requests.partitions(topic)
        if not partitions:
            raise NotFoundError(f"{topic} is not partitioned: use delete")

        async def on_each(*, force: bool, dry_run: bool) -> Outcome:
            delete = ignoring_missing(partial(self._delete, force=force, dry_run=dry_run))
            query = {"force": str(force), "dryRun": str(dry_run)}
            here, forwarded = partial(delete, request), Forwarded("DELETE", "", query)
            return total_removed(await self._requests.on_each(partitions, here, forwarded))

        if not query_flag(request, "force"):
            await on_each(force=False, dry_run=True)
        # First, so that a client which reconnects cannot make a partition again.
        await self._catalog.delete_partitioned(topic)
        outcome = await on_each(force=True, dry_run=False)
        await self._catalog.forget_topic(topic)
        return outcome.response()

    async def _delete(
        self, _: web.Request, topic: TopicName, *, force: bool, dry_run: bool
    ) -> Outcome:
        entries = None
        try:
            served = await self._broker.topics.get(topic)
        except UnavailableError:
            if not force:  # With it, even a topic whose ledgers are lost can go.
                raise
        else:
            entries = served.topic.chain.end - served.topic.chain.start
            if served.client_count and not force:
                raise InvalidError(f"{topic} has producers or consumers: close them, or force it")
            if served.topic.link_backlog and not force:
                raise InvalidError(
                    f"{topic} has entries that have not reached other clusters: wait, or force it"
                )
        if not dry_run:
            await self._broker.topics.delete(topic)
        return Outcome(removed=entries)


async def _count(request: web.Request) -> int:
    body: int | PartitionCount = await read_body(request, int | PartitionCount)
    if isinstance(body, int):
        return body
    refuse_properties(body.properties)
    return body.partitions
