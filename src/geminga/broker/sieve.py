"""Works out, in one pass, which messages a compaction keeps."""

from hashlib import blake2b

from pyroaring import BitMap64

from geminga.client.payloads import batch_members, split_entry
from geminga.errors import GemingaError, UnsupportedError
from geminga.topic.compacted import CompactedView
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import BATCH_MESSAGES_MAX

KEYS_MAX = 10_000_000
KEY_LENGTH_MAX = 32  # A longer one is remembered by its hash.

Key = str | bytes  # Text that is not UTF-8 comes as bytes.


class Sieve:
    """Given entries in order, it keeps each key's latest, and all that has no key or is unclear."""

    def __init__(self) -> None:
        self.kept = BitMap64()
        self.partial: dict[int, int] = {}  # For batches that are kept in part, a bit for each.
        self._batch_sizes: dict[int, int] = {}  # Of those that are still whole, and have keys.
        # A message is named by its offset and its place in a batch, or else by its chunks' uuid.
        self._latest: dict[Key, int | Key] = {}
        self._chunks: dict[tuple[Key, Key], list[int]] = {}

    def add(self, offset: int, entry: bytes, earlier: CompactedView | None) -> int:
        """Returns how many messages it looked at."""
        self.kept.add(offset)
        try:
            metadata, payload = split_entry(entry)
            is_batch = metadata.HasField("num_messages_in_batch")
            members = batch_members(metadata, payload) if is_batch else []
        except GemingaError:
            return 1
        if is_batch:
            self._add_batch(offset, members, earlier.kept_bits(offset) if earlier else -1)
        elif key := _short(metadata.partition_key):
            if metadata.num_chunks_from_msg > 1:
                self._add_chunk(offset, key, metadata)
            else:
                sized = metadata.HasField("uncompressed_size")
                empty = not (metadata.uncompressed_size if sized else payload)
                self._put(key, offset * BATCH_MESSAGES_MAX, empty or metadata.null_value)
        return len(members) or 1

    def _add_batch(
        self, offset: int, members: list[tuple[pb.BatchedMetadata, bytes]], bits: int
    ) -> None:
        if bits != -1:
            self.partial[offset] = bits
        elif any(member.partition_key for member, _ in members):
            self._batch_sizes[offset] = len(members)
        for place, (member, value) in enumerate(members):
            if bits >> place & 1 and (key := _short(member.partition_key)):
                self._put(key, offset * BATCH_MESSAGES_MAX + place, member.null_value or not value)

    def _add_chunk(self, offset: int, key: Key, metadata: pb.EntryMetadata) -> None:
        self._chunks.setdefault((key, metadata.uuid), []).append(offset)
        is_last = metadata.chunk_id == metadata.num_chunks_from_msg - 1
        if is_last and self._latest.get(key) != metadata.uuid:  # Chunks may be sent twice.
            self._put(key, metadata.uuid, deletes=False)

    def _put(self, key: Key, message: int | Key, deletes: bool) -> None:
        if (former := self._latest.pop(key, None)) is not None:
            self._drop(key, former)
        if deletes:
            self._drop(key, message)
        elif len(self._latest) < KEYS_MAX:
            self._latest[key] = message
        else:
            raise UnsupportedError(f"it has over {KEYS_MAX} keys")

    def _drop(self, key: Key, message: int | Key) -> None:
        if not isinstance(message, int):
            self.kept -= BitMap64(self._chunks.pop((key, message)))
            return
        offset, place = divmod(message, BATCH_MESSAGES_MAX)
        bits = self.partial.pop(offset, 0) or (1 << self._batch_sizes.pop(offset, 1)) - 1
        if bits := bits & ~(1 << place):
            self.partial[offset] = bits
        else:
            self.kept.remove(offset)


def _short(key: Key) -> Key:
    if len(key) <= KEY_LENGTH_MAX:
        return key
    return blake2b(key.encode() if isinstance(key, str) else key, digest_size=20).digest()
