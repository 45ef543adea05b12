"""Pulsar's REST paths for the policies that a topic has instead of its namespace's."""

from aiohttp import web

from geminga.admin import policies, policy_routes
from geminga.admin.peers import changed
from geminga.admin.server import TOPIC, no_content, query_flag, read_body, reply, topic_of
from geminga.broker.broker import Broker
from geminga.catalog.overrides import get_overrides, set_topic_policies
from geminga.catalog.records import Names, Overridable, SchemaStrategy
from geminga.catalog.topologies import set_topic_clusters
from geminga.catalog.versions import Versioned
from geminga.geo.config_sync import ConfigSync
from geminga.wire.names import TopicName


def routes(broker: Broker, config_sync: ConfigSync) -> list[web.RouteDef]:
    api = _TopicPolicies(broker, config_sync)
    by_path = {policy.topic_path: policy for policy in policies.SUPPORTED if policy.topic_path}
    return [
        *policy_routes.routes(TOPIC, api, by_path),
        policy_routes.refusals(TOPIC, policies.UNSUPPORTED_ON_TOPICS),
        web.get(f"{TOPIC}/replication", api.get_clusters),
        web.post(f"{TOPIC}/replication", api.set_clusters),
        web.delete(f"{TOPIC}/replication", api.remove_clusters),
        web.delete(f"{TOPIC}/policies", api.remove_all),
    ]


class _TopicPolicies:
    def __init__(self, broker: Broker, config_sync: ConfigSync) -> None:
        self._broker = broker
        self._catalog = broker.catalog
        self._config_sync = config_sync

    async def layers(self, request: web.Request) -> list[Overridable]:
        topic = await self._existing(request)
        own = await get_overrides(self._catalog, topic)
        if not query_flag(request, "applied"):
            return [own]
        return [own, self._catalog.namespaces.values[str(topic.namespace)], self._defaults()]

    async def change(self, request: web.Request, **values: object) -> web.Response:
        topic = await self._existing(request)
        await set_topic_policies(self._catalog, topic, **values)
        if values.keys() == {"quorums"}:  # They stay in this cluster.
            return no_content()
        return await changed(self._config_sync, topic.path)

    async def get_clusters(self, request: web.Request) -> web.Response:
        topic = await self._existing(request)
        if query_flag(request, "applied"):
            return reply((await self._catalog.require_topic(topic)).clusters)
        own = (await get_overrides(self._catalog, topic)).clusters.value
        return reply(own) if own else no_content()

    async def set_clusters(self, request: web.Request) -> web.Response:
        topic = await self._existing(request)
        await set_topic_clusters(self._catalog, topic, await read_body(request, Names | None) or ())
        return await changed(self._config_sync, topic.path)

    async def remove_clusters(self, request: web.Request) -> web.Response:
        return await self.change(request, clusters=None)

    async def remove_all(self, request: web.Request) -> web.Response:
        every = [*policies.SUPPORTED, *policies.QUOTAS.values()]
        fields = [policy.field for policy in every if policy.topic_path]
        return await self.change(request, **dict.fromkeys([*fields, "clusters"]))

    async def _existing(self, request: web.Request) -> TopicName:
        """A topic that only other clusters have so far can still be brought here by its list."""
        topic = topic_of(request)
        own = await get_overrides(self._catalog, topic)
        await self._broker.discovery.partitions(topic, must_exist=not own.clusters.value)
        return topic

    def _defaults(self) -> Overridable:
        config = self._broker.config
        return Overridable(
            retention=Versioned(self._catalog.defaults.retention),
            deduplication=Versioned(self._catalog.defaults.deduplication),
            schema_strategy=Versioned(SchemaStrategy.FULL),
            ttl_s=Versioned(0),
            unacked_per_consumer=Versioned(config.unacked_entries_max),
            compaction_threshold_bytes=Versioned(0),
            quorums=config.quorums,
        )
