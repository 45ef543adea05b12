"""Passes on this copy's entries of another origin, as they were stamped, to a rebuilt cluster."""

import asyncio
from collections.abc import Callable

from geminga.client.connection import BrokerConnection
from geminga.client.session import Session
from geminga.errors import GemingaError, UnavailableError
from geminga.geo.flight import Flight
from geminga.geo.lane import Lanes
from geminga.geo.peers import Peers
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.buffers import Outbox
from geminga.wire.digest import Stretch
from geminga.wire.encoder import write_send
from geminga.wire.entry import NO_POSITION
from geminga.wire.events import Receipts
from geminga.wire.link_framer import with_schema_renamed
from geminga.wire.run import Run


class Relay(Session):
    """It lasts for one connection. Another goes on from what the target then says that it has."""

    def __init__(
        self,
        peers: Peers,
        lanes: Lanes,
        source: Topic,
        origin: int,
        target: str,
        on_stored: Callable[[int], None],
    ) -> None:
        super().__init__(peers.pool, "", source.name)
        self._peers = peers
        self._link = pb.LinkSource(
            cluster=peers.catalog.cluster_name,
            target_cluster=target,
            instance=origin,
            owner_epoch=source.claim.record.epoch,
            relay=True,
        )
        self._on_stored = on_stored
        self._flight = Flight(lanes, target)
        self._mark = NO_POSITION
        self._sent = 0
        self._changed = asyncio.Event()

    async def find_owner(self) -> BrokerConnection:
        return await self._peers.connection(self._link.target_cluster, self.topic)

    async def open(self, connection: BrokerConnection, handle: int) -> None:
        request = pb.Producer(topic=str(self.topic), producer_id=handle, link=self._link)
        self._mark = (await connection.request(request, pb.ProducerSuccess)).link_mark

    def resume(self, connection: BrokerConnection) -> None:
        self._flight.use(connection)

    def closing_request(self, handle: int) -> pb.CloseProducer:
        return pb.CloseProducer(producer_id=handle)

    async def send(
        self, run: Run, first_offset: int, stretch: Stretch, renames: dict[bytes, bytes]
    ) -> None:
        index = stretch.offset - first_offset
        shift, stop = stretch.position - index, index + stretch.count
        index = max(index, self._mark + 1 - shift)
        while index < stop:
            allowed_bytes = await self._flight.turn()
            connection, out = self._attached(), Outbox()
            while index < stop and out.size_bytes() < allowed_bytes:
                entry = run.entry(index)
                entry = with_schema_renamed(entry, renames) if renames else entry
                write_send(out, self.handle, self._sent, self._mark, entry)
                self._mark, self._sent, index = index + shift, self._sent + 1, index + 1
            self._flight.sent(self._sent, out.size_bytes())
            connection.write(*out.take())

    async def stored(self) -> None:
        while not self._flight.landed:
            self._changed.clear()
            await self._changed.wait()
        self._attached()

    def on_event(self, event: Receipts) -> None:
        self._on_stored(entries := sum(event.sequence_ids))
        self._flight.received(entries)
        self._changed.set()

    def on_detached(self, error: GemingaError) -> None:
        super().on_detached(error)
        self.drop()

    def drop(self) -> None:
        super().drop()
        self._flight.forget()
        self._changed.set()

    def _attached(self) -> BrokerConnection:
        if self.connection is None:
            raise UnavailableError(f"{self._link.target_cluster} broke off: {self.trouble}")
        return self.connection
