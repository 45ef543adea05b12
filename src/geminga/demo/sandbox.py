"""A folder, some ports and the Geminga processes that use them, all gone at the end."""

import re
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geminga.demo.nodes import Node, environment
from geminga.demo.ports import Ports
from geminga.demo.waiting import PATIENCE_S, check, wait_until
from geminga.node import cuts
from geminga.node.addresses import LOOPBACK
from geminga.node.topology import PROGRAM, TOPOLOGY_FILE, Topology, read_json

BUG_PATTERN = re.compile(
    r'^.*(?:(?:Z |"level": ")(?:ERROR|CRITICAL)\b|Traceback \(|internal error).*$', re.M
)

Argument = str | int | Path
Outcome = subprocess.CompletedProcess[str]


def geminga(
    *arguments: Argument,
    ok: bool | None = True,
    typed: str = "",
    settings: Mapping[str, str] | None = None,
) -> Outcome:
    """Runs a command, which must succeed, or fail if `ok` is false, or do either if it is None."""
    words = [str(argument) for argument in arguments]
    outcome = subprocess.run(
        [*PROGRAM, *words],
        input=typed,
        capture_output=True,
        text=True,
        env=environment(settings),
        timeout=2 * PATIENCE_S,
    )
    check(
        ok in (None, outcome.returncode == 0) and not BUG_PATTERN.search(outcome.stderr),
        f"`geminga {shlex.join(words)}` exited with status {outcome.returncode}: "
        + (outcome.stderr or outcome.stdout).strip(),
    )
    return outcome


@dataclass
class Cluster:
    name: str
    metadata_url: str
    brokers: list[Node]
    bookies: list[Node]

    @property
    def broker_url(self) -> str:
        return "pulsar://" + ",".join(broker.id for broker in self.brokers)

    @property
    def live_broker(self) -> Node:
        live = (node for node in self.brokers if node.wanted and not node.frozen)
        return next(live, self.brokers[0])

    @property
    def http_url(self) -> str:
        return self.live_broker.http_url

    def node(self, node_id: str) -> Node:
        return next(node for node in (*self.brokers, *self.bookies) if node.id == node_id)

    def run(self, line: str, *, ok: bool | None = True, typed: str = "") -> Outcome:
        """Runs a line such as "admin tenants list" against this cluster."""
        group, *rest = shlex.split(line)
        messaging = group in ("produce", "consume")
        where = ("--url", self.broker_url) if messaging else ("--admin-url", self.http_url)
        return geminga(group, *where, *rest, ok=ok, typed=typed)

    def kill(self) -> None:
        _kill_together([*self.brokers, *self.bookies])

    def start(self) -> None:
        """Starts every node that is down."""
        down = [node for node in (*self.bookies, *self.brokers) if not node.wanted]
        for node in down:
            node.launch()
        for node in down:
            node.wait_until_ready()


@dataclass
class Up:
    process: Node
    data_dir: Path
    clusters: dict[str, Cluster]

    def __getitem__(self, name: str) -> Cluster:
        return self.clusters[name]

    @property
    def broker_url(self) -> str:
        brokers = (node.id for cluster in self.clusters.values() for node in cluster.brokers)
        return f"pulsar://{','.join(brokers)}"

    def cut(self, one: str, other: str) -> None:
        cuts.cut(self.data_dir, self._topology(), one, other)

    def heal(self, one: str, other: str) -> None:
        cuts.heal(self.data_dir, self._topology(), one, other)

    def _topology(self) -> Topology:
        return read_json(self.data_dir / TOPOLOGY_FILE, Topology)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int | None:
        for cluster in self.clusters.values():
            for node in (*cluster.brokers, *cluster.bookies):
                node.wanted = node.wanted and node.launched
        return self.process.end_with(number)


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ports = Ports()
        self.nodes: list[Node] = []

    def add(self, argv: Sequence[Argument], **details: Any) -> Node:
        """Makes a node of any program, to be ended with the rest. It is not started."""
        log = self.folder / f"process-{len(self.nodes)}.log"
        self.nodes.append(Node([str(word) for word in argv], log, **details))
        return self.nodes[-1]

    def node(
        self, role: str, *arguments: Argument, settings: Mapping[str, str] | None = None
    ) -> Node:
        """Starts a standalone, broker, bookie or autorecovery, with its own ports and folder."""
        port, http_port = self.ports.take(), self.ports.take()
        stores = role in ("standalone", "bookie")
        data_dir = self.folder / f"{role}-{port}" if stores else None
        own: list[Argument] = ["--http-port", http_port]
        own += ["--port", port] if role != "autorecovery" else []
        own += ["--data-dir", data_dir] if data_dir else []
        node = self.add(
            [*PROGRAM, role, *own, *arguments],
            node_id=f"{LOOPBACK}:{http_port if role == 'autorecovery' else port}",
            http_url=f"http://{LOOPBACK}:{http_port}",
            data_dir=data_dir,
            settings=settings,
        )
        node.start()
        return node

    def standalone(
        self, *arguments: Argument, settings: Mapping[str, str] | None = None
    ) -> Cluster:
        node = self.node("standalone", *arguments, settings=settings)
        return Cluster("standalone", f"sqlite://{node.data_dir}/metadata.db", [node], [])

    def up(self, clusters: str, *arguments: Argument, bookies: int = 3, brokers: int = 1) -> Up:
        base_port = self.ports.take(2 * len(clusters.split(",")) * (bookies + brokers))
        sizes: list[Argument] = ["--bookies", bookies, "--brokers", brokers]
        return self.up_in(
            self.folder / f"up-{base_port}",
            *("--clusters", clusters, *sizes, "--base-port", base_port, *arguments),
        )

    def up_in(self, data_dir: Path, *arguments: Argument) -> Up:
        topology_path = data_dir / TOPOLOGY_FILE
        topology_path.unlink(missing_ok=True)
        process = self.add([*PROGRAM, "up", "--data-dir", data_dir, *arguments], node_id="up")
        process.launch()
        wait_until(lambda: process.require_running() and topology_path.exists(), TOPOLOGY_FILE)
        clusters = {}
        for name, listed in read_json(topology_path, Topology).clusters.items():
            clusters[name] = cluster = Cluster(name, listed.metadata_url, [], [])
            for each in listed.nodes:
                node = self.add(
                    each.argv,
                    node_id=each.id,
                    http_url=each.http_url,
                    data_dir=Path(each.data_dir) if each.data_dir else None,
                    pid=each.pid,
                )
                (cluster.brokers if each.role == "broker" else cluster.bookies).append(node)
        return Up(process, data_dir, clusters)

    def bugs(self) -> list[str]:
        """Nodes that ended unasked, and log lines that only a bug writes."""
        ended = [
            f"{node.id} ended unasked" for node in self.nodes if node.wanted and not node.running
        ]
        return ended + [
            line for node in self.nodes for line in BUG_PATTERN.findall(node.log_text())
        ]

    def close(self) -> None:
        # The children of `up` go first, while it can reap them.
        _kill_together([node for node in self.nodes if node.wanted and not node.launched])
        _kill_together([node for node in self.nodes if node.launched])
        self.ports.close()


def _kill_together(nodes: list[Node]) -> None:
    for node in nodes:
        node.send_last(signal.SIGKILL)
    for node in nodes:
        node.kill()
