"""A proxy that makes a broker seem far away: `python -m benchmarks.long_link PORT BROKER_PORT MS`.

It delays each direction and loses nothing, so it shows what a link's own window can do, and
nothing of what TCP would do on a real long path.
"""

import asyncio
import sys
from collections import deque

import uvloop

from geminga.node.addresses import LOOPBACK
from geminga.node.allocator import tune_allocator

HELD_BYTES_MAX = 256 << 20


class End(asyncio.Protocol):
    """Passes what it reads to the other end, later."""

    def __init__(self, delay_s, rewrite=bytes):
        self.transport = self.other = None
        self._delay_s, self._rewrite = delay_s, rewrite
        self._held, self._held_bytes = deque(), 0
        self._loop = asyncio.get_running_loop()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if not self._held:
            self._loop.call_later(self._delay_s, self._release)
        self._held.append((self._loop.time() + self._delay_s, self._rewrite(data)))
        self._held_bytes += len(data)
        if self._held_bytes > HELD_BYTES_MAX:
            sys.exit("the link has more under way than any window allows")

    def connection_lost(self, _):
        self._loop.call_later(self._delay_s, lambda: self.other and self.other.transport.close())

    def _release(self):
        while self._held and self._held[0][0] <= self._loop.time():
            _, data = self._held.popleft()
            self._held_bytes -= len(data)
            if self.other and not self.other.transport.is_closing():
                self.other.transport.write(data)
        if self._held:
            self._loop.call_at(self._held[0][0], self._release)


async def serve(port, broker_port, delay_s):
    loop = asyncio.get_running_loop()
    # A lookup names the broker itself, which would lead the link around the proxy.
    direct, proxied = (f"{LOOPBACK}:{each}".encode() for each in (broker_port, port))
    if len(direct) != len(proxied):
        sys.exit("the two ports must have as many digits")

    async def join(near):
        far = End(delay_s, lambda data: data.replace(direct, proxied))
        far.other = near
        try:
            _, near.other = await loop.create_connection(lambda: far, LOOPBACK, broker_port)
        except OSError:
            near.transport.abort()

    def accept():
        joining.create_task(join(near := End(delay_s)))
        return near

    async with asyncio.TaskGroup() as joining:
        await (await loop.create_server(accept, LOOPBACK, port)).serve_forever()


if __name__ == "__main__":
    port, broker_port, delay_ms = map(int, sys.argv[1:])
    tune_allocator()
    uvloop.run(serve(port, broker_port, delay_ms / 1000))
