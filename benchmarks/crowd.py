"""Loads that the checked generator does not make: many consumers, keys, delays and holes."""

import asyncio
import time
from contextlib import asynccontextmanager
from itertools import cycle, islice

from benchmarks.load import ACK_IDS_MAX, WINDOW_BYTES, Shape, Stream
from geminga.client.pool import BrokerPool
from geminga.demo.waiting import check
from geminga.runtime.network import TcpNetwork
from geminga.runtime.tasks import until_available
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.encoder import ack_frame, flow_frame, send_frames
from geminga.wire.entry import build_entry
from geminga.wire.events import NO_REQUEST
from geminga.wire.names import TopicName

QUEUE_MESSAGES = 1000  # As in the official clients.


@asynccontextmanager
async def connected(url, topic="any", credentials=None):
    pool = BrokerPool(TcpNetwork(), credentials)
    try:
        yield await until_available(lambda: pool.owner(url, TopicName.parse(topic)))
    finally:
        await pool.close()


class Filler(Stream):
    """Sends a cycle of entries, each with the metadata that `fields(number)` gives."""

    async def fill(self, entries, fields=lambda _: {}, distinct=1000):
        request = pb.Producer(topic=self.topic, producer_id=self._handle)
        name = (await self._connection.request(request, pb.ProducerSuccess)).producer_name
        payload, now_ms = bytes(self.shape.message_bytes), time.time_ns() // 1_000_000
        made = []
        for number in range(min(distinct, entries)):
            given = {"producer_name": name, "sequence_id": number, "publish_time": now_ms}
            metadata = pb.EntryMetadata(**given | fields(number)).SerializeToString()
            made.append(send_frames(self._handle, number, [build_entry(metadata, payload)]))
        frames, step = cycle(made), max(WINDOW_BYTES // 2 // self.shape.entry_bytes, 1)
        for sent in range(0, entries, step):
            self._connection.write(b"".join(islice(frames, min(step, entries - sent))))
            await self.until(sent)
        await self.until(entries)
        await self._connection.request(pb.CloseProducer(producer_id=self._handle), pb.Success)

    def _on_event(self, receipts):
        self._advance(len(receipts.positions))


async def fill(connection, topic, entries, message_bytes=100, **options):
    await Filler(connection, Shape("", message_bytes), topic).fill(entries, **options)


class Member(Stream):
    """A consumer that counts into its crowd, and acks what `acks` picks from each arrival."""

    def __init__(self, crowd, connection, topic):
        super().__init__(connection, None, topic)
        self._crowd, self._arrived = crowd, []

    async def subscribe(self, name, kind, **fields):
        request = pb.Subscribe(
            topic=self.topic,
            subscription=name,
            type=kind,
            consumer_id=self._handle,
            initial_position=pb.Subscribe.Earliest,
            **fields,
        )
        await self._connection.request(request, pb.Success)

    def start(self):
        self._connection.write(flow_frame(self._handle, QUEUE_MESSAGES))

    async def ask(self, request, reply=pb.Success):
        request.consumer_id = self._handle
        return await self._connection.request(request, reply)

    def _on_event(self, message):
        if not self._arrived:
            asyncio.get_running_loop().call_soon(self._take)
        self._arrived.append(message.position)

    def _take(self):
        arrived, self._arrived = self._arrived, []
        acked = self._crowd.acks(arrived)
        frames = [
            ack_frame(self._handle, acked[start : start + ACK_IDS_MAX], False, NO_REQUEST)
            for start in range(0, len(acked), ACK_IDS_MAX)
        ]
        self._connection.write(b"".join([*frames, flow_frame(self._handle, len(arrived))]))
        self._crowd._advance(len(arrived))

    def _fail(self, error):
        self._crowd._fail(error)


class Crowd(Stream):
    def __init__(self, connection, topic, acks=lambda positions: positions):
        super().__init__(connection, None, topic)
        self.acks, self.members = acks, []

    async def join(
        self, name, kind=pb.Subscribe.Exclusive, count=1, topic=None, connection=None, **fields
    ):
        for _ in range(count):
            member = Member(self, connection or self._connection, topic or self.topic)
            self.members.append(member)
            await member.subscribe(name, kind, **fields)
        return self

    async def receive(self, entries):
        """Exactly so many between them. Their acks are stored when it returns."""
        for member in self.members:
            member.start()
        await self.until(entries)
        await asyncio.gather(*(member.ask(pb.CloseConsumer()) for member in self.members))
        check(self.done == entries, f"{self.topic} gave {self.done} entries, not {entries}")
