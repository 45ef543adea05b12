"""Tells another cluster which topics this one has, and how far its copy of each has got."""

from msgspec import Struct

from geminga.broker.broker import Broker
from geminga.broker.served import ServedTopic
from geminga.catalog.records import Policies
from geminga.errors import ForbiddenError, NotFoundError
from geminga.geo.peers import Peers, pack, unpack
from geminga.topic.progress import Marks
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import NO_POSITION
from geminga.wire.names import TOPICS_PREFIX, NamespaceName, TopicName

TOPICS_SERVICE = "topics"
COPY_SERVICE = "copy"
PAGE_TOPICS = 1000
KEPT_OPEN_MAX = 256


class Listing(Struct):
    namespace: str
    after: str


class Listed(Struct):
    names: list[str]  # Within the namespace, in order.
    more: bool


class Copy(Struct):
    instance: int = 0  # Zero if the cluster has no such topic.
    marks: Marks = {}  # Its own origin's too.
    end: int = 0
    kept_from: int = 0  # Its own entries below this position have been trimmed.
    confirmed: dict[str, int] = {}  # By target: how far that cluster has said it has them.

    def mark(self, origin: int) -> int:
        return self.marks.get(origin, NO_POSITION)


class Copies:
    def __init__(self, broker: Broker, peers: Peers) -> None:
        self._catalog = broker.catalog
        self._registry = broker.topics
        self._opened: dict[TopicName, None] = {}  # For this alone, the least recent first.
        peers.services[TOPICS_SERVICE] = self._answer_topics
        peers.services[COPY_SERVICE] = self._answer_copy

    async def check_shared(self, name: TopicName, asker: str) -> Policies:
        policies = await self._catalog.mirrored_policies(name)
        local = self._catalog.cluster_name
        if asker != local and asker not in policies.clusters:
            raise ForbiddenError(f"in {local}, {asker} is not among the clusters of {name}")
        return policies

    async def open(self, request: pb.PeerRequest) -> ServedTopic | None:
        """A tour of many topics leaves only the last few open."""
        registry, name = self._registry, TopicName.parse(request.topic)
        await self.check_shared(name, request.cluster)
        if name in self._opened or name not in registry.open:
            self._opened.pop(name, None)
            self._opened[name] = None
        if len(self._opened) > KEPT_OPEN_MAX:
            del self._opened[oldest := next(iter(self._opened))]
            idle = registry.open.get(oldest)
            if idle and idle.at_rest and not (idle.client_count or idle.inflow.producers):
                await registry.unload(oldest)
        try:
            return await registry.get(name)
        except NotFoundError:
            return None

    async def _answer_topics(self, request: pb.PeerRequest) -> bytes:
        listing, local = unpack(request.payload, Listing), self._catalog.cluster_name
        namespace = NamespaceName.parse(listing.namespace)
        tenant = self._catalog.tenant(namespace.tenant)
        if request.cluster not in (local, *(tenant.allowed_clusters.value if tenant else ())):
            # The same words as for a tenant that has yet to arrive, which is worth waiting for.
            raise NotFoundError(
                f"{local} has no tenant {namespace.tenant} that allows {request.cluster}"
            )
        prefix = f"{TOPICS_PREFIX}{namespace}/"
        page = await self._catalog.store.page(prefix, prefix + listing.after, PAGE_TOPICS)
        return pack(Listed([it.key.removeprefix(prefix) for it in page.records], page.more))

    async def _answer_copy(self, request: pb.PeerRequest) -> bytes:
        if (served := await self.open(request)) is None:
            return pack(Copy())
        topic, chain, progress = served.topic, served.topic.chain, served.topic.state.progress
        return pack(
            Copy(
                topic.instance,
                progress.link_marks | {topic.instance: progress.own_position},
                chain.end,
                topic.kept_from,
                {target: cursor.link_position for target, cursor in topic.link_cursors.items()},
            )
        )
