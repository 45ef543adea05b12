"""What the metadata store holds about ledgers. Records are immutable: `replace` makes new ones."""

from enum import Enum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from geminga.bookie.identity import BookieId
from geminga.errors import InvalidError
from geminga.wire.bookie_messages import LAST_POSSIBLE_ENTRY as LAST_POSSIBLE_ENTRY
from geminga.wire.bookie_messages import NO_ENTRY as NO_ENTRY

LEDGERS_PREFIX = "ledgers/"
DRAINS_PREFIX = "drains/"  # Then a bookie's name.
RACKS_PREFIX = "racks/"  # Likewise.

LAST_POSSIBLE_LEDGER = (1 << 63) - 1
WRITE_QUORUM_MAX = 16

Ensemble = tuple[BookieId, ...]


def ledger_key(ledger_id: int) -> str:
    """Padded, so that key order is id order."""
    return f"{LEDGERS_PREFIX}{ledger_id:019d}"


def ledger_id_of(key: str) -> int:
    return int(key.removeprefix(LEDGERS_PREFIX))


class Quorums(Struct, frozen=True):
    """BookKeeper's E, W and A. Nothing is striped, so an ensemble has W members whatever E is."""

    ensemble: int
    write: int
    ack: int

    def __post_init__(self) -> None:
        if not self.ensemble >= self.write >= self.ack >= 1:
            raise InvalidError(
                f"quorums {self} are impossible: choose ensemble >= write quorum >= ack quorum >= 1"
            )
        if self.write > WRITE_QUORUM_MAX:
            raise InvalidError(f"quorums {self}: choose a write quorum up to {WRITE_QUORUM_MAX}")

    def __str__(self) -> str:
        return f"{self.ensemble}/{self.write}/{self.ack}"

    @property
    def blocking(self) -> int:
        """So many members overlap every ack quorum."""
        return self.write - self.ack + 1


class LedgerState(Enum):
    OPEN = "OPEN"
    IN_RECOVERY = "IN_RECOVERY"
    CLOSED = "CLOSED"


class Fragment(Struct, frozen=True):
    """Entries from `first_entry` up to the next fragment. It starts where a run starts."""

    first_entry: int
    ensemble: Ensemble
    bytes_before: int = 0  # Lets recovery close a ledger without reading any earlier fragment.


class RepairTarget(Struct, frozen=True):
    """A copy of one fragment being made on `target`, which is to take the place of `source`."""

    first_entry: int
    source: BookieId
    target: BookieId


class Loss(Struct, frozen=True, order=True):
    """Entries that an operator has given up. Readers skip them, and repair leaves them alone."""

    first_entry: int
    last_entry: int


class LedgerMetadata(Struct, frozen=True, omit_defaults=True):
    """While it is not closed, only the writer or a recovery may change the last fragment.

    Anyone may change the rest by compare-and-swap, except where fragments start.
    """

    ledger_id: int
    quorums: Quorums
    state: LedgerState
    fragments: Annotated[tuple[Fragment, ...], Meta(min_length=1)]
    owner: str = ""  # For messages: the topic.
    custom: dict[str, bytes] = {}
    created_ms: int = 0
    last_entry: int = NO_ENTRY  # This and the length are set by the close.
    length_bytes: int = 0
    repairs: tuple[RepairTarget, ...] = ()
    losses: tuple[Loss, ...] = ()
    former: Ensemble = ()  # Left while being written or copied to: they may hold any run.

    @property
    def closed(self) -> bool:
        return self.state is LedgerState.CLOSED

    @property
    def title(self) -> str:
        return f"ledger {self.ledger_id}" + (f" of {self.owner}" if self.owner else "")

    def fragment_index(self, entry: int) -> int:
        return sum(fragment.first_entry <= entry for fragment in self.fragments[1:])

    def fragment_end(self, index: int) -> int | None:
        """Its last entry, one below its first if it is empty, or None while it may still grow."""
        if index + 1 < len(self.fragments):
            return self.fragments[index + 1].first_entry - 1
        return self.last_entry if self.closed else None

    def members(self) -> list[BookieId]:
        return sorted({bookie for fragment in self.fragments for bookie in fragment.ensemble})

    def holders(self) -> list[BookieId]:
        """Every bookie that may hold some of it and has not been told to drop that."""
        return sorted({*self.members(), *self.former, *(repair.target for repair in self.repairs)})

    def with_swap(self, index: int, source: BookieId, target: BookieId) -> "LedgerMetadata":
        fragments = list(self.fragments)
        ensemble = swapped(fragments[index].ensemble, source, target)
        fragments[index] = replace(fragments[index], ensemble=ensemble)
        return replace(self, fragments=tuple(fragments))

    def with_last_fragment(self, fragment: Fragment) -> "LedgerMetadata":
        """Adds the fragment, in place of the last one if that leaves the last one empty."""
        earlier = [kept for kept in self.fragments if kept.first_entry < fragment.first_entry]
        left = {*self.fragments[-1].ensemble} - {*fragment.ensemble}
        return replace(
            self, fragments=(*earlier, fragment), former=tuple(sorted({*self.former, *left}))
        )

    def closed_at(self, last_entry: int, length_bytes: int) -> "LedgerMetadata":
        return replace(
            self, state=LedgerState.CLOSED, last_entry=last_entry, length_bytes=length_bytes
        )


class AssignedRack(Struct, frozen=True, omit_defaults=True):
    """Set by an operator, it wins over the rack that a bookie was started with."""

    rack: str
    hostname: str | None = None  # This and the group are labels, for Pulsar's tools.
    group: str = "default"


class Drain(Struct, frozen=True):
    """Writers leave the bookie that this names, and nothing new is placed on it."""

    until_ms: int | None  # None while it is being decommissioned.
    incarnations: tuple[int, ...] = ()  # Only these disks of that name; empty means any.
    retired: bool = False  # It has been emptied, and is not even a last resort.

    def covers(self, bookie: BookieId, now_ms: int) -> bool:
        in_force = self.until_ms is None or self.until_ms > now_ms
        return in_force and (not self.incarnations or bookie.incarnation in self.incarnations)


def swapped(ensemble: Ensemble, source: BookieId, target: BookieId) -> Ensemble:
    return tuple(target if member == source else member for member in ensemble)
