"""What a replicated subscription keeps beside its cursor: acks by identity, not by offset.

An entry's identity is its origin (the instance of the topic that first stored it) and its position
there. It is the same in every cluster.
"""

from typing import Any, NamedTuple

from msgspec import Struct, field
from pyroaring import BitMap64

from geminga.topic.progress import Marks
from geminga.wire.entry import NO_POSITION
from geminga.wire.ids import PLAIN

NOT_TRANSLATED = -1


class Era(NamedTuple):
    """A seek or an unsubscribe starts a new one, and acks of earlier ones no longer count."""

    counter: int = 0
    instance: int = 0  # Zero in a subscription's first era, wherever it was made.


class OriginAcks(Struct, array_like=True):
    """One cluster's acks of one origin's entries."""

    # All that it held above `low` and up to `floor` is acked. What is lower was only passed over:
    # it came before the subscription, or expired.
    low: int = NO_POSITION
    floor: int = NO_POSITION
    beyond: BitMap64 = field(default_factory=BitMap64)
    partial: dict[int, bytes] = {}  # For partly acked batches, a bit for each unacked message.

    @property
    def frontier(self) -> int:
        newest = self.beyond.max() if self.beyond else NO_POSITION
        return max(self.floor, newest, max(self.partial, default=NO_POSITION))

    def add(self, later: "OriginAcks") -> None:
        if later.floor > self.floor:
            if later.low > self.floor:
                self.low = later.low
            self.floor = later.floor
            self.partial = {at: bits for at, bits in self.partial.items() if at > self.floor}
        self.beyond |= later.beyond
        self.beyond.remove_range(0, self.floor + 1)
        for position, bits in later.partial.items():
            earlier = self.partial.get(position, bits)
            self.partial[position] = bytes_of_bits(bits_of_bytes(earlier) & bits_of_bytes(bits))


Acked = dict[int, OriginAcks]  # By origin.


class Share(Struct, array_like=True):
    era: Era
    made_ms: int
    asked: bool  # Otherwise it is replicated only because its namespace has a standby.
    label: int = PLAIN  # The highest that its consumers were shown, in any cluster.
    # `lows` and `floors` account for the cursor up to this offset.
    offset: int = NOT_TRANSLATED
    lows: Marks = {}
    floors: Marks = {}
    heard: dict[str, Acked] = {}  # By cluster. What has been applied is dropped, but for ranges.
    rewound: bool = False  # Its era began with a seek to before all that some cluster still had.
    from_first: bool = False  # Its era began at the topic's first entry: its lows are all expiry.

    def next_era(self, now_ms: int, instance: int) -> Era:
        return Era(max(self.era.counter + 1, self.made_ms, now_ms), instance)


class Removal(Struct, array_like=True, frozen=True):
    """Outlives a replicated subscription, so that a peer's older copy cannot bring it back."""

    era: Era
    label: int


def encode_bitmap(value: Any) -> bytes:
    value.run_optimize()
    return bytes(value.serialize())


def decode_bitmap(_: type, value: Any) -> BitMap64:
    return BitMap64.deserialize(value)


def bytes_of_bits(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


def bits_of_bytes(data: bytes) -> int:
    return int.from_bytes(data, "little")
