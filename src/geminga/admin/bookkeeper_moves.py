"""The commands that move copies off bookies, or prepare one for maintenance."""

import asyncio
from contextlib import aclosing
from typing import Annotated

from msgspec import Meta

from geminga.admin.bookkeeper_command import Command, LedgerId, Lines, size_in_words
from geminga.errors import ConflictError, InvalidError, UnavailableError
from geminga.ledger.records import LedgerMetadata
from geminga.repair import maintenance
from geminga.repair.evacuation import Evacuation, Progress
from geminga.repair.records import Orders
from geminga.repair.storage import Storage
from geminga.repair.survey import survey

PROGRESS_INTERVAL_S = 2.0
PROGRESS_SHARE = 0.1  # Of the time that may go to counting what is left.
SHORTFALLS_NAMED_MAX = 20
DRAIN_S_MAX = 366 * 24 * 3600

Rate = Annotated[int, Meta(ge=0, le=1 << 62)]


class Recover(Command, frozen=True):
    bookies: Annotated[list[str], Meta(min_length=1, max_length=100)]
    ledger_id: LedgerId | None = None
    query: bool = False
    dry_run: bool = False
    skip_open: bool = False
    skip_unrecoverable: bool = False
    forget: bool = False
    rate_bytes_per_s: Rate | None = None

    async def run(self, storage: Storage) -> Lines:
        if self.forget and (self.ledger_id is not None or self.skip_open):
            raise InvalidError("-deleteCookie needs every ledger moved: leave out -l and -sk")
        if self.ledger_id is not None:
            await storage.ledgers.metadata(self.ledger_id)
        evacuation = Evacuation(
            storage,
            await maintenance.to_recover(storage, self.bookies),
            ledger_id=self.ledger_id,
            skip_open=self.skip_open,
            rate_bytes_per_s=self.rate_bytes_per_s,
        )
        if self.query:
            steps = _inspect(evacuation)
        else:
            steps = _rehearse(storage, evacuation) if self.dry_run else _evacuate(evacuation)
        try:
            async with aclosing(steps):
                async for line in steps:
                    yield line
        except _BlockedError as error:
            if not self.skip_unrecoverable:
                raise
            yield f"Skipped: {error}"
            return
        if not self.forget or self.query or self.dry_run:
            return
        for bookie in evacuation.bookies:
            await maintenance.forget(storage, bookie)
            yield f"Cookie of the bookie: {bookie} is deleted successfully"


class Decommission(Command, frozen=True):
    bookie: str
    dry_run: bool = False
    rate_bytes_per_s: Rate | None = None

    async def run(self, storage: Storage) -> Lines:
        bookies = await storage.find(self.bookie)
        name = bookies[0].name
        evacuation = Evacuation(storage, bookies, rate_bytes_per_s=self.rate_bytes_per_s)
        if not self.dry_run:
            await maintenance.mark_leaving(storage, name, bookies)
        try:
            steps = (_rehearse if self.dry_run else _empty_for_good)(storage, evacuation)
            async with aclosing(steps):
                async for line in steps:
                    yield line
        except _BlockedError as error:
            raise ConflictError(
                f"{error}; {name} is still needed. Run this again once that is mended, or cancel "
                f"with `geminga node drain {name} --for 0`"
            ) from None
        if self.dry_run:
            return
        yield (
            f"The ledgers stored in the given decommissioning bookie: {name} "
            "are properly replicated"
        )
        for bookie in bookies:
            await maintenance.forget(storage, bookie)
        yield f"Cookie of the decommissioned bookie: {name} is deleted successfully"


class OkToStop(Command, frozen=True):
    bookie: str

    async def run(self, storage: Storage) -> Lines:
        bookies = await storage.find(self.bookie)
        running = [bookie for bookie in bookies if bookie in storage.pool.live]
        count = 0
        async for shortfall in maintenance.short_of_quorum(storage, running or bookies):
            count += 1
            if count <= SHORTFALLS_NAMED_MAX:
                yield shortfall
        if count:
            raise UnavailableError(
                f"not safe to stop {bookies[0]}: {count} ledger(s) would lack their quorum; "
                "`geminga shell listrepairs` shows what is under way"
            )
        yield f"{bookies[0]} is ok to stop: every ledger keeps its quorum without it"


class DrainBookie(Command, frozen=True):
    bookie: str
    seconds: Annotated[int, Meta(ge=0, le=DRAIN_S_MAX)]

    async def run(self, storage: Storage) -> Lines:
        bookies = await storage.find(self.bookie)
        name = bookies[0].name
        await maintenance.drain(storage, name, self.seconds)
        if not self.seconds:
            yield f"{name} is no longer drained"
            return
        yield f"{name} is drained: for {_time_in_words(self.seconds)}, its absence starts no repair"
        if staying := await maintenance.wait_for_writers(storage, bookies):
            yield f"{staying} open ledger(s) stay on it: they have no writer, or no spare bookie"


class _BlockedError(ConflictError):
    pass


async def _evacuate(evacuation: Evacuation) -> Lines:
    loop = asyncio.get_running_loop()
    total = await evacuation.load()
    names = ", ".join(dict.fromkeys(bookie.name for bookie in evacuation.bookies))
    yield f"Moving {total.ledgers} ledger(s), {size_in_words(total.size_bytes)}, off {names}"
    moving = asyncio.create_task(evacuation.run())
    try:
        interval_s = PROGRESS_INTERVAL_S
        while not (await asyncio.wait([moving], timeout=interval_s))[0]:
            began_s = loop.time()
            try:
                progress = _progress_line(await evacuation.progress(total))
            except UnavailableError as error:
                progress = f"Held up: {error}"
            interval_s = max(PROGRESS_INTERVAL_S, (loop.time() - began_s) / PROGRESS_SHARE)
            yield progress
        last = moving.result()
    finally:
        moving.cancel()
        await asyncio.gather(moving, return_exceptions=True)
    yield f"Moved {max(0, total.ledgers - last.blocked_count)} of {total.ledgers} ledger(s)"
    for blocked in last.blocked:
        yield f"Blocked: {blocked}"
    if last.blocked:
        raise _BlockedError(f"{last.blocked_count} ledger(s) could not be moved")


async def _empty_for_good(storage: Storage, evacuation: Evacuation) -> Lines:
    bookies = evacuation.bookies
    while True:
        async with aclosing(_evacuate(evacuation)) as lines:
            async for line in lines:
                yield line
        await maintenance.mark_leaving(storage, bookies[0].name, bookies, retired=True)
        if not (await evacuation.load()).ledgers:  # A writer may have turned to it just before.
            return


def _progress_line(progress: Progress) -> str:
    total, moved, left_s = progress
    return (
        f"Progress: {moved.ledgers} of {total.ledgers} ledger(s), "
        f"{size_in_words(moved.size_bytes)} of {size_in_words(total.size_bytes)}"
    ) + ("" if left_s is None else f", about {_time_in_words(max(1, round(left_s)))} left")


async def _inspect(evacuation: Evacuation) -> Lines:
    yield "NOTE: Bookies in inspection list are marked with '*'."
    async for page in evacuation.ledgers():
        for ledger in filter(evacuation.is_member, page):
            yield f"ledger {ledger.ledger_id} : {ledger.state.value}"
            for fragment in ledger.fragments:
                marked = (f"{it}{'*' * (it in evacuation.bookies)}" for it in fragment.ensemble)
                yield f"\t{fragment.first_entry}:\t{' '.join(marked)}"
    yield "Done"


async def _rehearse(storage: Storage, evacuation: Evacuation) -> Lines:
    count = 0
    async for page in evacuation.ledgers():
        planner = storage.planner()
        for seen in await survey(storage.pool, [(ledger, 0) for ledger in page]):
            if seen.depends_on(evacuation.bookies):
                count += 1
                plan = planner.plan(seen, Orders(evacuation.bookies))
                steps = _moves_in_words(plan.ledger) + [it.reason for it in plan.obstacles]
                yield f"{seen.ledger.title}: {'; '.join(steps) or 'would be moved'}"
    yield f"Dry run: {count} ledger(s) to move; nothing was changed"


def _moves_in_words(ledger: LedgerMetadata) -> list[str]:
    return [f"from entry {it.first_entry}, {it.source} to {it.target}" for it in ledger.repairs]


def _time_in_words(seconds: int) -> str:
    parts = zip((seconds // 3600, seconds // 60 % 60, seconds % 60), "hms", strict=True)
    return " ".join(f"{count}{unit}" for count, unit in parts if count)
