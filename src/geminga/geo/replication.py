"""Joins geo-replication to a broker: gives each open topic its links, and serves those of peers."""

from functools import partial

from geminga.broker.broker import Broker
from geminga.broker.served import ServedTopic
from geminga.catalog.catalog import Catalog
from geminga.errors import UnavailableError
from geminga.geo.config_sync import ConfigSync
from geminga.geo.copies import Copies
from geminga.geo.dialler import Dialler
from geminga.geo.digests import Digests
from geminga.geo.inbound import Inbound, check_linked
from geminga.geo.lane import Lanes
from geminga.geo.outbound import OutboundLink
from geminga.geo.peers import Peers, pack, unpack
from geminga.geo.promotion import Promotion
from geminga.geo.pulsar_inbound import open_pulsar_inbound
from geminga.geo.readers import describe_place
from geminga.geo.refill import Refills
from geminga.geo.reports import ACKS_SERVICE, PLACE_SERVICE, Exchange, Unplaced
from geminga.geo.sharing import TopicSharing
from geminga.geo.standby import Standby
from geminga.runtime import Runtime
from geminga.topic.share import NOT_TRANSLATED
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.names import TopicName

CONFIG_SERVICE = "configuration"


class GeoReplication:
    def __init__(self, runtime: Runtime, broker: Broker, catalog: Catalog) -> None:
        self.peers = Peers(catalog, broker.pool)
        self.config_sync = ConfigSync(runtime, catalog, self._send_configuration)
        self.standby = Standby(broker, self.peers)
        self.promotion = Promotion(broker, self.peers, self.standby)
        self._dialler = Dialler(runtime, broker, self.peers)
        self._catalog = catalog
        self._registry = broker.topics
        self._lanes = Lanes(catalog, lambda: len(broker.ownership.brokers.values))
        copies = Copies(broker, self.peers)
        self._digests = Digests(self.peers, copies)
        self._refills = Refills(self.peers, copies, self.config_sync, self._lanes)
        self.peers.services |= {
            CONFIG_SERVICE: self._answer_configuration,
            ACKS_SERVICE: self._answer_acks,
            PLACE_SERVICE: self._answer_place,
        }
        broker.hub.features.supports_geminga_links = True
        broker.hub.features.supports_source_positions = True
        broker.hub.handlers[pb.PeerRequest] = self.peers.answer
        broker.producing.open_link = Inbound(self.peers, broker.topics).open
        broker.producing.open_pulsar_link = partial(open_pulsar_inbound, catalog, broker.topics)
        broker.topics.on_configured.append(self._configure)

    async def start(self) -> None:
        self._dialler.start()
        await self.config_sync.start()
        self.standby.start()
        self.promotion.start()

    async def close(self) -> None:
        await self._refills.close()
        await self.promotion.close()
        await self.standby.close()
        await self.config_sync.close()
        await self._dialler.close()
        self.peers.dialled.close()

    def _configure(self, served: ServedTopic) -> None:
        sharing, targets = self._set_sharing(served), served.topic.link_cursors
        for target in [target for target in served.links if target not in targets]:
            served.links.pop(target).stop()
        for target in targets:
            link = served.links.get(target)
            if not isinstance(link, OutboundLink):
                link = OutboundLink(self.peers, served.topic, target, self.config_sync, self._lanes)
                served.links[target] = link
            link.acks = sharing.links.get(target) if sharing else None

    def _set_sharing(self, served: ServedTopic) -> TopicSharing | None:
        topic, peers = served.topic, served.policies.ack_peers
        sharing = served.sharing if isinstance(served.sharing, TopicSharing) else None
        rest, topic.claim.found_at_rest = topic.claim.found_at_rest, None
        if peers and topic.name.persistent:
            served.sharing = sharing = sharing or TopicSharing(self.peers, served)
            sharing.set_peers(peers, in_step=rest is not None and topic.policy.is_linked_as(rest))
            return sharing
        if sharing:
            sharing.end()
        served.sharing = None
        for cursor in topic.state.cursors.values():
            if cursor.share:
                cursor.share.offset = NOT_TRANSLATED  # Or it would hold the log back.
        return None

    async def _send_configuration(self, cluster: str, payload: bytes) -> bytes:
        return await self.peers.call(cluster, CONFIG_SERVICE, payload)

    async def _answer_configuration(self, request: pb.PeerRequest) -> bytes:
        return await self.config_sync.handle(request.cluster, request.payload)

    async def _answer_acks(self, request: pb.PeerRequest) -> bytes:
        exchange = unpack(request.payload, Exchange)
        sharing = await self._sharing_for(request, create=bool(exchange.reports))
        await sharing.hear(request.cluster, exchange)
        topic = sharing.topic
        answer = Exchange(topic.instance)
        for name in exchange.wanted:
            await sharing.translated()
            if report := await sharing.report(name, None):
                answer.reports[name] = report
            elif removal := topic.state.standing.removals.get(name):
                answer.removals[name] = removal
        await topic.state.saved()
        progress = topic.state.progress
        answer.marks = progress.link_marks | {topic.instance: progress.own_position}
        answer.clock_ms = topic.shared_clock_ms
        return pack(answer)

    async def _answer_place(self, request: pb.PeerRequest) -> bytes:
        sharing = await self._sharing_for(request, create=False)
        placed = await describe_place(sharing.topic, unpack(request.payload, Unplaced))
        return pack(placed) if placed else b""

    async def _sharing_for(self, request: pb.PeerRequest, *, create: bool) -> TopicSharing:
        name = TopicName.parse(request.topic)
        await check_linked(self._catalog, name, request.cluster)
        sharing = (await self._registry.get(name, create=create)).sharing
        if not isinstance(sharing, TopicSharing) or request.cluster not in sharing.links:
            here = self._catalog.cluster_name
            raise UnavailableError(f"in {here}, {name} has no link back to {request.cluster}")
        return sharing
