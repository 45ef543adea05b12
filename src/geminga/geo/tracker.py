"""Translates one replicated subscription's acks: its own into identities, and others' back."""

from collections import defaultdict

from pyroaring import BitMap64

from geminga.broker.subscription import Subscription
from geminga.geo.window import OriginWindow
from geminga.topic.cursor import span
from geminga.topic.origins import marks_at, stretches
from geminga.topic.progress import Marks
from geminga.topic.share import (
    NOT_TRANSLATED,
    Acked,
    OriginAcks,
    Share,
    bits_of_bytes,
    bytes_of_bits,
)
from geminga.wire.entry import NO_POSITION

STEP_ENTRIES = 16_384
# Past this, acks from elsewhere wait until those before them are consumed. So does dispatch.
STRETCHES_MAX = 200_000


class AckTracker:
    """Lasts for one era of the subscription."""

    def __init__(self, subscription: Subscription, share: Share) -> None:
        self.subscription = subscription
        self.share = share
        self._topic = subscription.topic
        self._cursor = subscription.cursor
        self._window: OriginWindow | None = None
        self._beyond: defaultdict[int, BitMap64] = defaultdict(BitMap64)
        self._parts: dict[int, int] = {}  # Those of the cursor's that have been translated.
        self._news: Acked = defaultdict(OriginAcks)
        self._applied: dict[tuple[str, int], int] = {}  # How far each heard range has been.
        self._awaited: list[int] = []  # The origins with acks beyond the window.
        self._first: tuple[int, int] | None = None  # The identity of the log's first entry.
        self._closed = False
        self._set_gate()

    @property
    def is_ready(self) -> bool:
        return self._window is not None

    @property
    def is_holding_dispatch(self) -> bool:
        return self._window is not None and self._holds_heard_entries(self._window)

    def close(self) -> None:
        """For whoever replaces the share, or removes the cursor."""
        self._closed = True
        if self._cursor.gate == self._gate:
            self._cursor.gate = None
        self.share.offset = NOT_TRANSLATED

    def hear(self, cluster: str, acked: Acked) -> None:
        heard = self.share.heard.setdefault(cluster, {})
        for origin, acks in acked.items():
            heard.setdefault(origin, OriginAcks()).add(acks)
        self._topic.state.changed(self._cursor.name)
        if self._window is not None:
            self._apply(self._window)
        self._set_gate()

    def take_news(self) -> Acked:
        """What has been acked since the last call."""
        news, self._news = self._news, defaultdict(OriginAcks)
        return self._with_ranges(news) if news else {}

    def describe(self) -> Acked:
        acked: Acked = defaultdict(OriginAcks)
        for origin, positions in self._beyond.items():
            acked[origin].beyond = positions.copy()
        if self._window is not None:
            self._name_parts(self._window, self._parts, acked)
        return self._with_ranges(acked)

    async def step(self) -> bool:
        """Reads on a little. Returns whether there is more to read."""
        chain, window = self._topic.chain, self._window
        # After a jump to the end there is no need to read what was jumped over.
        if window is None or self._cursor.mark == chain.end > window.end + STEP_ENTRIES:
            window = await self._new_window()
        end = min(self._wanted_end(window), window.end + STEP_ENTRIES)
        found = [it async for it in stretches(self._topic, window.end, end)]
        if self._closed:
            return False
        if found and found[0].offset == chain.start:
            self._first = (found[0].origin, found[0].position)
        window.extend(found, max(end, window.end))
        self._window = window
        self._apply(window)
        self._translate(window)
        self._set_gate()
        self.subscription.dispatch()
        return self._wanted_end(window) > window.end

    async def _new_window(self) -> OriginWindow:
        topic, cursor, share = self._topic, self._cursor, self.share
        self._window = None
        self._applied.clear()
        while share.offset < topic.chain.start or share.offset < cursor.mark == topic.chain.end:
            start, lows, floors = max(cursor.mark, topic.chain.start), {}, {}
            # A cursor before the log is reading the compacted view, and has acked none of it.
            if cursor.mark == start:
                if cursor.passed > max(share.offset, 0):
                    lows = await marks_at(topic, cursor.passed)
                floors = await marks_at(topic, start)
            if self._closed:
                break
            _raise(share.lows, lows)
            _raise(share.floors, floors)
            share.offset = start
            for origin in floors:
                self._news[origin].floor = share.floors[origin]
        return OriginWindow(share.offset, share.floors)

    def _wanted_end(self, window: OriginWindow) -> int:
        if len(window) < STRETCHES_MAX and self._holds_heard_entries(window):
            return self._topic.chain.end
        return min(self._cursor.acks_end, self._topic.chain.end)

    def _holds_heard_entries(self, window: OriginWindow) -> bool:
        """Whether entries beyond the window may have been acked elsewhere."""
        progress, own = self._topic.state.progress, self._topic.instance
        for origin in self._awaited:
            held = progress.own_position if origin == own else progress.link_marks.get(origin)
            if held is not None and held > window.seen.get(origin, NO_POSITION):
                return window.end < self._topic.chain.end
        return False

    def _gate(self) -> int:
        if self._window is None:
            return 0
        waits = self._holds_heard_entries(self._window)
        return self._window.end if waits else self._topic.chain.end

    def _set_gate(self) -> None:
        seen = self._window.seen if self._window is not None else {}
        self._awaited = [
            origin
            for acked in self.share.heard.values()
            for origin, acks in acked.items()
            if acks.frontier > seen.get(origin, NO_POSITION)
        ]
        self._cursor.gate = self._gate if self._awaited else None

    def _apply(self, window: OriginWindow) -> None:
        offsets, moved = BitMap64(), self._follow_out_of_view()
        for cluster, acked in self.share.heard.items():
            for origin, acks in acked.items():
                seen = window.seen.get(origin, NO_POSITION)
                low = max(acks.low, self._applied.get((cluster, origin), NO_POSITION))
                if (high := min(acks.floor, seen)) > low:
                    offsets |= window.offsets_between(origin, low, high, cluster.encode())
                    self._applied[cluster, origin] = high
                if acks.beyond and acks.beyond.min() <= seen:
                    offsets |= window.offsets_of(origin, acks.beyond)
                    acks.beyond.remove_range(0, seen + 1)
                for position in [position for position in acks.partial if position <= seen]:
                    bits = bits_of_bytes(acks.partial.pop(position))
                    for offset in window.offsets_of(origin, BitMap64([position])):
                        moved = True
                        if self._cursor.ack_part(offset, bits):
                            offsets.add(offset)
        if offsets or moved:
            self.subscription.take_acks(offsets)

    def _follow_out_of_view(self) -> bool:
        """The compacted view's entries have no identities: they go when a range leads past them."""
        cursor, start = self._cursor, self._topic.chain.start
        if cursor.mark >= start or self._first is None:
            return False
        origin, position = self._first
        heard = (acked[origin] for acked in self.share.heard.values() if origin in acked)
        if covered := any(acks.low < position <= acks.floor for acks in heard):
            cursor.pass_range(cursor.mark, start)
        return covered

    def _translate(self, window: OriginWindow) -> None:
        cursor, share = self._cursor, self.share
        unacked = window.unacked - cursor.acked
        unacked.remove_range(0, cursor.mark)
        fresh = window.unacked - unacked
        if fresh and fresh.min() < cursor.passed:
            passed = fresh & span(fresh.min(), cursor.passed)
            _raise(share.lows, {at: it.max() for at, it in window.identities(passed).items()})
            fresh -= passed
        named = window.identities(fresh)
        window.keep_only(unacked)
        for origin, positions in named.items():
            self._beyond[origin] |= positions
            self._news[origin].beyond |= positions
        # A floor would cover what is still unacked in the compacted view.
        floors = window.floors if cursor.mark >= self._topic.chain.start else {}
        for origin, floor in floors.items():
            if floor != share.floors.get(origin):
                share.floors[origin] = self._news[origin].floor = floor
            self._beyond[origin].remove_range(0, floor + 1)
        share.offset = max(share.offset, min(cursor.mark, window.end))
        if cursor.partial != self._parts:
            parts = {at: bits for at, bits in cursor.partial.items() if at < window.end}
            self._name_parts(window, dict(parts.items() - self._parts.items()), self._news)
            self._parts = parts

    def _name_parts(self, window: OriginWindow, parts: dict[int, int], into: Acked) -> None:
        for offset, bits in parts.items():
            if offset in window.unacked:
                stretch = window.stretch_at(offset)
                position = stretch.position + offset - stretch.offset
                into[stretch.origin].partial[position] = bytes_of_bits(bits)

    def _with_ranges(self, acked: Acked) -> Acked:
        for origin in (*self.share.lows, *self.share.floors):
            acks = acked[origin]
            acks.low = self.share.lows.get(origin, NO_POSITION)
            acks.floor = self.share.floors.get(origin, NO_POSITION)
            acks.beyond.remove_range(0, acks.floor + 1)
        return dict(acked)


def _raise(marks: Marks, others: Marks) -> None:
    for origin, position in others.items():
        marks[origin] = max(position, marks.get(origin, NO_POSITION))
