"""What Geminga needs from a disk. Failures are `OSError`s.

Nothing survives a power cut until it is synced: a file's bytes by `File.write`, and its name (or
the removal of its name) by `Disk.sync_directory`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class Space(NamedTuple):
    free_bytes: int
    total_bytes: int


class File(Protocol):
    async def read(self, offset: int, size_bytes: int) -> bytes:
        """Returns fewer bytes only at the end of the file."""

    async def read_each(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Reads at several offsets, in one trip. It stops before any but the first that fails."""

    async def write(self, offset: int, buffers: Sequence[bytes]) -> None:
        """Writes the buffers end to end, then syncs. Calls may overlap: each touches the file only
        once those before it are synced, and returns after them. After a failure, all fail."""

    async def size(self) -> int: ...

    def close(self) -> None:
        """Operations that have begun still finish."""


class Lock(Protocol):
    def release(self) -> None: ...


class Disk(Protocol):
    async def open(self, path: Path, *, create: bool = False) -> File: ...

    async def make_directory(self, path: Path) -> None:
        """Durably makes the directory and its parents, unless they exist."""

    async def list_directory(self, path: Path) -> list[str]:
        """Returns the names, sorted."""

    async def sync_directory(self, path: Path) -> None: ...

    async def rename(self, source: Path, target: Path) -> None: ...

    async def remove(self, path: Path) -> None: ...

    async def space(self, path: Path) -> Space: ...

    def lock(self, directory: Path) -> Lock:
        """Holds the directory until release or process death; `ConflictError` if it is held."""
