"""Tells, by their sequence ids, which of one producer's entries are stored already."""

from geminga.catalog.records import Policies
from geminga.topic.progress import Watermark
from geminga.wire.entry import EntryFacts

NEVER = 1 << 64  # Above every sequence id.
STALE_MS = 600_000  # Sequence ids older than this may be those of an earlier life.


class Deduplicator:
    def __init__(
        self, watermark: Watermark | None, policies: Policies, reconnects: bool, client: str
    ) -> None:
        self._reconnects = reconnects
        # Replicas that come later do not move it: the client counts on from what it is told now.
        self.told_id, surely_own = _stored_ids(watermark, policies)
        self._accepted_id = surely_own if reconnects else self.told_id
        # The C++ client, if it reconnects before its first receipt, resends from id zero and then
        # numbers its new messages from what it is told now, a second time.
        self._may_count_again = reconnects and "CPP" in client
        self._counts_again_from = NEVER

    def note_arrival(self, sequence_id: int | None) -> None:
        """Of each group of sends, by its first id; None for one that was refused."""
        if self._may_count_again and sequence_id == 0:
            self._counts_again_from = self.told_id + 1
        self._may_count_again = False

    def disown_stale(self, watermark: Watermark, first: EntryFacts, policies: Policies) -> None:
        """One that has moved here from elsewhere in a mesh knows nothing of an earlier life."""
        stale = first.publish_time_ms > watermark.own_time_ms + STALE_MS
        if stale and self._reconnects and policies.linked and not policies.active:
            self._accepted_id = -1

    def is_in_doubt(self, sequence_id: int) -> bool:
        """Such an id no longer shows a duplicate by itself. With the same content, it does."""
        return self._accepted_id < sequence_id <= self.told_id

    def accepts(self, facts: EntryFacts, entry: bytes) -> bool:
        """A batch with anything new in it is kept. Chunks all have their message's id."""
        facts.read(entry, 0, len(entry))
        if facts.sequence_id == self._counts_again_from <= self._accepted_id:
            self._accepted_id, self._counts_again_from = facts.sequence_id - 1, NEVER
        if facts.last_sequence_id() <= self._accepted_id:
            return False
        if not facts.more_chunks_follow:
            self._accepted_id = facts.last_sequence_id()
        return True


def _stored_ids(watermark: Watermark | None, policies: Policies) -> tuple[int, int]:
    """The last under its name, and the last that one which reconnects is sure to know of."""
    if watermark is None or not policies.deduplication:
        return -1, -1
    # Elsewhere than on a standby pair, another region may have a producer of the same name.
    own, anywhere = watermark.completed_sequence_id, watermark.sequence_id_anywhere
    return anywhere if policies.active else own, min(own, anywhere)
