"""Works out the policies in force in one cluster, from the records that all clusters share."""

from typing import TypeVar

from geminga.catalog.records import (
    UNLIMITED,
    Defaults,
    Namespace,
    Policies,
    Quota,
    SchemaStrategy,
    Shape,
    Tenant,
    TopicOverrides,
    Topology,
)

T = TypeVar("T")

NO_OVERRIDES = TopicOverrides()


def policies_in_force(
    local: str, defaults: Defaults, tenant: Tenant, namespace: Namespace, topic: TopicOverrides
) -> Policies:
    deduplication = _first(topic.deduplication.value, namespace.deduplication.value)
    topology = topology_in_force(tenant, namespace, topic)
    leadership = namespace.leadership.value
    active = namespace.active if namespace.active in topology.clusters else None
    return Policies(
        clusters=topology.clusters,
        hosted=local in topology.clusters,
        link_targets=tuple(target for source, target in topology.links if source == local),
        link_sources=tuple(source for source, target in topology.links if target == local),
        quorums=topic.quorums or namespace.quorums,
        retention=topic.retention.value or namespace.retention.value or defaults.retention,
        deduplication=defaults.deduplication if deduplication is None else deduplication,
        schema_strategy=(
            topic.schema_strategy.value or namespace.schema_strategy.value or SchemaStrategy.FULL
        ),
        ttl_s=_first(topic.ttl_s.value, namespace.ttl_s.value) or None,
        size_quota=_limiting(topic.size_quota.value or namespace.size_quota.value),
        age_quota=_limiting(topic.age_quota.value or namespace.age_quota.value),
        unacked_per_consumer=_first(
            topic.unacked_per_consumer.value, namespace.unacked_per_consumer.value
        ),
        unacked_per_subscription=_first(
            topic.unacked_per_subscription.value, namespace.unacked_per_subscription.value
        ),
        compaction_threshold_bytes=_first(
            topic.compaction_threshold_bytes.value, namespace.compaction_threshold_bytes.value
        )
        or None,
        auto_creation=namespace.auto_creation.value,
        encryption_required=bool(namespace.encryption_required.value),
        active=active,
        standing_by=active not in (None, local) and local in topology.clusters,
        draining=active == local and namespace.draining_until_ms > 0,
        epoch=leadership.epoch if leadership else 0,
    )


def topology_in_force(tenant: Tenant, namespace: Namespace, topic: TopicOverrides) -> Topology:
    """A topic's own list of clusters replaces a mesh, and only narrows any other shape."""
    topology = namespace.topology.value
    if own := topic.clusters.value:
        topology = Topology.mesh(own) if topology.shape is Shape.MESH else topology.within(own)
    # Changes made at once in two clusters can leave a cluster listed but not allowed.
    return topology.within(tenant.allowed_clusters.value)


def _first(own: T | None, inherited: T | None) -> T | None:
    return inherited if own is None else own


def _limiting(quota: Quota | None) -> Quota | None:
    return quota if quota and quota.limit != UNLIMITED else None
