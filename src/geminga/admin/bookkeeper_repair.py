"""The shell's commands that watch and steer AutoRecovery."""

from collections.abc import AsyncGenerator

from geminga.admin.bookkeeper_command import Command, Count, LedgerId, Lines, json_line
from geminga.errors import InvalidError, UnavailableError
from geminga.repair.config import RepairConfig
from geminga.repair.loss import accept_loss, assess
from geminga.repair.records import Control, State, Work, auditor_name, claims, listed_work
from geminga.repair.storage import Storage
from geminga.repair.survey import read_ledgers


async def is_enabled(storage: Storage) -> bool:
    return not await Control.DISABLED.read(storage.store)


async def under_replicated(
    storage: Storage, missing: str | None = None, not_missing: str | None = None
) -> AsyncGenerator[Work, None]:
    async for work in listed_work(storage.store):
        if work.missing and missing in (None, *work.missing) and not_missing not in work.missing:
            yield work


def work_facts(work: Work, workers: dict[int, str]) -> dict[str, object]:
    return {
        "ledger": work.ledger_id,
        "topic": work.owner,
        "state": work.state.value,
        "reason": work.reason,
        "missing": work.missing,
        "copies": work.copies,
        "size_bytes": work.size_bytes,
        "listed_ms": work.listed_ms,
        "worker": workers.get(work.ledger_id),
    }


class ToggleAutoRecovery(Command, frozen=True):
    enable: bool | None = None

    async def run(self, storage: Storage) -> Lines:
        enabled = await is_enabled(storage)
        state = "enabled" if enabled else "disabled"
        if self.enable is None:
            yield f"Autorecovery is {state}."
        elif self.enable == enabled:
            yield f"Autorecovery already {state}. Doing nothing"
        else:
            await storage.store.commit(Control.DISABLED.set_to(int(not self.enable)))
            yield f"{'Enabling' if self.enable else 'Disabling'} autorecovery"


class LostBookieDelay(Command, frozen=True):
    seconds: Count | None = None

    async def run(self, storage: Storage) -> Lines:
        if self.seconds is not None:
            await storage.store.commit(Control.LOST_BOOKIE_DELAY_S.set_to(self.seconds))
        prefix = "" if self.seconds is None else "Successfully set "
        yield f"{prefix}LostBookieRecoveryDelay value in ZK: {await lost_bookie_delay_s(storage)}"


async def lost_bookie_delay_s(storage: Storage) -> int:
    for control in (Control.LOST_BOOKIE_DELAY_S, Control.AUDITORS_DELAY_S):
        if (delay_s := await control.read(storage.store)) is not None:
            return delay_s
    return round(RepairConfig().lost_bookie_delay_s)


class TriggerAudit(Command, frozen=True):
    scrub: bool = False

    async def run(self, storage: Storage) -> Lines:
        if self.scrub:
            for bookie in list(storage.pool.live):
                await storage.pool.client(bookie).start_scrub()
                yield f"Bookie {bookie} is reading back all that it holds"
        if await auditor_name(storage.store) is None:
            raise UnavailableError(
                "no auditor is elected: start a bookie with AutoRecovery, or `geminga autorecovery`"
            )
        await storage.store.commit(Control.AUDIT.set_to())


class WhoIsAuditor(Command, frozen=True):
    async def run(self, storage: Storage) -> Lines:
        name = await auditor_name(storage.store)
        yield f"Auditor: {name}" if name else "No auditor elected"


class ListUnderReplicated(Command, frozen=True):
    missing: str | None = None
    not_missing: str | None = None
    show_missing: bool = False
    show_worker: bool = False
    count_only: bool = False
    as_json: bool = False

    async def run(self, storage: Storage) -> Lines:
        workers = await claims(storage.store) if self.show_worker or self.as_json else {}
        if self.as_json:
            async for work in under_replicated(storage, self.missing, self.not_missing):
                yield json_line(**work_facts(work, workers))
            return
        count = 0
        async for work in under_replicated(storage, self.missing, self.not_missing):
            count += 1
            if self.count_only:
                continue
            yield str(work.ledger_id)
            yield f"\tCtime : {work.listed_ms}"
            for name in work.missing if self.show_missing else ():
                yield f"\tMissingReplica : {name}"
            if work.ledger_id in workers:
                yield f"\tReplicationWorkerId : {workers[work.ledger_id]}"
            if work.state is State.STUCK:
                yield f"\tStuck : {work.title}: {work.reason}"
        yield f"Under replicated ledger count: {count}"


class ListRepairs(Command, frozen=True):
    stuck_only: bool = False
    as_json: bool = False

    async def run(self, storage: Storage) -> Lines:
        workers = await claims(storage.store)
        if self.as_json:
            async for work in listed_work(storage.store):
                if work.state is State.STUCK or not self.stuck_only:
                    yield json_line(**work_facts(work, workers))
            return
        counts = dict.fromkeys(State, 0)
        async for work in listed_work(storage.store):
            counts[work.state] += 1
            if work.ledger_id in workers and not self.stuck_only:
                yield f"{work.title}: being copied by {workers[work.ledger_id]}"
            elif work.state is State.READY and work.failed:
                yield f"{work.title}: to be tried again: {work.reason}"
            elif work.state is State.STUCK or not self.stuck_only:
                yield f"{work.title}: {work.state.value}" + (work.reason and f": {work.reason}")
        yield "Repairs: " + ", ".join(f"{count} {state.value}" for state, count in counts.items())
        if not await is_enabled(storage):
            yield "Autorecovery is disabled: `geminga shell autorecovery -enable` resumes it"
        if await auditor_name(storage.store) is None:
            yield "No auditor is elected, so this list may be out of date"


class QueryRecoveryStatus(Command, frozen=True):
    as_json: bool = False

    async def run(self, storage: Storage) -> Lines:
        workers = await claims(storage.store)
        if not self.as_json:
            yield "CurrentRecoverLedgerInfo:"
        for ledger, _ in await read_ledgers(storage.store, workers):
            ledger_id, size_bytes = ledger.ledger_id, ledger.length_bytes
            worker = workers[ledger_id]
            if self.as_json:
                yield json_line(ledger=ledger_id, worker=worker, size_bytes=size_bytes)
            else:
                yield f"\tLedgerId:{ledger_id}\tBookieId:{worker}\tLedgerSize:{size_bytes}"
        if not (workers or self.as_json):
            yield "\t No Ledger is being recovered."


class AssessLoss(Command, frozen=True):
    """Its one line is what `AcceptLoss` must be given."""

    ledger_id: LedgerId

    async def run(self, storage: Storage) -> Lines:
        found = await assess(storage, self.ledger_id)
        if not found.describe():
            raise InvalidError(
                f"nothing of {found.seen.ledger.title} is lost: a bookie that answers has each "
                "of its entries"
            )
        yield found.describe()


class AcceptLoss(Command, frozen=True):
    ledger_id: LedgerId
    agreed: str

    async def run(self, storage: Storage) -> Lines:
        await accept_loss(storage, self.ledger_id, self.agreed)
        yield f"Gave up {self.agreed}"
