"""What bookies and their clients say to each other.

A connection opens with `Hello`, answered by `Status`, or by a `Refusal` and a close. Each later
request gets one reply, in any order. Fields travel by position: add new ones last, with defaults.
"""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

PROTOCOL_VERSION = 2

STOPPING = "stopping"  # The one reason to be read-only under which writes are still taken.

NO_LEDGER = -1
NO_ENTRY = -1
LAST_POSSIBLE_ENTRY = (1 << 62) - 1

LedgerId = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
EntryId = Annotated[int, Meta(ge=NO_ENTRY, le=LAST_POSSIBLE_ENTRY)]
Span = tuple[int, int]  # A first and a last entry.


class Message(Struct, array_like=True, gc=False):
    pass


class Hello(Message, tag=1):
    version: int
    cluster_instance: int
    incarnation: int  # Of the bookie that the caller means to reach.
    proof: bytes = b""  # That the caller knows the cluster's secret.


class Add(Message, tag=2):
    runs: list[bytes]
    recovery: bool  # Passes through a fence, and may use the disk's reserve.


class Read(Message, tag=3):
    ledger_id: LedgerId
    first_entry: EntryId
    last_entry: EntryId
    max_bytes: int
    fence: bool


class AskTail(Message, tag=4):
    ledger_id: LedgerId
    fence: bool
    last_confirmed: EntryId = NO_ENTRY  # News from the writer.


class ListHoldings(Message, tag=5):
    after_ledger: Annotated[int, Meta(ge=NO_LEDGER, le=(1 << 63) - 1)]


class AskHoldings(Message, tag=6):
    ledger_ids: list[LedgerId]


class Wanted(Message):
    ledger_id: LedgerId
    first_entry: EntryId
    last_entry: EntryId
    sources: list[tuple[str, int]]  # Names and incarnations.


class Pull(Message, tag=7):
    wanted: list[Wanted]
    max_bytes: int


class AskStatus(Message, tag=8):
    pass


class ClearUnknown(Message, tag=9):
    through_ledger: int


class StartScrub(Message, tag=10):
    pass


class RefusalKind(IntEnum):
    UNAVAILABLE = 0
    FENCED = 1
    DIFFERENT_BYTES = 2
    WRONG_BOOKIE = 3
    READ_ONLY = 4
    DISK_FULL = 5
    INVALID = 6


class Refusal(Message, tag=64):
    kind: RefusalKind
    reason: str


class Added(Message, tag=65):
    """The runs are synced, except those refused, which are named by their place in the `Add`."""

    refusals: dict[int, Refusal]


class Answer(IntEnum):
    FOUND = 0
    ABSENT = 1  # This bookie never acknowledged the entry, or was ordered to drop it.
    DOUBTFUL = 2  # It was in a bad last commit: absent only if no member at all has it.
    UNKNOWN = 3  # It is, or may be, among what was damaged. Never a negative.


class Found(Message, tag=66):
    answer: Answer
    runs: list[bytes]
    next_held: int | None = None  # With no runs: the next entry that can be read here.


class Tail(Message, tag=67):
    last_confirmed: int  # The highest that the writer has told this bookie.
    last_entry: int  # The highest held, readable or not.
    fenced: bool


class Holding(Message):
    ledger_id: int
    held: list[Span]  # Synced and, as far as is known, readable. Sorted; no two touch.
    damaged: list[Span]  # Doubtful entries too.
    last_confirmed: int
    fenced: bool
    size_bytes: int  # Approximate once part of the ledger has been dropped or replaced.


class Holdings(Message, tag=68):
    ledgers: list[Holding]
    more: bool


class Progress(Message):
    """All that was wanted below `next_entry` is synced on the target, except what is `missing`."""

    next_entry: int
    missing: list[Span]
    problem: str  # Why, if something is missing.


class Pulled(Message, tag=69):
    progress: list[Progress]  # In the order of the request.
    copied_bytes: int
    copied_entries: int


class Status(Message, tag=70):
    free_bytes: int = 0
    total_bytes: int = 0
    short_of_space: bool = False
    read_only_reason: str = ""  # Empty while it takes writes; begins "disk full" if that is why.
    highest_ledger_id: int = NO_LEDGER
    damaged_entries: int = 0  # Its holdings say which.
    damage_reports: int = 0
    # After damage that it cannot attribute, ledgers up to this one are fenced, and entries of
    # theirs that it lacks are unknown, not absent.
    unknown_through_ledger: int = NO_LEDGER
    ledger_count: int = 0
    stored_bytes: int = 0


Request = (
    Hello
    | Add
    | Read
    | AskTail
    | ListHoldings
    | AskHoldings
    | Pull
    | AskStatus
    | ClearUnknown
    | StartScrub
)
Reply = Refusal | Added | Found | Tail | Holdings | Pulled | Status
