"""What every dispatcher does: read on from the cursor, and frame a bounded amount at a time."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence

from pyroaring import BitMap64

from geminga.broker.consumer import Consumer
from geminga.broker.dispatch.limits import DispatchLimits
from geminga.topic.cursor import Cursor
from geminga.topic.feed import Feed
from geminga.topic.meter import Meter
from geminga.topic.reader import Piece
from geminga.topic.topic import Topic
from geminga.wire.commands import ack_set_of
from geminga.wire.entry import EntryFacts, position_of
from geminga.wire.message_framer import NO_ROUTING

# One turn of the event loop frames no more than this, so that a backlog starves nobody.
TURN_BYTES_MAX = 512 << 10
TURN_STEPS_MAX = 500
STEP_ENTRIES_MAX = 2000


class Dispatcher(ABC):
    """Lasts from a subscription's first consumer to its last."""

    def __init__(self, topic: Topic, cursor: Cursor, sent: Meter, limits: DispatchLimits) -> None:
        self.limits = limits
        self.topic = topic
        self.cursor = cursor
        self.consumers: list[Consumer] = []
        self.read_offset = cursor.mark  # Nothing from here on has been looked at.
        self.feed = Feed(topic, cursor, self.dispatch)
        self.facts = EntryFacts()
        self._sent = sent
        self._framed: dict[Consumer, None] = {}
        self._turn_bytes = 0
        self._next_turn: asyncio.Handle | None = None
        self._closed = False

    @abstractmethod
    def step(self) -> bool:
        """Frames some entries, or sets some aside. Returns False if there is nothing to do."""

    @abstractmethod
    def redeliver(self, consumer: Consumer, offsets: list[int] | None) -> None:
        """None stands for all that it has not acked."""

    @abstractmethod
    def acked(self, consumer: Consumer | None, offsets: BitMap64) -> None: ...

    @abstractmethod
    def unacked_entries(self, consumer: Consumer) -> int: ...

    @abstractmethod
    def count_as_acked(self, consumer: Consumer) -> None:
        """All that it has been sent."""

    def add(self, consumer: Consumer) -> None:
        self.consumers.append(consumer)

    def remove(self, consumer: Consumer) -> None:
        self.consumers.remove(consumer)

    def wait_until(self, time: float) -> None:
        if self._next_turn:
            self._next_turn.cancel()
        self._next_turn = asyncio.get_running_loop().call_at(time, self._take_turn)

    def close(self) -> None:
        self._closed = True
        self.feed.close()

    def dispatch_soon(self) -> None:
        """Once for all the acks and permits that one read of a socket brings."""
        if self._next_turn is None:
            self._next_turn = asyncio.get_running_loop().call_soon(self._take_turn)

    def dispatch(self) -> None:
        if self._closed or self._next_turn or self.limits.paused:
            return
        self._turn_bytes = steps = 0
        while self.step():
            steps += 1
            if self._turn_bytes > TURN_BYTES_MAX or steps > TURN_STEPS_MAX:
                self.dispatch_soon()
                break
        framed, self._framed = self._framed, {}
        for consumer in framed:
            self._sent.add(*consumer.flush())
        if framed and not self.topic.name.persistent:  # Clients ack nothing on such a topic.
            for consumer in framed:
                self.count_as_acked(consumer)
            self.dispatch_soon()
        if self.topic.state.standing.terminated and self.cursor.mark >= self.topic.chain.end:
            for consumer in self.consumers:
                consumer.announce_the_end()

    def leave_view(self) -> None:
        """Moves a cursor that stands before the log, where only the compacted view has entries."""
        if self.cursor.mark < self.topic.chain.start:
            self.cursor.pass_range(self.cursor.mark, self.topic.chain.start)

    def fresh(self, most: int) -> tuple[Piece, Sequence[int]] | None:
        """The next unacked entries that have not been looked at, within one run."""
        cursor = self.cursor
        self.read_offset = start = cursor.next_unacked(self.read_offset)
        end = cursor.dispatch_end(self.topic.chain.end)
        if start < end and (piece := self.feed.piece(start)):
            return piece, cursor.unacked_between(start, min(end, piece.end, start + most))
        return None

    def read_facts(self, piece: Piece, offset: int) -> EntryFacts:
        self.facts.read_stored(piece.run, offset - piece.first_offset)
        return self.facts

    def frame_many(
        self, consumer: Consumer, piece: Piece, offsets: Sequence[int], now_ms: int = NO_ROUTING
    ) -> int:
        """For entries with no part acked and no redelivery. Returns how many it framed."""
        before = consumer.framer.out.size_bytes()
        framed = consumer.framer.add_entries(piece.run, piece.first_offset, offsets, now_ms)
        self._count(consumer, consumer.framer.out.size_bytes() - before)
        return framed

    def frame_one(self, consumer: Consumer, piece: Piece, offset: int, redeliveries: int) -> None:
        run, index = piece.run, offset - piece.first_offset
        position = position_of(run.ledger_id, run.first_entry + index)
        self.frame_entry(consumer, run.entry(index), offset, position, redeliveries)

    def frame_entry(
        self, consumer: Consumer, entry: bytes, offset: int, position: int, redeliveries: int
    ) -> None:
        self.facts.read(entry, 0, len(entry))
        messages, ack_set = self.facts.message_count, None
        if bits := self.cursor.partial.get(offset):
            messages, ack_set = min(messages, bits.bit_count()), ack_set_of(bits)
        consumer.framer.add_entry(entry, position, messages, redeliveries, ack_set)
        self._count(consumer, len(entry))

    def _count(self, consumer: Consumer, size_bytes: int) -> None:
        if size_bytes:
            self._framed[consumer] = None
            self._turn_bytes += size_bytes

    def _take_turn(self) -> None:
        self._next_turn = None
        self.dispatch()
