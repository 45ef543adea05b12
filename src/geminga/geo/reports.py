"""What two copies of a topic tell each other about its subscriptions and its readers."""

from typing import Annotated

from msgspec import Meta, Struct

from geminga.topic.origins import Latest
from geminga.topic.progress import Marks
from geminga.topic.share import Acked, Era, Removal
from geminga.topic.standing import Holdings
from geminga.wire.ids import EPOCH_MS, LABEL_MAX, epoch_of

ACKS_SERVICE = "acks"
PLACE_SERVICE = "place"
CLOCK_MS_MAX = epoch_of(LABEL_MAX) * EPOCH_MS


class Report(Struct):
    """Any report is true by itself: one that is lost or comes twice can only delay acks."""

    era: Era
    made_ms: int
    asked: bool
    label: int
    acked: Acked
    firsts: Marks = {}  # Its ranges say nothing of what came before these: it may lack that.
    rewound: bool = False
    latest: dict[int, Latest] = {}  # By which an origin can tell that the acks are of its entries.
    from_first: bool = False


class Exchange(Struct):
    instance: int
    reports: dict[str, Report] = {}  # By subscription.
    removals: dict[str, Removal] = {}
    holdings: Holdings | None = None
    wanted: list[str] = []  # The answer is to report these whole.
    marks: Marks = {}  # In an answer: how far it has each origin.
    clock_ms: Annotated[int, Meta(le=CLOCK_MS_MAX)] = 0


class Unplaced(Struct):
    label: int
    position: int


class Placed(Struct):
    """What comes before a position in the copy that gave it out, and which entry stands there."""

    marks: Marks
    identity: tuple[int, int] | None
