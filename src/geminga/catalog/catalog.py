"""One cluster's view of clusters, tenants, namespaces and partitioned topics."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from geminga.catalog import records
from geminga.catalog.in_force import NO_OVERRIDES, policies_in_force
from geminga.catalog.records import (
    NEWEST_TOPIC_PREFIX,
    PARTITIONS_MAX,
    Cluster,
    Namespace,
    Partitioned,
    Policies,
    Tenant,
    TopicOverrides,
)
from geminga.catalog.schemas import SchemaRegistry
from geminga.catalog.table import Table, join
from geminga.catalog.versions import Author, versioned_fields
from geminga.errors import ConflictError, InvalidError, NotFoundError
from geminga.metadata.store import ABSENT, MetadataStore, Transaction
from geminga.metadata.values import encode
from geminga.runtime import Runtime
from geminga.wire.names import TOPICS_PREFIX, NamespaceName, TopicName


class PartitionCountError(InvalidError):
    """No partitioned topic can have, or shrink to, that many partitions."""


class Catalog:
    """Plain methods answer from mirrors, so they work while the metadata store is away."""

    def __init__(
        self,
        runtime: Runtime,
        store: MetadataStore,
        cluster_name: str,
        defaults: records.Defaults | None = None,
    ) -> None:
        self.defaults = defaults or records.Defaults()
        self.cluster_name = cluster_name
        self.store = store
        self.clusters = Table(store, records.CLUSTERS_PREFIX, Cluster)
        self.tenants = Table(store, records.TENANTS_PREFIX, Tenant)
        self.namespaces = Table(store, records.NAMESPACES_PREFIX, Namespace)
        self.partitioned = Table(store, records.PARTITIONS_PREFIX, Partitioned)
        self.overrides = Table(store, records.OVERRIDES_PREFIX, TopicOverrides)
        self.schemas = SchemaRegistry(store, self.require_topic, self.author)
        self._runtime = runtime
        self._tables: list[Table[Any]] = [
            self.clusters,
            self.tenants,
            self.namespaces,
            self.overrides,
            self.partitioned,
            self.schemas.histories,
        ]
        self._in_force: dict[tuple[NamespaceName, str], Policies] = {}
        for table in (self.tenants, self.namespaces, self.overrides):
            table.subscribe(lambda _: self._in_force.clear())

    async def start(self) -> None:
        for table in self._tables:
            await table.start()

    async def close(self) -> None:
        await asyncio.gather(*(table.close() for table in self._tables))

    def subscribe(self, callback: Callable[[], None]) -> None:
        for table in self._tables:
            table.subscribe(lambda _: callback())

    def author(self) -> Author:
        return Author(self.cluster_name, self._runtime.wall_clock_ms())

    def cluster(self, name: str) -> Cluster | None:
        return self.clusters.values.get(name)

    def peer_serving(self, topic: TopicName) -> Cluster | None:
        """Where to send the clients of a topic that only one of Pulsar's peer clusters serves."""
        own, policies = self.cluster(self.cluster_name), self.topic_policies(topic)
        if not own or not policies or policies.hosted:
            return None
        peers = (self.cluster(name) for name in own.peer_clusters if name in policies.clusters)
        return next(filter(None, peers), None)

    def tenant(self, name: str) -> Tenant | None:
        """A tenant that a peer deleted lasts as long as it has a namespace here."""
        tenant = self.tenants.values.get(name)
        return tenant if tenant and (tenant.exists.value or self.namespaces_of(name)) else None

    def namespaces_of(self, tenant: str) -> list[NamespaceName]:
        return sorted(
            NamespaceName(*name.split("/"))
            for name, namespace in self.namespaces.values.items()
            if name.startswith(f"{tenant}/") and namespace.visible
        )

    def policies(self, name: NamespaceName) -> Policies | None:
        return self._policies(name, "")

    def topic_policies(self, topic: TopicName) -> Policies | None:
        """The namespace's, overlaid with the topic's own. A partition has its parent's."""
        path = topic.parent.path
        return self._policies(topic.namespace, path if path in self.overrides.values else "")

    def _policies(self, name: NamespaceName, path: str) -> Policies | None:
        if known := self._in_force.get((name, path)):
            return known
        namespace = self.namespaces.values.get(str(name))
        tenant = self.tenants.values.get(name.tenant)
        if not (tenant and namespace and namespace.visible):
            return None
        own = self.overrides.values.get(path, NO_OVERRIDES)
        self._in_force[name, path] = policies_in_force(
            self.cluster_name, self.defaults, tenant, namespace, own
        )
        return self._in_force[name, path]

    async def refresh(self, namespace: NamespaceName) -> None:
        await self.namespaces.refresh(str(namespace))
        await self.tenants.refresh(namespace.tenant)

    async def require(self, namespace: NamespaceName) -> Policies:
        """The policies as they are now. Raises `NotFoundError` if there is no such namespace."""
        await self.refresh(namespace)
        if policies := self.policies(namespace):
            return policies
        raise NotFoundError(
            f"Namespace does not exist: make it with `geminga admin namespaces create {namespace}`"
        )

    async def require_topic(self, topic: TopicName) -> Policies:
        """As `require`, with the topic's own policies. The topic need not exist."""
        await self.overrides.refresh(topic.parent.path)
        inherited = await self.require(topic.namespace)
        return self.topic_policies(topic) or inherited

    async def mirrored_policies(self, topic: TopicName) -> Policies:
        """As `require_topic`, but it asks the store only about a namespace that it has not seen."""
        return self.topic_policies(topic) or await self.require_topic(topic)

    async def forget_topic(self, topic: TopicName) -> None:
        """Drops a deleted topic's schemas and policies here. Deleting one partition leaves them."""

        async def decide(old: TopicOverrides | None, _: Transaction) -> TopicOverrides | None:
            if old is None or await self._is_alone(topic.namespace.tenant):
                return None
            clusters = old.clusters  # Clusters must agree on it, so it stays or goes in all.
            if clusters.value == (self.cluster_name,):
                clusters = clusters.changed(None, self.author())
            newest = max(old.forgotten, *(it.counter for it in versioned_fields(old).values()))
            return TopicOverrides(clusters=clusters, forgotten=newest)

        await self.schemas.delete(topic)
        await self.overrides.update(topic.path, decide)

    def partitions(self, topic: TopicName) -> int:
        record = self.partitioned.values.get(topic.path)
        return record.count if record and not record.deleted else 0

    async def refresh_partitions(self, topic: TopicName) -> None:
        await self.partitioned.refresh(topic.path)

    def partitioned_topics(self, namespace: NamespaceName) -> list[TopicName]:
        prefix = f"{namespace}/"
        return sorted(
            TopicName(namespace, path.removeprefix(prefix))
            for path, record in self.partitioned.values.items()
            if path.startswith(prefix) and not record.deleted
        )

    async def create_partitioned(self, topic: TopicName, count: int) -> None:
        check_partitioned(topic, count)

        async def decide(old: Partitioned | None, transaction: Transaction) -> Partitioned:
            if old and not old.deleted:
                raise ConflictError(f"This topic already exists, with {old.count} partitions")
            join(transaction, await self.partitioned_guard(topic))
            return Partitioned(count, self.author().counter_after(old.made if old else 0))

        await self.partitioned.update(topic.path, decide)

    async def grow_partitioned(self, topic: TopicName, count: int) -> None:
        check_partitioned(topic, count)

        async def decide(old: Partitioned | None, _: Transaction) -> Partitioned:
            if not old or old.deleted:
                raise ConflictError(f"{topic} is not a partitioned topic: {_how_to_make(topic)}")
            if count < old.count:
                raise PartitionCountError(
                    f"{topic} has {old.count} partitions, and cannot have fewer: ask for more"
                )
            return old.grown_to(count)

        await self.partitioned.update(topic.path, decide)

    async def delete_partitioned(self, topic: TopicName) -> None:
        """Only in this cluster. The caller deletes the partitions themselves."""

        async def decide(old: Partitioned | None, _: Transaction) -> Partitioned | None:
            if not old or old.deleted:
                raise NotFoundError(f"Partitioned topic {topic} does not exist")
            alone = await self._is_alone(topic.namespace.tenant)
            return None if alone else replace(old, deleted=True)

        await self.partitioned.update(topic.path, decide)

    async def topic_guard(self, topic: TopicName) -> Transaction:
        """To be committed with the creation of `topics/<path>`, and asked for again if stale."""
        guard = await self._namespace_guard(topic.namespace)
        await self.refresh_partitions(topic.parent)
        count, index = self.partitions(topic.parent), topic.partition_index
        if index < 0 < count:
            raise InvalidError(
                f"{topic} is a partitioned topic: use its partitions, such as {topic.partition(0)}"
            )
        if index >= count:
            cure = f"it has {count}" if count else _how_to_make(topic.parent)
            raise NotFoundError(
                f"{topic.parent} has no partition {index} in {self.cluster_name}: {cure}"
            )
        return guard | self.partitioned.unchanged(topic.parent.path)

    async def partitioned_guard(self, topic: TopicName) -> Transaction:
        """To be committed with a new partitioned topic."""
        guard = await self._namespace_guard(topic.namespace)
        if await self.store.get(TOPICS_PREFIX + topic.path):
            raise ConflictError(
                f"This topic already exists in {self.cluster_name}, without partitions: "
                f"choose another name, or run `geminga admin topics delete {topic}` there"
            )
        return guard | Transaction({TOPICS_PREFIX + topic.path: ABSENT})

    async def emptiness_guard(self, namespace: NamespaceName) -> Transaction | None:
        """Expects that the namespace still has no topic. None if it has one."""
        key = f"{NEWEST_TOPIC_PREFIX}{namespace}"
        newest = await self.store.get(key)
        topics = await self.store.page(f"{TOPICS_PREFIX}{namespace}/", limit=1)
        await self.partitioned.refresh()
        if topics.records or self.partitioned_topics(namespace):
            return None
        return Transaction({key: newest.revision if newest else ABSENT})

    async def _is_alone(self, tenant_name: str) -> bool:
        """Whether no peer can bring back a record of this tenant that is deleted here."""
        tenant = await self.tenants.read(tenant_name)
        return bool(tenant and tenant.allowed_clusters.value == (self.cluster_name,))

    async def _namespace_guard(self, namespace: NamespaceName) -> Transaction:
        await self.require(namespace)
        announcement = Transaction(write={f"{NEWEST_TOPIC_PREFIX}{namespace}": encode(1)})
        return self.namespaces.unchanged(str(namespace)) | announcement


def check_partitioned(topic: TopicName, count: int) -> None:
    if topic.partition_index >= 0:
        raise InvalidError(f"{topic} is the name of a partition: leave out -partition-N")
    if not 1 <= count <= PARTITIONS_MAX:
        raise PartitionCountError(f"The number of partitions must be from 1 to {PARTITIONS_MAX}")


def _how_to_make(topic: TopicName) -> str:
    return f"make one with `geminga admin topics create-partitioned-topic {topic} -p N`"
