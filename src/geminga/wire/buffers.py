"""Bytes on their way to a socket or from one. Small pieces are joined; large ones stay put."""

from collections import deque
from typing import Final

from crc32c import crc32c
from librt.strings import BytesWriter
from mypy_extensions import i64

VIEW_BYTES_MIN: Final = 32 << 10
PINNED_TIMES_MAX: Final = 8  # A view keeps all of its buffer alive, which nobody counts.

Piece = bytes | memoryview


def part_of(data: bytes, start: i64, end: i64) -> Piece:
    size_bytes = end - start
    if size_bytes == len(data):
        return data  # Compiled, even a whole slice is a copy.
    if size_bytes >= VIEW_BYTES_MIN and len(data) <= size_bytes * PINNED_TIMES_MAX:
        return memoryview(data)[start:end]
    return data[start:end]


def checksum_of(piece: Piece, before: int = 0) -> int:
    if len(piece) < VIEW_BYTES_MIN:
        return crc32c(piece, before) if before else crc32c(piece)
    # It keeps the interpreter lock, since winning that back takes longer than the sum.
    return crc32c(piece, before, 0)


class Outbox:
    def __init__(self) -> None:
        self.writer = BytesWriter()  # For what is small. It is replaced after each large piece.
        self._pieces: list[Piece] = []
        self._pieces_bytes: i64 = 0

    def add(self, piece: Piece) -> None:
        if isinstance(piece, bytes) and len(piece) < VIEW_BYTES_MIN:
            self.writer.write(piece)
        else:
            self._end_piece()
            self._pieces.append(piece)
            self._pieces_bytes += len(piece)

    def size_bytes(self) -> i64:
        return self._pieces_bytes + len(self.writer)

    def take(self) -> list[Piece]:
        """For a transport's `writelines`."""
        self._end_piece()
        pieces, self._pieces, self._pieces_bytes = self._pieces, [], 0
        return pieces

    def _end_piece(self) -> None:
        if len(self.writer):
            self._pieces.append(self.writer.getvalue())
            self._pieces_bytes += len(self.writer)
            self.writer = BytesWriter()


class Inbox:
    def __init__(self) -> None:
        self.size_bytes: i64 = 0
        self._pieces: deque[bytes] = deque()
        self._start: i64 = 0  # In the first piece.

    def add(self, data: bytes) -> None:
        self._pieces.append(data)
        self.size_bytes += len(data)

    def take(self, size_bytes: i64) -> bytes:
        """No more than it holds. A piece that is taken just as it came is not copied."""
        self.size_bytes -= size_bytes
        parts: list[Piece] = []
        while size_bytes > 0:
            data = self._pieces[0]
            end = min(self._start + size_bytes, i64(len(data)))
            parts.append(part_of(data, self._start, end))
            size_bytes -= end - self._start
            self._start = end
            if end == len(data):
                self._pieces.popleft()
                self._start = 0
        return b"".join(parts)
