"""The comparison's rows for start-up, messaging and geo-replication."""

import asyncio
import os
import sys
import time
from functools import partial
from itertools import count

import uvloop

from benchmarks import load
from benchmarks.table import OURS, Row
from geminga.demo.waiting import PATIENCE_S, wait_until
from geminga.runtime.os_disk import OsDisk
from interop import rest

IDLE_S = 3.0
TOGETHER = "Publish and consume at once"
SHAPES = {"100B": load.SMALL, "1KB": load.BATCHED, "128KB": load.LARGE}

_numbers = count()


def new_topics(options, namespace="public/default"):
    return [f"{namespace}/t{next(_numbers)}" for _ in range(options.topics)]


def rounds(system, options):
    """Says for each round whether it counts. The first load on a JVM waits for its compiler."""
    warm_at = time.monotonic() + (options.warm_up if system.cold else 0)
    system.cold = False
    while True:
        yield False
        if time.monotonic() >= warm_at:
            break
    for _ in range(options.repeats):
        os.sync()  # So that no round pays for writing back an earlier one's data.
        yield True


def start_up(kind, options, table):
    for _ in range(options.repeats):
        with kind.fresh() as system:
            started = time.perf_counter()
            url = system.standalone().broker_url
            uvloop.run(_first_receipt(url))
            row = Row("Start to first receipt, standalone", "s", 10)
            table.add(row, kind.name, time.perf_counter() - started)
            time.sleep(IDLE_S)
            row = Row("Idle memory, standalone", "MB", 8)
            table.add(row, kind.name, system.resident_megabytes())


def disk(kind, options, table):
    """The ceiling for large messages and repair: one commit after another, and nothing else."""

    async def write(path, count):
        file, commit = await OsDisk().open(path, create=True), os.urandom(1 << 20)
        started = time.perf_counter()
        for number in range(count):
            await file.write(number * len(commit), [commit])
        return count * len(commit) / (time.perf_counter() - started) / 1e6

    for _ in range(options.repeats if kind.name == OURS else 0):
        with kind.fresh() as system:
            rate = uvloop.run(write(system.sandbox.folder / "log", options.megabytes))
        table.add(Row("The disk alone, in synced appends of 1 MiB", "MB/s"), kind.name, rate)


def messaging(quorums, kind, options, table):
    with kind.fresh() as system:
        url = (system.standalone() if quorums == "1/1/1" else system.three_copies()).broker_url
        for shape in map(SHAPES.get, options.shapes):
            for counts in rounds(system, options):
                published = _publish(system, url, new_topics(options), shape, options)
                results = {
                    "Publish": published,
                    "Consume a backlog": _consume(system, url, published, shape),
                    TOGETHER: _relay(system, url, url, new_topics(options), shape, options),
                }
                for verb, result in results.items():
                    _add_rate(table, counts, f"{verb}, {shape.label}, {quorums}", system, result)
        if "100B" in options.shapes:
            rate = _half_of_peak(table, f"{TOGETHER}, {load.SMALL.label}, {quorums}")
            for counts in rounds(system, options):
                measured = _paced(url, url, new_topics(options), rate, options)
                for what, latencies in zip(("Publish", "End-to-end"), measured, strict=True):
                    if counts:
                        _add_latency(table, f"{what} latency", quorums, rate, system, latencies)


def geo(kind, options, table):
    with kind.fresh() as system:
        source, target = pair = system.pair()
        urls, shape = (source.broker_url, target.broker_url), load.SMALL
        steady = f"Geo: publish, replicate and consume, {shape.label}"
        for cluster in pair:
            rest.admin(cluster, "POST", "tenants/public", {"allowedClusters": ["a", "b"]})
        for counts in rounds(system, options):
            namespace = f"public/n{next(_numbers)}"
            rest.admin(source, "PUT", f"namespaces/{namespace}", {"replication_clusters": ["a"]})
            # Half a round, since a link is several times slower than a producer.
            topics = new_topics(options, namespace)
            published = _publish(system, urls[0], topics, shape, options, share=0.5)
            caught_up = catch_up(system, pair, namespace, published)
            _consume(system, urls[1], published, shape)
            _add_rate(table, counts, f"Geo: catch-up, {shape.label}", system, caught_up)
            relayed = _relay(system, *urls, new_topics(options, namespace), shape, options)
            _add_rate(table, counts, steady, system, relayed)
        rate = _half_of_peak(table, steady)
        for counts in rounds(system, options):
            _, lags = _paced(*urls, new_topics(options, namespace), rate, options)
            if counts:
                _add_latency(table, "Geo: lag", "1/1/1", rate, system, lags)


def catch_up(system, pair, namespace, published):
    """Timed from the first entries' arrival, so that setting up the link is left out."""
    source, target = pair

    def stored():
        names = (name.replace("://", "/") for name in published.entries_by_topic)
        stats = (rest.found(target, f"{name}/internalStats") for name in names)
        return sum(each["numberOfEntries"] for each in stats if each)

    if not system.shares_configuration:
        rest.admin(target, "PUT", f"namespaces/{namespace}", {"replication_clusters": ["b"]})
    rest.admin(source, "POST", f"namespaces/{namespace}/replication", ["a", "b"])
    before = wait_until(stored, "the link")
    cpu, started = system.cpu_seconds(), time.perf_counter()
    wait_until(lambda: stored() >= published.messages, "the backlog", 10 * PATIENCE_S)
    return load.Result(
        published.messages - before,
        time.perf_counter() - started,
        server_cpu_seconds=system.cpu_seconds() - cpu,
    )


async def _first_receipt(url):
    shape = load.Shape("few to prepare", load.CYCLE_BYTES // 64)
    async with load.opened(load.Sender, url, shape, ["first"]) as [sender]:
        sender.send(1)
        await sender.until(1)


def _publish(system, url, topics, shape, options, share=1.0):
    limits = (options.seconds * share, options.megabytes * 10**6)
    return uvloop.run(load.publish(url, topics, shape, *limits, system.cpu_seconds))


def _consume(system, url, published, shape):
    entries = published.entries_by_topic
    return uvloop.run(load.consume(url, entries, shape, server_cpu_seconds=system.cpu_seconds))


def _paced(url, reading_url, topics, rate, options):
    until = partial(asyncio.sleep, options.seconds)
    return uvloop.run(load.paced(url, reading_url, topics, rate, until))


def _relay(system, url, reading_url, topics, shape, options):
    limits = (options.seconds, options.megabytes * 10**6)
    return uvloop.run(load.relay(url, reading_url, topics, shape, *limits, system.cpu_seconds))


def _rate_row(title):
    return Row(title, "messages/s", 2, higher_is_better=True)


def _half_of_peak(table, title):
    return float(f"{table.median(_rate_row(title)) / 2:.2g}")


def _add_rate(table, counts, title, system, result):
    cpu_us = result.server_cpu_seconds / result.messages * 1e6
    if not counts:
        print(f"  {system.name}: warming up: {title}: {cpu_us:.1f} µs", file=sys.stderr)
        return
    table.add(_rate_row(title), system.name, result.rate)
    table.add(Row(f"{title}: server CPU", "µs a message"), system.name, cpu_us)
    if result.cpu_seconds > 0.9 * result.seconds:
        table.notes.add(f"The generator was the limit for {system.name} in: {title}.")


def _add_latency(table, what, quorums, rate, system, latencies):
    for rank, target in ((50, None), (99, 2)):
        row = Row(f"{what} p{rank} at {rate:,.0f}/s, {quorums}", "ms", target)
        table.add(row, system.name, latencies.percentile(rank) * 1000)
