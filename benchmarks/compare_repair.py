"""The comparison's rows for repair: a bookie of three dies, and its ledgers go to a spare.

AutoRecovery runs inside each bookie. The clock starts when it is enabled, with the loss already
noticed, and stops when no ledger names the lost bookie. Then every entry is read from the spare.
BookKeeper takes minutes over small ledgers, so its rate there comes from slices of one repair.
"""

import asyncio
import os
import subprocess
import time
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import uvloop

from benchmarks import load
from benchmarks.systems import Geminga
from benchmarks.table import Row
from geminga.bookie.registry import ledger_counter
from geminga.demo.sandbox import geminga
from geminga.demo.waiting import check
from geminga.repair.records import WORK_PREFIX, Control
from geminga.repair.storage import open_storage
from geminga.runtime.real import real_runtime
from interop.pulsar_peer import LIGHT_JVM
from tests.repair.bulk import plant

LARGE_LEDGERS = 8
LARGE_ENTRY_BYTES = 128 << 10
SMALL_ENTRY_BYTES = 1000
READ_BYTES = 4 << 20
POLL_S = 0.02
NO_DELAY = ("--lost-bookie-delay", 0)
RATE_DURING_REPAIR = 5000
QUIET_ROUNDS = 10  # So that the quiet time too holds chores such as compaction.
BOOKKEEPER_TUNING = {
    "autoRecoveryDaemonEnabled": "true",
    "zkTimeout": 6000,
    "recoveryBatchReadEnabled": "true",
}


class Ledgers(NamedTuple):
    title: str
    count: int
    entries: int
    entry_bytes: int
    unit: str
    units_each: float
    slice_s: int  # Zero for none.


def large(options):
    entries = max(options.repair_megabytes * 10**6 // LARGE_LEDGERS // LARGE_ENTRY_BYTES, 1)
    title = f"{options.repair_megabytes:,} MB in {LARGE_LEDGERS} ledgers"
    megabytes = entries * LARGE_ENTRY_BYTES / 1e6
    return Ledgers(title, LARGE_LEDGERS, entries, LARGE_ENTRY_BYTES, "MB", megabytes, 0)


def small(options):
    title, count = f"{options.ledgers:,} small ledgers", options.ledgers
    return Ledgers(title, count, 1, SMALL_ENTRY_BYTES, "ledgers", 1, options.repair_seconds)


def repair(case, kind, options, table):
    ledgers = case(options)

    def note(repaired, seconds, cpu_seconds):
        title, units = f"Repair {ledgers.title}", repaired * ledgers.units_each
        table.add(Row(title, f"{ledgers.unit}/s", 5, True), kind.name, units / seconds)
        row = Row(f"{title}: server CPU", f"s for 1,000 {ledgers.unit}")
        table.add(row, kind.name, 1000 * cpu_seconds / units)
        if repaired < ledgers.count:
            table.notes.add(f"{title}: BookKeeper's rate is of slices of {ledgers.slice_s} s.")

    with kind.fresh() as system:
        if kind is Geminga:
            uvloop.run(_repair_geminga(system, ledgers, options.repair_repeats, note))
        else:
            _repair_bookkeeper(system, ledgers, options.repair_repeats, note)


def publishing_during_repair(kind, options, table):
    """The target is our own quiet figure, so the peer is not run."""
    if kind is Geminga:
        with kind.fresh() as system:
            uvloop.run(_publish_during_repair(system, options, table))


def _repair_bookkeeper(system, ledgers, repeats, note):
    peers = system.peers
    storage = peers.bookkeeper(3, **BOOKKEEPER_TUNING)
    argv = peers.java("RepairProbe", storage.metadata_uri, jvm=LIGHT_JVM)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, text=True, **pipes) as probe:

        def order(*words):
            print(*words, file=probe.stdin, flush=True)
            answer = probe.stdout.readline().strip()
            check(answer.isdigit(), f"BookKeeper: {words[0]}: {answer or 'the probe ended'}")
            return int(answer)

        order("plant", ledgers.count, ledgers.entries, ledgers.entry_bytes)
        bookies, left = list(storage.bookies), 0
        # Large ledgers warm it up as they go. Small ones get a round for that.
        for counts in [False] * bool(ledgers.slice_s) + [True] * repeats:
            if not left:
                bookies += peers.add_bookies(storage, 1, **BOOKKEEPER_TUNING)
                (lost := bookies.pop(0)).kill()
                order("await-loss", lost.id)
                left = ledgers.count
            os.sync()
            cpu, started = system.cpu_seconds(), time.perf_counter()
            order("repair", lost.id, ledgers.slice_s)
            spent = (time.perf_counter() - started, system.cpu_seconds() - cpu)
            repaired = left - (ledgers.count - order("verify", bookies[-1].id))
            left -= repaired
            check(repaired, "BookKeeper repaired nothing")
            if counts:
                note(repaired, *spent)


async def _repair_geminga(system, ledgers, repeats, note):
    url = f"sqlite://{system.sandbox.folder}/metadata.db"
    geminga("init", "--cluster", "bench", "--metadata", url)
    bookies = [system.sandbox.node("bookie", "--metadata", url, *NO_DELAY) for _ in range(3)]
    async with _planted(system.sandbox, url, bookies, ledgers) as scene:
        for _ in range(repeats):
            await scene.lose_a_bookie()
            result = await load.timed(scene.repair(), system.cpu_seconds)
            note(ledgers.count, result.seconds, result.server_cpu_seconds)
            await scene.verify()


async def _publish_during_repair(system, options, table):
    cluster = system.sandbox.up("a", *NO_DELAY)["a"]
    url, ledgers = cluster.broker_url, large(options)
    async with _planted(system.sandbox, cluster.metadata_url, cluster.bookies, ledgers) as scene:
        for number in range(options.repair_repeats):
            await scene.lose_a_bookie()
            quiet = partial(asyncio.sleep, options.seconds * QUIET_ROUNDS)
            p99s_ms = []
            for phase, until in (("quiet", quiet), ("repairing", scene.repair)):
                topics = [f"{phase}-{number}"]
                receipts, _ = await load.paced(url, url, topics, RATE_DURING_REPAIR, until)
                p99s_ms.append(receipts.percentile(99) * 1000)
                title = f"Publish latency p99 at {RATE_DURING_REPAIR:,}/s, {phase}"
                table.add(Row(title, "ms"), system.name, p99s_ms[-1])
            row = Row("Publish latency p99, repairing over quiet (target: 2 at most)", "ratio")
            table.add(row, system.name, p99s_ms[1] / p99s_ms[0])
            row = Row(f"Repair {ledgers.title}, beside that publishing", "MB/s")
            table.add(row, system.name, ledgers.count * ledgers.units_each / scene.repair_s)
            await scene.verify()


@asynccontextmanager
async def _planted(sandbox, url, bookies, ledgers):
    async with open_storage(real_runtime(), url) as storage:
        scene = _Scene(sandbox, url, list(bookies), ledgers, storage)
        await scene.plant()
        yield scene


class _Scene:
    def __init__(self, sandbox, url, bookies, ledgers, storage):
        self._sandbox, self._url, self._bookies, self._ledgers = sandbox, url, bookies, ledgers
        self._store, self._client, self._pool = storage.store, storage.ledgers, storage.pool
        self._storage = storage

    async def plant(self):
        first = await ledger_counter(self._store) + 1
        self._ledger_ids = range(first, first + self._ledgers.count)
        await plant(self._store, self._client, list(self._pool.live), *self._ledgers[1:4])

    async def lose_a_bookie(self):
        await self._store.commit(Control.DISABLED.set_to(1))
        self._bookies.append(self._sandbox.node("bookie", "--metadata", self._url, *NO_DELAY))
        self._lost = await self._storage.find(self._bookies[0].id)
        self._bookies.pop(0).kill()
        while self._lost[0] in self._pool.live:
            await asyncio.sleep(POLL_S)
        [spare] = await self._storage.find(self._bookies[-1].id)
        self._spare = self._pool.client(spare)
        os.sync()

    async def repair(self):
        """Reading each ledger's metadata would take longer than the repair: `verify` does it."""
        began_s = time.perf_counter()
        await self._store.commit(Control.DISABLED.set_to(0))
        while (await self._spare.status()).ledger_count < self._ledgers.count:
            await asyncio.sleep(POLL_S)
        while (await self._store.page(WORK_PREFIX, limit=1)).records:
            await asyncio.sleep(POLL_S)
        self.repair_s = time.perf_counter() - began_s

    async def verify(self):
        await self._store.commit(Control.DISABLED.set_to(1))
        bookie, entries, entry_bytes = self._spare, self._ledgers.entries, self._ledgers.entry_bytes
        for ledger_id in self._ledger_ids:
            ensemble = (await self._client.metadata(ledger_id)).fragments[0].ensemble
            check(bookie.id in ensemble, f"ledger {ledger_id} does not name the spare")
            entry = 0
            while entry < entries:
                runs = (await bookie.read(ledger_id, entry, entries - 1, READ_BYTES)).runs
                whole = runs and all(run.entries() == [b"x" * entry_bytes] for run in runs)
                check(whole, f"the spare lacks entry {entry} of ledger {ledger_id}")
                entry = runs[-1].last_entry + 1
