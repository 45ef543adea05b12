"""What a link says to its target when that is Apache Pulsar.

Pulsar reports no mark, so the link goes on from its last receipt. What it then sends twice, Pulsar
drops by its source position if deduplication is on there.
"""

from collections import deque
from typing import Self

from geminga.catalog.catalog import Catalog
from geminga.catalog.schemas import NAME_BYTES
from geminga.client.connection import BrokerConnection
from geminga.errors import ConflictError, GemingaError, InvalidError, NotFoundError
from geminga.topic.origins import Latest
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError, command_frame
from geminga.wire.entry import NO_POSITION, EntryFacts, position_of
from geminga.wire.events import Receipts
from geminga.wire.pulsar_replica import (
    SOURCE_POSITION,
    Replica,
    format_source_position,
    replicator_name,
)
from geminga.wire.run import Run

NO_REVISION = -1


class PulsarTarget:
    """It is its own framer."""

    def __init__(self, catalog: Catalog, source: Topic, target: str) -> None:
        self.entries_framed = 0
        self.last_position = NO_POSITION
        self._catalog = catalog
        self._source = source
        self._target = target
        self._handle = 0
        self._facts = EntryFacts()
        self._unanswered: deque[int] = deque()
        self._answered_position = NO_POSITION
        self._refusal: GemingaError | None = None
        self._schemas_revision = NO_REVISION
        self._versions: dict[bytes, bytes | RefusalError] = {}  # Ours to Pulsar's.

    async def open(
        self, connection: BrokerConnection, handle: int, saved_mark: int
    ) -> tuple[Self, Latest]:
        if self._refusal:
            raise self._refusal
        await self._require_same_partitions(connection)
        instance = self._source.instance
        request = pb.Producer(
            topic=str(self._source.name),
            producer_id=handle,
            producer_name=replicator_name(self._catalog.cluster_name, self._target, instance),
        )
        await connection.request(request, pb.ProducerSuccess)
        self._handle, self.entries_framed = handle, 0
        self._unanswered.clear()
        self._versions, self._schemas_revision = {}, NO_REVISION
        self.last_position = max(saved_mark, self._answered_position)
        return self, Latest()

    def on_receipts(self, receipts: Receipts) -> int:
        for _ in range(min(len(receipts.positions), len(self._unanswered))):
            self._answered_position = self._unanswered.popleft()
        return len(receipts.positions)

    def on_detached(self, error: GemingaError) -> None:
        # Pulsar stores what follows an entry that it refuses, so each retry would store it again.
        if isinstance(error, RefusalError) and error.code == pb.NotAllowedError:
            self._refusal = ConflictError(
                f"{self._target} refused a message ({error}): lift its limit, then run "
                f"`geminga admin topics unload {self._source.name}`"
            )

    async def send_schemas(self, connection: BrokerConnection) -> None:
        """Registers each version there. One that is refused stops only the entries that use it."""
        schemas, topic = self._catalog.schemas, self._source.name
        if schemas.histories.revisions.get(topic.parent.path, 0) == self._schemas_revision:
            return
        history = await schemas.history(topic)
        revision = schemas.histories.revisions.get(topic.parent.path, 0)
        for version in history.versions:
            if (name := version.name.to_bytes(NAME_BYTES)) not in self._versions:
                schema, _ = await schemas.get(topic, name)
                request = pb.GetOrCreateSchema(topic=str(topic), schema=schema)
                try:
                    answer = await connection.request(request, pb.GetOrCreateSchemaResponse)
                    self._versions[name] = answer.schema_version
                except RefusalError as refusal:
                    self._versions[name] = refusal
        self._schemas_revision = revision

    def frames(self, run: Run, start: int, stop: int) -> list[bytes]:
        """Leaves out the entries that are not for this link's target."""
        frames, positions, target = [], [], self._target.encode()
        for index in range(start, stop):
            self._facts.read_stored(run, index)
            if self._facts.travels_to(target):
                positions.append(position_of(run.ledger_id, run.first_entry + index))
                frames.append(self._frame(Replica(run.entry(index)), positions[-1]))
        self._unanswered += positions
        self.entries_framed += len(positions)
        self.last_position = positions[-1] if positions else self.last_position
        return frames

    def _frame(self, replica: Replica, position: int) -> bytes:
        metadata = replica.metadata
        metadata.replicated_from = self._catalog.cluster_name
        metadata.ClearField("marker_type")  # Pulsar would act on one that a client had made up.
        replica.take_source_positions()
        metadata.properties.add(key=SOURCE_POSITION, value=format_source_position(position))
        version = self._versions.get(metadata.schema_version)
        if isinstance(version, RefusalError):
            raise InvalidError(f"{self._target} refuses the schema of a message: {version}")
        metadata.ClearField("schema_version")
        if version:
            metadata.schema_version = version
        send = pb.Send(
            producer_id=self._handle,
            sequence_id=metadata.sequence_id,
            num_messages=metadata.num_messages_in_batch,
            is_chunk=metadata.num_chunks_from_msg > 1,
        )
        return command_frame(send, replica.entry())

    async def _require_same_partitions(self, connection: BrokerConnection) -> None:
        """Pulsar would make a partition that none of its consumers ever finds."""
        topic = self._source.name
        request = pb.Partitions(topic=str(topic.parent), metadata_auto_creation_enabled=False)
        try:
            there = (await connection.request(request, pb.PartitionsResponse)).partitions
        except NotFoundError:
            there = 0
        if topic.partition_index >= there:
            here = self._catalog.partitions(topic.parent)
            verb = "update" if there else "create"
            raise ConflictError(
                f"{self._target} lacks {topic}: run `pulsar-admin topics "
                f"{verb}-partitioned-topic {topic.parent} -p {here}` there"
            )
        if there and topic.partition_index < 0:
            raise ConflictError(f"{topic} is partitioned in {self._target}, and not here")
