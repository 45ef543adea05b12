"""Writes the frames of the five hot commands, many to a buffer."""

from typing import Final

from librt.strings import BytesWriter, write_u32_be
from mypy_extensions import i64, u32

from geminga.wire import tags
from geminga.wire.buffers import Outbox, Piece
from geminga.wire.entry import ENTRY_ID_BITS, ENTRY_ID_MASK, NO_POSITION
from geminga.wire.events import NO_REQUEST, Sends
from geminga.wire.fields import SIZED, varint_bytes, write_field
from geminga.wire.ids import PLAIN, split_id

NO_EPOCH: Final = -1
NO_PARTITION: Final = -1

# Every tag written here takes one byte, but for Geminga's own on a SEND.


def _open_frame(out: BytesWriter, kind: i64, body_bytes: i64, entry_bytes: i64) -> None:
    command_bytes = 3 + varint_bytes(body_bytes) + body_bytes
    write_u32_be(out, u32(4 + command_bytes + entry_bytes))
    write_u32_be(out, u32(command_bytes))
    write_field(out, tags.TYPE, kind)
    write_field(out, kind << 3 | SIZED, body_bytes)


def _id_bytes(label: i64, position: i64, partition: i64) -> i64:
    """The size of a message id, without the two bytes that open it."""
    size: i64 = 0 if partition == NO_PARTITION else 1 + varint_bytes(partition)
    if position == NO_POSITION:
        return size + 22
    if label != PLAIN:
        return size + 2 + varint_bytes(label) + varint_bytes(position)
    ledger_bytes = varint_bytes(position >> ENTRY_ID_BITS)
    return size + 2 + ledger_bytes + varint_bytes(position & ENTRY_ID_MASK)


def _write_id(out: BytesWriter, tag: i64, label: i64, position: i64, partition: i64) -> None:
    write_field(out, tag, _id_bytes(label, position, partition))
    if position == NO_POSITION:
        write_field(out, tags.ID_LEDGER, -1)
        write_field(out, tags.ID_ENTRY, -1)
    elif label == PLAIN:
        write_field(out, tags.ID_LEDGER, position >> ENTRY_ID_BITS)
        write_field(out, tags.ID_ENTRY, position & ENTRY_ID_MASK)
    else:
        write_field(out, tags.ID_LEDGER, label)
        write_field(out, tags.ID_ENTRY, position)
    if partition != NO_PARTITION:
        write_field(out, tags.ID_PARTITION, partition)


def receipt_frames(sends: Sends, start: i64, stop: i64, label: i64, first_position: i64) -> bytes:
    """For sends stored one after another in one ledger, or for duplicates (`NO_POSITION`)."""
    out = BytesWriter()
    position = first_position
    fixed_bytes = 5 + varint_bytes(sends.producer_id)
    for index in range(start, stop):
        sequence_id: i64 = sends.sequence_ids[index]
        highest: i64 = sends.highest_sequence_ids[index]
        body_bytes = fixed_bytes + varint_bytes(sequence_id) + varint_bytes(highest)
        body_bytes += _id_bytes(label, position, NO_PARTITION)
        _open_frame(out, tags.SEND_RECEIPT, body_bytes, 0)
        write_field(out, tags.HANDLE, sends.producer_id)
        write_field(out, tags.SEQUENCE_ID, sequence_id)
        _write_id(out, tags.RECEIPT_MESSAGE_ID, label, position, NO_PARTITION)
        write_field(out, tags.RECEIPT_HIGHEST_SEQUENCE_ID, highest)
        if position != NO_POSITION:
            position += 1
    return out.getvalue()


def write_send(
    outbox: Outbox,
    producer_id: i64,
    sequence_id: i64,
    previous_position: i64,
    entry: bytes,
    entry_rest: Piece = b"",
    holds_several: bool = False,
) -> None:
    out = outbox.writer
    body_bytes = 2 + varint_bytes(producer_id) + varint_bytes(sequence_id)
    if holds_several:
        body_bytes += 3
    if previous_position != NO_POSITION:
        body_bytes += 2 + varint_bytes(previous_position)
    _open_frame(out, tags.SEND, body_bytes, len(entry) + len(entry_rest))
    write_field(out, tags.HANDLE, producer_id)
    write_field(out, tags.SEQUENCE_ID, sequence_id)
    if holds_several:
        write_field(out, tags.SEND_HOLDS_SEVERAL, 1)
    if previous_position != NO_POSITION:
        write_field(out, tags.SEND_PREVIOUS_POSITION, previous_position)
    outbox.add(entry)
    outbox.add(entry_rest)


def send_frames(producer_id: i64, first_sequence_id: i64, entries: list[bytes]) -> bytes:
    """For unbatched entries with consecutive sequence ids."""
    out = Outbox()
    sequence_id = first_sequence_id
    for entry in entries:
        write_send(out, producer_id, sequence_id, NO_POSITION, entry)
        sequence_id += 1
    return b"".join(out.take())


def write_message(
    outbox: Outbox,
    consumer_id: i64,
    label: i64,
    position: i64,
    partition: i64,
    epoch: i64,
    redeliveries: i64,
    ack_set: list[int] | None,
    entry: Piece,
) -> None:
    out = outbox.writer
    body_bytes = 3 + varint_bytes(consumer_id) + _id_bytes(label, position, partition)
    if redeliveries != 0:
        body_bytes += 1 + varint_bytes(redeliveries)
    if ack_set is not None:
        for word in ack_set:
            body_bytes += 1 + varint_bytes(word)
    if epoch != NO_EPOCH:
        body_bytes += 1 + varint_bytes(epoch)
    _open_frame(out, tags.MESSAGE, body_bytes, len(entry))
    write_field(out, tags.HANDLE, consumer_id)
    _write_id(out, tags.MESSAGE_ID, label, position, partition)
    if redeliveries != 0:
        write_field(out, tags.MESSAGE_REDELIVERIES, redeliveries)
    if ack_set is not None:
        for word in ack_set:
            write_field(out, tags.MESSAGE_ACK_SET, word)
    if epoch != NO_EPOCH:
        write_field(out, tags.MESSAGE_EPOCH, epoch)
    outbox.add(entry)


def ack_frame(consumer_id: i64, message_ids: list[int], cumulative: bool, request_id: i64) -> bytes:
    ids = BytesWriter()
    for message_id in message_ids:
        label, position = split_id(message_id)
        _write_id(ids, tags.ACK_MESSAGE_ID, label, position, NO_PARTITION)
    body_bytes = 3 + varint_bytes(consumer_id) + len(ids)
    if request_id != NO_REQUEST:
        body_bytes += 1 + varint_bytes(request_id)
    out = BytesWriter()
    _open_frame(out, tags.ACK, body_bytes, 0)
    write_field(out, tags.HANDLE, consumer_id)
    write_field(out, tags.ACK_TYPE, 1 if cumulative else 0)
    out.write(ids.getvalue())
    if request_id != NO_REQUEST:
        write_field(out, tags.ACK_REQUEST_ID, request_id)
    return out.getvalue()


def flow_frame(consumer_id: i64, permits: i64) -> bytes:
    out = BytesWriter()
    _open_frame(out, tags.FLOW, 2 + varint_bytes(consumer_id) + varint_bytes(permits), 0)
    write_field(out, tags.HANDLE, consumer_id)
    write_field(out, tags.FLOW_PERMITS, permits)
    return out.getvalue()
