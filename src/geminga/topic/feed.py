"""Gives one cursor's reader the runs that it asks for, without ever making it wait."""

import logging
from collections.abc import Callable

from geminga.errors import GemingaError
from geminga.runtime.tasks import Backoff, Tasks
from geminga.topic.compacted import CompactedView
from geminga.topic.cursor import Cursor
from geminga.topic.reader import Gap, LogReader, Piece
from geminga.topic.topic import Topic

log = logging.getLogger(__name__)

READ_BYTES_MIN = 512 << 10
READ_BYTES_MAX = 4 << 20


class Feed:
    """`wake` is called when the topic grows, and when a read from the bookies has ended."""

    def __init__(self, topic: Topic, cursor: Cursor, wake: Callable[[], None]) -> None:
        self.stall_reason: str | None = None
        self._topic = topic
        self._cursor = cursor
        self._wake = wake
        self._reading = False
        self._read_bytes = READ_BYTES_MIN
        self._fetched = range(0)  # What the last read brought.
        self._backoff = Backoff()
        self._tasks = Tasks()
        topic.watchers[wake] = None

    def close(self) -> None:
        self._topic.watchers.pop(self._wake, None)
        self._tasks.cancel()

    def piece(self, offset: int) -> Piece | None:
        """For an offset that the cursor has not acked. None until it has been fetched."""
        return self._piece(self._topic.reader, offset, offset)

    def compacted_piece(self, view: CompactedView, offset: int) -> Piece | None:
        """For an offset that the view keeps. The piece counts in the entries of its ledger."""
        return self._piece(view.reader, view.entry_id_of(offset), offset)

    def _piece(self, reader: LogReader, at: int, offset: int) -> Piece | None:
        piece, fetched = reader.cached(at), self._fetched
        if self._reading:
            return piece
        if piece is None:
            # Reads grow while all that they bring is used before the cache drops it.
            grown_bytes = min(2 * self._read_bytes, READ_BYTES_MAX)
            self._read_bytes = grown_bytes if at == fetched.stop else READ_BYTES_MIN
            self._start_fetch(reader, at, offset)
        elif self._read_bytes == READ_BYTES_MAX and at in fetched:
            self._fetched = range(0)
            if fetched.stop < reader.end and not reader.cached(fetched.stop):
                self._start_fetch(reader, fetched.stop, None)
        return piece

    def _start_fetch(self, reader: LogReader, at: int, offset: int | None) -> None:
        self._reading = True
        self._tasks.spawn(self._fetch(reader, at, offset))

    async def _fetch(self, reader: LogReader, at: int, offset: int | None) -> None:
        """With no offset, it reads ahead of the cursor."""
        topic, cursor = self._topic, self._cursor
        try:
            found = await reader.fetch(at, self._read_bytes)
        except GemingaError as error:
            if self.stall_reason is None:
                log.warning("%s: %s cannot read on: %s", topic.name, cursor.name, error)
            self.stall_reason = str(error)
            await self._backoff.wait()
        else:
            self.stall_reason = None
            self._backoff.reset()
            if not isinstance(found, Gap):
                self._fetched = range(at, found[-1].end)
            elif offset is not None and not cursor.is_acked(offset):
                lost = found.end - at
                why = "given up as lost" if topic.name.persistent else "that it was too slow for"
                log.warning("%s: %s skips %d entries %s", topic.name, cursor.name, lost, why)
                cursor.pass_range(offset, offset + lost)
        self._reading = False
        self._wake()
