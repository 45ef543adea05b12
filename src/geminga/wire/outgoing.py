"""Frames stored runs for those who read them: consumers, and links to other clusters."""

from collections.abc import Sequence
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from geminga.wire.buffers import Outbox, Piece, part_of
from geminga.wire.encoder import write_message, write_send
from geminga.wire.entry import (
    METADATA_START,
    NO_POSITION,
    ORIGIN_INSTANCE_TAG,
    ORIGIN_POSITION_TAG,
    REPLICATED_FROM_TAG,
    SCHEMA_VERSION_TAG,
    EntryFacts,
    build_entry,
    entry_head,
    position_of,
)
from geminga.wire.fields import write_field
from geminga.wire.ids import PLAIN
from geminga.wire.run import Run, build_run

NO_ROUTING: Final = -1
SHARED_SEND_BYTES_MAX: Final = 8 << 10  # Within the padding that every broker allows a frame.
ENTRY_OVERHEAD_BYTES: Final = METADATA_START + 4  # With its place in a run's table.


class MessageFramer:
    """Gathers MESSAGE frames for one consumer, and counts down its permits."""

    def __init__(self, consumer_id: i64, partition: i64, epoch: i64) -> None:
        self._consumer_id = consumer_id
        self._partition = partition
        self._facts = EntryFacts()
        self.out = Outbox()
        self.epoch = epoch
        self.label: i64 = PLAIN
        # A client knows the entry that it asked to start at only by the id that it gave.
        self.start_position: i64 = NO_POSITION
        self.start_shown: tuple[i64, i64] = (PLAIN, NO_POSITION)
        # Permits count messages. An entry goes whenever one is left, or a small queue would hang.
        self.permits: i64 = 0
        self.messages_framed: i64 = 0

    def add_entries(self, run: Run, first: i64, offsets: Sequence[int], now_ms: i64) -> i64:
        """Frames entries while permits last, and returns how many. The run starts at `first`.

        Given the time, it also stops at a chunk or an entry that is not due, which need routing.
        """
        facts = self._facts
        framed: i64 = 0
        for offset in offsets:
            index = i64(offset) - first
            facts.read_stored(run, index)
            if self.permits <= 0 or (
                now_ms != NO_ROUTING
                and (facts.deliver_at_ms > now_ms or facts.chunked_uuid is not None)
            ):
                break
            position = position_of(run.ledger_id, run.first_entry + index)
            entry = part_of(run.data, run.start_of(index), run.start_of(index + 1))
            self.add_entry(entry, position, facts.message_count, 0, None)
            framed += 1
        return framed

    def add_entry(
        self,
        entry: Piece,
        position: i64,
        messages: i64,
        redeliveries: i64,
        ack_set: list[int] | None,
    ) -> None:
        label = self.label
        if position == self.start_position:
            label, position = self.start_shown
        write_message(
            self.out,
            self._consumer_id,
            label,
            position,
            self._partition,
            self.epoch,
            redeliveries,
            ack_set,
            entry,
        )
        self.permits -= messages
        self.messages_framed += messages


def _write_rename(metadata: BytesWriter, facts: EntryFacts, renames: dict[bytes, bytes]) -> None:
    """Of a field that stands twice, every reader takes the last."""
    if name := renames.get(facts.schema_version() or b""):
        write_field(metadata, SCHEMA_VERSION_TAG, len(name))
        metadata.write(name)


def with_schema_renamed(replica: bytes, renames: dict[bytes, bytes]) -> bytes:
    facts, metadata = EntryFacts(), BytesWriter()
    facts.read(replica, 0, len(replica))
    metadata.write(replica[METADATA_START : facts.metadata_end])
    _write_rename(metadata, facts, renames)
    return build_entry(metadata.getvalue(), replica[facts.metadata_end :])


class LinkFramer:
    """Gathers SEND frames for one link, each stamped with its origin and its predecessor."""

    def __init__(
        self, producer_id: i64, source: str, target: str, instance: i64, mark: i64
    ) -> None:
        self._producer_id = producer_id
        self._target = target.encode()
        self._facts = EntryFacts()
        stamp = BytesWriter()
        write_field(stamp, REPLICATED_FROM_TAG, len(source.encode()))
        stamp.write(source.encode())
        write_field(stamp, ORIGIN_INSTANCE_TAG, instance)
        self._stamp = stamp.getvalue()
        self._out = Outbox()
        self._small: list[bytes] = []  # To share a SEND.
        self._small_bytes: i64 = 0
        self._before_small: i64 = NO_POSITION
        self.last_position = mark
        self.entries_framed: i64 = 0
        self.renames: dict[bytes, bytes] = {}  # Of schema versions.

    def frames(self, run: Run, start: i64, stop: i64) -> list[Piece]:
        """Leaves out the entries that are not for this link's target."""
        facts = self._facts
        for index in range(start, stop):
            facts.read_stored(run, index)
            if not facts.travels_to(self._target):
                continue
            position = position_of(run.ledger_id, run.first_entry + index)
            # Fields are appended to the metadata's bytes, so the producer's own stay as they were.
            metadata = BytesWriter()
            metadata.write(run.data[run.start_of(index) + METADATA_START : facts.metadata_end])
            metadata.write(self._stamp)
            write_field(metadata, ORIGIN_POSITION_TAG, position)
            if self.renames:
                _write_rename(metadata, facts, self.renames)
            self._add(metadata.getvalue(), run.data, facts.metadata_end, run.start_of(index + 1))
            self.last_position = position
            self.entries_framed += 1
        self._send_small()
        return self._out.take()

    def _add(self, metadata: bytes, data: bytes, payload_start: i64, end: i64) -> None:
        size_bytes = ENTRY_OVERHEAD_BYTES + len(metadata) + end - payload_start
        if self._small_bytes + size_bytes > SHARED_SEND_BYTES_MAX:
            self._send_small()
        if size_bytes > SHARED_SEND_BYTES_MAX:
            payload = part_of(data, payload_start, end)
            head = entry_head(metadata, payload)
            write_send(self._out, self._producer_id, 0, self.last_position, head, payload)
        else:
            if not self._small:
                self._before_small = self.last_position
            self._small.append(build_entry(metadata, data[payload_start:end]))
            self._small_bytes += size_bytes

    def _send_small(self) -> None:
        if self._small:
            data = build_run(0, 0, 0, 0, self._small).data
            write_send(self._out, self._producer_id, 0, self._before_small, data, holds_run=True)
            self._small, self._small_bytes = [], 0
