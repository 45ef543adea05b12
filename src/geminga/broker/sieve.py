"""Works out, in one pass, which messages a compaction keeps."""

from hashlib import blake2b

from pyroaring import BitMap64

from geminga.client.payloads import batch_members, split_entry
from geminga.errors import GemingaError, UnsupportedError
from geminga.topic.compacted import CompactedView
from geminga.wire.entry import BATCH_MESSAGES_MAX, EntryFacts
from geminga.wire.run import Run

KEYS_MAX = 10_000_000
KEY_BYTES_MAX = 32  # A longer one is remembered by its hash.

Name = int | bytes  # Of a message: its offset and its place in a batch, or its chunks' uuid.


class Sieve:
    """Given entries in order, it keeps each key's latest message, and all that have no key."""

    def __init__(self, earlier: CompactedView | None) -> None:
        self.kept = BitMap64()
        self.partial: dict[int, int] = {}  # For batches that are kept in part, a bit for each.
        self._earlier = earlier
        self._facts = EntryFacts()
        self._latest: dict[bytes, Name] = {}
        self._batch_sizes: dict[int, int] = {}  # Of those that have keys, and are still whole.
        self._chunks: dict[tuple[bytes, bytes], list[int]] = {}  # By key and uuid.

    def add(self, offset: int, run: Run, index: int) -> int:
        """Returns how many messages the entry has."""
        facts = self._facts
        facts.read_stored(run, index)
        self.kept.add(offset)
        if facts.is_batch:
            self._add_batch(offset, run.entry(index))
        elif key := facts.partition_key():
            if (uuid := facts.chunked_uuid) is None:
                deletes = facts.value_is_null or not facts.value_bytes
                self._put(_short(key), offset * BATCH_MESSAGES_MAX, deletes)
            else:
                self._add_chunk(offset, _short(key), uuid, not facts.more_chunks_follow)
        return facts.message_count

    def _add_batch(self, offset: int, entry: bytes) -> None:
        try:
            members = batch_members(*split_entry(entry))
        except GemingaError:
            return  # What cannot be opened is kept.
        bits = self._earlier.kept_bits(offset) if self._earlier else -1
        if bits != -1:
            self.partial[offset] = bits
        elif any(member.partition_key for member, _ in members):
            self._batch_sizes[offset] = len(members)
        for place, (member, value) in enumerate(members):
            if (text := member.partition_key) and bits >> place & 1:
                key = _short(text.encode() if isinstance(text, str) else text)
                self._put(key, offset * BATCH_MESSAGES_MAX + place, member.null_value or not value)

    def _add_chunk(self, offset: int, key: bytes, uuid: bytes, is_last: bool) -> None:
        self._chunks.setdefault((key, uuid), []).append(offset)
        if is_last and self._latest.get(key) != uuid:  # A chunk may have been stored twice.
            self._put(key, uuid, deletes=False)

    def _put(self, key: bytes, message: Name, deletes: bool) -> None:
        if (former := self._latest.get(key)) is not None:
            self._drop(key, former)
        self._latest[key] = message
        if deletes:
            self._drop(key, self._latest.pop(key))
        elif len(self._latest) > KEYS_MAX:
            raise UnsupportedError(f"it has over {KEYS_MAX} keys")

    def _drop(self, key: bytes, message: Name) -> None:
        if isinstance(message, bytes):
            self.kept -= BitMap64(self._chunks.pop((key, message)))
            return
        offset, place = divmod(message, BATCH_MESSAGES_MAX)
        bits = self.partial.pop(offset, 0) or (1 << self._batch_sizes.pop(offset, 1)) - 1
        if bits := bits & ~(1 << place):
            self.partial[offset] = bits
        else:
            self.kept.remove(offset)


def _short(key: bytes) -> bytes:
    """A hash is longer than any key that stands for itself."""
    return blake2b(key, digest_size=KEY_BYTES_MAX + 1).digest() if len(key) > KEY_BYTES_MAX else key
