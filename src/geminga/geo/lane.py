"""Shares the way to another cluster among the links that use it."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from weakref import WeakKeyDictionary

from geminga.catalog.catalog import Catalog
from geminga.client.connection import BrokerConnection
from geminga.errors import UnavailableError

WINDOW_BYTES_MIN = 128 << 10
WINDOW_BYTES_FIRST = 512 << 10
WINDOW_BYTES_MAX = 128 << 20
TURN_BYTES_MAX = 512 << 10
TURNS_PER_WINDOW = 24
PACE = 1.25  # Windows per round trip, so that a faster path shows.
BURST_S = 0.05  # Turns that a busy broker missed are made up for, within this.
CALM_ROUND_TRIPS = 2
UNUSED_HALF_LIFE_S = 2.0
GAIN = 0.625  # More would swing, since a change takes a round trip to show.
# A link with less than this under way has only fresh messages, and need not queue.
FRESH_BYTES = 64 << 10
FRESH_BYTES_IN_ALL = 4 << 20
QUEUE_DELAY_S = 0.025
BASE_DELAY_PERIOD_S = 60.0
LIMITED_TURN_S = 0.05


class PausedError(UnavailableError):
    """An operator has paused the link."""


def check_not_paused(catalog: Catalog, target: str) -> None:
    if (cluster := catalog.cluster(target)) and cluster.paused:
        raise PausedError(f"paused: `geminga geo resume {catalog.cluster_name}:{target}` goes on")


class Lane:
    """One connection's window: what the path holds, and a short queue. So it fills a long link
    without putting much in front of fresh messages."""

    def __init__(self) -> None:
        self.window_bytes = WINDOW_BYTES_FIRST
        self.in_flight_bytes = 0
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()
        self._base_delays_s = [math.inf, math.inf]  # The least of this period, and of the last.
        self._period_end = 0.0
        self._recent_delays: deque[tuple[float, float]] = deque()  # When, and how long.
        self._train_bytes, self._train_end = 0, 0.0
        self._full_at = self._used_at = self._queued_at = self._next_turn_at = -math.inf

    async def turn(self, own_bytes: int) -> int:
        """Waits for a turn to send, and returns how many bytes it is good for."""
        loop = asyncio.get_running_loop()
        self._forget_unused(loop.time())
        early = loop.time() < self._next_turn_at
        if early or self.in_flight_bytes >= self.window_bytes or self._queue.locked():
            self._full_at = loop.time()
            spare = self.in_flight_bytes < self.window_bytes + FRESH_BYTES_IN_ALL
            if own_bytes < FRESH_BYTES and spare:
                return FRESH_BYTES
            async with self._queue:
                await asyncio.sleep(max(self._next_turn_at - loop.time(), 0))
                while self.in_flight_bytes >= self.window_bytes:
                    self._freed.clear()
                    await self._freed.wait()
        return min(self.window_bytes // TURNS_PER_WINDOW, TURN_BYTES_MAX)

    def sent(self, size_bytes: int) -> None:
        """Turns are spread over the round trip: a window sent at once would itself be a queue."""
        self.in_flight_bytes += size_bytes
        if (base_s := min(self._base_delays_s)) < math.inf:
            start = max(self._next_turn_at, asyncio.get_running_loop().time() - BURST_S)
            self._next_turn_at = start + base_s * size_bytes / self.window_bytes / PACE

    def received(self, size_bytes: int, sent_at: float) -> None:
        now, bases = asyncio.get_running_loop().time(), self._base_delays_s
        if now > self._period_end:
            self._period_end, bases[:] = now + BASE_DELAY_PERIOD_S, [math.inf, bases[0]]
        bases[0] = min(bases[0], now - sent_at)
        base_s = min(bases)
        delay_s = self._least_within(now - sent_at, now, base_s / 2)
        queue_s = QUEUE_DELAY_S + base_s / 8  # A longer path also varies more.
        # Doubling ends at a full queue, and begins again once that has long been half empty.
        doubling = now - self._queued_at > CALM_ROUND_TRIPS * (base_s + queue_s)
        if delay_s > base_s + (queue_s if doubling else queue_s / 2):
            self._queued_at, doubling = now, False
        proven_bytes = self._train(size_bytes, sent_at + base_s, now, queue_s / 2) * base_s
        # Receipts say nothing about a window that was hardly in use.
        late = delay_s > base_s + queue_s and self.in_flight_bytes > self.window_bytes // 2
        if late or self._full_at >= sent_at:
            # In a round trip it doubles, or else goes towards the size that would have fitted.
            misfit = (base_s + queue_s) / max(delay_s, queue_s / 2) - 1
            growth = 1 if doubling else misfit * GAIN
            wanted_bytes = self.window_bytes + round(size_bytes * growth)
            if doubling:
                wanted_bytes = max(wanted_bytes, round(proven_bytes))
            self.window_bytes = min(max(wanted_bytes, WINDOW_BYTES_MIN), WINDOW_BYTES_MAX)
        self.release(size_bytes)

    def _forget_unused(self, now: float) -> None:
        """What the path once took is no guide to the next backlog, whose entries may cost more."""
        if self.in_flight_bytes > self.window_bytes // 4:
            self._used_at = now
        elif (unused_s := now - self._used_at) > UNUSED_HALF_LIFE_S:
            faded_bytes = int(self.window_bytes * 0.5 ** (unused_s / UNUSED_HALF_LIFE_S))
            self.window_bytes = min(self.window_bytes, max(faded_bytes, WINDOW_BYTES_FIRST))
            self._used_at = now

    def _train(self, size_bytes: int, due_at: float, now: float, period_s: float) -> float:
        """The rate of receipts that came on time and close together. The path takes about so
        much, and a long one would need many round trips of doubling to learn it."""
        if now > self._train_end:
            self._train_bytes, self._train_end = 0, now + period_s
        if now < due_at + period_s:
            self._train_bytes += size_bytes
        return self._train_bytes / period_s

    def _least_within(self, delay_s: float, now: float, period_s: float) -> float:
        """A queue delays every receipt. A hiccup at either end delays only some."""
        rising = self._recent_delays
        while rising and rising[-1][1] >= delay_s:
            rising.pop()
        rising.append((now, delay_s))
        while rising[0][0] < now - period_s:
            rising.popleft()
        return rising[0][1]

    def release(self, size_bytes: int) -> None:
        self.in_flight_bytes -= size_bytes
        self._freed.set()


class Pacer:
    """Keeps one broker's links to one cluster within their share of its limit."""

    def __init__(self, bytes_per_s: Callable[[], float | None]) -> None:
        self._bytes_per_s = bytes_per_s
        self._queue = asyncio.Lock()
        self._owed_bytes = 0.0
        self._counted_at = 0.0

    async def turn(self) -> int:
        if self._bytes_per_s() is None:
            self._owed_bytes = 0
            return TURN_BYTES_MAX
        async with self._queue:
            while rate := self._bytes_per_s():
                now = asyncio.get_running_loop().time()
                paid = (now - self._counted_at) * rate
                self._owed_bytes = max(self._owed_bytes - paid, -rate * LIMITED_TURN_S)
                self._counted_at = now
                if self._owed_bytes < 1:
                    return math.ceil(rate * LIMITED_TURN_S)
                await asyncio.sleep(min(self._owed_bytes / rate, 1.0))
        return TURN_BYTES_MAX

    def spend(self, size_bytes: int) -> None:
        self._owed_bytes += size_bytes


class Lanes:
    def __init__(self, catalog: Catalog, broker_count: Callable[[], int]) -> None:
        self._catalog = catalog
        self._broker_count = broker_count
        self._lanes: WeakKeyDictionary[BrokerConnection, Lane] = WeakKeyDictionary()
        self._pacers: dict[str, Pacer] = {}

    def lane(self, connection: BrokerConnection) -> Lane:
        return self._lanes.setdefault(connection, Lane())

    def pacer(self, target: str) -> Pacer:
        def share() -> float | None:
            cluster = self._catalog.cluster(target)
            limit = cluster.limit_bytes_per_s if cluster else None
            return limit / max(self._broker_count(), 1) if limit else None

        return self._pacers.setdefault(target, Pacer(share))
