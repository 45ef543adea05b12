"""An entry: one message or batch, as its producer sent it and as consumers are given it.

    u16  0x0e01
    u32  CRC32C of all that follows it
    u32  size of the metadata
    the metadata (`EntryMetadata`), then the payload, which the broker never opens

A position names a stored entry in one number: its ledger id, then 32 bits of entry id.
"""

from typing import Final

from librt.strings import BytesWriter, write_u32_be
from mypy_extensions import i64, u32

from geminga.errors import ProtocolError
from geminga.wire.buffers import Piece, checksum_of
from geminga.wire.fields import SIZED, VARINT, FieldReader, read_size
from geminga.wire.run import Run

CHECKSUM_MAGIC: Final = b"\x0e\x01"
CHECKED_START: Final = 6
METADATA_START: Final = 10

NO_POSITION: Final = -1
ENTRY_ID_BITS: Final = 32
ENTRY_ID_MASK: Final = (1 << ENTRY_ID_BITS) - 1
LEDGER_ID_MAX: Final = (1 << 31) - 1

REPLICATED_FROM_TAG: Final = 5 << 3 | SIZED
SCHEMA_VERSION_TAG: Final = 16 << 3 | SIZED
ORIGIN_INSTANCE_TAG: Final = 1000 << 3 | VARINT
ORIGIN_POSITION_TAG: Final = 1001 << 3 | VARINT
_PRODUCER_NAME_TAG: Final = 1 << 3 | SIZED
_SEQUENCE_ID_TAG: Final = 2 << 3 | VARINT
_PUBLISH_TIME_TAG: Final = 3 << 3 | VARINT
_PROPERTY_TAG: Final = 4 << 3 | SIZED
_PARTITION_KEY_TAG: Final = 6 << 3 | SIZED
_REPLICATE_TO_TAG: Final = 7 << 3 | SIZED
_UNCOMPRESSED_SIZE_TAG: Final = 9 << 3 | VARINT
_BATCH_SIZE_TAG: Final = 11 << 3 | VARINT
_ENCRYPTION_KEY_TAG: Final = 13 << 3 | SIZED
_KEY_IS_BASE64_TAG: Final = 17 << 3 | VARINT
_ORDERING_KEY_TAG: Final = 18 << 3 | SIZED
_DELIVER_AT_TAG: Final = 19 << 3 | VARINT
_HIGHEST_SEQUENCE_ID_TAG: Final = 24 << 3 | VARINT
_NULL_VALUE_TAG: Final = 25 << 3 | VARINT
_CHUNKED_UUID_TAG: Final = 26 << 3 | SIZED
_CHUNK_COUNT_TAG: Final = 27 << 3 | VARINT
_CHUNK_ID_TAG: Final = 29 << 3 | VARINT
# Inside a property or an encryption key. Only the second has properties of its own.
_PAIR_KEY_TAG: Final = 1 << 3 | SIZED
_PAIR_VALUE_TAG: Final = 2 << 3 | SIZED
_PAIR_PROPERTY_TAG: Final = 3 << 3 | SIZED

# A message takes at least six bytes of its batch, which clients cap at a few megabytes.
BATCH_MESSAGES_MAX: Final = 1 << 22


def position_of(ledger_id: i64, entry_id: i64) -> i64:
    """`NO_POSITION` for an id that no stored entry can have."""
    if ledger_id < 0 or ledger_id > LEDGER_ID_MAX or entry_id < 0 or entry_id > ENTRY_ID_MASK:
        return NO_POSITION
    return ledger_id << ENTRY_ID_BITS | entry_id


def with_checksum(checked: bytes, rest: Piece = b"") -> bytes:
    """Opens an entry's metadata size, metadata and payload, the `rest` of which is kept apart."""
    checksum = checksum_of(checked)
    if len(rest):
        checksum = checksum_of(rest, checksum)
    opening = BytesWriter()
    write_opening(opening, checksum)
    return opening.getvalue() + checked


def write_opening(out: BytesWriter, checksum: int) -> None:
    out.write(CHECKSUM_MAGIC)
    write_u32_be(out, u32(checksum))


def build_entry(metadata: bytes, payload: bytes) -> bytes:
    return with_checksum(len(metadata).to_bytes(4, "big") + metadata, payload) + payload


class EntryFacts:
    """What the broker needs from an entry's metadata. One object is reused for many entries."""

    def __init__(self, arriving: bool = False) -> None:
        """An arriving entry is also checked in the parts that only consumers read."""
        self._arriving = arriving
        self._reader = FieldReader()
        self.producer_name = b""
        self.sequence_id: i64 = 0
        self.highest_sequence_id: i64 = 0
        self.publish_time_ms: i64 = 0
        self.deliver_at_ms: i64 = 0
        self.is_batch = False
        self.message_count: i64 = 1
        self.chunked_uuid: bytes | None = None
        self.more_chunks_follow = False
        self.is_replica = False
        self.replicate_to: list[bytes] | None = None
        self.origin_instance: i64 = 0
        self.origin_position: i64 = NO_POSITION
        self.metadata_end: i64 = 0
        self.key_is_base64 = False
        self.value_bytes: i64 = 0  # Before compression.
        self.value_is_null = False
        # Where each key's size stands, or zero. Few readers want them, so they are not copied.
        self._partition_key_at: i64 = 0
        self._ordering_key_at: i64 = 0
        self._origin_cluster_at: i64 = 0
        self._schema_version_at: i64 = 0

    def read_stored(self, run: Run, index: i64) -> None:
        self.read(run.data, run.start_of(index), run.start_of(index + 1))

    def read(self, data: bytes, start: i64, end: i64) -> None:
        if end - start < METADATA_START:
            raise ProtocolError("a message has no metadata")
        self.metadata_end = start + METADATA_START + read_size(data, start + CHECKED_START)
        if self.metadata_end > end:
            raise ProtocolError("a message's metadata is longer than the message")
        reader = self._reader
        reader.open(data, start + METADATA_START, self.metadata_end)
        self._clear()
        self.value_bytes = end - self.metadata_end
        required_seen: i64 = 0
        chunk_count: i64 = 1
        chunk_id: i64 = 0
        while reader.position < reader.end:
            tag = reader.varint()
            if tag == _PRODUCER_NAME_TAG:
                self.producer_name = reader.sized()
                required_seen |= 1
            elif tag == _SEQUENCE_ID_TAG:
                self.sequence_id = reader.varint()
                required_seen |= 2
            elif tag == _PUBLISH_TIME_TAG:
                self.publish_time_ms = reader.varint()
                required_seen |= 4
            elif tag == _CHUNK_COUNT_TAG:
                chunk_count = reader.varint()
            elif tag == _CHUNK_ID_TAG:
                chunk_id = reader.varint()
            else:
                self._read_optional(tag)
        # Consumers drop their connection at such an entry, so storing one would block the topic.
        if required_seen != 7:
            raise ProtocolError("a message lacks its producer name, sequence id or publish time")
        if self.message_count < 1 or self.message_count > BATCH_MESSAGES_MAX:
            raise ProtocolError(f"a batch claims to hold {self.message_count} messages")
        self.more_chunks_follow = chunk_count > 1 and chunk_id < chunk_count - 1
        if chunk_count <= 1:
            self.chunked_uuid = None

    def _clear(self) -> None:
        self.highest_sequence_id = 0
        self.deliver_at_ms = 0
        self.is_batch = False
        self.message_count = 1
        self.chunked_uuid = None
        self.is_replica = False
        self.replicate_to = None
        self.origin_instance = 0
        self.origin_position = NO_POSITION
        self.key_is_base64 = False
        self.value_is_null = False
        self._partition_key_at = 0
        self._ordering_key_at = 0
        self._origin_cluster_at = 0
        self._schema_version_at = 0

    def _read_optional(self, tag: i64) -> None:
        reader = self._reader
        if tag == _BATCH_SIZE_TAG:
            self.is_batch = True
            self.message_count = reader.varint()
        elif tag == _UNCOMPRESSED_SIZE_TAG:
            self.value_bytes = reader.varint()
        elif tag == _HIGHEST_SEQUENCE_ID_TAG:
            self.highest_sequence_id = reader.varint()
        elif tag == REPLICATED_FROM_TAG:
            self.is_replica = True
            self._origin_cluster_at = reader.position
            reader.skip(tag)
        elif tag == ORIGIN_INSTANCE_TAG:
            self.origin_instance = reader.varint()
        elif tag == ORIGIN_POSITION_TAG:
            self.origin_position = reader.varint()
        elif tag == _REPLICATE_TO_TAG:
            if self.replicate_to is None:
                self.replicate_to = []
            self.replicate_to.append(reader.sized())
        elif tag == _DELIVER_AT_TAG:
            self.deliver_at_ms = reader.varint()
        elif tag == _CHUNKED_UUID_TAG:
            self.chunked_uuid = reader.sized()
        elif tag == _KEY_IS_BASE64_TAG:
            self.key_is_base64 = reader.varint() != 0
        elif tag == _NULL_VALUE_TAG:
            self.value_is_null = reader.varint() != 0
        elif self._arriving and tag in (_PROPERTY_TAG, _ENCRYPTION_KEY_TAG):
            self._check_pair(tag == _ENCRYPTION_KEY_TAG)
        else:
            if tag == _PARTITION_KEY_TAG:
                self._partition_key_at = reader.position
            elif tag == _ORDERING_KEY_TAG:
                self._ordering_key_at = reader.position
            elif tag == SCHEMA_VERSION_TAG:
                self._schema_version_at = reader.position
            reader.skip(tag)

    def _check_pair(self, has_properties: bool) -> None:
        reader = self._reader
        outer_end = reader.enter()
        required_seen: i64 = 0
        while reader.position < reader.end:
            tag = reader.varint()
            if tag in (_PAIR_KEY_TAG, _PAIR_VALUE_TAG):
                required_seen |= tag >> 3
            if tag == _PAIR_PROPERTY_TAG and has_properties:
                self._check_pair(False)
            else:
                reader.skip(tag)
        if required_seen != 3:
            raise ProtocolError("a message's property or encryption key lacks its name or value")
        reader.end = outer_end

    def partition_key(self) -> bytes | None:
        return self._sized_at(self._partition_key_at)

    def ordering_key(self) -> bytes | None:
        return self._sized_at(self._ordering_key_at)

    def origin_cluster(self) -> bytes | None:
        return self._sized_at(self._origin_cluster_at)

    def schema_version(self) -> bytes | None:
        return self._sized_at(self._schema_version_at)

    def as_published(self, data: bytes, start: i64, end: i64) -> bytes:
        """The metadata and payload of the entry last read, without what a link has appended."""
        metadata_end = self.metadata_end
        if self.origin_instance != 0 and self._origin_cluster_at != 0:
            metadata_end = self._origin_cluster_at - 1
        return data[start + METADATA_START : metadata_end] + data[self.metadata_end : end]

    def _sized_at(self, position: i64) -> bytes | None:
        if position == 0:
            return None
        self._reader.position = position
        return self._reader.sized()

    def last_sequence_id(self) -> i64:
        """The sequence id of the entry's last message."""
        if self.highest_sequence_id > self.sequence_id:
            return self.highest_sequence_id
        return self.sequence_id

    def travels_to(self, cluster: bytes) -> bool:
        """Data travels one hop, and a message's own list only narrows the links."""
        return not self.is_replica and (self.replicate_to is None or cluster in self.replicate_to)
