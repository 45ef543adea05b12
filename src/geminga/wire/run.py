"""A run: consecutive entries of one ledger, in one immutable buffer.

Below the client connection everything is sent, stored, cached and repaired as whole runs. All
numbers are big-endian:

    u32  CRC32C of all that follows it
    u32  size of the whole run
    i64  ledger id
    i64  first entry id
    i64  the writer's last confirmed entry id when it cut the run
    i64  bytes of entries in the ledger, up to the end of this run
    u32  entry count
    u32  for each entry: where it ends, from the start of the run
    the entries
"""

from typing import Final

from librt.strings import (
    BytesWriter,
    read_i64_be,
    read_u32_be,
    write_i64_be,
    write_u32_be,
)
from mypy_extensions import i64, u32

from geminga.errors import GemingaError
from geminga.wire.buffers import checksum_of

HEADER_BYTES: Final = 44
LARGE_ENTRY_BYTES: Final = 2048  # From here on, a copy costs more than a call.


class DamagedRunError(GemingaError):
    """The bytes are not those that the writer made."""


class Run:
    def __init__(self, data: bytes) -> None:
        """Trusts the bytes. Those from a disk or a socket go through `checked_run`."""
        self.data = data
        self.checksum: i64 = i64(read_u32_be(data, 0))
        self.ledger_id: i64 = read_i64_be(data, 8)
        self.first_entry: i64 = read_i64_be(data, 16)
        self.last_confirmed: i64 = read_i64_be(data, 24)
        self.ledger_bytes: i64 = read_i64_be(data, 32)
        self.count: i64 = i64(read_u32_be(data, 40))
        self.last_entry: i64 = self.first_entry + self.count - 1

    def start_of(self, index: i64) -> i64:
        """Where an entry starts in `data`. Index `count` gives the end of the last one."""
        if index == 0:
            return HEADER_BYTES + 4 * self.count
        return i64(read_u32_be(self.data, HEADER_BYTES + 4 * (index - 1)))

    def entry(self, index: i64) -> bytes:
        return self.data[self.start_of(index) : self.start_of(index + 1)]

    def entries(self) -> list[bytes]:
        return [self.entry(index) for index in range(self.count)]


def build_run(
    ledger_id: i64, first_entry: i64, last_confirmed: i64, bytes_before: i64, entries: list[bytes]
) -> Run:
    """`bytes_before` is the `ledger_bytes` of the run before this one."""
    entries_start: i64 = HEADER_BYTES + 4 * len(entries)
    end = entries_start
    table = BytesWriter()
    for entry in entries:
        end += len(entry)
        write_u32_be(table, u32(end))
    header = BytesWriter()
    write_u32_be(header, u32(end))
    write_i64_be(header, ledger_id)
    write_i64_be(header, first_entry)
    write_i64_be(header, last_confirmed)
    write_i64_be(header, bytes_before + end - entries_start)
    write_u32_be(header, u32(len(entries)))
    pieces = [header.getvalue(), table.getvalue(), *entries]
    if end < len(entries) * LARGE_ENTRY_BYTES:
        pieces = [b"".join(pieces)]
    checksum = 0
    for piece in pieces:
        checksum = checksum_of(piece, checksum)
    return Run(b"".join([checksum.to_bytes(4, "big"), *pieces]))


def checked_run(data: bytes) -> Run:
    if len(data) < HEADER_BYTES or i64(read_u32_be(data, 4)) != len(data):
        raise DamagedRunError("a run is not of the size that it states")
    run = Run(data)
    if run.checksum != checksum_of(memoryview(data)[4:]):
        raise DamagedRunError("a run does not match its checksum")
    if run.count == 0 or run.first_entry < 0 or run.start_of(0) > len(data):
        raise DamagedRunError("a run's entry table is impossible")
    return run
