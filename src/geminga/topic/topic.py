"""An open topic: its log, its cursors, and the trimming of what they no longer need."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from geminga.errors import GemingaError
from geminga.topic.appender import Appender
from geminga.topic.cache import RunCache
from geminga.topic.chain import Chain, Span
from geminga.topic.claim import Claim
from geminga.topic.compacted import COMPACTION_CURSOR, CompactedView
from geminga.topic.cursor import LINK_CURSOR_PREFIX, Cursor
from geminga.topic.meter import Meter
from geminga.topic.policy import TopicPolicy
from geminga.topic.progress import Progress
from geminga.topic.reader import LogReader
from geminga.topic.records import ChainLink, LedgerKind, Rest, Start
from geminga.topic.share import NOT_TRANSLATED, Removal
from geminga.topic.state import TopicState
from geminga.wire.digest import RunDigest
from geminga.wire.entry import ENTRY_ID_BITS, position_of
from geminga.wire.run import Run

log = logging.getLogger(__name__)

# Bounds what a new owner must replay. A run costs about as much as so many bytes of entries.
CHECKPOINT_BYTES = 8 << 20
RUN_COST_BYTES = 1024
SPARE_PROGRESS_BYTES_MAX = 512 << 10


class Topic:
    def __init__(self, claim: Claim, chain: Chain, cache: RunCache, policy: TopicPolicy) -> None:
        self.name = claim.name
        self.claim = claim
        self.instance = claim.record.instance
        self.cache = cache
        self.chain = chain
        self.policy = policy
        self.reader = LogReader(chain, claim, cache)
        self.compacted: CompactedView | None = None
        self.state = TopicState(claim, policy.quorums, self._failed)
        self.appender = Appender(
            claim, LedgerKind.LOG, policy.quorums, self._confirmed, self._sealed, self._failed
        )
        self.link_cursors: dict[str, Cursor] = {}  # By target cluster.
        self.reader_cursors: dict[Cursor, None] = {}  # Never saved, but trimming respects them.
        self.watchers: dict[Callable[[], None], None] = {}  # Called when there is more to read.
        self.on_failed: Callable[[GemingaError], None] = lambda _: None
        self.stored = Meter()
        self._link_names: list[bytes] = []
        self._unsaved_cost_bytes = 0
        self._doomed: deque[tuple[int, Start]] = deque()  # Out of the chain, yet to be deleted.
        self._old_views: list[int] = []
        self._maintaining = asyncio.Lock()
        self.state.on_saved = self.wake_watchers

    @classmethod
    async def open(cls, claim: Claim, cache: RunCache, policy: TopicPolicy) -> "Topic":
        links = await claim.recover(LedgerKind.LOG)
        start = await claim.start()
        topic = cls(claim, Chain(start.offset, links), cache, policy)
        try:
            await topic._restore(start)
        except BaseException:
            topic.abandon()
            raise
        return topic

    @property
    def link_backlog(self) -> int:
        return sum(cursor.backlog(self.chain.end) for cursor in self.link_cursors.values())

    @property
    def shared_clock_ms(self) -> int:
        """Much the same in every copy, so that it orders what they do while they are cut off."""
        return self.claim.runtime.wall_clock_ms() + self.state.standing.clock_lead_ms

    @property
    def earliest(self) -> int:
        """The first offset that can be read, if only through the compacted view."""
        view = self.compacted
        return min(self.chain.start, view.next_kept(0)) if view else self.chain.start

    @property
    def kept_from(self) -> int:
        """Its own entries below this position have been trimmed."""
        chain = self.chain
        first = (
            chain.position_at(chain.start) if chain.spans else self.state.progress.own_position + 1
        )
        return first if chain.start else 0

    def position_at(self, offset: int) -> int:
        if (view := self.compacted) and offset >= 0 and offset in view.index.offsets:
            return view.position_at(offset)
        return self.chain.position_at(offset)

    def offsets_of(self, positions: list[int]) -> list[int]:
        """Leaves out those that name no entry here."""
        offsets = self.chain.offsets_of(positions)
        if (view := self.compacted) and len(offsets) < len(positions):
            kept = (at for at in positions if at >= 0 and at in view.index.positions)
            offsets += [
                offset for offset in map(view.offset_from, kept) if offset < self.chain.start
            ]
        return offsets

    def offset_from(self, ledger_id: int, entry_id: int) -> int:
        """The first entry at or after a plain id, in the compacted view if it is before the log."""
        offset = self.chain.offset_from(ledger_id, entry_id)
        if self.compacted and offset == self.chain.start and ledger_id >> ENTRY_ID_BITS <= 0:
            position = position_of(ledger_id, max(entry_id, 0))
            return min(offset, self.compacted.offset_from(position))
        return offset

    def replace_view(self, view: CompactedView | None) -> None:
        if self.compacted:
            self._old_views.append(self.compacted.link.ledger_id)
        self.compacted = view

    def discard_view(self, ledger_id: int) -> None:
        self._old_views.append(ledger_id)

    def apply_policy(self, policy: TopicPolicy) -> None:
        self.policy, self.state.stirred = policy, True
        self.appender.quorums = self.state.appender.quorums = policy.quorums
        wanted = {LINK_CURSOR_PREFIX + target: target for target in policy.link_targets}
        for name, cursor in list(self.state.cursors.items()):
            if cursor.is_link and name not in wanted:
                self.remove_cursor(name)
        # One that was never saved is made again in the same place, so none is saved here.
        self.link_cursors = {
            target: self.state.cursors.setdefault(name, Cursor(name, self.chain.start))
            for name, target in wanted.items()
        }
        self._link_names = [target.encode() for target in self.link_cursors]

    def add_cursor(self, name: str, offset: int) -> Cursor:
        cursor = self.state.cursors[name] = Cursor(name, max(offset, self.earliest))
        self.state.changed(name)
        return cursor

    def remove_cursor(self, name: str) -> None:
        if share := self.state.cursors.pop(name).share:
            era = share.next_era(self.shared_clock_ms, self.instance)
            self.state.standing.record_removal(name, Removal(era, share.label))
            self.state.standing_changed()
        self.state.changed(name)
        self._drop_unpinned_view()

    def wake_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    async def maintain(self) -> None:
        """Rolls and trims ledgers. Raises `UnavailableError` if some of that must wait."""
        async with self._maintaining:
            self._roll_stale_ledgers()
            await self._trim()

    async def close(self, is_at_rest: Callable[[], bool]) -> None:
        """Stores everything and gives the topic up. The caller sets the deadline."""
        try:
            await self.appender.close()
            if self.state.saved_offset != self.chain.end or self.link_cursors:
                self.state.checkpoint()
            await self.state.saved()
            await self.state.appender.close()
            async with self._maintaining:
                await self._trim()
                if is_at_rest():
                    await self.claim.leave(self._rest())
        finally:
            self.abandon()

    def abandon(self) -> None:
        self.appender.abandon()
        self.state.abandon()

    async def _restore(self, start: Start) -> None:
        await self.state.load(start.progress)
        chain, state = self.chain, self.state
        self.compacted, self._old_views = await CompactedView.load(self.claim, self.cache)
        self._drop_unpinned_view()
        # State is ahead of the log only after a restore of older metadata. New entries will take
        # those offsets, so the correction must be durable first.
        for cursor in state.cursors.values():
            if cursor.forget_from(chain.end):
                state.changed(cursor.name)
            first = chain.start if cursor.is_link else self.earliest
            if cursor.mark < first:
                cursor.pass_range(cursor.mark, first)
            if cursor.share and cursor.share.offset > chain.end:
                cursor.share.offset = NOT_TRANSLATED
        if state.progress.offset > chain.end:
            state.progress, state.saved_offset = Progress(), 0
            state.checkpoint()
        await state.saved()
        self.apply_policy(self.policy)
        async for run, first_offset in self.reader.pieces(state.progress.offset, chain.end):
            self._account(run, first_offset)
        state.progress.offset = chain.end
        if state.has_old_ledgers:
            state.checkpoint()

    def _drop_unpinned_view(self) -> None:
        """Without its cursor the log may be trimmed past the horizon, which would leave a gap."""
        if COMPACTION_CURSOR not in self.state.cursors:
            self.replace_view(None)

    def _confirmed(self, run: Run) -> None:
        first_offset = self.chain.end
        self.chain.extend(run)
        self.state.stirred = True
        self.stored.add(self._account(run, first_offset), len(run.data) - run.start_of(0))
        if self._unsaved_cost_bytes > CHECKPOINT_BYTES:
            self._unsaved_cost_bytes = 0
            self.state.checkpoint()
        policy = self.policy
        if (
            run.last_entry + 1 >= policy.ledger_entries_max
            or run.ledger_bytes >= policy.ledger_bytes_max
        ):
            self.appender.roll()
        if self.watchers:
            self.cache.add([run])
            self.wake_watchers()

    def _account(self, run: Run, first_offset: int) -> int:
        digest = RunDigest(run, self._link_names)
        self.state.progress.add(digest, first_offset, run.count)
        self._unsaved_cost_bytes += len(run.data) + RUN_COST_BYTES
        # What does not travel is never part of a link's backlog.
        for cursor, staying in zip(self.link_cursors.values(), digest.staying, strict=True):
            if digest.leading_replicas:
                cursor.ack_range(first_offset, first_offset + digest.leading_replicas)
            if staying:
                cursor.ack([first_offset + index for index in staying])
        return digest.message_count

    def _sealed(self, link: ChainLink) -> None:
        if span := self.chain.span_of(link.ledger_id):
            span.closed_ms = link.closed_ms
            self.state.stirred = True

    def _failed(self, error: GemingaError) -> None:
        self.abandon()
        self.on_failed(error)

    def _roll_stale_ledgers(self) -> None:
        now_ms = self.claim.runtime.wall_clock_ms()
        for appender in (self.appender, self.state.appender):
            too_old = now_ms - appender.ledger_created_ms > self.policy.ledger_age_max_ms
            if appender.ledger_id is not None and (
                appender.ledger_quorums != appender.quorums or (too_old and appender.ledger_entries)
            ):
                appender.roll()
        if (
            self._releasing_early()
            and self.appender.ledger_entries
            and self._needed_from() >= self.chain.end
        ):
            self.appender.retire()

    def _needed_from(self) -> int:
        cursors = (*self.state.cursors.values(), *self.reader_cursors)
        marks = [cursor.mark for cursor in cursors]
        # Acks are named to other clusters by reading the entries that they are for.
        marks += (it.share.offset for it in cursors if it.share and it.share.offset >= 0)
        return min(marks, default=self.chain.end)

    def _is_consumed(self) -> bool:
        """Whether what the cursors have passed was read by someone, rather than never wanted."""
        return any(not cursor.is_link for cursor in self.state.cursors.values())

    def _releasing_early(self) -> bool:
        return self.claim.short_of_space and self._is_consumed()

    def _released(self) -> list[tuple[Span, int]]:
        """The closed ledgers that no cursor needs, and when each was closed."""
        needed_from = self._needed_from()
        released = []
        for span in self.chain.spans:
            if span.closed_ms is None or span.end > needed_from:
                break
            released.append((span, span.closed_ms))
        return released

    async def _trim(self) -> None:
        now_ms = self.claim.runtime.wall_clock_ms()
        released = self._released()
        released_bytes = sum(span.size_bytes for span, _ in released)
        for span, closed_ms in released:
            expired = self.policy.retention_is_over(released_bytes, closed_ms, now_ms)
            if not (expired or self._releasing_early()):
                break
            if (start := self._start_after(span)) is None:
                break
            released_bytes -= span.size_bytes
            self._doomed.append((self.chain.drop_first().ledger_id, start))
            cause = "past retention" if expired else "consumed, and disks are filling"
            log.info("%s: deleting %d entries (%s)", self.name, span.entries, cause)
        while self._doomed:
            await self.claim.delete_ledger(LedgerKind.LOG, *self._doomed[0])
            self._doomed.popleft()
        await self.state.delete_old_ledgers()
        while self._old_views:
            await self.claim.delete_ledger(LedgerKind.COMPACTED, self._old_views[0])
            del self._old_views[0]

    def _start_after(self, span: Span) -> Start | None:
        """None until what a replay of that ledger would find has been saved."""
        if span.end <= self.state.saved_offset:
            return Start(span.end)
        self.state.checkpoint()
        # A full disk takes no checkpoint, and yet only trimming can free it.
        if self.state.appender.blocked_reason:
            progress = self.state.encode_progress()
            if len(progress) <= SPARE_PROGRESS_BYTES_MAX:
                return Start(span.end, progress)
        return None

    def _rest(self) -> Rest:
        released, chain = self._released(), self.chain
        expiring = (it for it in self.state.cursors.values() if it.name != COMPACTION_CURSOR)
        oldest = max(min((it.mark for it in expiring), default=chain.end), chain.start)
        return Rest(
            self.policy.link_targets,
            released_bytes=sum(span.size_bytes for span, _ in released),
            oldest_released_ms=released[0][1] if released else None,
            consumed=self._is_consumed(),
            backlog_since_ms=chain.span_at(oldest).closed_ms if oldest < chain.end else None,
            ack_peers=self.policy.ack_peers,
            standby=self.policy.standby,
        )
