"""An operator's changes to which clusters serve a namespace or topic, and how they are linked."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from msgspec import Struct

from geminga.catalog import clusters as cluster_list
from geminga.catalog.catalog import Catalog
from geminga.catalog.namespaces import change_namespace, checked_clusters, get_namespace, reshaped
from geminga.catalog.overrides import set_topic_policies
from geminga.catalog.records import (
    Leadership,
    Names,
    Namespace,
    Shape,
    Tenant,
    TopicOverrides,
    Topology,
)
from geminga.catalog.tenants import cluster_names
from geminga.catalog.versions import changed
from geminga.errors import ConflictError, InvalidError
from geminga.metadata.store import Transaction
from geminga.wire.ids import epoch_after
from geminga.wire.names import NamespaceName, TopicName, check_plain_name

SchemaCheck = Callable[[NamespaceName, str], Awaitable[None]]


class Mentions(Struct, frozen=True):
    """What names a cluster."""

    tenants: list[str]
    namespaces: list[str]
    topics: list[str]


async def set_mesh(catalog: Catalog, name: NamespaceName, clusters: Iterable[str]) -> None:
    topology = Topology.mesh(await checked_clusters(catalog, name, clusters))
    await change_namespace(catalog, name, lambda old: reshaped(old, topology))


async def set_aggregate(
    catalog: Catalog, name: NamespaceName, sources: Iterable[str], hub: str
) -> None:
    links = [(source, hub) for source in cluster_names(sources)]
    await set_links(catalog, name, links, Shape.AGGREGATE)


async def set_links(
    catalog: Catalog,
    name: NamespaceName,
    links: Iterable[tuple[str, str]],
    shape: Shape = Shape.LINKS,
) -> None:
    pairs = tuple(sorted({_distinct(source, target) for source, target in links}))
    if not pairs:
        raise InvalidError("No link is given: name at least one source and its target")
    clusters = await checked_clusters(catalog, name, sorted({it for pair in pairs for it in pair}))
    topology = Topology(clusters, pairs, shape)
    await change_namespace(catalog, name, lambda old: reshaped(old, topology))


async def set_standby(
    catalog: Catalog, name: NamespaceName, active: str, standby: str, check_schemas: SchemaCheck
) -> None:
    active, standby = pair = _distinct(active, standby)
    topology = Topology.mesh(await checked_clusters(catalog, name, pair), Shape.STANDBY)
    if catalog.cluster_name not in pair:
        raise InvalidError(
            f"The schemas of {active} and {standby} must be compared first: "
            f"run this in one of them, not in {catalog.cluster_name}"
        )

    def decide(old: Namespace) -> dict[str, Any]:
        if (serving := old.active) and serving != active:
            raise ConflictError(
                f"{serving} is the active cluster of {name}, and its clients must be moved safely: "
                f"run `geminga geo promote {name} --to CLUSTER`"
            )
        if serving and old.topology.value == topology and not old.kept:
            return {}
        earlier = old.leadership.value.epoch if old.leadership.value else 0
        epoch = epoch_after(earlier, catalog.author().now_ms)
        return reshaped(old, topology) | {"leadership": Leadership(active, epoch)}

    if decide(await get_namespace(catalog, name)):
        await check_schemas(name, standby if catalog.cluster_name == active else active)
        await change_namespace(catalog, name, decide)


async def set_topic_clusters(catalog: Catalog, topic: TopicName, given: Iterable[str]) -> None:
    name = topic.namespace
    clusters = await checked_clusters(catalog, name, given)
    namespace = await get_namespace(catalog, name)
    topology = namespace.topology.value
    if topology.shape is not Shape.MESH and not {*clusters} <= {*topology.clusters}:
        raise ConflictError(
            f"{name} was shaped by `geminga geo {topology.shape.value}`, so a topic can only leave "
            f"clusters out: choose among {', '.join(topology.clusters)}"
        )
    if (active := namespace.active) and active not in clusters:
        raise ConflictError(f"{active} is the active cluster of {name}: keep it in the list")
    await set_topic_policies(catalog, topic, clusters=tuple(sorted(clusters)))


def unreached(topology: Topology) -> list[tuple[str, str]]:
    """Origins, and the clusters that they would reach if data travelled more than one hop."""
    links = {*topology.links}
    reached = set(links)
    for middle in topology.clusters:
        sources = [source for source, target in reached if target == middle]
        targets = [target for source, target in reached if source == middle]
        reached.update((source, target) for source in sources for target in targets)
    return sorted((source, target) for source, target in reached - links if source != target)


async def mentions_of(catalog: Catalog, cluster: str) -> Mentions:
    """Raises if the cluster cannot be forgotten."""
    await cluster_list.get_peer(catalog, cluster)
    for table in (catalog.tenants, catalog.namespaces, catalog.overrides):
        await table.refresh()
    namespaces = []
    for name, namespace in sorted(catalog.namespaces.values.items()):
        if namespace.visible and cluster in namespace.topology.value.clusters:
            _without_cluster(name, namespace, cluster)
            namespaces.append(name)
    tenants, topics = catalog.tenants.values.items(), catalog.overrides.values.items()
    return Mentions(
        sorted(name for name, tenant in tenants if cluster in tenant.allowed_clusters.value),
        namespaces,
        sorted(path for path, own in topics if cluster in (own.clusters.value or ())),
    )


async def forget_cluster(catalog: Catalog, cluster: str) -> None:
    """Takes it out of everything, and last out of the list, so that a failed run can be redone."""
    mentions, author = await mentions_of(catalog, cluster), catalog.author()

    async def from_topic(old: TopicOverrides | None, _: Transaction) -> TopicOverrides | None:
        if not (old and old.clusters.value):
            return old
        return changed(old, author, clusters=_other_than(cluster, old.clusters.value) or None)

    async def from_tenant(old: Tenant | None, _: Transaction) -> Tenant | None:
        if old is None:
            return None
        allowed = _other_than(cluster, old.allowed_clusters.value)
        return changed(old, author, allowed_clusters=allowed).succeeding(old)

    for name in mentions.namespaces:
        decide = partial(_without_cluster, name, cluster=cluster)
        await change_namespace(catalog, NamespaceName.parse(name), decide)
    for path in mentions.topics:
        await catalog.overrides.update(path, from_topic)
    for name in mentions.tenants:
        await catalog.tenants.update(name, from_tenant)
    await cluster_list.delete_cluster(catalog, cluster)


def _without_cluster(name: str, old: Namespace, cluster: str) -> dict[str, Any]:
    topology = old.topology.value
    left = topology.within(_other_than(cluster, topology.clusters))
    if old.active == cluster:
        raise ConflictError(
            f"{cluster} is the active cluster of {name}: first run "
            f"`geminga geo promote {name} --to {left.clusters[0]} --force`"
        )
    return reshaped(old, left if len(left.clusters) > 1 else Topology.mesh(left.clusters))


def _distinct(source: str, target: str) -> tuple[str, str]:
    source, target = (check_plain_name("cluster", name.strip()) for name in (source, target))
    if source == target:
        raise InvalidError(f"{source} is named at both ends: a link joins two different clusters")
    return source, target


def _other_than(cluster: str, names: Names) -> Names:
    return tuple(name for name in names if name != cluster)
