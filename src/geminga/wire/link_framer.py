"""Frames stored runs for a link to another Geminga cluster."""

from typing import Final

from librt.strings import BytesWriter, write_u32_be
from mypy_extensions import i64, u8, u32

from geminga.wire.buffers import Outbox, Piece, checksum_of, part_of
from geminga.wire.encoder import write_send
from geminga.wire.entry import (
    CHECKED_START,
    METADATA_START,
    NO_POSITION,
    ORIGIN_INSTANCE_TAG,
    ORIGIN_POSITION_TAG,
    REPLICATED_FROM_TAG,
    SCHEMA_VERSION_TAG,
    EntryFacts,
    build_entry,
    position_of,
    with_checksum,
    write_opening,
)
from geminga.wire.fields import write_field
from geminga.wire.run import Run

SHARED_SEND_BYTES_MAX: Final = 8 << 10  # Within the padding that every broker allows a frame.
_SIZE_BYTES: Final = 4


class LinkFramer:
    """Stamps each entry with its origin, and each SEND with the position sent before it."""

    def __init__(
        self, producer_id: i64, source: str, target: str, instance: i64, mark: i64
    ) -> None:
        self.last_position = mark
        self.entries_framed: i64 = 0
        self.renames: dict[bytes, bytes] = {}  # Of schema versions.
        self._producer_id = producer_id
        self._target = target.encode()
        self._facts = EntryFacts()
        stamp = BytesWriter()
        write_field(stamp, REPLICATED_FROM_TAG, len(source.encode()))
        stamp.write(source.encode())
        write_field(stamp, ORIGIN_INSTANCE_TAG, instance)
        self._stamp = stamp.getvalue()
        self._out = Outbox()
        self._small = BytesWriter()  # Entries that will share a SEND.
        self._before_small: i64 = NO_POSITION

    def frames(self, run: Run, start: i64, stop: i64) -> list[Piece]:
        """Leaves out the entries that are not for this link's target."""
        facts, checked = self._facts, BytesWriter()
        for index in range(start, stop):
            facts.read_stored(run, index)
            if not facts.travels_to(self._target):
                continue
            position = position_of(run.ledger_id, run.first_entry + index)
            # Fields are appended to the metadata's bytes, so the producer's own stay as they were.
            checked.truncate(0)
            checked.write(run.data[run.start_of(index) + CHECKED_START : facts.metadata_end])
            checked.write(self._stamp)
            write_field(checked, ORIGIN_POSITION_TAG, position)
            if self.renames:
                _write_rename(checked, facts, self.renames)
            _renew_size(checked)
            self._add(checked, run.data, facts.metadata_end, run.start_of(index + 1))
            self.last_position = position
            self.entries_framed += 1
        self._send_small()
        return self._out.take()

    def _add(self, checked: BytesWriter, data: bytes, payload_start: i64, end: i64) -> None:
        entry_bytes = CHECKED_START + len(checked) + end - payload_start
        if len(self._small) + _SIZE_BYTES + entry_bytes > SHARED_SEND_BYTES_MAX:
            self._send_small()
        if _SIZE_BYTES + entry_bytes > SHARED_SEND_BYTES_MAX:
            payload = part_of(data, payload_start, end)
            head = with_checksum(checked.getvalue(), payload)
            write_send(self._out, self._producer_id, 0, self.last_position, head, payload)
            return
        if len(self._small) == 0:
            self._before_small = self.last_position
        checked.write(data[payload_start:end])
        whole = checked.getvalue()
        write_u32_be(self._small, u32(entry_bytes))
        write_opening(self._small, checksum_of(whole))
        self._small.write(whole)

    def _send_small(self) -> None:
        if len(self._small) > 0:
            data, self._small = with_checksum(self._small.getvalue()), BytesWriter()
            before = self._before_small
            write_send(self._out, self._producer_id, 0, before, data, holds_several=True)


def with_schema_renamed(replica: bytes, renames: dict[bytes, bytes]) -> bytes:
    facts, metadata = EntryFacts(), BytesWriter()
    facts.read(replica, 0, len(replica))
    metadata.write(replica[METADATA_START : facts.metadata_end])
    _write_rename(metadata, facts, renames)
    return build_entry(metadata.getvalue(), replica[facts.metadata_end :])


def _write_rename(metadata: BytesWriter, facts: EntryFacts, renames: dict[bytes, bytes]) -> None:
    """Of a field that stands twice, every reader takes the last."""
    if name := renames.get(facts.schema_version() or b""):
        write_field(metadata, SCHEMA_VERSION_TAG, len(name))
        metadata.write(name)


def _renew_size(sized: BytesWriter) -> None:
    """Makes its first four bytes the size of the rest."""
    size: i64 = len(sized) - _SIZE_BYTES
    for place in range(_SIZE_BYTES):
        sized[place] = u8(size >> 8 * (_SIZE_BYTES - 1 - i64(place)) & 0xFF)
