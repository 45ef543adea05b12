"""A bookie's folder: small documents saved whole, and reads through a few open files."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from struct import Struct
from typing import TypeVar

import msgspec
from crc32c import crc32c

from geminga.bookie.commits import whole_blocks
from geminga.errors import InvalidError
from geminga.metadata.values import in_other_format
from geminga.runtime.disk import Disk, File

T = TypeVar("T")

OPEN_FILES_MAX = 64

# A file's name holds its format, where no rot can reach it, and no later layout can hide it.
FORMAT_VERSION = 1
FORMAT = f"v{FORMAT_VERSION}"
_FORMAT_IN_NAME = re.compile(r"[\w-]+\.v([0-9]+)(\.[a-z]+)?")

DOCUMENT_PREFIX = Struct(">II")  # The size and the checksum of the MessagePack that follows.


def encode_document(value: object) -> bytes:
    body = msgspec.msgpack.encode(value)
    return DOCUMENT_PREFIX.pack(len(body), crc32c(body)) + body


def decode_document(data: bytes, kind: type[T]) -> T | None:
    """Ignores whatever follows the document. None if it is damaged."""
    if len(data) < DOCUMENT_PREFIX.size:
        return None
    size_bytes, checksum = DOCUMENT_PREFIX.unpack_from(data)
    body = data[DOCUMENT_PREFIX.size : DOCUMENT_PREFIX.size + size_bytes]
    if crc32c(body) != checksum:
        return None
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except msgspec.DecodeError:  # Zeros pass the checksum.
        return None


class Folder:
    def __init__(self, disk: Disk, path: Path) -> None:
        self.disk = disk
        self.path = path
        self._open_files: dict[str, File] = {}  # Least recently used first.
        self._removals = 0

    async def names(self) -> list[str]:
        return await self.disk.list_directory(self.path)

    async def require_own_format(self) -> None:
        for name in await self.names():
            if (match := _FORMAT_IN_NAME.fullmatch(name)) and int(match[1]) != FORMAT_VERSION:
                raise InvalidError(in_other_format(self.path / name, match[1], FORMAT_VERSION))

    async def sync(self) -> None:
        await self.disk.sync_directory(self.path)

    async def create(self, name: str) -> File:
        """Durably names a file, which the caller closes."""
        async with self.opened(name, create=True):
            await self.sync()
        return await self.disk.open(self.path / name)

    @asynccontextmanager
    async def opened(self, name: str, *, create: bool = False) -> AsyncIterator[File]:
        file = await self.disk.open(self.path / name, create=create)
        try:
            yield file
        finally:
            file.close()

    async def read(self, name: str, *spans: tuple[int, int]) -> list[bytes]:
        """As `File.read_each`."""
        while name not in self._open_files:
            removals = self._removals
            file = await self.disk.open(self.path / name)
            # A file kept open after its removal would keep its space as well.
            if removals != self._removals or self._open_files.setdefault(name, file) is not file:
                file.close()
        file = self._open_files[name] = self._open_files.pop(name)
        if len(self._open_files) > OPEN_FILES_MAX:
            self._close(next(iter(self._open_files)))
        return await file.read_each(spans)

    async def write(self, name: str, buffers: Sequence[bytes]) -> None:
        """Makes the file afresh and syncs its bytes, but not its name."""
        await self.remove(name)
        async with self.opened(name, create=True) as file:
            await file.write(0, buffers)

    async def remove(self, name: str) -> None:
        self._close(name)  # Or freeing its blocks would fall to the close, on the event loop.
        with suppress(FileNotFoundError):
            await self.disk.remove(self.path / name)
        self._removals += 1
        self._close(name)  # A read may have opened it meanwhile.

    async def save(self, name: str, value: object) -> None:
        """Replaces a document atomically. The file holds it twice, in separate blocks."""
        document = encode_document(value)
        copy = document.ljust(whole_blocks(len(document)), b"\0")
        await self.write(f"{name}.new", [copy, copy])
        await self.disk.rename(self.path / f"{name}.new", self.path / name)
        await self.sync()

    async def load(self, name: str, kind: type[T]) -> T | None:
        """None if the file is missing, or both its copies are damaged."""
        try:
            async with self.opened(name) as file:
                data = await file.read(0, await file.size())
        except FileNotFoundError:
            return None
        return decode_document(data, kind) or decode_document(data[len(data) // 2 :], kind)

    def close(self) -> None:
        for name in list(self._open_files):
            self._close(name)

    def _close(self, name: str) -> None:
        if file := self._open_files.pop(name, None):
            file.close()
