"""How long an audit takes, how fast lost copies are made again, and in how much memory.

Run `python -m benchmarks.repair`. Each case gets a new cluster: three bookies that hold everything,
a spare, and AutoRecovery in a process of its own. Memory is read from /proc, so it needs Linux.
The large ledgers take four times their size in the temporary folder.
"""

import asyncio
import re
import sys
import tempfile
import time
from argparse import ArgumentParser
from contextlib import ExitStack, closing
from pathlib import Path

from geminga.demo.nodes import Node
from geminga.demo.sandbox import Sandbox, geminga
from geminga.repair.audit import Audit
from geminga.repair.evacuation import Evacuation
from geminga.repair.records import WORK_PREFIX, Control
from geminga.repair.storage import Storage, open_storage
from geminga.runtime.real import real_runtime
from tests.repair.bulk import plant
from tests.support.etcd import EtcdCluster

SMALL_BYTES = 1000
LARGE_LEDGERS = 8
LARGE_ENTRY_BYTES = 256 << 10
POLL_S = 0.05


def peak_megabytes(node: Node) -> int:
    status = Path(f"/proc/{node.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1000


async def measure(sandbox: Sandbox, url: str, count: int, entries: int, entry_bytes: int) -> str:
    geminga("init", "--cluster", "bench", "--metadata", url)
    flags = ("--metadata", url, "--autorecovery", "false")
    bookies = [sandbox.node("bookie", *flags) for _ in range(3)]
    async with open_storage(real_runtime(), url) as storage:
        store, ledgers = storage.store, storage.ledgers
        await plant(store, ledgers, list(ledgers.pool.live), count, entries, entry_bytes)

        began_s = time.monotonic()
        audit = Audit(storage, lambda _bookie: False, grace_s=10)
        await audit.run()
        audit_s = time.monotonic() - began_s
        if audit.ledger_count != count or any(audit.listed.values()):
            sys.exit(f"the audit saw {audit.ledger_count} ledgers, and listed {audit.listed}")

        lost = await storage.find(bookies[0].id)
        spare = sandbox.node("bookie", *flags)
        await store.commit(Control.DISABLED.set_to(1))
        bookies[0].kill()
        while lost[0] in ledgers.pool.live:
            await asyncio.sleep(POLL_S)
        repairer = sandbox.node("autorecovery", "--metadata", url, "--lost-bookie-delay", 0)
        idle_megabytes = peak_megabytes(repairer)
        began_s = time.monotonic()
        await store.commit(Control.DISABLED.set_to(0))
        while (await store.page(WORK_PREFIX, limit=1)).records or await _any_left(storage, lost):
            await asyncio.sleep(POLL_S)
        repair_s = time.monotonic() - began_s

        (target,) = await storage.find(spare.id)
        status = await ledgers.pool.client(target).status()
        if status.ledger_count != count or status.stored_bytes < count * entries * entry_bytes:
            sys.exit(f"the spare holds too little: {status}")
    if bugs := sandbox.bugs():
        sys.exit("\n".join(bugs))
    return (
        f"{audit_s:>7.2f} s{repair_s:>8.1f} s{count / repair_s:>11,.0f}"
        f"{count * entries * entry_bytes / repair_s / 1e6:>8.1f}"
        f"{idle_megabytes:>9} MB{peak_megabytes(repairer):>5} MB{peak_megabytes(spare):>7} MB"
    )


async def _any_left(storage: Storage, lost: tuple) -> bool:
    async for page in Evacuation(storage, lost).ledgers():
        if page:
            return True
    return False


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--ledgers", type=int, default=100_000, help="in the case of many")
    parser.add_argument("--megabytes", type=int, default=2048, help="in the large ledgers")
    parser.add_argument("--etcd", action="store_true", help="use etcd in place of SQLite")
    options = parser.parse_args()
    if options.ledgers < 10 or options.megabytes < 10:
        parser.error("--ledgers and --megabytes must be at least 10")
    cases = {
        f"{options.ledgers // 10:,} x 1 kB": (options.ledgers // 10, 1, SMALL_BYTES),
        f"{options.ledgers:,} x 1 kB": (options.ledgers, 1, SMALL_BYTES),
        f"{LARGE_LEDGERS} x {options.megabytes / LARGE_LEDGERS:,g} MB": (
            LARGE_LEDGERS,
            options.megabytes * 10**6 // LARGE_LEDGERS // LARGE_ENTRY_BYTES,
            LARGE_ENTRY_BYTES,
        ),
    }
    print(
        f"{'Ledgers':<16}{'Audit':>9}{'Repair':>10}{'Ledgers/s':>11}{'MB/s':>8}"
        f"{'Worker idle':>12}{'peak':>8}{'Target':>10}"
    )
    for title, shape in cases.items():
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = f"sqlite://{folder}/metadata.db"
            if options.etcd:
                url = stack.enter_context(EtcdCluster(folder / "etcd")).url()
            sandbox = stack.enter_context(closing(Sandbox(folder)))
            print(f"{title:<16}{asyncio.run(measure(sandbox, url, *shape))}", flush=True)


if __name__ == "__main__":
    main()
