"""What clients see of a planned promotion, and how far a link lags and how fast it catches up.

Run `python -m benchmarks.regions`. It needs the official client. Every message is checked.
"""

import asyncio
import sys
import threading
import time
from argparse import ArgumentParser
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, pairwise, product

import pulsar
import uvloop

from benchmarks import load
from benchmarks.compare_messaging import catch_up
from benchmarks.systems import Geminga
from geminga.demo.sandbox import geminga
from geminga.demo.waiting import check, wait_until
from geminga.demo.witness import account, connect, read_all
from geminga.node.addresses import LOOPBACK
from interop import rest
from tests.support.load import Load

TOPIC = "public/default/promoted"
PAUSE_S_MAX = 2.0
LAG_MS_MAX = 20  # Beyond the one-way delay.
CATCH_UP_MIN = 0.8
LONG_LINK_MS = 100  # Each way.
FRESH_RATE = 1000
BACKLOG_BYTES_MAX = 10 << 30

_numbers = count()


def report(title, measured, target="", met=True):
    target = target and f"target {target}{'' if met else ', MISSED'}"
    print(f"{title:<58}{measured:<40}{target}".rstrip(), flush=True)


@contextmanager
def consuming(url):
    """Gives a list that fills with what a subscription is handed, and when."""
    received, stopping = [], threading.Event()

    def receive(consumer):
        while not stopping.is_set():
            with suppress(pulsar.Timeout):
                message = consumer.receive(100)
                received.append((time.monotonic(), message.data().decode()))
                consumer.acknowledge(message)

    with connect(url) as client:
        thread = threading.Thread(target=receive, args=[client.subscribe(TOPIC, "s")])
        thread.start()
        try:
            yield received
        finally:
            stopping.set()
            thread.join()


def promotion(options):
    with Geminga.fresh() as system:
        up = system.sandbox.up("a,b", bookies=3)
        up["a"].run("geo standby public/default --active a --standby b")
        with consuming(up.broker_url) as received, Load(up.broker_url, TOPIC) as sender:
            sender.wait_for_receipts()
            began_s = time.monotonic()
            for active, standby in ["ab", "ba"] * options.rounds:
                up[active].run(f"geo promote public/default --to {standby}")
                sender.wait_for_receipts(500)
            sent = sender.finish()
            wait_until(lambda: {text for _, text in received} >= {*sent}, "the consumer")
        account(read_all(up["a"].broker_url, TOPIC, len(sent)), sent, "a")
        up["a"].run("geo verify public/default")
    times_s = [at_s for at_s, _ in received]
    pauses_s = {
        "producer": sender.longest_gap_s(began_s),
        "consumer": max(after - before for before, after in pairwise(times_s) if after > began_s),
    }
    for who, pause_s in pauses_s.items():
        title = f"Planned promotion and back: a {who}'s longest pause"
        report(title, f"{pause_s:.2f} s", f"{PAUSE_S_MAX:g} s", pause_s <= PAUSE_S_MAX)
    again = len(received) - len(sent)
    title = f"  of {len(sent):,} messages, each stored once"
    report(title, f"{again} handed to the consumer again", "0", not again)


class Link:
    """From one standalone to another."""

    def __init__(self, system, delay_ms, options):
        self.label = f"{2 * delay_ms} ms round trip" if delay_ms else "Loopback"
        self._system, self._delay_ms, self._options = system, delay_ms, options
        self._source, self._target = self._pair = system.pair()
        if delay_ms:
            self._lengthen(*self._pair)
            self._lengthen(*reversed(self._pair))
        for cluster in self._pair:
            rest.admin(cluster, "POST", "tenants/public", {"allowedClusters": ["a", "b"]})

    def lag(self):
        rate, until = self._options.rate, partial(asyncio.sleep, self._options.seconds)
        self._report_lag(f"lag at {rate:,}/s", rate, until, LAG_MS_MAX)

    def catch_up(self, shape, seconds):
        namespace, published = self._backlog(shape, seconds)
        caught_up = self._work_off(namespace, published)
        uvloop.run(load.consume(self._target.broker_url, published.entries_by_topic, shape))
        rate = caught_up.rate * shape.batch
        share = rate / published.rate
        measured = f"{rate:,.0f}/s, {share:.0%} of {published.rate:,.0f}/s"
        title = f"{self.label}: catch-up, {seconds:g} s of {shape.label}"
        report(title, measured, f"{CATCH_UP_MIN:.0%}", share >= CATCH_UP_MIN)

    def lag_beside_a_backlog(self):
        until = partial(
            asyncio.to_thread, self._work_off, *self._backlog(load.SMALL, self._options.seconds)
        )
        self._report_lag("a fresh topic's lag beside a backlog", FRESH_RATE, until, None)

    def _lengthen(self, source, target):
        sandbox = self._system.sandbox
        port, direct = sandbox.ports.take(), target.brokers[0].id.rpartition(":")[2]
        proxy = [sys.executable, "-m", "benchmarks.long_link", port, direct, self._delay_ms]
        sandbox.add(proxy, node_id="the proxy").launch()
        urls = {"serviceUrl": target.http_url, "brokerServiceUrl": f"pulsar://{LOOPBACK}:{port}"}
        rest.admin(source, "POST", f"clusters/{target.name}", urls)

    def _namespace(self, *clusters):
        name = f"public/n{next(_numbers)}"
        rest.admin(self._source, "PUT", f"namespaces/{name}", {"replication_clusters": clusters})
        wait_until(lambda: rest.found(self._target, f"namespaces/{name}"), name)
        return name

    def _backlog(self, shape, seconds):
        url, namespace = self._source.broker_url, self._namespace("a")
        topics = [f"{namespace}/backlog"]
        return namespace, uvloop.run(load.publish(url, topics, shape, seconds, BACKLOG_BYTES_MAX))

    def _work_off(self, namespace, published):
        counts = published.entries_by_topic
        entries = load.Result(sum(counts.values()), entries_by_topic=counts)
        return catch_up(self._system, self._pair, namespace, entries)

    def _report_lag(self, title, rate, until, allowed_ms):
        urls, topic = [it.broker_url for it in self._pair], f"{self._namespace('a', 'b')}/fresh"
        _, lags = uvloop.run(load.paced(*urls, [topic], rate, until))
        check(lags.percentile(1) * 1000 > self._delay_ms - 2, "the link went around the proxy")
        if allowed_ms is None:
            report(f"{self.label}: {title}", str(lags))
        else:
            limit_ms = self._delay_ms + allowed_ms
            met = lags.percentile(99) * 1000 <= limit_ms
            report(f"{self.label}: {title}", str(lags), f"p99 {limit_ms} ms", met)


def links(delay_ms, options):
    # A window takes some seven round trips to open, which a short backlog on a long link shows.
    backlogs_s = [options.seconds, 4 * options.seconds] if delay_ms else [options.seconds]
    with Geminga.fresh() as system:
        link = Link(system, delay_ms, options)
        for _ in range(options.rounds):
            link.lag()
            for seconds, shape in product(backlogs_s, (load.SMALL, load.BATCHED)):
                link.catch_up(shape, seconds)
            link.lag_beside_a_backlog()


PARTS = {
    "promotion": promotion,
    "loopback": partial(links, 0),
    "long": partial(links, LONG_LINK_MS),
}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run just this part")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each measurement")
    parser.add_argument("--seconds", type=float, default=5, help="of each load")
    parser.add_argument("--rate", type=int, default=10_000, help="messages a second, for the lag")
    options = parser.parse_args()
    print(geminga("--version").stdout.strip())
    for name, part in PARTS.items():
        if options.only in (None, name):
            part(options)


if __name__ == "__main__":
    main()
