"""A consumer attached to a subscription: its permits, and the frames on their way to it."""

from typing import Protocol

from pyroaring import BitMap64

from geminga.broker.connection import ClientConnection
from geminga.topic.meter import Meter
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import NO_REQUEST_ID
from geminga.wire.entry import NO_POSITION
from geminga.wire.events import NO_REQUEST, Acks
from geminga.wire.ids import PLAIN, is_label_of, label_in, position_in
from geminga.wire.message_framer import MessageFramer

PERMITS_MAX = 1 << 40


class Source(Protocol):
    """A consumer's subscription."""

    topic: Topic
    name: str

    def acknowledge(self, consumer: "Consumer", acks: Acks) -> None: ...

    def redeliver(self, consumer: "Consumer", positions: list[int]) -> None: ...

    def dispatch(self) -> None: ...

    def remove(self, consumer: "Consumer") -> None: ...


class Consumer:
    def __init__(self, connection: ClientConnection, source: Source, request: pb.Subscribe) -> None:
        self.connection = connection
        self.source = source
        self.consumer_id = request.consumer_id
        self.name = request.consumer_name
        self.priority = request.priority_level  # Zero is the highest.
        self.key_routing = request.key_routing
        self.reads_compacted = request.read_compacted
        self.was_shown_plain_ids = False
        self.may_be_dropping = True  # Until it acks: it may have seen higher ids elsewhere.
        self.knows_the_end = False
        self.framer = MessageFramer(
            request.consumer_id, source.topic.name.partition_index, request.consumer_epoch
        )
        self.unacked = BitMap64()  # Kept only where a subscription has several at work.
        self.sent = Meter()
        self.since_ms = source.topic.claim.runtime.wall_clock_ms()
        self.attached = True

    @property
    def ready(self) -> bool:
        return self.framer.permits > 0 and self.connection.writable

    def was_shown(self, label: int) -> bool:
        """A client that has moved goes on acking ids that another cluster gave it."""
        if label == PLAIN:
            return self.was_shown_plain_ids
        return is_label_of(label, self.source.topic.instance)

    def announce_the_end(self) -> None:
        # The other clients close their connection at this command.
        if not self.knows_the_end and "Java" in (self.connection.client_version or ""):
            self.connection.send(pb.EndOfTopic(consumer_id=self.consumer_id))
        self.knows_the_end = True

    def flush(self) -> tuple[int, int]:
        """Sends what has been framed. Returns how many messages and bytes that was."""
        size_bytes = self.framer.out.size_bytes()
        messages = self.framer.messages_framed - self.sent.messages
        self.sent.add(messages, size_bytes)
        self.connection.write(*self.framer.out.take())
        return messages, size_bytes

    def on_flow(self, permits: int) -> None:
        self.framer.permits = min(self.framer.permits + permits, PERMITS_MAX)
        self.source.dispatch()

    def on_acks(self, acks: Acks) -> None:
        self.source.acknowledge(self, acks)
        if acks.request_id != NO_REQUEST:
            self.connection.answer_later(acks, lambda: self._ack_receipt(acks.request_id))

    def on_redeliver(self, request: pb.Redeliver) -> None:
        if request.HasField("consumer_epoch"):
            self.framer.epoch = request.consumer_epoch
        positions = [
            position_in(id_.ledger_id, id_.entry_id)
            if self.was_shown(label_in(id_.ledger_id))
            else NO_POSITION
            for id_ in request.message_ids
        ]
        self.source.redeliver(self, positions)

    def detach(self) -> None:
        if self.attached:
            self.attached = False
            del self.connection.consumers[self.consumer_id]
            self.source.remove(self)

    def dismiss(self, assigned_url: str | None = None) -> None:
        """Tells the client to subscribe again, at that broker or else after a lookup."""
        if self.attached:
            self.detach()
            self.connection.send(
                pb.CloseConsumer(
                    consumer_id=self.consumer_id,
                    request_id=NO_REQUEST_ID,
                    assigned_broker_url=assigned_url,
                )
            )

    async def _ack_receipt(self, request_id: int) -> pb.AckResponse:
        await self.source.topic.state.saved()
        return pb.AckResponse(consumer_id=self.consumer_id, request_id=request_id)
