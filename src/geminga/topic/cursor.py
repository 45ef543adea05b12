"""Which of a topic's entries one subscription, or one link, has acknowledged."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from pyroaring import BitMap64

from geminga.topic.share import Share, bits_of_bytes, bytes_of_bits
from geminga.wire.entry import NO_POSITION
from geminga.wire.ids import PLAIN

LINK_CURSOR_PREFIX = "pulsar.repl."

# Acks are never forgotten. Past this size, nothing newer than the newest ack is dispatched.
SAVED_BYTES_MAX = 1 << 20


def span(start: int, end: int) -> BitMap64:
    numbers = BitMap64()
    numbers.add_range(start, end)
    return numbers


class SavedCursor(Struct, tag=1, array_like=True):
    name: str
    mark: int
    acked: bytes
    partial: dict[int, bytes]
    link_position: int
    passed: int
    share: Share | None
    label: int = PLAIN
    unshared: bool = False


class Cursor:
    def __init__(self, name: str, mark: int) -> None:
        self.name = name
        self.mark = mark  # The first offset that is not acked.
        self.acked = BitMap64()  # All beyond the mark.
        self.partial: dict[int, int] = {}  # For partly acked batches, a bit for each unacked one.
        self.partial_end = 0  # No entry from here on has ever been partly acked.
        # Entries below this may count as acked although no consumer acked them.
        self.passed = mark
        self.share: Share | None = None
        self.label = PLAIN  # Its consumers' ids never fall below this.
        # Replication was turned off here, so no peer may turn it on. Or this link was halted.
        self.unshared = False
        self.gate: Callable[[], int] | None = None  # Says how far it is safe to dispatch.
        self.link_position = NO_POSITION  # On a link, the last that its target said it stored.
        self.saved_bytes = 0

    @classmethod
    def load(cls, saved: SavedCursor) -> "Cursor":
        cursor = cls(saved.name, saved.mark)
        cursor.acked = BitMap64.deserialize(saved.acked)
        cursor.partial = {offset: bits_of_bytes(bits) for offset, bits in saved.partial.items()}
        cursor.partial_end = max(cursor.partial, default=-1) + 1
        cursor.passed, cursor.share = saved.passed, saved.share
        cursor.link_position, cursor.label = saved.link_position, saved.label
        cursor.unshared = saved.unshared
        return cursor

    def save(self) -> SavedCursor:
        self.acked.run_optimize()
        partial = {offset: bytes_of_bits(bits) for offset, bits in self.partial.items()}
        acked = self.acked.serialize()
        return SavedCursor(
            self.name,
            self.mark,
            acked,
            partial,
            self.link_position,
            self.passed,
            self.share,
            self.label,
            self.unshared,
        )

    @property
    def is_link(self) -> bool:
        return self.name.startswith(LINK_CURSOR_PREFIX)

    @property
    def acks_end(self) -> int:
        """Nothing from here on is acked, even in part."""
        return max(self.mark, self.acked.max() + 1 if self.acked else 0, self.partial_end)

    def is_acked(self, offset: int) -> bool:
        return offset < self.mark or offset in self.acked

    def backlog(self, end: int) -> int:
        """How many entries below `end` are not acked."""
        return end - self.mark - self.acked.rank(end - 1) if end > self.mark else 0

    def dispatch_end(self, end: int) -> int:
        """Holes below the newest ack always go out, because only their acks shrink the state."""
        if self.gate:
            end = min(end, self.gate())
        if self.saved_bytes <= SAVED_BYTES_MAX:
            return end
        return min(end, max(self.acks_end, self.mark + 1))

    def next_unacked(self, offset: int) -> int:
        if offset <= self.mark:
            return self.mark
        if offset not in self.acked:
            return offset
        # Doubling, then halving: a long stretch of acks costs its logarithm.
        step = 1
        while self.acked.contains_range(offset, offset + 2 * step):
            step *= 2
        while step:
            if self.acked.contains_range(offset, offset + step):
                offset += step
            step //= 2
        return offset

    def unacked_until(self, offset: int, end: int) -> int:
        """Where the unacked stretch that starts at `offset` stops, `end` at the latest."""
        if not self.acked or self.acked.max() < offset:
            return end
        return min(end, self.acked.next_set_bit(offset))

    def unacked_between(self, start: int, end: int) -> Sequence[int]:
        """For a start that is not below the mark."""
        if not self.acked or not self.acked.range_cardinality(start, end):
            return range(start, end)
        return list(span(start, end) - self.acked)

    def ack(self, offsets: Iterable[int]) -> None:
        fresh = BitMap64(offsets)
        fresh.remove_range(0, self.mark)
        self.acked |= fresh
        if self.partial:
            for offset in fresh:
                self.partial.pop(offset, None)
        self._advance()

    def ack_part(self, offset: int, unacked_bits: int) -> bool:
        """Returns whether the whole entry is now acked."""
        if not self.is_acked(offset):
            self.partial[offset] = self.partial.get(offset, -1) & unacked_bits
            self.partial_end = max(self.partial_end, offset + 1)
            if self.partial[offset]:
                return False
            self.ack([offset])
        return True

    def ack_below(self, offset: int) -> None:
        if offset > self.mark:
            self.acked.remove_range(0, offset)
            self.mark = offset
            if self.partial:
                self.partial = {at: bits for at, bits in self.partial.items() if at >= offset}
            self._advance()

    def ack_range(self, start: int, end: int) -> None:
        self.ack_below(end) if start <= self.mark else self.ack(range(start, end))

    def pass_range(self, start: int, end: int) -> None:
        """Moves over entries that no consumer acked. Other clusters keep theirs."""
        self.passed = max(self.passed, end)
        self.ack_range(start, end)

    def reset(self, offset: int) -> None:
        self.mark = self.passed = offset
        self.partial_end = 0
        self.acked = BitMap64()
        self.partial = {}

    def forget_from(self, end: int) -> bool:
        """Drops acks of entries that the topic does not have. Returns whether there were any."""
        before = (self.mark, len(self.acked), len(self.partial))
        self.mark, self.passed = min(self.mark, end), min(self.passed, end)
        if self.acked:
            self.acked.remove_range(end, self.acked.max() + 1)
        self.partial = {at: bits for at, bits in self.partial.items() if at < end}
        self.partial_end = min(self.partial_end, end)
        return before != (self.mark, len(self.acked), len(self.partial))

    def _advance(self) -> None:
        if self.mark in self.acked:
            self.mark = self.next_unacked(self.mark + 1)
            self.acked.remove_range(0, self.mark)
