"""Writes that wait for the disk, and those that share a commit."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from geminga.bookie.commits import RUN_OVERHEAD_BYTES
from geminga.errors import GemingaError
from geminga.wire.run import Run

Refusals = dict[int, GemingaError]  # By a run's place among those offered.


class Write(NamedTuple):
    runs: Sequence[Run]
    fences: Sequence[int]
    may_use_reserve: bool
    refusals: Refusals
    on_done: Callable[[Refusals], None]
    queued_at_s: float

    @property
    def size_bytes(self) -> int:
        return sum(len(run.data) for run in self.runs)

    def refuse(self, error: GemingaError) -> None:
        for place in range(len(self.runs) + len(self.fences)):
            self.refusals.setdefault(place, error)


class Batch:
    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.runs: list[Run] = []  # Those that were not refused.
        self.size_bytes = 0
        self.answered = asyncio.Event()
        self._by_ledger: defaultdict[int, list[Run]] = defaultdict(list)
        self._last_entries: dict[int, int] = {}

    def add(self, run: Run) -> None:
        self.runs.append(run)
        self.size_bytes += len(run.data) + RUN_OVERHEAD_BYTES
        self._by_ledger[run.ledger_id].append(run)
        earlier = self._last_entries.get(run.ledger_id, -1)
        self._last_entries[run.ledger_id] = max(earlier, run.last_entry)

    def conflicts(self, run: Run) -> bool:
        return run.first_entry <= self._last_entries.get(run.ledger_id, -1) and any(
            other.first_entry <= run.last_entry
            and run.first_entry <= other.last_entry
            and other.data != run.data
            for other in self._by_ledger[run.ledger_id]
        )

    def answer(self) -> None:
        self.answered.set()
        for write in self.writes:
            write.on_done(write.refusals)
