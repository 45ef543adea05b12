"""What the metadata store holds about clusters, tenants, namespaces and partitioned topics.

A deleted tenant, namespace or partitioned topic keeps its record, so that a peer's older copy
cannot bring it back. Fields of type `Versioned` travel between clusters; the others do not.
"""

from collections.abc import Iterable
from enum import Enum
from itertools import permutations
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from geminga.catalog.versions import Overruled, Versioned
from geminga.errors import InvalidError
from geminga.ledger.records import Quorums
from geminga.security.credentials import Credentials, from_plugin

CLUSTERS_PREFIX = "catalog/clusters/"
TENANTS_PREFIX = "catalog/tenants/"
NAMESPACES_PREFIX = "catalog/namespaces/"
PARTITIONS_PREFIX = "catalog/partitions/"
OVERRIDES_PREFIX = "catalog/topic-policies/"
# Written with every new topic of a namespace, so that deleting the namespace can expect none.
NEWEST_TOPIC_PREFIX = "catalog/newest-topic/"

UNLIMITED = -1
PARTITIONS_MAX = 10_000

Names = tuple[str, ...]


class Access(Struct, frozen=True, omit_defaults=True):
    """What links show to another cluster, and trust it by. What is empty is the broker's own."""

    plugin: str = ""
    parameters: str = ""
    tls_ca: str = ""
    tls_cert: str = ""
    tls_key: str = ""

    def __repr__(self) -> str:
        return f"Access({self.plugin!r})"

    def credentials(self, default: Credentials) -> Credentials:
        tls = default.tls
        if self.tls_ca:
            tls = tls._replace(ca=Path(self.tls_ca))
        if self.tls_cert:
            cert, key = Path(self.tls_cert), Path(self.tls_key or self.tls_cert)
            tls = tls._replace(cert=cert, key=key)
        if self.plugin:
            return from_plugin(self.plugin, self.parameters, tls)
        return default._replace(tls=tls)


class Cluster(Struct, frozen=True, omit_defaults=True):
    """How this cluster reaches another. Each cluster has its own list, which never travels."""

    broker_url: str = ""
    http_url: str = ""
    paused: bool = False  # Of every link from this cluster to that one, as is the limit.
    limit_bytes_per_s: int | None = None
    dialler: str = ""  # If only one of the two clusters opens connections, its name.
    peer_clusters: Names = ()  # Pulsar's peers: clusters that no namespace shares with it.
    other_broker_url: str = ""  # For a cluster that listens both with TLS and without.
    other_http_url: str = ""
    access: Access = Access()
    link_token_digest: str = ""  # Of the token that its links show to this cluster.


class Tenant(Struct, frozen=True, omit_defaults=True):
    exists: Versioned[bool] = Versioned(False)
    allowed_clusters: Versioned[Names] = Versioned(())
    admin_roles: Versioned[Names] = Versioned(())
    former_clusters: Names = ()  # Allowed once, so they must hear that they no longer are.
    overruled: Overruled = {}

    def succeeding(self, earlier: "Tenant") -> "Tenant":
        ever = {*earlier.former_clusters, *earlier.allowed_clusters.value}
        return replace(self, former_clusters=tuple(sorted(ever - {*self.allowed_clusters.value})))


class Shape(Enum):
    MESH = "mesh"
    STANDBY = "standby"
    AGGREGATE = "aggregate"
    LINKS = "links"


class Topology(Struct, frozen=True):
    """The clusters that serve a namespace, and its directed links as (source, target)."""

    clusters: Names = ()
    links: tuple[tuple[str, str], ...] = ()
    shape: Shape = Shape.MESH

    @classmethod
    def mesh(cls, clusters: Iterable[str], shape: Shape = Shape.MESH) -> "Topology":
        names = tuple(sorted({*clusters}))
        return cls(names, tuple(permutations(names, 2)), shape)

    def within(self, names: Names) -> "Topology":
        return Topology(
            tuple(cluster for cluster in self.clusters if cluster in names),
            tuple(link for link in self.links if link[0] in names and link[1] in names),
            self.shape,
        )

    def equals_of(self, cluster: str) -> Names:
        """It, and those linked with it both ways. Empty if no link is one-way: all are equals."""
        links = {*self.links}
        if all((target, source) in links for source, target in links):
            return ()
        both_ways = (it for it in self.clusters if {(it, cluster), (cluster, it)} <= links)
        return (cluster, *both_ways)


class Leadership(Struct, frozen=True):
    """Which cluster of a standby pair serves clients. The epoch outlives the pair."""

    active: str
    epoch: int


class Retention(Struct, frozen=True):
    """How much of what every subscription has consumed is kept."""

    minutes: int = 7 * 24 * 60
    megabytes: int = UNLIMITED

    def __post_init__(self) -> None:
        if not (UNLIMITED <= self.minutes < 1 << 31 and UNLIMITED <= self.megabytes < 1 << 43):
            raise InvalidError(
                "The retention time or size is out of range: use -1 for no limit, or 0 and above"
            )
        if (self.minutes == 0) != (self.megabytes == 0):
            raise InvalidError(
                "A retention time or size of 0 keeps nothing, whatever the other is: "
                "set both to 0, or use -1 for no limit"
            )


class Defaults(NamedTuple):
    """A broker's, for namespaces that set none."""

    retention: Retention = Retention()
    deduplication: bool = False


class SchemaStrategy(Enum):
    ALWAYS_INCOMPATIBLE = "ALWAYS_INCOMPATIBLE"
    ALWAYS_COMPATIBLE = "ALWAYS_COMPATIBLE"
    BACKWARD = "BACKWARD"
    FORWARD = "FORWARD"
    FULL = "FULL"
    BACKWARD_TRANSITIVE = "BACKWARD_TRANSITIVE"
    FORWARD_TRANSITIVE = "FORWARD_TRANSITIVE"
    FULL_TRANSITIVE = "FULL_TRANSITIVE"


class QuotaAction(Enum):
    HOLD = "producer_request_hold"
    EXCEPTION = "producer_exception"
    EVICT = "consumer_backlog_eviction"


class Quota(Struct, frozen=True):
    limit: int  # Bytes or seconds. A topic lifts its namespace's quota with UNLIMITED.
    action: QuotaAction


class AutoCreation(Struct, frozen=True):
    allowed: bool
    partitions: int = 0


class Overridable(Struct, frozen=True, omit_defaults=True):
    """The policies that a namespace has, and that a topic may have instead. None is not set."""

    retention: Versioned[Retention | None] = Versioned(None)
    deduplication: Versioned[bool | None] = Versioned(None)
    schema_strategy: Versioned[SchemaStrategy | None] = Versioned(None)
    ttl_s: Versioned[int | None] = Versioned(None)
    size_quota: Versioned[Quota | None] = Versioned(None)
    age_quota: Versioned[Quota | None] = Versioned(None)
    unacked_per_consumer: Versioned[int | None] = Versioned(None)
    unacked_per_subscription: Versioned[int | None] = Versioned(None)
    compaction_threshold_bytes: Versioned[int | None] = Versioned(None)
    quorums: Quorums | None = None
    overruled: Overruled = {}


# These decide what a cluster keeps, which the far end of a one-way link decides for itself.
KEEPING_POLICIES = ("retention", "ttl_s", "size_quota", "age_quota")


class TopicOverrides(Overridable, frozen=True, omit_defaults=True):
    clusters: Versioned[Names | None] = Versioned(None)
    forgotten: int = 0  # A counter: what was set up to then went with a topic deleted here.


class Namespace(Overridable, frozen=True, omit_defaults=True):
    exists: Versioned[bool] = Versioned(False)
    topology: Versioned[Topology] = Versioned(Topology())
    leadership: Versioned[Leadership | None] = Versioned(None)
    auto_creation: Versioned[AutoCreation | None] = Versioned(None)
    encryption_required: Versioned[bool | None] = Versioned(None)
    draining_until_ms: int = 0  # While this cluster hands its clients to its standby.
    kept: bool = False  # A peer deleted it while it had topics here.
    grants: dict[str, Versioned[Names]] = {}  # Actions, by `permissions.grant_key`.

    VERSIONED_MAPS: ClassVar[Names] = ("grants",)

    @property
    def visible(self) -> bool:
        return self.exists.value or self.kept

    @property
    def active(self) -> str:
        """The cluster that serves a standby pair's clients. Empty in any other shape."""
        leadership, topology = self.leadership.value, self.topology.value
        active = leadership.active if leadership and topology.shape is Shape.STANDBY else ""
        return active if active in topology.clusters else ""


class Partitioned(Struct, frozen=True, omit_defaults=True):
    count: int
    made: int  # A counter: only a topic made later than the one deleted here takes its place.
    deleted: bool = False
    heirs_from: int = 0  # Here, the first partition that still lacks the subscriptions, if any.

    def grown_to(self, count: int) -> "Partitioned":
        if count <= self.count:
            return self
        return replace(self, count=count, heirs_from=self.heirs_from or self.count)


class Policies(NamedTuple):
    """What is in force for a namespace, or a topic, in this cluster."""

    clusters: Names
    hosted: bool
    link_targets: Names
    quorums: Quorums | None
    retention: Retention
    deduplication: bool
    schema_strategy: SchemaStrategy
    link_sources: Names
    ttl_s: int | None
    size_quota: Quota | None
    age_quota: Quota | None
    unacked_per_consumer: int | None  # For both, None is the broker's default, and 0 no limit.
    unacked_per_subscription: int | None
    compaction_threshold_bytes: int | None
    auto_creation: AutoCreation | None
    encryption_required: bool
    active: str | None  # Of a standby pair.
    epoch: int
    standing_by: bool
    draining: bool

    @property
    def serves_clients(self) -> bool:
        return not (self.standing_by or self.draining)

    @property
    def ack_peers(self) -> Names:
        return tuple(target for target in self.link_targets if target in self.link_sources)

    @property
    def linked(self) -> bool:
        return len(self.clusters) > 1
