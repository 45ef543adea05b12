"""The receiving end of a link whose source is Apache Pulsar."""

from itertools import groupby
from operator import itemgetter

from geminga.broker.connection import ClientConnection
from geminga.broker.producer import Inflow, Producer
from geminga.broker.producing import await_turn
from geminga.broker.registry import TopicRegistry
from geminga.catalog.catalog import Catalog
from geminga.errors import ForbiddenError, ProtocolError
from geminga.geo.inbound import check_linked, claim_origin
from geminga.geo.peers import check_target
from geminga.topic.cursor import LINK_CURSOR_PREFIX
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import NO_POSITION
from geminga.wire.events import RefusedSend, Sends
from geminga.wire.names import TopicName
from geminga.wire.pulsar_replica import (
    MARKER_RECEIPT,
    SOURCE_POSITION,
    Replica,
    clusters_of,
    origin_of,
    parse_source_position,
)


class PulsarInboundLink(Producer):
    """Stores each entry once if the source names positions, and otherwise at least once.

    Markers are answered and dropped: they hold positions in Pulsar, which mean nothing here.
    """

    def __init__(
        self,
        connection: ClientConnection,
        inflow: Inflow,
        request: pb.Producer,
        cluster: str,
        schema_version: bytes,
    ) -> None:
        super().__init__(connection, inflow, request.producer_id, LINK_CURSOR_PREFIX + cluster)
        self._cluster = cluster
        self._full_name = request.producer_name
        self._schema_version = schema_version
        self._names_positions = connection.client_features.supports_source_positions
        self._marks: dict[int, int] = {}  # The last positions accepted, stored or not.

    def success(self, request_id: int) -> pb.ProducerSuccess:
        return pb.ProducerSuccess(
            request_id=request_id,
            producer_name=self._full_name,
            last_sequence_id=-1,
            schema_version=self._schema_version,
        )

    def accept(self, sends: Sends | RefusedSend) -> None:
        if isinstance(sends, RefusedSend):
            self._give_up(sends.sequence_id, sends.reason)
        else:
            try:
                self._take(sends)
            except (ProtocolError, ForbiddenError) as error:
                self._give_up(sends.sequence_ids[0], str(error))
        self.settle(sends)

    def _give_up(self, sequence_id: int, reason: str) -> None:
        # On this code the replicator connects again and resends all; on others it would skip one.
        self.stop_accepting()
        self.refuse(sequence_id, pb.PersistenceError, reason)

    def _take(self, sends: Sends) -> None:
        answered = Sends(self.producer_id)
        wanted = []
        for entry, *ids in zip(
            sends.entries, sends.sequence_ids, sends.highest_sequence_ids, strict=True
        ):
            replica = Replica(entry)
            new, (first_id, second_id) = self._judge(replica, *ids)
            wanted.append(new)
            answered.entries.append(replica.entry() if new else b"")
            answered.sequence_ids.append(first_id)
            answered.highest_sequence_ids.append(second_id)
        for new, stretch in groupby(enumerate(wanted), itemgetter(1)):
            indexes = [index for index, _ in stretch]
            (self.store if new else self.receipt)(answered, indexes[0], indexes[-1] + 1)

    def _judge(
        self, replica: Replica, sequence_id: int, highest_sequence_id: int
    ) -> tuple[bool, tuple[int, int]]:
        """Stamps it. Returns whether to store it, and the two numbers for its receipt."""
        metadata, named = replica.metadata, replica.take_source_positions()
        metadata.replicated_from = self._cluster
        is_marker = metadata.HasField("marker_type")
        if not self._names_positions:
            return not is_marker, (sequence_id, highest_sequence_id)
        if is_marker:
            return False, (sequence_id, MARKER_RECEIPT)
        if not named:
            raise ProtocolError(f"a replicated message lacks {SOURCE_POSITION}")
        instance, position = origin_of(self._cluster, *parse_source_position(named[-1]))
        if instance not in self._marks:
            claim_origin(self.topic, instance, self._cluster)
        stored = self.topic.state.progress.link_marks.get(instance, NO_POSITION)
        if new := position > self._marks.get(instance, stored):
            self._marks[instance] = position
            metadata.origin_instance, metadata.origin_position = instance, position
        # The replicator looks for the first, even where that one is stale.
        return new, parse_source_position(named[0])


async def open_pulsar_inbound(
    catalog: Catalog, registry: TopicRegistry, connection: ClientConnection, request: pb.Producer
) -> PulsarInboundLink:
    topic, (source, target) = TopicName.parse(request.topic), clusters_of(request.producer_name)
    check_target(catalog, source, target or catalog.cluster_name)
    await check_linked(catalog, topic, source)
    served = await registry.get(topic, create=True)
    version = b""
    if request.HasField("schema"):
        version = await catalog.schemas.register(topic, request.schema)
    name = LINK_CURSOR_PREFIX + source
    if holder := served.inflow.producers.get(name):
        holder.dismiss()
    await await_turn(served, name)
    return PulsarInboundLink(connection, served.inflow, request, source, version)
