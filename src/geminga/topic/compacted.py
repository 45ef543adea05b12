"""A topic's compacted view: the entries before a horizon that still hold the latest of some key.

Its ledger has those entries unchanged, then their index in pieces, then a trailer that counts
the pieces. A ledger without the trailer is an unfinished one.
"""

from itertools import islice

import msgspec
from pyroaring import BitMap64

from geminga.metadata.values import UnreadableValueError
from geminga.topic.cache import RunCache
from geminga.topic.chain import Chain
from geminga.topic.claim import Claim
from geminga.topic.reader import LogReader
from geminga.topic.records import ChainLink, LedgerKind
from geminga.topic.share import bits_of_bytes, decode_bitmap, encode_bitmap

COMPACTION_CURSOR = "__compaction"

TRAILER = b"compacted"
FORMAT = 1
PIECE_BYTES = 1 << 20


class Index(msgspec.Struct, array_like=True):
    horizon: int
    # Where the entries stood in the log, in the order in which the ledger has them.
    offsets: BitMap64 = msgspec.field(default_factory=BitMap64)
    positions: BitMap64 = msgspec.field(default_factory=BitMap64)
    partial: dict[int, bytes] = {}  # By offset, a bit for each message of a batch that is kept.

    def entries(self) -> list[bytes]:
        data = msgspec.msgpack.encode(self, enc_hook=encode_bitmap)
        pieces = [b"\0" + data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES)]
        return [*pieces, TRAILER + bytes([FORMAT]) + len(pieces).to_bytes(4)]


class CompactedView:
    def __init__(self, link: ChainLink, index: Index, claim: Claim, cache: RunCache) -> None:
        self.link = link
        self.index = index
        self.horizon = index.horizon
        self.reader = LogReader(Chain(0, [link]), claim, cache)

    @classmethod
    async def load(cls, claim: Claim, cache: RunCache) -> tuple["CompactedView | None", list[int]]:
        """The newest finished one, and the ledgers that are left over."""
        links, view = await claim.recover(LedgerKind.COMPACTED), None
        for link in reversed(links):
            if index := await _read_index(LogReader(Chain(0, [link]), claim, cache), claim, link):
                view = cls(link, index, claim, cache)
                break
        return view, [link.ledger_id for link in links if view is None or link is not view.link]

    def next_kept(self, offset: int) -> int:
        """The horizon, if nothing from that offset on is kept."""
        offsets = self.index.offsets
        return offsets.next_set_bit(offset) if offsets and offset <= offsets.max() else self.horizon

    def entry_id_of(self, offset: int) -> int:
        return self.index.offsets.rank(offset) - 1

    def position_at(self, offset: int) -> int:
        return self.index.positions[self.entry_id_of(offset)]

    def offset_from(self, position: int) -> int:
        """The first entry kept at or after a position, or the horizon."""
        before = self.index.positions.rank(position - 1) if position > 0 else 0
        return self.index.offsets[before] if before < len(self.index.offsets) else self.horizon

    def places(self, first: int, stop: int) -> tuple[list[int], list[int]]:
        """The offsets and the positions that these entries of its ledger had in the log."""
        offsets, positions = self.index.offsets, self.index.positions
        stop = min(stop, len(offsets))
        return _members(offsets, first, stop), _members(positions, first, stop)

    def kept_bits(self, offset: int) -> int:
        """Minus one if the whole entry is kept."""
        bits = self.index.partial.get(offset)
        return -1 if bits is None else bits_of_bytes(bits)


def _members(numbers: BitMap64, first: int, stop: int) -> list[int]:
    return list(islice(numbers.iter_equal_or_larger(numbers[first]), stop - first))


async def _read_index(reader: LogReader, claim: Claim, link: ChainLink) -> Index | None:
    trailer = b"".join([entry async for entry in reader.entries(link.entries - 1, link.entries)])
    if not trailer.startswith(TRAILER):
        return None
    if trailer[len(TRAILER)] != FORMAT:
        raise UnreadableValueError(f"a newer Geminga compacted {claim.name}")
    count, end = int.from_bytes(trailer[-4:]), link.entries - 1
    pieces = [entry[1:] async for entry in reader.entries(end - count, end)]
    if len(pieces) < count:
        return None  # Given up as lost.
    return msgspec.msgpack.decode(b"".join(pieces), type=Index, dec_hook=decode_bitmap)
