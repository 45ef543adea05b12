"""What a topic remembers that is neither a cursor nor to be found by replaying its log."""

from msgspec import Struct

from geminga.topic.progress import Marks
from geminga.topic.share import Removal
from geminga.wire.entry import NO_POSITION

REMOVALS_MAX = 1000


class Holdings(Struct, array_like=True, frozen=True):
    """Another copy of the topic held these replicas, all at or before a position of its own."""

    position: int
    link_marks: Marks


class Standing(Struct, tag=4, array_like=True):
    terminated: bool = False
    producer_epoch: int = 0  # Raised for each exclusive producer.
    id_epoch: int = 0  # Set when it is first linked. Its ids are never plain again.
    plain_position_max: int = NO_POSITION  # No plain id above this was ever shown.
    removals: dict[str, Removal] = {}
    holdings: dict[int, list[Holdings]] = {}  # By instance, to place its readers if it is lost.
    instance: int | None = None  # Its own, by which a restore knows whose state ledger it is in.
    clock_lead_ms: int = 0  # How far the fastest clock among its copies is ahead of ours.
    origins: dict[str, list[int]] = {}  # By cluster: the instances that its link has sent from.

    def record_removal(self, name: str, removal: Removal) -> None:
        self.removals.pop(name, None)
        self.removals[name] = removal
        if len(self.removals) > REMOVALS_MAX:
            del self.removals[next(iter(self.removals))]
