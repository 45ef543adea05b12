"""Times every feature at two sizes, ten times apart, to find the slow corners."""

import argparse
import asyncio
import json
import os
import resource
import shutil
import time
import timeit
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import trustme
import uvloop

from benchmarks import load
from benchmarks.crowd import Crowd, connected, fill
from benchmarks.systems import Geminga
from geminga import wire
from geminga.cli.main import COMMANDS
from geminga.demo.sandbox import geminga
from geminga.demo.waiting import check, wait_until
from geminga.security.credentials import Credentials
from geminga.security.tls import TlsFiles
from geminga.wire import client_protocol_pb2 as pb

Type = pb.Subscribe
TOPICS = "/admin/v2/persistent/public/default"
LARGE_BYTES = 128 << 10
AT_ONCE = 100
START_UP_S_MAX = 0.2

# Growth with size counts as too fast only beyond what noise explains.
GROWTH_SLACK = 1.5
CPU_S_MIN = 0.1
MEGABYTES_MIN = 20


class Cost(NamedTuple):
    label: str
    cpu_seconds: float
    megabytes: float  # Beyond what the servers held when they started.


class Bench:
    def __init__(self, system, scale):
        self.system, self.scale = system, scale
        self.costs, self.misses = [], []
        self._megabytes_at_start = 0

    def size(self, full):
        return max(int(full * self.scale), 1)

    def standalone(self, *arguments, **options):
        cluster = self.system.sandbox.standalone(*arguments, **options)
        self._megabytes_at_start = self.system.resident_megabytes()
        return cluster

    @contextmanager
    def timed(self, label, count=0):
        cpu, started = self.system.cpu_seconds(), time.perf_counter()
        yield
        seconds, cpu = time.perf_counter() - started, self.system.cpu_seconds() - cpu
        rate = f"{count / seconds:,.0f}/s" if count else ""
        self.note(label, f"{seconds:8.3f} s {rate:>13} {cpu:7.2f} s CPU")
        grown = self.system.resident_megabytes() - self._megabytes_at_start
        self.costs.append(Cost(label.strip(), cpu, grown))

    def restart(self, cluster):
        cluster.kill()
        self.forget_files()
        with self.timed("  restart after kill -9"):
            cluster.start()

    def forget_files(self):
        """Empties the page cache of them, so that reads go to the disk."""
        for path in self.system.sandbox.folder.rglob("*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def note(self, label, text):
        print(f"{label:<62}{text:<40}{self.system.resident_megabytes():6.0f} MB", flush=True)


def outgrown(smaller, larger):
    """The steps whose server CPU time or memory grew faster than their size."""
    sizes = larger.scale / smaller.scale
    for small, large in zip(smaller.costs, larger.costs, strict=True):
        for what, times in (
            ("CPU time", large.cpu_seconds / max(small.cpu_seconds, CPU_S_MIN)),
            ("memory", large.megabytes / max(small.megabytes, MEGABYTES_MIN)),
        ):
            if times > sizes * GROWTH_SLACK:
                yield f"{large.label}: {times:.0f} times the {what} at {sizes:g} times the size"


def keyed(number):
    return {"partition_key": f"key-{number}"}


async def in_groups(work, items):
    for start in range(0, len(items), AT_ONCE):
        await asyncio.gather(*map(work, items[start : start + AT_ONCE]))


async def subscriptions(bench):
    entries = bench.size(1_000_000)
    async with connected(bench.standalone().broker_url) as connection:
        await fill(connection, "t", entries, fields=keyed)
        for kind in (Type.Exclusive, Type.Failover, Type.Shared, Type.Key_Shared):
            for count in (1,) if kind == Type.Exclusive else (1, 200):
                name = f"{Type.Type.Name(kind)} x {count}"
                crowd = await Crowd(connection, "t").join(name, kind, count)
                with bench.timed(f"{entries:,} entries, {name}", entries):
                    await crowd.receive(entries)


async def fan_out(bench):
    entries = bench.size(100_000)
    async with connected(bench.standalone().broker_url) as connection:
        crowd = Crowd(connection, "t")
        for number in range(50):
            await crowd.join(f"s{number}")
        with bench.timed(f"{entries:,} live entries to 50 subscriptions", 50 * entries):
            await asyncio.gather(crowd.receive(50 * entries), fill(connection, "t", entries))


async def cold_backlog(bench):
    url, entries = bench.standalone().broker_url, bench.size(2_000_000)
    async with connected(url) as connection:
        await fill(connection, "old", entries, 1024)
    bench.forget_files()
    quiet, _ = await load.paced(url, url, ["quiet"], 5000, lambda: asyncio.sleep(2))

    async def read_backlog():
        async with connected(url) as connection:
            await (await Crowd(connection, "old").join("s")).receive(entries)

    with bench.timed(f"a backlog of {entries:,} x 1 KB beside 5,000 sends/s", entries):
        busy, _ = await load.paced(url, url, ["busy"], 5000, read_backlog)
    bench.note("  those sends, before", str(quiet))
    bench.note("  those sends, meanwhile", str(busy))


async def holes(bench):
    count, cluster = bench.size(1_000_000), bench.standalone()
    cluster.run("admin namespaces set-max-unacked-messages-per-consumer public/default -c 0")
    async with connected(cluster.broker_url) as connection:
        await fill(connection, "t", 2 * count)
        crowd = Crowd(connection, "t", lambda positions: [at for at in positions if at % 2])
        await crowd.join("s", Type.Shared)
        with bench.timed(f"leave {count:,} ack holes", 2 * count):
            await crowd.receive(2 * count)
        get(bench, cluster, f"{TOPICS}/t/stats", f"{TOPICS}/t/internalStats")
        cluster.run("admin topics unload t")
        with bench.timed("  reopen, and fill them", count):
            await (await Crowd(connection, "t").join("s", Type.Shared)).receive(count)


async def delayed(bench):
    entries, wait_s = bench.size(1_000_000), 4 + bench.size(10)
    async with connected(bench.standalone().broker_url) as connection:
        due_ms = (time.time() + wait_s) * 1000
        await fill(connection, "t", entries, fields=lambda n: {"deliver_at_time": int(due_ms) + n})
        await fill(connection, "t", 1)
        crowd = await Crowd(connection, "t").join("s", Type.Shared)
        with bench.timed(f"read past {entries:,} delayed entries", entries):
            receiving = asyncio.ensure_future(crowd.receive(entries + 1))
            while not (crowd.done or receiving.done()):
                await asyncio.sleep(0.005)
        await asyncio.sleep(due_ms / 1000 - time.time())
        with bench.timed("  deliver them, due within one second", entries):
            await receiving


async def large_log(bench):
    cluster, parts = bench.standalone(), 64
    each = bench.size((20 << 30) // LARGE_BYTES // parts)
    async with connected(cluster.broker_url) as connection:
        with bench.timed(f"publish {20 * bench.scale:g} GB in 128 KB entries", each * parts):
            for part in range(parts):
                stamp = {"fields": lambda _, part=part: {"publish_time": part}, "distinct": 1}
                await fill(connection, "t", each, LARGE_BYTES, **stamp)
    bench.restart(cluster)
    async with connected(cluster.broker_url) as connection:
        with bench.timed("  open the topic"):
            (member,) = (await Crowd(connection, "t").join("s")).members
        with bench.timed("  seek by time"):
            await member.ask(pb.Seek(publish_time=parts // 3))
    (stats,) = get(bench, cluster, f"{TOPICS}/t/stats")
    backlog = json.loads(stats)["subscriptions"]["s"]["msgBacklog"]
    check(backlog == each * (parts - parts // 3), f"the seek left a backlog of {backlog}")


def get(bench, cluster, *paths):
    texts = []
    for path in paths:
        with bench.timed(f"  GET {path}"):
            reply = cluster.brokers[0].get(path)
        check(reply.status == 200, f"{path}: {reply.text}")
        texts.append(reply.text)
    return texts


async def many_topics(bench):
    a, b = bench.system.pair()
    names = [f"t{number}" for number in range(bench.size(10_000))]
    for cluster in (a, b):
        cluster.run("admin tenants update public --allowed-clusters a,b")
    a.run("geo standby public/default --active a --standby b")

    def link_backlog():
        return json.loads(a.run("geo status --json").stdout)["links"][0]["backlog"]

    async def publish(label):
        async with connected(a.broker_url) as connection:
            crowd = Crowd(connection, "any")
            with bench.timed(label, len(names)):
                await in_groups(lambda name: crowd.join("s", topic=name), names)
                await in_groups(lambda name: fill(connection, name, 1), names)
                await crowd.receive(len(names))
        with bench.timed("  until the standby has them"):
            wait_until(lambda: not link_backlog(), "the standby", interval_s=1)

    await publish(f"{len(names):,} replicated topics: make, send, receive")
    await asyncio.sleep(5)
    with bench.timed("  idle for 10 s, both clusters"):
        await asyncio.sleep(10)
    get(bench, a, TOPICS, f"{TOPICS}/t0/stats", "/metrics")
    for line in ("admin topics list public/default", "status", "geo status"):
        with bench.timed(f"  geminga {line}"):
            a.run(line)
    for cluster in (b, a):
        with bench.timed(f"  planned promotion to {cluster.name}"):
            a.run(f"geo promote public/default --to {cluster.name} --timeout 100")
    bench.restart(a)
    await publish("  recover them, send, receive")


async def many_connections(bench):
    url, count = bench.standalone().broker_url, bench.size(2000)
    async with AsyncExitStack() as closers:
        with bench.timed(f"open {count:,} connections", count):
            connections = [await closers.enter_async_context(connected(url)) for _ in range(count)]
        with bench.timed("  100 sends on each at once, to one topic", 100 * count):
            await asyncio.gather(*(fill(each, "t", 100, distinct=1) for each in connections))
        crowd = Crowd(connections[0], "t")
        for connection in connections:
            await crowd.join("s", Type.Shared, connection=connection)
        with bench.timed("  a Shared consumer on each", 100 * count):
            await crowd.receive(100 * count)
        with bench.timed("  idle for 10 s"):
            await asyncio.sleep(10)


async def compaction(bench):
    cluster, entries = bench.standalone(), bench.size(1_000_000)
    async with connected(cluster.broker_url) as connection:
        await fill(connection, "t", entries, fields=keyed, distinct=entries // 10)
        status = f"{TOPICS}/t/compaction"
        with bench.timed(f"compact {entries:,} entries of {entries // 10:,} keys", entries):
            cluster.run("admin topics compact t")
            wait_until(lambda: "SUCCESS" in cluster.brokers[0].get(status).text, "compaction")
        crowd = await Crowd(connection, "t").join("r", durable=False, read_compacted=True)
        with bench.timed("  read the view", entries // 10):
            await crowd.receive(entries // 10)


async def tls(bench):
    authority, folder = trustme.CA(), bench.system.sandbox.folder
    authority.cert_pem.write_to_path(trusted := folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(own := folder / "own.pem")
    plain, secure, https = (bench.system.sandbox.ports.take() for _ in range(3))
    bench.standalone(
        *("--tls-cert", own, "--tls-key", own, "--port", plain, "--tls-port", secure),
        *("--https-port", https),
    )
    for scheme, port in (("pulsar", plain), ("pulsar+ssl", secure)):
        url, credentials = f"{scheme}://127.0.0.1:{port}", Credentials(tls=TlsFiles(ca=trusted))
        async with connected(url, credentials=credentials) as connection:
            for size, entries in ((100, bench.size(1_000_000)), (LARGE_BYTES, bench.size(5000))):
                await there_and_back(bench, connection, entries, size, scheme)


async def interpreted(bench):
    """As if it had been installed without a C compiler."""
    folder = bench.system.sandbox.folder / "source"
    package = Path(wire.__file__).parents[1]
    shutil.copytree(package, folder / "geminga", ignore=shutil.ignore_patterns("*.so"))
    settings = {"PYTHONPATH": str(folder)}
    check("interpreted" in geminga("--version", settings=settings).stdout, "it is compiled")
    async with connected(bench.standalone(settings=settings).broker_url) as connection:
        for size, entries in ((100, bench.size(200_000)), (LARGE_BYTES, bench.size(5000))):
            await there_and_back(bench, connection, entries, size, "interpreted")


async def there_and_back(bench, connection, entries, size, how):
    topic = f"{how}-{size}"
    with bench.timed(f"publish {entries:,} x {size:,} B, {how}", entries):
        await fill(connection, topic, entries, size, distinct=16)
    crowd = await Crowd(connection, topic).join("s")
    with bench.timed(f"consume {entries:,} x {size:,} B, {how}", entries):
        await crowd.receive(entries)


async def commands(bench):
    """Each is timed whole, at its best of three. Those that run a node only give their help."""
    cluster = bench.standalone()
    working = (
        *("produce t", "consume t -n 1", "status", "admin tenants list", "admin topics stats t"),
        *("geo status", "shell listledgers"),
    )
    runs = {line: partial(cluster.run, line, typed="m\n") for line in working}
    for name in sorted(COMMANDS.keys() - {line.split()[0] for line in working}):
        runs[f"{name} --help"] = partial(geminga, name, "--help")
    for line, run in runs.items():
        seconds = min(timeit.repeat(run, number=1, repeat=3))
        bench.note(f"geminga {line}", f"{seconds:8.3f} s")
        if seconds > START_UP_S_MAX:
            bench.misses.append(f"geminga {line}: {seconds:.3f} s, not {START_UP_S_MAX}")


CASES = {
    case.__name__: case
    for case in (
        *(commands, subscriptions, fan_out, holes, delayed, compaction, many_connections),
        *(many_topics, tls, interpreted, cold_backlog, large_log),
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--scales", nargs="+", type=float, default=[0.1, 1])
    options, misses = parser.parse_args(), []
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}: choose from {', '.join(CASES)}")
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    print(geminga("--version").stdout.strip())
    for name in options.cases or CASES:
        benches = []
        for scale in [1] if CASES[name] is commands else sorted(options.scales):
            with Geminga.fresh() as system:
                benches.append(bench := Bench(system, scale))
                uvloop.run(CASES[name](bench))
            misses += bench.misses
        for smaller, larger in pairwise(benches):
            misses += outgrown(smaller, larger)
    print("\n".join(f"Missed: {miss}" for miss in misses) or "No target was missed.")


if __name__ == "__main__":
    main()
