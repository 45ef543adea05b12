"""Opens entries as their consumers must: chunks are joined, and batches unpacked."""

import struct
import zlib
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

from google.protobuf.message import DecodeError

from geminga.errors import InvalidError, UnsupportedError
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import unacked_bits
from geminga.wire.entry import CHECKED_START, METADATA_START
from geminga.wire.events import Message

UNPACKED_BYTES_MAX = 1 << 30
UNFINISHED_MESSAGES_MAX = 100

P = ParamSpec("P")
T = TypeVar("T")


class Opened(NamedTuple):
    positions: list[int]  # Several, for a message in chunks.
    payloads: dict[int, bytes]  # By place in the batch, without those that are acked.


class EntryOpener:
    def __init__(self) -> None:
        self._unfinished: dict[str, tuple[list[int], list[bytes]]] = {}

    def open(self, message: Message) -> Opened | None:
        """None for a chunk that does not finish its message."""
        positions, (metadata, payload) = [message.position], split_entry(message.entry)
        if metadata.num_chunks_from_msg > 1:
            positions, chunks = self._unfinished.pop(metadata.uuid, ([], []))
            positions.append(message.position)
            if metadata.chunk_id <= len(chunks):
                chunks[metadata.chunk_id : metadata.chunk_id + 1] = [payload]
            if len(chunks) < metadata.num_chunks_from_msg:
                self._unfinished[metadata.uuid] = (positions, chunks)
                if len(self._unfinished) > UNFINISHED_MESSAGES_MAX:
                    del self._unfinished[next(iter(self._unfinished))]  # It stays unacked.
                return None
            payload = b"".join(chunks)
        if not metadata.HasField("num_messages_in_batch"):
            return Opened(positions, {0: decompress(metadata, payload)})
        wanted = unacked_bits(message.ack_set) if message.ack_set else -1
        members = enumerate(batch_members(metadata, payload))
        return Opened(positions, {at: value for at, (_, value) in members if wanted >> at & 1})


def _unpacking(unpack: Callable[P, T]) -> Callable[P, T]:
    @wraps(unpack)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return unpack(*arguments, **options)
        except (DecodeError, struct.error, zlib.error) as error:
            raise InvalidError(f"a message cannot be unpacked: {error}") from error

    return guarded


@_unpacking
def split_entry(entry: bytes) -> tuple[pb.EntryMetadata, bytes]:
    end = METADATA_START + int.from_bytes(entry[CHECKED_START:METADATA_START])
    return pb.EntryMetadata.FromString(entry[METADATA_START:end]), entry[end:]


@_unpacking
def batch_members(
    metadata: pb.EntryMetadata, payload: bytes
) -> list[tuple[pb.BatchedMetadata, bytes]]:
    payload = decompress(metadata, payload)
    members, start = [], 0
    for _ in range(metadata.num_messages_in_batch):
        end = start + 4 + struct.unpack_from(">I", payload, start)[0]
        member = pb.BatchedMetadata.FromString(payload[start + 4 : end])
        start = end + max(member.payload_size, 0)
        members.append((member, payload[end:start]))
    return members


@_unpacking
def decompress(metadata: pb.EntryMetadata, payload: bytes) -> bytes:
    if metadata.encryption_keys:
        raise UnsupportedError("a message is encrypted: read it with a client that has the key")
    size = metadata.uncompressed_size
    if metadata.compression == pb.EntryMetadata.NONE:
        return payload
    if size > UNPACKED_BYTES_MAX:
        raise UnsupportedError(f"a message unpacks to over {UNPACKED_BYTES_MAX >> 20} MiB")
    if metadata.compression == pb.EntryMetadata.ZLIB:
        return zlib.decompressobj().decompress(payload, max(size, 1))  # Java's has no end mark.
    import cramjam  # It takes 1.5 MB, and most brokers never open a compressed message.

    unpacked = bytearray(size)
    try:
        if metadata.compression == pb.EntryMetadata.LZ4:
            cramjam.lz4.decompress_block_into(payload, unpacked, size)
        elif metadata.compression == pb.EntryMetadata.ZSTD:
            cramjam.zstd.decompress_into(payload, unpacked)
        else:
            cramjam.snappy.decompress_raw_into(payload, unpacked)
    except cramjam.DecompressionError as error:
        raise InvalidError(f"a message cannot be unpacked: {error}") from error
    return bytes(unpacked)
