"""Real bugs, planted from outside, to show that the checks can fail.

Each is a small edit to the source of one function of the product. If that function is rewritten,
the edit no longer applies and its test says so.
"""

import inspect
import sys
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from geminga.bookie.segment_log import SegmentLog
from geminga.geo.sharing import TopicSharing
from geminga.geo.tracker import AckTracker
from geminga.geo.window import OriginWindow
from geminga.ledger.records import Quorums
from geminga.ledger.recovery import _Recovery
from geminga.ledger.writer import LedgerWriter
from geminga.repair.plan import _FragmentPlanner
from geminga.runtime.tasks import Backoff
from geminga.topic.progress import Progress
from geminga.topic.state import TopicState
from geminga.topic.topic import Topic

ONE_CLUSTER = {"clusters": ("a",), "quorums": Quorums(3, 3, 2), "bookies": 4, "topics": 1}
SMALLEST = ONE_CLUSTER | {"quorums": Quorums(1, 1, 1), "bookies": 1, "brokers": 1, "disks": "sound"}
TWO_CLUSTERS = SMALLEST | {"clusters": ("a", "b"), "sharing": "none"}


class Bug(NamedTuple):
    owner: type
    method: str
    right: str
    wrong: str
    complaint: str  # A pattern for the check that should catch it.
    faults: tuple[str, ...]  # Those that bring it out soonest.
    shape: dict = ONE_CLUSTER
    slow: bool = False  # To find, so left to `make chaos`.


BUGS = {
    "receipt_before_the_sync": Bug(
        SegmentLog,
        "commit",
        right="write(start, buffers)",
        wrong="write(start, buffers, sync=False)",
        complaint="confirmed while synced on 0",
        faults=("crash",),
    ),
    "recovery_read_without_a_fence": Bug(
        _Recovery,
        "_find",
        right="fence=True",
        wrong="fence=False",
        complaint="past the ledger's end|was closed at entry",
        faults=("contest_ledger",),
    ),
    "unknown_counted_as_absent": Bug(
        _Recovery,
        "_count_negatives",
        right="is Answer.ABSENT",
        wrong="is not Answer.FOUND",
        complaint="was closed at entry",
        faults=("contest_ledger",),
        shape=ONE_CLUSTER | {"disks": "decay"},
    ),
    "ack_before_the_ensemble_change_is_stored": Bug(
        LedgerWriter,
        "_change_ensemble",
        right="begin_change(ensemble)",
        wrong="begin_change(ensemble); self._quorum.finish_change(ensemble)",
        complaint="confirmed while synced on 1",
        faults=("crash", "slow_store", "garble_commits", "drain_bookie"),
    ),
    "collection_of_a_copy_under_repair": Bug(
        _FragmentPlanner,
        "add_steps",
        right="elif not self._lacking:",
        wrong="if not self._growing:",
        complaint="is to drop a copy|has yet to free an earlier copy",
        faults=("crash", "drain_bookie", "replace_disk"),
    ),
    "old_copy_dropped_before_the_new_one_is_whole": Bug(
        _FragmentPlanner,
        "_move",
        right="self._survey.is_whole(self._index, target)",
        wrong="target in self._survey.held",
        complaint="took over a copy",
        faults=("drain_bookie",),
    ),
    "ack_receipt_before_the_cursor_is_saved": Bug(
        TopicState,
        "saved",
        right="self._waiting.append(future)\n            self._save()",
        wrong="future.set_result(None)",
        complaint="forgot an ack",
        faults=("blackout",),
        shape=SMALLEST,
    ),
    "trimming_past_a_subscription": Bug(
        Topic,
        "_needed_from",
        right="min(",
        wrong="max(",
        complaint="was deleted before",
        faults=("lose_clients", "cut_between_regions"),
        shape=TWO_CLUSTERS | {"keeps_consumed": False, "ledger_entries_max": 4},
    ),
    "link_mark_forgotten": Bug(
        Progress,
        "add",
        right="self.link_marks[instance] = position",
        wrong="pass",
        complaint="lost or repeated a message",
        faults=("reset_connections",),
        shape=TWO_CLUSTERS,
    ),
    "ids_that_fall_after_a_failover": Bug(
        TopicSharing,
        "before_serving",
        right="label = make_label(epoch, self.topic.instance)",
        wrong="pass",
        complaint="ids fell",
        faults=("wander",),
        shape=TWO_CLUSTERS | {"sharing": "mesh"},
        slow=True,
    ),
    "acks_applied_to_what_the_acker_never_had": Bug(
        OriginWindow,
        "offsets_between",
        right="stretch.reaches(holder)",
        wrong="True",
        complaint="has skipped",
        faults=("move_consumer",),
        shape=TWO_CLUSTERS | {"sharing": "mesh"},
    ),
    "expiry_that_travels": Bug(
        AckTracker,
        "_translate",
        right="fresh.min() < cursor.passed",
        wrong="False",
        complaint="has skipped",
        faults=("expire",),
        shape=TWO_CLUSTERS | {"sharing": "mesh"},
        slow=True,
    ),
    "retry_without_a_pause": Bug(
        Backoff,
        "wait",
        right="sleep(delay_s)",
        wrong="sleep(0.0001)",
        complaint="unbounded: .* requests",
        faults=("crash",),
        shape=SMALLEST | {"ledger_entries_max": 4},
    ),
}


@contextmanager
def planted(bug):
    source = inspect.getsource(getattr(bug.owner, bug.method))
    assert source.count(bug.right) == 1, f"{bug.method} has changed: plant this bug another way"
    edited = {}
    module = vars(sys.modules[bug.owner.__module__])
    exec("if True:\n" + source.replace(bug.right, bug.wrong), module, edited)
    with patch.object(bug.owner, bug.method, edited[bug.method]):
        yield
