"""Reads a topic's confirmed entries by offset, from the cache or else from the bookies."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from geminga.errors import NotFoundError
from geminga.ledger.errors import LostEntriesError
from geminga.topic.cache import RunCache
from geminga.topic.chain import Chain
from geminga.topic.claim import Claim
from geminga.wire.digest import first_published_from
from geminga.wire.entry import EntryFacts
from geminga.wire.run import Run

READ_BYTES = 1 << 20


class Piece(NamedTuple):
    run: Run
    first_offset: int  # Of the run's first entry.

    @property
    def end(self) -> int:
        return self.first_offset + self.run.count


class Gap(NamedTuple):
    """Entries that were trimmed, or given up as lost."""

    end: int


class LogReader:
    def __init__(self, chain: Chain, claim: Claim, cache: RunCache) -> None:
        self._chain = chain
        self._claim = claim
        self._cache = cache

    @property
    def start(self) -> int:
        return self._chain.start

    @property
    def end(self) -> int:
        return self._chain.end

    def cached(self, offset: int) -> Piece | None:
        """For an offset below the chain's end."""
        if offset < self._chain.start:
            return None
        span = self._chain.span_at(offset)
        run = self._cache.find(span.ledger_id, offset - span.first_offset)
        return Piece(run, span.first_offset + run.first_entry) if run else None

    async def read(self, offset: int, *, ahead: bool = True) -> Piece | Gap:
        """For an offset below the chain's end. Raises `UnavailableError` if no copy answers."""
        if piece := self.cached(offset):
            return piece
        found = await self.fetch(offset, READ_BYTES if ahead else 1)
        return found if isinstance(found, Gap) else found[0]

    async def fetch(self, offset: int, max_bytes: int) -> list[Piece] | Gap:
        """Like `read`, from the bookies into the cache. It gives one run even if that is larger."""
        if offset < self._chain.start:
            return Gap(self._chain.start)
        span = self._chain.span_at(offset)
        entry = offset - span.first_offset
        try:
            runs = await self._claim.read(span.ledger_id, entry, span.entries - 1, max_bytes)
        except LostEntriesError as loss:
            return Gap(min(span.end, span.first_offset + loss.last_entry + 1))
        except NotFoundError:
            if offset < self._chain.start:
                return Gap(self._chain.start)
            raise
        self._cache.add(runs)
        return [Piece(run, span.first_offset + run.first_entry) for run in runs]

    async def pieces(self, start: int, end: int) -> AsyncIterator[Piece]:
        """The runs that hold any of these offsets, in order."""
        unyielded_bytes = 0
        while start < end:
            found = await self.read(start)
            if isinstance(found, Gap):
                start = found.end
                continue
            yield found
            start = found.end
            unyielded_bytes += len(found.run.data)
            if unyielded_bytes > READ_BYTES:
                unyielded_bytes = 0
                await asyncio.sleep(0)

    async def entries(self, start: int, end: int) -> AsyncIterator[bytes]:
        async for run, first in self.pieces(start, end):
            for index in range(max(start - first, 0), min(end - first, run.count)):
                yield run.entry(index)

    async def facts(self, offset: int) -> EntryFacts | None:
        found = await self.read(offset, ahead=False)
        if isinstance(found, Gap):
            return None
        facts = EntryFacts()
        facts.read_stored(found.run, offset - found.first_offset)
        return facts

    async def expired_until(self, start: int, end: int, time_ms: int) -> int:
        """The first of these entries that was neither published nor stored before a time."""
        for span in self._chain.spans:
            if span.closed_ms is None or span.closed_ms >= time_ms:
                break
            start = max(start, span.end)
        async for run, first in self.pieces(start, end):
            index = first_published_from(run, max(start - first, 0), time_ms)
            if index < run.count:
                return min(first + index, end)
        return end

    async def offset_at_time(self, time_ms: int) -> int:
        """The first entry published at or after a time, as far as publish times rise."""
        low, high = self._chain.start, self._chain.end
        while low < high:
            probe = middle = (low + high) // 2
            found = await self.read(probe, ahead=False)
            while isinstance(found, Gap) and (probe := found.end) < high:
                found = await self.read(probe, ahead=False)
            facts = await self.facts(probe) if probe < high else None
            if facts and facts.publish_time_ms < time_ms:
                low = probe + 1
            else:
                high = middle
        return max(low, self._chain.start)
