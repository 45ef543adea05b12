"""A producer attached to a topic: stores what it sends, and answers in the order of the sends."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from geminga.broker.connection import ClientConnection
from geminga.errors import UnavailableError
from geminga.topic.cursor import LINK_CURSOR_PREFIX
from geminga.topic.meter import Meter
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import NO_REQUEST_ID, command_frame
from geminga.wire.encoder import receipt_frames
from geminga.wire.entry import NO_POSITION
from geminga.wire.events import RefusedSend, Sends
from geminga.wire.ids import PLAIN

ENTRY_OVERHEAD_BYTES = 150


class Inflow:
    """A topic's producers, and the memory that their sends hold until they are stored."""

    def __init__(self, topic: Topic) -> None:
        self.topic = topic
        self.producers: dict[str, Producer] = {}
        self.publishers: dict[Producer, None] = {}  # Those that are not links.
        self.on_deserted: Callable[[], None] = lambda: None
        self.accepting = True
        self.holding = False  # Publishers' sends are dropped, to be resent once they are dismissed.
        self.label = PLAIN
        self.pending_bytes = 0
        self.orphaned_bytes = 0  # The part of those whose producers have left.

    async def drained(self) -> None:
        """Waits until all that has been accepted is stored."""
        await self.topic.appender.drained()


class Producer(ABC):
    def __init__(
        self, connection: ClientConnection, inflow: Inflow, producer_id: int, name: str
    ) -> None:
        self.connection = connection
        self.producer_id = producer_id
        self.name = name
        self.topic = inflow.topic
        self.received = Meter()  # In entries.
        self.since_ms = self.topic.claim.runtime.wall_clock_ms()
        self.attached = True
        self.is_link = name.startswith(LINK_CURSOR_PREFIX)
        self.topic_epoch: int | None = None  # Of an exclusive one.
        self._inflow = inflow
        self._accepting = True
        self._pending_bytes = 0
        connection.producers[producer_id] = inflow.producers[name] = self
        if not self.is_link:
            inflow.publishers[self] = None

    @abstractmethod
    def accept(self, sends: Sends | RefusedSend) -> None:
        """Must lead to `store`, `receipt` or `refuse`, in order, and then to `settle`."""

    @abstractmethod
    def success(self, request_id: int) -> pb.ProducerSuccess: ...

    @property
    def taking(self) -> bool:
        """Whether what it has sent may still be stored."""
        return (
            self.attached and self._inflow.accepting and (self.is_link or not self._inflow.holding)
        )

    def on_sends(self, sends: Sends | RefusedSend) -> None:
        if self._accepting and self.taking:
            self._charge(_cost_bytes(sends))
            if isinstance(sends, Sends):
                self.received.add(len(sends.entries), sends.size_bytes)
            self.accept(sends)

    def store(self, sends: Sends, start: int, stop: int) -> None:
        def stored(position: int) -> None:
            if self.attached:
                self.connection.write(self.receipt_frames(sends, start, stop, position))

        self.topic.appender.append(sends.entries[start:stop], stored)

    def receipt(self, sends: Sends, start: int, stop: int, position: int = NO_POSITION) -> None:
        """For what is stored already, or will be by the time that this answer's turn comes."""
        self._answer_in_turn(self.receipt_frames(sends, start, stop, position))

    def receipt_frames(self, sends: Sends, start: int, stop: int, position: int) -> bytes:
        label = PLAIN if self.is_link else self._inflow.label
        return receipt_frames(sends, start, stop, label, position)

    def refuse(self, sequence_id: int, code: pb.ServerError, reason: str) -> None:
        refusal = pb.SendError(
            producer_id=self.producer_id, sequence_id=sequence_id, error=code, message=reason
        )
        self._answer_in_turn(command_frame(refusal))

    def refuse_damaged(self, send: RefusedSend) -> None:
        code = pb.ChecksumError if send.bad_checksum else pb.NotAllowedError
        self.refuse(send.sequence_id, code, send.reason)

    def settle(self, sends: Sends | RefusedSend) -> None:
        self.topic.appender.append([], lambda _: self._charge(-_cost_bytes(sends)))

    def stop_accepting(self) -> None:
        self._accepting = False

    async def finish(self) -> None:
        """The client is closing it: it gets its receipts first."""
        self.stop_accepting()
        try:
            with suppress(UnavailableError):  # No more receipts will come.
                await self.drained()
        finally:
            self.detach()

    async def drained(self) -> None:
        await self._inflow.drained()

    def detach(self) -> None:
        """What it has sent is still stored, and found again if the client resends it."""
        if self.attached:
            self.attached = self._accepting = False
            del self.connection.producers[self.producer_id], self._inflow.producers[self.name]
            self.connection.charge(-self._pending_bytes)
            self._inflow.orphaned_bytes += self._pending_bytes
            self._inflow.publishers.pop(self, None)
            if not self._inflow.publishers:
                self._inflow.on_deserted()

    def dismiss(self, assigned_url: str | None = None) -> None:
        """Tells the client to attach again, at that broker or else after a lookup."""
        if self.attached:
            self.detach()
            self.connection.send(
                pb.CloseProducer(
                    producer_id=self.producer_id,
                    request_id=NO_REQUEST_ID,
                    assigned_broker_url=assigned_url,
                )
            )

    def _answer_in_turn(self, frames: bytes) -> None:
        def answer(_: int) -> None:
            if self.attached:
                self.connection.write(frames)

        self.topic.appender.append([], answer)

    def _charge(self, size_bytes: int) -> None:
        self._inflow.pending_bytes += size_bytes
        self.connection.hub.pending_bytes += size_bytes
        if self.attached:
            self._pending_bytes += size_bytes
            self.connection.charge(size_bytes)
        else:
            self._inflow.orphaned_bytes += size_bytes


def _cost_bytes(sends: Sends | RefusedSend) -> int:
    if isinstance(sends, RefusedSend):
        return ENTRY_OVERHEAD_BYTES
    return sends.size_bytes + ENTRY_OVERHEAD_BYTES * len(sends.entries)
