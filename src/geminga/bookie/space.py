"""Whether the disk can take writes: how full it is, and whether it has failed."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from geminga.bookie.commits import COMMIT_OVERHEAD_BYTES_MAX
from geminga.bookie.errors import DiskFullError, ReadOnlyError
from geminga.bookie.folder import Folder
from geminga.errors import UnavailableError
from geminga.runtime.network import cause_of

log = logging.getLogger(__name__)

BALLAST_FILE = "ballast"
BALLAST_BYTES_MAX = 1 << 20
SEGMENTS_PER_DISK_MIN = 100  # So that the reserve has room to copy a segment, twice over.
SEGMENT_BYTES_MIN = 32 << 10

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # They say nothing about the disk.


class Threshold(NamedTuple):
    """Reached when free space is below both, so a large disk at 95% still has room."""

    fraction: float
    size_bytes: int

    def of(self, total_bytes: int) -> int:
        return min(int(total_bytes * self.fraction), self.size_bytes)


SHORT = Threshold(0.15, 3 << 30)
WRITABLE_AGAIN = Threshold(0.06, 640 << 20)
RESERVE = Threshold(0.05, 512 << 20)  # For compaction, fences, recovery and checkpoints.


class DiskState:
    def __init__(self, folder: Folder, segment_bytes: int, on_change: Callable[[], None]) -> None:
        self.free_bytes = 0  # Measured now and then, and lowered by each commit.
        self.total_bytes = 0
        self.full = False
        self.failure = ""  # Lasts until the process ends.
        self._folder = folder
        self._segment_bytes = segment_bytes
        self._on_change = on_change
        self._spent_bytes = 0
        self._has_ballast: bool | None = None

    @property
    def short(self) -> bool:
        return self.full or self.free_bytes < SHORT.of(self.total_bytes)

    @property
    def segment_bytes(self) -> int:
        fitting_bytes = max(self.total_bytes // SEGMENTS_PER_DISK_MIN, SEGMENT_BYTES_MIN)
        return min(self._segment_bytes, fitting_bytes)

    def refusal(self) -> ReadOnlyError | None:
        """Why new data is refused, if it is."""
        if self.failure:
            return ReadOnlyError(self.failure)
        if self.full:
            return DiskFullError("disk full: delete topics, shorten retention or add a bookie")
        return None

    def make_room(self, size_bytes: int) -> ReadOnlyError | None:
        """Like `refusal`, but first turns read-only if so much would eat into the reserve."""
        left_bytes = self.free_bytes - size_bytes - COMMIT_OVERHEAD_BYTES_MAX
        if left_bytes < RESERVE.of(self.total_bytes):
            self._set_full(True)
        return self.refusal()

    def spend(self, size_bytes: int) -> None:
        self.free_bytes = max(0, self.free_bytes - size_bytes)
        self._spent_bytes += size_bytes

    async def measure(self) -> None:
        spent_before = self._spent_bytes
        free_bytes, self.total_bytes = await self._folder.disk.space(self._folder.path)
        self.free_bytes = max(0, free_bytes - (self._spent_bytes - spent_before))
        threshold = WRITABLE_AGAIN if self.full else RESERVE
        left_bytes = self.free_bytes - COMMIT_OVERHEAD_BYTES_MAX
        self._set_full(left_bytes < threshold.of(self.total_bytes))

    async def tend_ballast(self) -> None:
        """Should another program take the reserve, giving this up leaves room for checkpoints."""
        size_bytes = min(BALLAST_BYTES_MAX, self.segment_bytes)
        if self.full and self.free_bytes < size_bytes and self._has_ballast is not False:
            await self._folder.remove(BALLAST_FILE)
            self._has_ballast = False
        elif not self.short and not self._has_ballast:
            self._has_ballast = None
            # Not whole blocks, so that an idle bookie needs no memory for direct writes.
            await self._folder.write(BALLAST_FILE, [bytes(size_bytes - 1)])
            self._has_ballast = True

    def explain(self, error: OSError) -> UnavailableError:
        """Takes note of a failed write, and returns what to tell the writer."""
        if error.errno in NO_SPACE:
            self.free_bytes = 0
            self._set_full(True)
        elif error.errno in PASSING:
            return UnavailableError(f"cannot write to {self._folder.path}: {cause_of(error)}")
        else:
            self.fail(f"disk failed ({cause_of(error)}): check it, then restart the bookie")
        return self.refusal() or UnavailableError(cause_of(error))

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.explain(error) from error

    def fail(self, reason: str) -> None:
        if not self.failure:
            self.failure = reason
            log.warning("%s takes no more writes: %s", self._folder.path, reason)
            self._on_change()

    def _set_full(self, full: bool) -> None:
        if full != self.full:
            self.full = full
            if full:
                log.warning("%s: disk full, so read-only until there is room", self._folder.path)
            else:
                log.info("%s has room again, and takes writes", self._folder.path)
            self._on_change()
