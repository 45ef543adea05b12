"""Frames stored runs for a consumer."""

from collections.abc import Sequence
from typing import Final

from mypy_extensions import i64

from geminga.wire.buffers import Outbox, Piece, part_of
from geminga.wire.encoder import write_message
from geminga.wire.entry import NO_POSITION, EntryFacts, position_of
from geminga.wire.ids import PLAIN
from geminga.wire.run import Run

NO_ROUTING: Final = -1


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
