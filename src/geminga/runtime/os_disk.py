"""The operating system's files. Whatever may wait for a device runs off the event loop."""

import asyncio
import errno
import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import TypeVar

from geminga.errors import ConflictError
from geminga.runtime.direct_io import (
    DIRECT_BYTES_MIN,
    aligned,
    open_direct,
    read_direct,
    suits_direct_write,
)
from geminga.runtime.disk import File, Lock, Space

T = TypeVar("T")

THREADS_MAX = 16  # More than a bookie's reads at once, so that a commit never waits for a thread.
BUFFERS_PER_WRITE_MAX = 1024  # IOV_MAX

if sys.platform == "darwin":

    def _sync(descriptor: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # Its fsync leaves data in the drive's cache.

else:
    _sync = os.fdatasync


class OsDisk:
    def __init__(self, *, direct_io: bool = True) -> None:
        self._direct_io = direct_io
        self._threads = ThreadPoolExecutor(THREADS_MAX, thread_name_prefix="disk")

    async def open(self, path: Path, *, create: bool = False) -> File:
        return _OsFile(
            await self._run(partial(_Opened, path, create, self._direct_io)), self._threads
        )

    async def make_directory(self, path: Path) -> None:
        await self._run(partial(_make_directory, path))

    async def list_directory(self, path: Path) -> list[str]:
        return await self._run(lambda: sorted(child.name for child in path.iterdir()))

    async def sync_directory(self, path: Path) -> None:
        await self._run(partial(_sync_directory, path))

    async def rename(self, source: Path, target: Path) -> None:
        await self._run(partial(source.replace, target))

    async def remove(self, path: Path) -> None:
        await self._run(path.unlink)

    async def space(self, path: Path) -> Space:
        usage = await self._run(partial(shutil.disk_usage, path))
        return Space(usage.free, usage.used + usage.free)  # Blocks kept for root are not ours.

    def lock(self, directory: Path) -> Lock:
        lock = _Descriptor(os.open(directory, os.O_RDONLY | os.O_DIRECTORY))
        try:
            fcntl.flock(lock.number, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.release()
            raise ConflictError(
                f"{directory} is in use by another process: stop it, or choose another folder"
            ) from None
        return lock

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


class _Descriptor:
    """Closed with its last reference, so no thread is left using a number that was given away."""

    def __init__(self, number: int) -> None:
        self.number = number

    def release(self) -> None:
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    __del__ = release


class _Opened:
    """A file's descriptors. Its methods block."""

    def __init__(self, path: Path, create: bool, direct_io: bool) -> None:
        self._cached = _Descriptor(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o640))
        direct = open_direct(path) if direct_io else None
        self._direct = None if direct is None else _Descriptor(direct)

    def read(self, offset: int, size_bytes: int) -> bytes:
        data = b""
        if self._direct and size_bytes >= DIRECT_BYTES_MIN:
            data = read_direct(self._direct.number, offset, size_bytes)
        while len(data) < size_bytes and (
            more := os.pread(self._cached.number, size_bytes - len(data), offset + len(data))
        ):
            data += more
        return data

    def read_each(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        found = [self.read(*spans[0])]
        with suppress(OSError):
            found.extend(starmap(self.read, spans[1:]))
        return found

    def write(self, offset: int, buffers: Sequence[bytes], await_turn: Callable[[], None]) -> None:
        size_bytes, written = sum(map(len, buffers)), 0
        if self._direct and suits_direct_write(offset, size_bytes):
            with aligned(buffers) as data:
                await_turn()
                written = os.pwrite(self._direct.number, data, offset)
            if written == size_bytes:
                return
        await_turn()
        # One call where possible: after each, this thread must win the interpreter lock back.
        while written < size_bytes:
            as_they_are = not written and len(buffers) <= BUFFERS_PER_WRITE_MAX
            rest = buffers if as_they_are else [b"".join(buffers)[written:]]
            written += os.pwritev(self._cached.number, rest, offset + written)
        _sync(self._cached.number)

    def size(self) -> int:
        return os.fstat(self._cached.number).st_size


class _OsFile:
    def __init__(self, opened: _Opened, threads: ThreadPoolExecutor) -> None:
        self._opened: _Opened | None = opened
        self._threads = threads
        self._await_last_write: Callable[[], None] = lambda: None
        self._returning = asyncio.Lock()

    async def read(self, offset: int, size_bytes: int) -> bytes:
        return await self._run(lambda opened: opened.read(offset, size_bytes))

    async def read_each(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        return await self._run(lambda opened: opened.read_each(spans))

    async def write(self, offset: int, buffers: Sequence[bytes]) -> None:
        writing = self._threads.submit(self._use().write, offset, buffers, self._await_last_write)
        self._await_last_write = writing.result
        try:
            async with self._returning:
                await asyncio.wrap_future(writing)
        except OSError as error:
            # Its traceback would keep the file open, and a full disk full, until a collection.
            raise error.with_traceback(None) from None

    async def size(self) -> int:
        return await self._run(_Opened.size)

    def close(self) -> None:
        self._opened = None

    async def _run(self, work: Callable[[_Opened], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, self._use())

    def _use(self) -> _Opened:
        if self._opened is None:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        return self._opened


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        _sync_directory(path.parent)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
