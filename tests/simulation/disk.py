"""A disk in memory that forgets what was not synced."""

import asyncio
import errno
import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from geminga.errors import ConflictError
from geminga.runtime.disk import Space
from tests.simulation.loop import UNOWNED, settle

SECTOR_BYTES = 512
ACCESS_S = (0.00002, 0.0001)
SYNC_S = (0.0002, 0.002)


def _os_error(number, path=None):
    return OSError(number, os.strerror(number), *([str(path)] if path else []))


def _store(content, offset, data):
    if offset > len(content):
        content.extend(bytes(offset - len(content)))
    content[offset : offset + len(data)] = data


class _Inode:
    def __init__(self):
        self.cached = bytearray()
        self.durable = bytearray()
        self.unsynced = []  # Of (offset, bytes), oldest first.
        self.written_count = 0

    def take_unsynced(self, up_to_count):
        count = max(0, len(self.unsynced) - (self.written_count - up_to_count))
        taken, self.unsynced = self.unsynced[:count], self.unsynced[count:]
        return taken


class Drive:
    """The hardware, which outlives its processes. Set the public fields to cause faults."""

    def __init__(self, loop, random):
        self.capacity_bytes = 1 << 40
        self.delay_s = 0.0  # Added to every operation.
        self.fail_syncs = False  # As on Linux, those bytes stay readable and never become durable.
        self.fail_reads = False
        self.survives = None  # (path, offset of a sector) -> whether a power cut leaves it written.
        self.sync_count = self.written_bytes = self.read_bytes = 0
        self.ever_durable = None  # Make it a bytearray, and it gathers every write that lasted.
        self.loop = loop
        self._random = random
        self._stalled = None
        self.wipe()

    def wipe(self):
        """Swaps in an empty disk. Crash the process first."""
        self.names = {}
        self.directories = {Path("/"), Path()}
        self.locks = {}
        self._durable_names = {}
        self._unsynced_names = []

    def fill(self, free_bytes=0):
        self.capacity_bytes = self.used_bytes() + free_bytes

    def stall(self):
        """No operation finishes until `resume`. Writes still reach the cache."""
        if self._stalled is None:
            self._stalled = []

    def resume(self):
        stalled, self._stalled = self._stalled or [], None
        for operation in stalled:
            self.finish(*operation)

    def heal(self):
        self.capacity_bytes, self.delay_s = 1 << 40, 0.0
        self.fail_syncs = self.fail_reads = False
        self.resume()

    def tear_at_random(self):
        """From now on a power cut keeps any mix of unsynced sectors, and early changes of name."""
        self.survives = lambda path, offset: self._random.random() < 0.6

    def paths(self, pattern="*"):
        return sorted(path for path in self.names if path.match(pattern))

    def content(self, path):
        return bytes(self.names[path].cached)

    def overwrite(self, path, offset, data):
        """Damages a file behind its process's back."""
        _store(self.names[path].cached, offset, data)
        _store(self.names[path].durable, offset, data)

    def flip(self, path, offset):
        self.overwrite(path, offset, bytes([self.names[path].cached[offset] ^ 0xFF]))

    def truncate(self, path, size_bytes):
        del self.names[path].cached[size_bytes:], self.names[path].durable[size_bytes:]

    def delete(self, path):
        del self.names[path]
        self._durable_names.pop(path, None)

    def used_bytes(self):
        return sum(len(inode.cached) for inode in self.names.values())

    def lose_power(self):
        kept_count = self._random.randint(0, len(self._unsynced_names)) if self.survives else 0
        for change in self._unsynced_names[:kept_count]:
            _rename(self._durable_names, change)
        self.names, self._unsynced_names = dict(self._durable_names), []
        for path, inode in self.names.items():
            for offset, data in inode.take_unsynced(inode.written_count) if self.survives else ():
                for sector in range(
                    offset - offset % SECTOR_BYTES, offset + len(data), SECTOR_BYTES
                ):
                    if self.survives(path, sector):
                        start = max(sector, offset)
                        piece = data[start - offset : sector + SECTOR_BYTES - offset]
                        _store(inode.durable, start, piece)
            inode.cached, inode.unsynced = bytearray(inode.durable), []
            if self.survives and self.ever_durable is not None:
                self.ever_durable += inode.durable

    def change_names(self, change):
        _rename(self.names, change)
        self._unsynced_names.append(change)

    def sync_names(self, directory):
        self._require_sync()
        later = []
        for change in self._unsynced_names:
            if any(path.parent == directory for path in change):
                _rename(self._durable_names, change)
            else:
                later.append(change)
        self._unsynced_names = later

    def sync_writes(self, inode, up_to_count):
        writes = inode.take_unsynced(up_to_count)
        self._require_sync()
        for offset, data in writes:
            _store(inode.durable, offset, data)
            if self.ever_durable is not None:
                self.ever_durable += data

    def _require_sync(self):
        self.sync_count += 1
        if self.fail_syncs:
            raise _os_error(errno.EIO)

    def begin(self, process, duration_s, effect):
        """The effect comes after a delay even if the caller is cancelled, but not if it crashes."""
        process.require_alive()
        done = self.loop.create_future()
        delay_s = self.delay_s + self._random.uniform(*duration_s)
        self.loop.call_later(delay_s, self.finish, process, effect, done, context=UNOWNED)
        return done

    def finish(self, process, effect, done):
        if self._stalled is not None:
            self._stalled.append((process, effect, done))
        elif process.alive:
            try:
                settle(done, effect())
            except OSError as error:
                settle(done, error=error)


def _rename(names, change):
    for path, inode in change.items():
        if inode is None:
            names.pop(path, None)
        else:
            names[path] = inode


class ProcessDisk:
    """The `Disk` in one process's runtime."""

    def __init__(self, drive, process):
        self._drive = drive
        self._process = process

    async def open(self, path, *, create=False):
        def effect():
            if create and path not in self._drive.names:
                self._require_directory(path.parent)
                self._drive.change_names({path: _Inode()})
            return _File(self._drive, self._process, self._find(path))

        return await self._access(effect)

    async def make_directory(self, path):
        await self._access(lambda: self._drive.directories.update([path, *path.parents]))

    async def list_directory(self, path):
        def effect():
            self._require_directory(path)
            everything = [*self._drive.names, *self._drive.directories]
            return sorted(each.name for each in everything if each.parent == path != each)

        return await self._access(effect)

    async def sync_directory(self, path):
        await self._drive.begin(self._process, SYNC_S, lambda: self._drive.sync_names(path))

    async def rename(self, source, target):
        await self._access(
            lambda: self._drive.change_names({source: None, target: self._find(source)})
        )

    async def remove(self, path):
        await self._access(lambda: self._find(path) and self._drive.change_names({path: None}))

    async def space(self, path):
        drive = self._drive
        return await self._access(
            lambda: Space(max(0, drive.capacity_bytes - drive.used_bytes()), drive.capacity_bytes)
        )

    def lock(self, directory):
        locks = self._drive.locks
        if directory in locks and locks[directory].alive:
            raise ConflictError(f"{directory} is in use by another process")
        locks[directory] = self._process

        def release():
            if locks.get(directory) is self._process:
                del locks[directory]

        return SimpleNamespace(release=release)

    def _access(self, effect):
        return self._drive.begin(self._process, ACCESS_S, effect)

    def _find(self, path):
        if path not in self._drive.names:
            raise _os_error(errno.ENOENT, path)
        return self._drive.names[path]

    def _require_directory(self, path):
        if path not in self._drive.directories:
            raise _os_error(errno.ENOENT, path)


class _File:
    def __init__(self, drive, process, inode):
        self._drive = drive
        self._process = process
        self._inode = inode
        self._closed = False
        self._writing = asyncio.Lock()
        self._failure = None

    async def read(self, offset, size_bytes):
        def effect():
            if self._drive.fail_reads:
                raise _os_error(errno.EIO)
            data = bytes(self._inode.cached[offset : offset + size_bytes])
            self._drive.read_bytes += len(data)
            return data

        self._require_open()
        return await self._drive.begin(self._process, ACCESS_S, effect)

    async def read_each(self, spans):
        found = [await self.read(*spans[0])]
        with suppress(OSError):
            for span in spans[1:]:
                found.append(await self.read(*span))
        return found

    async def write(self, offset, buffers, *, sync=True):
        self._require_open()
        async with self._writing:
            if self._failure:
                raise self._failure
            try:
                self._process.require_alive()
                self._write(offset, b"".join(buffers))
                await (self.sync() if sync else self._drive.begin(self._process, ACCESS_S, int))
            except OSError as error:
                self._failure = error
                raise

    async def sync(self):
        drive, count = self._drive, self._inode.written_count
        await drive.begin(self._process, SYNC_S, lambda: drive.sync_writes(self._inode, count))

    async def size(self):
        self._require_open()
        return await self._drive.begin(self._process, ACCESS_S, lambda: len(self._inode.cached))

    def close(self):
        self._closed = True

    def _write(self, offset, data):
        drive, inode = self._drive, self._inode
        end_max = len(inode.cached) + max(0, drive.capacity_bytes - drive.used_bytes())
        if fitting := data[: max(0, end_max - offset)]:
            _store(inode.cached, offset, fitting)
            inode.unsynced.append((offset, fitting))
            inode.written_count += 1
            drive.written_bytes += len(fitting)
        if len(fitting) < len(data):
            raise _os_error(errno.ENOSPC)

    def _require_open(self):
        self._process.require_alive()
        if self._closed:
            raise _os_error(errno.EBADF)
