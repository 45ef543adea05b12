"""What one sender has under way to another cluster, and its turns to send more."""

import asyncio
from collections import deque
from collections.abc import Callable

from geminga.client.connection import BrokerConnection
from geminga.geo.lane import Lane, Lanes


class Flight:
    def __init__(self, lanes: Lanes, target: str) -> None:
        self._lanes = lanes
        self._lane = Lane()  # That of the connection, once there is one.
        self._pacer = lanes.pacer(target)
        # For each write: the entries sent in all by its end, its bytes, its time, and what to do.
        self._writes: deque[tuple[int, int, float, Callable[[], None] | None]] = deque()
        self._size_bytes = self._receipts = 0

    @property
    def landed(self) -> bool:
        return not self._writes

    def use(self, connection: BrokerConnection) -> None:
        self._lane = self._lanes.lane(connection)

    async def turn(self) -> int:
        """Waits for a turn to send, and returns how many bytes it is good for."""
        allowed_bytes = await self._pacer.turn()
        return min(allowed_bytes, await self._lane.turn(self._size_bytes))

    def sent(
        self, entries_in_all: int, size_bytes: int, on_stored: Callable[[], None] | None = None
    ) -> None:
        """An empty write counts as stored once those before it are."""
        now = asyncio.get_running_loop().time()
        self._writes.append((entries_in_all, size_bytes, now, on_stored))
        self._size_bytes += size_bytes
        self._lane.sent(size_bytes)
        self._pacer.spend(size_bytes)
        self.received(0)

    def received(self, entries: int) -> None:
        self._receipts += entries
        while self._writes and self._writes[0][0] <= self._receipts:
            _, size_bytes, sent_at, on_stored = self._writes.popleft()
            self._size_bytes -= size_bytes
            if size_bytes:
                self._lane.received(size_bytes, sent_at)
            if on_stored:
                on_stored()

    def forget(self) -> None:
        """No more receipts will come, and entries are counted from zero again."""
        self._lane.release(self._size_bytes)
        self._writes.clear()
        self._size_bytes = self._receipts = 0
