"""Large reads and writes that go around the page cache, where the system allows it.

Filling the cache costs more CPU than all else that a bookie does with the bytes. And a scrub that
reads the cache learns nothing about the disk.
"""

import errno
import mmap
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# One size for both ways, so that what was written to the cache is read back from it.
DIRECT_BYTES_MIN = 64 << 10
ALIGNMENT_BYTES = 4096
HUGE_PAGE_BYTES = 2 << 20
STAGE_BYTES = 4 * HUGE_PAGE_BYTES  # Only what has been used takes memory.
IDLE_STAGE_S_MAX = 10.0

_idle_stages: deque[tuple[mmap.mmap, float]] = deque()  # Each with its last use, the latest last.


def open_direct(path: Path) -> int | None:
    """None if this file cannot be used so."""
    if sys.platform != "linux" or os.statvfs(path).f_bsize > ALIGNMENT_BYTES:
        return None
    try:
        return os.open(path, os.O_RDWR | os.O_DIRECT | os.O_DSYNC)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return None


def read_direct(descriptor: int, offset: int, size_bytes: int) -> bytes:
    """May return fewer bytes."""
    lead = offset % ALIGNMENT_BYTES
    end = min(lead + size_bytes, STAGE_BYTES)
    with _stage() as stage:
        count = os.preadv(descriptor, [stage[: end + -end % ALIGNMENT_BYTES]], offset - lead)
        return bytes(stage[lead : min(end, count)])


def suits_direct_write(offset: int, size_bytes: int) -> bool:
    whole_blocks = not (offset % ALIGNMENT_BYTES or size_bytes % ALIGNMENT_BYTES)
    return whole_blocks and DIRECT_BYTES_MIN <= size_bytes <= STAGE_BYTES


@contextmanager
def aligned(buffers: Sequence[bytes]) -> Iterator[memoryview]:
    """Joins the buffers where a direct write can take them from."""
    with _stage() as stage:
        at = 0
        for buffer in buffers:
            stage[at : at + len(buffer)] = buffer
            at += len(buffer)
        yield stage[:at]


@contextmanager
def _stage() -> Iterator[memoryview]:
    """Aligned memory, for one thread at a time."""
    try:
        stage, _ = _idle_stages.pop()
    except IndexError:
        stage = mmap.mmap(-1, STAGE_BYTES, mmap.MAP_PRIVATE)
        if sys.platform == "linux":
            with suppress(OSError):  # The drive takes a few large pieces faster than many pages.
                stage.madvise(mmap.MADV_HUGEPAGE)
    try:
        yield memoryview(stage)
    finally:
        _idle_stages.append((stage, now_s := time.monotonic()))
        with suppress(IndexError):  # Other threads take from it meanwhile.
            while now_s - _idle_stages[0][1] > IDLE_STAGE_S_MAX:
                _idle_stages.popleft()
