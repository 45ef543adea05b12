"""What a link says to its target. It depends on the kind of broker that answers there."""

from collections.abc import Sequence
from typing import Protocol

from geminga.catalog.catalog import Catalog
from geminga.client.connection import BrokerConnection
from geminga.errors import GemingaError
from geminga.geo.config_sync import NOTHING_AGREED, ConfigSync
from geminga.topic.origins import Latest
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.buffers import Piece
from geminga.wire.entry import NO_POSITION
from geminga.wire.events import Receipts
from geminga.wire.link_framer import LinkFramer
from geminga.wire.run import Run


class Framer(Protocol):
    entries_framed: int  # Since the link last attached.
    last_position: int

    def frames(self, run: Run, start: int, stop: int) -> Sequence[Piece]: ...


class Target(Protocol):
    """Lasts as long as its link."""

    async def open(
        self, connection: BrokerConnection, handle: int, saved_mark: int
    ) -> tuple[Framer, Latest]:
        """The framer's last position is that up to which the target has everything."""

    async def send_schemas(self, connection: BrokerConnection) -> None: ...

    def on_receipts(self, receipts: Receipts) -> int:
        """Returns how many entries they are for."""

    def on_detached(self, error: GemingaError) -> None: ...


class GemingaTarget:
    _framer: LinkFramer  # Once it has opened.

    def __init__(self, catalog: Catalog, source: Topic, target: str, sync: ConfigSync) -> None:
        self._catalog = catalog
        self._source = source
        self._target = target
        self._config_sync = sync
        self._schemas = NOTHING_AGREED

    async def open(
        self, connection: BrokerConnection, handle: int, saved_mark: int
    ) -> tuple[Framer, Latest]:
        source, local = self._source, self._catalog.cluster_name
        self._schemas = NOTHING_AGREED
        link = pb.LinkSource(
            cluster=local,
            target_cluster=self._target,
            instance=source.instance,
            owner_epoch=source.claim.record.epoch,
            kept_from=source.kept_from if saved_mark == NO_POSITION else 0,
        )
        request = pb.Producer(topic=str(source.name), producer_id=handle, link=link)
        success = await connection.request(request, pb.ProducerSuccess)
        self._framer = LinkFramer(handle, local, self._target, source.instance, success.link_mark)
        return self._framer, Latest(success.link_mark, success.link_mark_time)

    async def send_schemas(self, connection: BrokerConnection) -> None:
        name = self._source.name
        self._schemas = await self._config_sync.schemas_ready(name, self._target, self._schemas)
        self._framer.renames = self._schemas.renames

    def on_receipts(self, receipts: Receipts) -> int:
        return sum(receipts.sequence_ids)

    def on_detached(self, error: GemingaError) -> None:
        pass
