"""Cuts between the clusters of `geminga up`, made inside their brokers so that no root is needed.

Each cluster has a folder, in which a file named HOST:PORT bars its brokers from that address. They
look before every read and write, so a cut holds from the moment it is made, and across restarts.
"""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

from geminga.errors import UnavailableError
from geminga.node.topology import Topology
from geminga.runtime.network import Address, Listener, Network, P, Tls

CUTS_FOLDER = "cuts"


def folder_of(data_dir: Path, cluster: str) -> Path:
    return data_dir / CUTS_FOLDER / cluster


def cut(data_dir: Path, topology: Topology, one: str, other: str) -> None:
    for mark in _marks(data_dir, topology, one, other):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def heal(data_dir: Path, topology: Topology, one: str, other: str) -> None:
    for mark in _marks(data_dir, topology, one, other):
        mark.unlink(missing_ok=True)


def heal_all(data_dir: Path) -> None:
    shutil.rmtree(data_dir / CUTS_FOLDER, ignore_errors=True)


def _marks(data_dir: Path, topology: Topology, one: str, other: str) -> Iterator[Path]:
    for here, there in ((one, other), (other, one)):
        for node in topology.clusters[there].nodes:
            if node.role == "broker":
                address = Address.parse(node.id)
                for host in {address.host, "localhost"}:
                    yield folder_of(data_dir, here) / str(address._replace(host=host))


class CuttableNetwork:
    def __init__(self, folder: Path, outer: Network) -> None:
        self._folder = folder
        self._outer = outer

    def secured(self, tls: Tls) -> Network:
        return CuttableNetwork(self._folder, self._outer.secured(tls))

    async def listen(self, address: Address, accept: Callable[[], asyncio.Protocol]) -> Listener:
        return await self._outer.listen(address, accept)

    async def connect(self, address: Address, protocol: Callable[[], P]) -> P:
        mark = str(self._folder / str(address))
        if _exists(mark):
            raise UnavailableError(f"cannot reach {address}: cut, until `geminga dev heal`")
        guard = await self._outer.connect(address, lambda: _Guard(protocol(), mark))
        return cast(P, guard.protocol)


def _exists(mark: str) -> bool:
    return os.access(mark, os.F_OK)


class _GuardedTransport:
    def __init__(self, transport: asyncio.BaseTransport, mark: str) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._mark = mark

    def lets_pass(self) -> bool:
        if is_cut := _exists(self._mark):
            self._transport.abort()
        return not is_cut

    def write(self, data: bytes) -> None:
        if self.lets_pass():
            self._transport.write(data)

    def writelines(self, pieces: Iterable[bytes]) -> None:
        if self.lets_pass():
            self._transport.writelines(pieces)

    def set_protocol(self, protocol: asyncio.Protocol) -> None:
        cast(_Guard, self._transport.get_protocol()).protocol = protocol

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Guard(asyncio.Protocol):
    def __init__(self, protocol: asyncio.Protocol, mark: str) -> None:
        self.protocol = protocol
        self._mark = mark

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = _GuardedTransport(transport, self._mark)
        self.protocol.connection_made(cast(asyncio.Transport, self._transport))

    def connection_lost(self, exc: Exception | None) -> None:
        self.protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self.protocol.pause_writing()

    def resume_writing(self) -> None:
        self.protocol.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._transport.lets_pass():
            self.protocol.data_received(data)
