"""Key_Shared: each key goes to one consumer, in order, and is never unacked at two."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from pyroaring import BitMap64

from geminga.broker.consumer import Consumer
from geminga.broker.dispatch.base import STEP_ENTRIES_MAX
from geminga.broker.dispatch.limits import DispatchLimits
from geminga.broker.dispatch.slots import SlotOwners
from geminga.broker.dispatch.spread import SpreadDispatcher
from geminga.topic.cursor import Cursor, span
from geminga.topic.meter import Meter
from geminga.topic.reader import Piece
from geminga.topic.topic import Topic
from geminga.wire.message_framer import NO_ROUTING
from geminga.wire.routing import leading_slots

# How far the others may read past the entries that wait for one consumer.
WAITING_ENTRIES_MAX = 100_000
END_OF_TIME_MS = (1 << 63) - 1


class KeyedDispatcher(SpreadDispatcher):
    def __init__(
        self,
        topic: Topic,
        cursor: Cursor,
        sent: Meter,
        limits: DispatchLimits,
        redeliveries: dict[int, int],
    ) -> None:
        super().__init__(topic, cursor, sent, limits, redeliveries)
        self._owners = SlotOwners()
        self._slots: dict[int, int] = {}  # Of each offset that a consumer holds.
        # For slots that have moved: how many entries their former owners still hold.
        self._holds: Counter[int] | None = None  # None until it is counted again.
        self._waiting_entries = 0
        # For a consumer to have room, or under None, for one to come. No queue is empty.
        self._queued: defaultdict[Consumer | None, BitMap64] = defaultdict(BitMap64)
        # By slot, for its former owner to finish.
        self._draining: defaultdict[int, BitMap64] = defaultdict(BitMap64)

    def add(self, consumer: Consumer) -> None:
        super().add(consumer)
        self._owners.add(consumer)
        self._holds = None
        self._route_all_again()

    def remove(self, consumer: Consumer) -> None:
        super().remove(consumer)
        self._owners.remove(consumer)
        self._holds = None
        self._route_all_again()

    def acked(self, consumer: Consumer | None, offsets: BitMap64) -> None:
        super().acked(consumer, offsets)
        if consumer is None:  # No consumer here acked them, so some may be waiting.
            self._route_all_again()

    def released(self, offsets: BitMap64) -> None:
        slots = list(map(self._slots.pop, offsets))
        if holds := self._holds:
            for slot in filter(holds.__contains__, slots):
                holds[slot] -= 1
                if not holds[slot]:
                    del holds[slot]
                    waiting = self._draining.pop(slot, BitMap64())
                    self._waiting_entries -= len(waiting)
                    self.due |= waiting

    def step(self) -> bool:
        # What is due is older than what waits, so it must take its place in the queues first.
        most = STEP_ENTRIES_MAX
        if not self.due:
            for consumer, queue in self._queued.items():
                if consumer and self.can_take(consumer):
                    return self._take_from(consumer, queue)
            most = self._room(min(most, WAITING_ENTRIES_MAX - self._waiting_entries))
        was_due = bool(self.due)
        if most <= 0 or not (found := self.next_entries(most)):
            return was_due and not self.due
        (piece, offsets), now_ms = found, self.wall_clock_ms()
        slots = leading_slots(piece.run, piece.first_offset, offsets, now_ms)
        self._route(piece, offsets, slots)
        self.passed(offsets[(len(slots) or self.hold_delayed(piece, offsets, now_ms)) - 1])
        return True

    def _room(self, most: int) -> int:
        permits = 0
        for consumer in filter(self.can_take, self.consumers):
            if (permits := permits + consumer.framer.permits) >= most:
                return most
        return min(permits, most)

    def _take_from(self, owner: Consumer, queue: BitMap64) -> bool:
        start = queue.min()
        if self.cursor.is_acked(start):
            self._unqueue(owner, self.cursor.next_unacked(start))
            return True
        if (piece := self.feed.piece(start)) is None:
            return False
        most = min(owner.framer.permits, STEP_ENTRIES_MAX)
        end = min(piece.end, queue[most]) if most < len(queue) else piece.end
        offsets = list(self._unqueue(owner, end) - self.cursor.acked)
        slots = leading_slots(piece.run, piece.first_offset, offsets, END_OF_TIME_MS)
        self._route(piece, offsets, slots)
        return True

    def _unqueue(self, owner: Consumer, end: int) -> BitMap64:
        queue = self._queued[owner]
        taken = queue & span(queue.min(), min(end, queue.max() + 1))
        queue -= taken
        if not queue:
            del self._queued[owner]
        self._waiting_entries -= len(taken)
        return taken

    def _route(self, piece: Piece, offsets: Sequence[int], slots: list[int]) -> None:
        """As many of the offsets as there are slots."""
        holds, owners = self._count_holds(), self._owners
        shares: defaultdict[Consumer | None, list[int]] = defaultdict(list)
        for offset, slot in zip(offsets, slots, strict=False):
            if holds and slot in holds:
                self._draining[slot].add(offset)
                self._waiting_entries += 1
            else:
                shares[owners[slot]].append(offset)
                self._slots[offset] = slot
        for owner, share in shares.items():
            queue = self._queued.get(owner)
            # Only what is older than all that waits may pass the queue.
            ahead = share[: bisect_left(share, queue.min())] if queue else share
            sent = self._deliver_some(owner, piece, ahead) if owner else 0
            if waiting := share[sent:]:
                self._queued[owner].update(waiting)
                self._waiting_entries += len(waiting)
                for offset in waiting:
                    del self._slots[offset]

    def _deliver_some(self, owner: Consumer, piece: Piece, offsets: list[int]) -> int:
        sent = 0
        while sent < len(offsets) and self.can_take(owner):
            plain = self.deliver_plain(owner, piece, offsets[sent:], NO_ROUTING)
            if not plain:
                self.deliver(owner, piece, offsets[sent])
            sent += plain or 1
        return sent

    def _count_holds(self) -> Counter[int]:
        if self._holds is None:
            self._holds = Counter(
                slot
                for holder in self.consumers
                for slot in map(self._slots.__getitem__, holder.unacked)
                if self._owners[slot] is not holder
            )
        return self._holds

    def _route_all_again(self) -> None:
        self.due = BitMap64.union(self.due, *self._queued.values(), *self._draining.values())
        self._queued.clear()
        self._draining.clear()
        self._waiting_entries = 0
