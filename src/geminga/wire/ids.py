"""Message ids as clients see them.

A plain id is a ledger id and an entry id. A client that changes cluster silently drops every id at
or below its last cumulative ack, so a linked topic shows ids that can be made to rise: the ledger
id is a label (an epoch, then a tag of the topic's instance), and the entry id is the position.

In one number, an id is its label and then 63 bits of position. A plain id has the label zero.
"""

from typing import Final

from mypy_extensions import i64

from geminga.wire.entry import ENTRY_ID_BITS, ENTRY_ID_MASK, LEDGER_ID_MAX, NO_POSITION, position_of

PLAIN: Final = 0
LATEST: Final = 0x7FFF_FFFF_FFFF_FFFF  # Both halves of the id that means "the end".
POSITION_BITS: Final = 63
TAG_BITS: Final = 28
TAG_MASK: Final = (1 << TAG_BITS) - 1
EPOCH_MS: Final = 250
EPOCH_MIN: Final = 8  # So that no label looks like a ledger id.
LABEL_MAX: Final = 1 << 62  # A client's id beyond this is made up, and leaves no room to rise.


def epoch_after(epoch: int, now_ms: int) -> int:
    """The clock lets a cluster that is cut off pass the epochs that it has not heard of."""
    return max(epoch + 1, now_ms // EPOCH_MS, EPOCH_MIN)


def make_label(epoch: int, instance: int) -> int:
    return epoch << TAG_BITS | instance & TAG_MASK


def epoch_of(label: int) -> int:
    return label >> TAG_BITS


def is_label_of(label: int, instance: int) -> bool:
    return label != PLAIN and label & TAG_MASK == instance & TAG_MASK


def label_in(ledger_id: i64) -> i64:
    return ledger_id if LEDGER_ID_MAX < ledger_id < LATEST else PLAIN


def position_in(ledger_id: i64, entry_id: i64) -> i64:
    if label_in(ledger_id) == PLAIN:
        return position_of(ledger_id, entry_id)
    return entry_id if entry_id >= 0 else NO_POSITION


def join_id(label: int, position: int) -> int:
    if label == PLAIN or position == NO_POSITION:
        return position
    return label << POSITION_BITS | position


def split_id(message_id: int) -> tuple[int, int]:
    if message_id == NO_POSITION:
        return PLAIN, NO_POSITION
    return message_id >> POSITION_BITS, message_id & LATEST


def ledger_and_entry(message_id: int) -> tuple[int, int]:
    label, position = split_id(message_id)
    if position == NO_POSITION:
        return -1, -1
    if label == PLAIN:
        return position >> ENTRY_ID_BITS, position & ENTRY_ID_MASK
    return label, position
