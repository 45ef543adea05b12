"""Builds a topic's compacted view: of each key, the latest message, unless that deletes the key."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

from geminga.broker.sieve import Sieve
from geminga.errors import ConflictError, GemingaError, UnsupportedError
from geminga.runtime.tasks import Tasks
from geminga.topic.appender import Appender
from geminga.topic.compacted import CompactedView, Index
from geminga.topic.cursor import Cursor
from geminga.topic.records import ChainLink, LedgerKind
from geminga.topic.share import bytes_of_bits
from geminga.topic.topic import Topic
from geminga.wire.entry import position_of
from geminga.wire.run import Run

log = logging.getLogger(__name__)

WRITE_BYTES = 2 << 20
TURN_MESSAGES = 500
RETRY_S = 60.0


class _Stretch(NamedTuple):
    """Neighbouring entries of one run, and where they stand in the log."""

    run: Run
    start: int
    offsets: Sequence[int]
    positions: Sequence[int]


class Compactor:
    def __init__(self, topic: Topic, pin: Callable[[], Cursor]) -> None:
        """`pin` gives the cursor that keeps the log from the view's horizon on."""
        self.status = "NOT_RUN"
        self.last_error = ""
        self._topic = topic
        self._pin = pin
        self._retry_at = 0.0
        self._tasks = Tasks()

    @property
    def running(self) -> bool:
        return self.status == "RUNNING"

    @property
    def may_start_unasked(self) -> bool:
        return not self.running and asyncio.get_running_loop().time() >= self._retry_at

    @property
    def backlog_bytes(self) -> int:
        view = self._topic.compacted
        return self._topic.chain.bytes_from(view.horizon if view else 0)

    def start(self) -> None:
        if not self._topic.name.persistent:
            raise UnsupportedError("A non-persistent topic keeps nothing to compact")
        if self.running:
            raise ConflictError("Compaction already in progress")
        cursor = self._pin()
        self.status, self.last_error = "RUNNING", ""
        self._tasks.spawn(self._run(cursor))

    def stop(self) -> None:
        self._tasks.cancel()
        if self.running:
            self.status = "NOT_RUN"

    async def _run(self, cursor: Cursor) -> None:
        topic = self._topic
        try:
            await topic.state.saved()
            horizon = topic.chain.end
            if topic.compacted is None or topic.compacted.horizon < horizon:
                topic.replace_view(await self._write(horizon, await self._sift(horizon)))
        except GemingaError as error:
            log.warning("cannot compact %s: %s", topic.name, error)
            self.status, self.last_error = "ERROR", str(error)
            self._retry_at = asyncio.get_running_loop().time() + RETRY_S
        else:
            cursor.ack_below(horizon)
            topic.state.changed(cursor.name)
            self.status = "SUCCESS"

    async def _sift(self, horizon: int) -> Sieve:
        sieve, unyielded = Sieve(self._topic.compacted), 0
        async for run, start, offsets, _ in self._stretches(horizon):
            for at, offset in enumerate(offsets, start):
                unyielded += sieve.add(offset, run, at)
                if unyielded > TURN_MESSAGES:
                    unyielded = 0
                    await asyncio.sleep(0)
        return sieve

    async def _write(self, horizon: int, sieve: Sieve) -> CompactedView:
        topic, index = self._topic, Index(horizon)
        output = _Output(topic)
        try:
            async for run, start, offsets, positions in self._stretches(horizon):
                kept = [at for at, offset in enumerate(offsets) if offset in sieve.kept]
                index.offsets.update([offsets[at] for at in kept])
                index.positions.update([positions[at] for at in kept])
                for at in kept:
                    if bits := sieve.partial.get(offsets[at]):
                        index.partial[offsets[at]] = bytes_of_bits(bits)
                await output.add([run.entry(start + at) for at in kept])
            await output.add(index.entries())
            return CompactedView(await output.finish(), index, topic.claim, topic.cache)
        except BaseException:
            output.discard()
            raise

    async def _stretches(self, horizon: int) -> AsyncIterator[_Stretch]:
        """The present view, and then the log."""
        topic, view = self._topic, self._topic.compacted
        if view:
            async for run, first in view.reader.pieces(0, len(view.index.offsets)):
                yield _Stretch(run, 0, *view.places(first, first + run.count))
        begin = view.horizon if view else 0
        async for run, first in topic.reader.pieces(begin, horizon):
            start, stop = max(begin - first, 0), min(horizon - first, run.count)
            position = position_of(run.ledger_id, run.first_entry)
            offsets = range(first + start, first + stop)
            yield _Stretch(run, start, offsets, range(position + start, position + stop))


class _Output:
    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._entries: list[bytes] = []
        self._size_bytes = 0
        self._sealed: list[ChainLink] = []
        self._written: asyncio.Future[GemingaError | None] | None = None
        self._failure: GemingaError | None = None
        self._appender = Appender(
            topic.claim,
            LedgerKind.COMPACTED,
            topic.policy.quorums,
            lambda _: None,
            self._sealed.append,
            self._wake,
        )

    async def add(self, entries: list[bytes]) -> None:
        self._entries += entries
        self._size_bytes += sum(map(len, entries))
        if self._size_bytes > WRITE_BYTES:
            await self._flush()

    async def finish(self) -> ChainLink:
        await self._flush()
        await self._appender.close()
        return self._sealed[0]

    def discard(self) -> None:
        self._appender.abandon()
        if (ledger_id := self._appender.ledger_id) is not None:
            self._topic.discard_view(ledger_id)

    async def _flush(self) -> None:
        entries, self._entries, self._size_bytes = self._entries, [], 0
        if self._failure is None:
            self._written = written = asyncio.get_running_loop().create_future()
            self._appender.append(entries, lambda _: self._wake(None))
            await written
        if self._failure:
            raise self._failure

    def _wake(self, failure: GemingaError | None) -> None:
        self._failure = failure
        if self._written and not self._written.done():
            self._written.set_result(failure)
