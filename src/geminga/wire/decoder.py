"""Turns the bytes of a client connection into events.

A frame is its size (u32), its command's size (u32), the command, and for SEND and MESSAGE an entry.
"""

from typing import Final

from mypy_extensions import i64

from geminga.errors import ProtocolError
from geminga.wire import tags
from geminga.wire.buffers import Piece, checksum_of, part_of
from geminga.wire.entry import (
    CHECKED_START,
    NO_POSITION,
    EntryFacts,
    with_checksum,
)
from geminga.wire.events import (
    NO_REQUEST,
    Acks,
    Event,
    Flow,
    Message,
    RawCommand,
    Receipts,
    RefusedSend,
    Sends,
)
from geminga.wire.fields import SIZED, FieldReader, read_size
from geminga.wire.ids import PLAIN, join_id, label_in, position_in

# Clients accept frames this much larger than the largest message.
FRAME_PADDING_BYTES: Final = 10 * 1024
# The part of that padding which producers leave free for a link's fields and a MESSAGE command.
_RESERVED_BYTES: Final = 1024


class FrameDecoder:
    def __init__(self, message_bytes_max: i64) -> None:
        self.message_bytes_max = message_bytes_max
        self._reader = FieldReader()
        self._facts = EntryFacts(arriving=True)
        self._pieces: list[Piece] = []  # Of a frame that is not whole yet.
        self._missing_bytes: i64 = 0
        self._events: list[Event] = []
        self._ack_set: list[int] = []
        self._label: i64 = PLAIN

    def feed(self, data: bytes) -> list[Event]:
        """After a `ProtocolError` the stream cannot be resumed."""
        available: i64 = len(data)
        start: i64 = 0
        while self._pieces and start < available:
            end = min(start + self._missing_bytes, available)
            self._pieces.append(part_of(data, start, end))
            self._missing_bytes -= end - start
            start = end
            if self._missing_bytes == 0:
                pieces, self._pieces = self._pieces, []
                self._frames(b"".join(pieces), 0)
        self._frames(data, start)
        events, self._events = self._events, []
        return events

    def _frames(self, data: bytes, start: i64) -> None:
        available: i64 = len(data)
        while start < available:
            end = start + 4
            if end <= available:
                end += self._frame_size(data, start)
            if end > available:
                self._pieces.append(part_of(data, start, available))
                self._missing_bytes = end - available
                break
            self._frame(data, start + 4, end)
            start = end

    def _frame_size(self, data: bytes, start: i64) -> i64:
        size = read_size(data, start)
        limit = self.message_bytes_max + FRAME_PADDING_BYTES
        if size > limit:
            raise ProtocolError(f"a frame of {size} bytes is over the limit of {limit}")
        if size < 4:
            raise ProtocolError("a frame is too short to hold a command")
        return size

    def _frame(self, data: bytes, start: i64, end: i64) -> None:
        command_end = start + 4 + read_size(data, start)
        if command_end > end:
            raise ProtocolError("a command is longer than its frame")
        kind = self._open_command(data, start + 4, command_end)
        if kind == tags.SEND:
            self._send(data, command_end, end)
        elif kind == tags.ACK:
            self._ack()
        elif kind == tags.FLOW:
            self._flow()
        elif kind == tags.SEND_RECEIPT:
            self._receipt()
        elif kind == tags.MESSAGE:
            self._message(data[command_end:end])
        else:
            self._events.append(RawCommand(data[start + 4 : command_end]))

    def _open_command(self, data: bytes, start: i64, end: i64) -> i64:
        """Returns the command's type, and leaves the reader on its body."""
        reader = self._reader
        reader.open(data, start, end)
        kind: i64 = 0
        body_kind: i64 = 0
        body_start: i64 = 0
        body_end: i64 = 0
        while reader.position < end:
            tag = reader.varint()
            if tag == tags.TYPE:
                kind = reader.varint()
            elif tag & 7 == SIZED and tags.SEND <= tag >> 3 <= tags.FLOW:
                body_kind = tag >> 3
                body_end = reader.sized_end()
                body_start = reader.position
                reader.position = body_end
            else:
                reader.skip(tag)
        if tags.SEND <= kind <= tags.FLOW and body_kind != kind:
            raise ProtocolError(f"a command of type {kind} has no body")
        reader.open(data, body_start, body_end)
        return kind

    def _last_event(self) -> Event | None:
        return self._events[-1] if self._events else None

    def _send(self, data: bytes, start: i64, end: i64) -> None:
        reader = self._reader
        producer_id: i64 = 0
        sequence_id: i64 = 0
        highest_sequence_id: i64 = 0
        previous_position: i64 = NO_POSITION
        transaction: i64 = 0
        holds_several = False
        required_seen: i64 = 0
        while reader.position < reader.end:
            tag = reader.varint()
            if tag == tags.HANDLE:
                producer_id = reader.varint()
                required_seen |= 1
            elif tag == tags.SEQUENCE_ID:
                sequence_id = reader.varint()
                required_seen |= 2
            elif tag == tags.SEND_HIGHEST_SEQUENCE_ID:
                highest_sequence_id = reader.varint()
            elif tag == tags.SEND_PREVIOUS_POSITION:
                previous_position = reader.varint()
            elif tag == tags.SEND_HOLDS_SEVERAL:
                holds_several = reader.varint() != 0
            elif tag == tags.SEND_TRANSACTION_LOW or tag == tags.SEND_TRANSACTION_HIGH:
                transaction |= reader.varint()
            else:
                reader.skip(tag)
        if required_seen != 3:
            raise ProtocolError("a SEND lacks its producer id or sequence id")

        if end - start >= CHECKED_START and data[start] == 0x0E and data[start + 1] == 0x01:
            checksum = checksum_of(part_of(data, start + CHECKED_START, end))
            if read_size(data, start + 2) != checksum:
                reason = "The message does not match its checksum"
                self._events.append(RefusedSend(producer_id, sequence_id, reason, True))
                return
            if holds_several:
                self._send_several(producer_id, previous_position, data, start + CHECKED_START, end)
                return
            entry = data[start:end]
        else:
            entry = with_checksum(data[start:end])  # Go consumers insist on one.
        self._facts.read(entry, 0, len(entry))
        refusal = self._refusal(len(entry), transaction != 0)
        if refusal is not None:
            self._events.append(RefusedSend(producer_id, sequence_id, refusal, False))
            return
        sends = self._sends_to_extend(producer_id, previous_position)
        self._extend(sends, entry, sequence_id, highest_sequence_id)

    def _send_several(
        self, producer_id: i64, previous_position: i64, data: bytes, start: i64, end: i64
    ) -> None:
        """The checksum of them all stands for their own."""
        facts = self._facts
        while start < end:
            if start + 4 > end or start + 4 + read_size(data, start) > end:
                raise ProtocolError("an entry is longer than the SEND that holds it")
            entry = data[start + 4 : start + 4 + read_size(data, start)]
            start += 4 + len(entry)
            facts.read(entry, 0, len(entry))
            if facts.origin_instance == 0:
                raise ProtocolError("only a link may send several entries as one")
            self._extend(self._sends_to_extend(producer_id, previous_position), entry, 0, 0)
            previous_position = facts.origin_position

    def _extend(self, sends: Sends, entry: bytes, sequence_id: i64, highest: i64) -> None:
        sends.entries.append(entry)
        sends.size_bytes += len(entry)
        sends.sequence_ids.append(sequence_id)
        sends.highest_sequence_ids.append(highest)
        if sends.origin_instance != 0:
            sends.origin_positions.append(self._facts.origin_position)

    def _refusal(self, entry_bytes: i64, in_transaction: bool) -> str | None:
        if in_transaction:
            return "Transactions are not supported"
        limit = self.message_bytes_max + FRAME_PADDING_BYTES - _RESERVED_BYTES
        if entry_bytes > limit and self._facts.origin_instance == 0:
            return f"The message is over maxMessageSize ({self.message_bytes_max} bytes)"
        return None

    def _sends_to_extend(self, producer_id: i64, previous_position: i64) -> Sends:
        instance = self._facts.origin_instance
        if instance != 0 and self._facts.origin_position <= previous_position:
            raise ProtocolError("a link's positions do not rise")
        last = self._last_event()
        if (
            isinstance(last, Sends)
            and last.producer_id == producer_id
            and last.origin_instance == instance
            and last.are_replicas == self._facts.is_replica
            and (instance == 0 or last.origin_positions[-1] == previous_position)
        ):
            return last
        sends = Sends(producer_id)
        sends.origin_instance = instance
        sends.are_replicas = self._facts.is_replica
        sends.previous_position = previous_position
        self._events.append(sends)
        return sends

    def _message_id(self) -> i64:
        """Returns the position, sets `_label`, and adds any ack set to `_ack_set`."""
        reader = self._reader
        outer_end = reader.enter()
        ledger_id: i64 = -1
        entry_id: i64 = -1
        while reader.position < reader.end:
            tag = reader.varint()
            if tag == tags.ID_LEDGER:
                ledger_id = reader.varint()
            elif tag == tags.ID_ENTRY:
                entry_id = reader.varint()
            elif tag == tags.ID_ACK_SET:
                self._ack_set.append(reader.varint())
            elif tag == tags.ID_ACK_SET_PACKED:
                id_end = reader.enter()
                while reader.position < reader.end:
                    self._ack_set.append(reader.varint())
                reader.end = id_end
            else:
                reader.skip(tag)
        reader.end = outer_end
        self._label = label_in(ledger_id)
        return position_in(ledger_id, entry_id)

    def _take_ack_set(self) -> list[int]:
        ack_set, self._ack_set = self._ack_set, []
        return ack_set

    def _ack(self) -> None:
        reader = self._reader
        acks = Acks()
        earlier: list[Acks] | None = None  # Those of its ids that have other labels.
        required_seen: i64 = 0
        while reader.position < reader.end:
            tag = reader.varint()
            if tag == tags.HANDLE:
                acks.consumer_id = reader.varint()
                required_seen |= 1
            elif tag == tags.ACK_TYPE:
                acks.cumulative = reader.varint() == 1
                required_seen |= 2
            elif tag == tags.ACK_MESSAGE_ID:
                position = self._message_id()
                if self._label != acks.label and (acks.positions or acks.partial):
                    earlier = earlier or []
                    earlier.append(_take_ids(acks))
                acks.label = self._label
                if self._ack_set:
                    acks.partial.append((position, self._take_ack_set()))
                else:
                    acks.positions.append(position)
            elif tag == tags.ACK_REQUEST_ID:
                acks.request_id = reader.varint()
            else:
                reader.skip(tag)
        if required_seen != 3:
            raise ProtocolError("an ACK lacks its consumer id or type")
        if earlier is not None:
            for part in earlier:
                part.consumer_id, part.cumulative = acks.consumer_id, acks.cumulative
                self._add_acks(part)
        self._add_acks(acks)

    def _add_acks(self, acks: Acks) -> None:
        last = self._last_event()
        if (
            isinstance(last, Acks)
            and last.consumer_id == acks.consumer_id
            and last.cumulative == acks.cumulative
            and last.label == acks.label
            and last.request_id == NO_REQUEST
        ):
            last.positions.extend(acks.positions)
            last.partial.extend(acks.partial)
            last.request_id = acks.request_id
        else:
            self._events.append(acks)

    def _flow(self) -> None:
        reader = self._reader
        flow = Flow(0, 0)
        required_seen: i64 = 0
        while reader.position < reader.end:
            tag = reader.varint()
            if tag == tags.HANDLE:
                flow.consumer_id = reader.varint()
                required_seen |= 1
            elif tag == tags.FLOW_PERMITS:
                flow.permits = reader.varint() & 0xFFFFFFFF
                required_seen |= 2
            else:
                reader.skip(tag)
        if required_seen != 3:
            raise ProtocolError("a FLOW lacks its consumer id or permits")
        self._events.append(flow)

    def _receipt(self) -> None:
        reader = self._reader
        producer_id: i64 = 0
        sequence_id: i64 = 0
        position: i64 = NO_POSITION
        while reader.position < reader.end:
            tag = reader.varint()
            if tag == tags.HANDLE:
                producer_id = reader.varint()
            elif tag == tags.SEQUENCE_ID:
                sequence_id = reader.varint()
            elif tag == tags.RECEIPT_MESSAGE_ID:
                position = self._message_id()
            else:
                reader.skip(tag)
        receipts = self._last_event()
        if not isinstance(receipts, Receipts) or receipts.producer_id != producer_id:
            receipts = Receipts(producer_id)
            self._events.append(receipts)
        receipts.sequence_ids.append(sequence_id)
        receipts.positions.append(join_id(self._label, position))

    def _message(self, entry: bytes) -> None:
        reader = self._reader
        consumer_id: i64 = 0
        position: i64 = NO_POSITION
        redeliveries: i64 = 0
        while reader.position < reader.end:
            tag = reader.varint()
            if tag == tags.HANDLE:
                consumer_id = reader.varint()
            elif tag == tags.MESSAGE_ID:
                position = self._message_id()
            elif tag == tags.MESSAGE_REDELIVERIES:
                redeliveries = reader.varint()
            elif tag == tags.MESSAGE_ACK_SET:
                self._ack_set.append(reader.varint())
            else:
                reader.skip(tag)
        message_id, ack_set = join_id(self._label, position), self._take_ack_set()
        self._events.append(Message(consumer_id, message_id, redeliveries, ack_set, entry))


def _take_ids(acks: Acks) -> Acks:
    taken = Acks()
    taken.label, taken.positions, taken.partial = acks.label, acks.positions, acks.partial
    acks.positions, acks.partial = [], []
    return taken
