"""Connections between parts of one process, which skip the kernel."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from geminga.errors import ConflictError, UnavailableError
from geminga.runtime.network import Address, Listener, Network, P, Tls

WRITE_BUFFER_HIGH_BYTES = 4 << 20


class InProcessNetwork:
    """Serves the addresses of one host name in memory, and passes all others on."""

    def __init__(self, host: str, outer: Network) -> None:
        self._host = host
        self._outer = outer
        self._acceptors: dict[Address, Callable[[], asyncio.Protocol]] = {}

    def secured(self, tls: Tls) -> Network:
        """Memory needs no TLS, so this reaches only the outer network."""
        return self._outer.secured(tls)

    async def listen(self, address: Address, accept: Callable[[], asyncio.Protocol]) -> Listener:
        if address.host != self._host:
            return await self._outer.listen(address, accept)
        if address in self._acceptors:
            raise ConflictError(f"cannot listen on {address}: address already in use")
        self._acceptors[address] = accept

        def close() -> None:
            self._acceptors.pop(address, None)

        return Listener(address, close)

    async def connect(self, address: Address, protocol: Callable[[], P]) -> P:
        if address.host != self._host:
            return await self._outer.connect(address, protocol)
        if address not in self._acceptors:
            raise UnavailableError(f"cannot reach {address}: connection refused")
        client, server = protocol(), self._acceptors[address]()
        client_end, server_end = _PipeEnd(client, address), _PipeEnd(server, address)
        client_end.peer, server_end.peer = server_end, client_end
        server.connection_made(server_end)
        client.connection_made(client_end)
        return client


class _PipeEnd(asyncio.Transport):
    peer: "_PipeEnd"

    def __init__(self, protocol: asyncio.Protocol, address: Address) -> None:
        super().__init__({"peername": address})
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._outgoing: deque[bytes] = deque()
        self._outgoing_bytes = 0
        self._reading = True
        self._writing_paused = False
        self._closing = False

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        if self._closing:
            return
        if not self._outgoing:
            self._loop.call_soon(self._deliver)
        self._outgoing.append(bytes(data))
        self._outgoing_bytes += len(data)
        if self._outgoing_bytes > WRITE_BUFFER_HIGH_BYTES and not self._writing_paused:
            self._writing_paused = True
            self._protocol.pause_writing()

    def writelines(self, pieces: "Iterable[bytes | bytearray | memoryview[Any]]") -> None:
        for piece in pieces:  # Unjoined, so that the other end gets the very same bytes.
            self.write(piece)

    def _deliver(self) -> None:
        while self._outgoing and self.peer._reading:
            data = self._outgoing.popleft()
            self._outgoing_bytes -= len(data)
            self.peer._protocol.data_received(data)
        if self._writing_paused and not self._outgoing and not self._closing:
            self._writing_paused = False
            self._protocol.resume_writing()

    def get_write_buffer_size(self) -> int:
        return self._outgoing_bytes

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        """The limit is fixed: both ends share one loop, so the buffer drains at every turn."""

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        self._loop.call_soon(self.peer._deliver)

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        # A delivery that is already scheduled runs first.
        for end in (self, self.peer):
            if not end._closing:
                end._closing = True
                self._loop.call_soon(end._lose)

    def abort(self) -> None:
        self._outgoing.clear()
        self.close()

    def _lose(self) -> None:
        self._reading = False
        self._protocol.connection_lost(None)
