"""Ports that stay free while a node is down, whatever else runs on this host."""

import socket
from random import sample

from geminga.errors import ConflictError, InvalidError, UnavailableError
from geminga.node.addresses import LOOPBACK, require_free
from geminga.runtime.network import Address

BLOCK_PORTS = 64
# Below the range from which systems give ports to outgoing connections.
BLOCK_STARTS = range(10_048, 32_000, BLOCK_PORTS)


class Ports:
    """Hands out ports from blocks that it holds. Listening on a block's first port holds it."""

    def __init__(self) -> None:
        self._holders: list[socket.socket] = []
        self._left = range(0)

    def take(self, count: int = 1) -> int:
        """Returns the first of so many consecutive ports."""
        if count >= BLOCK_PORTS:
            raise InvalidError(f"too many nodes: {BLOCK_PORTS // 2 - 1} can be started together")
        if count > len(self._left):
            self._left = self._hold_block()
        first, self._left = self._left[0], self._left[count:]
        return first

    def close(self) -> None:
        for holder in self._holders:
            holder.close()

    def _hold_block(self) -> range:
        for start in sample(BLOCK_STARTS, len(BLOCK_STARTS)):
            try:
                holder = socket.create_server((LOOPBACK, start))
            except OSError:
                continue
            block = range(start + 1, start + BLOCK_PORTS)
            try:
                for port in block:
                    require_free(Address(LOOPBACK, port))
            except ConflictError:
                holder.close()
                continue
            self._holders.append(holder)
            return block
        raise UnavailableError(f"this host has no {BLOCK_PORTS} free ports in a row")
