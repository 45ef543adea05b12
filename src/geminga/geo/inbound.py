"""The receiving end of a link: stores each of its source's entries once, and leaves no gap."""

import asyncio
import math
from bisect import bisect_right

from geminga.broker.connection import ClientConnection
from geminga.broker.producer import Inflow, Producer
from geminga.broker.producing import await_turn
from geminga.broker.registry import TopicRegistry
from geminga.broker.served import ServedTopic
from geminga.catalog.catalog import Catalog
from geminga.catalog.records import Policies
from geminga.errors import ConflictError, ForbiddenError, InvalidError, UnavailableError
from geminga.geo.peers import Peers, check_target, pack, unpack
from geminga.topic.cursor import LINK_CURSOR_PREFIX
from geminga.topic.origins import latest_of
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError, command_frame
from geminga.wire.entry import NO_POSITION
from geminga.wire.events import RefusedSend, Sends
from geminga.wire.names import TopicName

INVITE_SERVICE = "invite"
INVITATION_S = 60.0
ORIGINS_PER_CLUSTER_MAX = 8


class InboundLink(Producer):
    def __init__(
        self, connection: ClientConnection, inflow: Inflow, producer_id: int, source: pb.LinkSource
    ) -> None:
        super().__init__(connection, inflow, producer_id, _name_of(source))
        self.source = source
        # The last position accepted, stored or not.
        self._mark = self.topic.state.progress.link_marks.get(source.instance, NO_POSITION)

    def success(self, request_id: int) -> pb.ProducerSuccess:
        latest = latest_of(self.topic, self.source.instance)
        return pb.ProducerSuccess(
            request_id=request_id,
            producer_name=self.name,
            schema_version=b"",
            link_mark=latest.position,
            link_mark_time=latest.publish_time_ms,
        )

    def receipt_frames(self, sends: Sends, start: int, stop: int, position: int) -> bytes:
        """One for them all, with their count in place of a sequence id."""
        return command_frame(pb.SendReceipt(producer_id=self.producer_id, sequence_id=stop - start))

    def accept(self, sends: Sends | RefusedSend) -> None:
        if isinstance(sends, RefusedSend):
            self.stop_accepting()
            self.refuse_damaged(sends)
        elif sends.origin_instance != self.source.instance or sends.previous_position > self._mark:
            self.stop_accepting()
            self.refuse(sends.sequence_ids[0], pb.PersistenceError, "The link left out an entry")
        else:
            known = bisect_right(sends.origin_positions, self._mark)
            if known:
                self.receipt(sends, 0, known)
            if known < len(sends.entries):
                self._mark = sends.origin_positions[-1]
                self.store(sends, known, len(sends.entries))
        self.settle(sends)


async def check_linked(catalog: Catalog, topic: TopicName, source: str) -> Policies:
    policies = await catalog.mirrored_policies(topic)
    if not policies.hosted or source not in policies.link_sources:
        raise ForbiddenError(f"in {catalog.cluster_name}, {topic} has no link from {source}")
    return policies


def claim_origin(topic: Topic, instance: int, cluster: str) -> None:
    """Another cluster could raise its mark, and its own entries would pass for duplicates."""
    if (owner := _owner_of(topic, instance)) is None:
        own = topic.state.standing.origins.setdefault(cluster, [])
        own[:] = [*own, instance][-ORIGINS_PER_CLUSTER_MAX:]
        topic.state.standing_changed()
    elif owner != cluster:
        raise ForbiddenError(f"in {topic.name}, that origin is {owner}'s")


class Inbound:
    def __init__(self, peers: Peers, registry: TopicRegistry) -> None:
        self._catalog = peers.catalog
        self._registry = registry
        # Until when a cluster that has no link into this one may relay a topic.
        self._invited: dict[tuple[TopicName, str], float] = {}
        peers.services[INVITE_SERVICE] = self._answer_invite

    async def open(self, connection: ClientConnection, request: pb.Producer) -> InboundLink:
        source, topic = request.link, TopicName.parse(request.topic)
        check_target(self._catalog, source.cluster, source.target_cluster)
        if not source.instance:
            raise InvalidError("a link must name its topic's instance")
        invited_until = self._invited.get((topic, source.cluster), -math.inf)
        invited = source.relay and asyncio.get_running_loop().time() < invited_until
        if not invited:
            await check_linked(self._catalog, topic, source.cluster)
        served = await self._registry.get(topic, create=True)
        if source.instance == served.topic.instance:
            raise InvalidError(f"{topic} here is itself the origin of those entries")
        if not source.relay:
            claim_origin(served.topic, source.instance, source.cluster)
        elif not invited:
            _check_relay(served, source)
        for holder in _rivals(served, source):
            if source.relay and not holder.source.relay:
                raise ConflictError(f"that origin has a link of its own: {holder.name}")
            same_topic = holder.source.instance == source.instance and not holder.source.relay
            if same_topic and holder.source.owner_epoch > source.owner_epoch:
                raise RefusalError(pb.ProducerFenced, "a newer owner of the topic has this link")
            holder.dismiss()
        _record_gap(served, source)
        await served.topic.state.saved()
        await await_turn(served, _name_of(source))
        if _rivals(served, source):
            raise UnavailableError("Another link for that origin attached meanwhile")
        return InboundLink(connection, served.inflow, request.producer_id, source)

    async def _answer_invite(self, request: pb.PeerRequest) -> bytes:
        if request.cluster != self._catalog.cluster_name:
            raise ForbiddenError("only this cluster's brokers may invite a reseed")
        now = asyncio.get_running_loop().time()
        self._invited.pop(key := (TopicName.parse(request.topic), unpack(request.payload, str)), 0)
        self._invited[key] = now + INVITATION_S
        while self._invited[oldest := next(iter(self._invited))] < now:
            del self._invited[oldest]
        return pack(True)


def _owner_of(topic: Topic, instance: int) -> str | None:
    origins = topic.state.standing.origins
    return next((cluster for cluster, own in origins.items() if instance in own), None)


def _check_relay(served: ServedTopic, source: pb.LinkSource) -> None:
    owner = _owner_of(served.topic, source.instance)
    if owner != source.cluster and owner in served.policies.link_sources:
        raise ForbiddenError(
            f"in {served.name}, that origin is {owner}'s: run the reseed in {source.target_cluster}"
        )


def _record_gap(served: ServedTopic, source: pb.LinkSource) -> None:
    """While there was no link, the source may have trimmed entries that never came here."""
    state = served.topic.state
    if state.progress.link_marks.get(source.instance, source.kept_from) < source.kept_from - 1:
        state.progress.link_firsts[source.instance] = source.kept_from
        state.checkpoint()


def _name_of(source: pb.LinkSource) -> str:
    return LINK_CURSOR_PREFIX + (f"relay-{source.instance:x}" if source.relay else source.cluster)


def _rivals(served: ServedTopic, source: pb.LinkSource) -> list[InboundLink]:
    """Each keeps the mark of its origin, so an origin can have only one at a time."""
    links = (it for it in served.inflow.producers.values() if isinstance(it, InboundLink))
    name = _name_of(source)
    return [it for it in links if it.name == name or it.source.instance == source.instance]
