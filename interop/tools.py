"""Types the lines of a file in `commands/` into pulsar-admin or pulsarctl, and reads the answers.

    > WORDS      must succeed
    ? WORDS      is repeated until it succeeds as expected
    ! WORDS      must be refused
      TEXT       the command above must print it, give or take white space
    + TOPIC N    publishes N messages, from "m#0" on; `$ledger` is then the topic's last ledger

Commands go to the first broker of us-west, which owns about half of the topics.
"""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from string import Template

from geminga.demo.sandbox import Cluster, Sandbox
from geminga.demo.waiting import PATIENCE_S, CheckFailedError, check, wait_until
from geminga.demo.witness import numbered
from interop import avro, builds
from interop.driver import Driver

Answer = tuple[bool, str]  # Whether it succeeded, and what it printed.
Tool = Callable[[Cluster, list[str]], Answer]


def pulsar_admin(sandbox: Sandbox, driver: Driver) -> None:
    """the walkthroughs and everyday commands, typed into pulsar-admin"""

    def run(cluster: Cluster, words: list[str]) -> Answer:
        words = ["--admin-url", cluster.http_url, *words]
        succeeded, printed = driver.order("command", "pulsar-admin", words=words)
        return succeeded, printed

    _follow("pulsar-admin", sandbox, driver, run)


def pulsarctl(sandbox: Sandbox, driver: Driver) -> None:
    """the walkthroughs and everyday commands, typed into pulsarctl"""

    def run(cluster: Cluster, words: list[str]) -> Answer:
        if words[0] == "bookkeeper":
            where = ["--bookie-service-url", cluster.bookies[0].http_url]
        else:
            where = ["--admin-service-url", cluster.http_url]
        outcome = subprocess.run(
            ["pulsarctl", *words, *where],
            # Without the user's own contexts, which could name a cluster that matters.
            env={"HOME": str(sandbox.folder), "PATH": os.environ["PATH"]},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_S,
        )
        return outcome.returncode == 0, outcome.stdout

    _follow("pulsarctl", sandbox, driver, run)


def _follow(name: str, sandbox: Sandbox, driver: Driver, tool: Tool) -> None:
    west = sandbox.up("us-west,us-east,us-central,internal", bookies=1, brokers=2)["us-west"]
    schema = sandbox.folder / "schema.json"
    schema.write_text(json.dumps({"type": "AVRO", "schema": avro.AMOUNT_FIRST, "properties": {}}))
    variables = {
        "http": west.http_url,
        "broker": west.brokers[0].id,
        "bookie": west.bookies[0].id,
        "schema": str(schema),
    }
    faults = []
    text = (builds.SOURCES / "commands" / f"{name}.txt").read_text()
    for step in re.findall(r"^[>?!+] .*(?:\n  .*)*", text, re.M):
        line, *expected = Template(step[2:]).substitute(variables).splitlines()
        if step[0] == "+":
            topic, count = line.split()
            driver.publish(west.broker_url, topic, numbered("m", int(count)))
            last = json.loads(west.run(f"admin topics last-message-id {topic}").stdout)
            variables["ledger"] = str(last["ledgerId"])
            continue
        fault_now = partial(_fault, partial(tool, west, shlex.split(line)), step[0], expected)
        if step[0] == "?":
            with suppress(CheckFailedError):  # Reported below, with what it printed.
                wait_until(lambda fault_now=fault_now: not fault_now(), line)
        if fault := fault_now():
            faults.append(f"{name} {line}: {fault}")
    check(not faults, "\n  ".join(faults))


def _fault(command: Callable[[], Answer], mark: str, expected: list[str]) -> str | None:
    succeeded, printed = command()
    squeezed = "".join(printed.split())
    lacking = [text.strip() for text in expected if "".join(text.split()) not in squeezed]
    if succeeded == (mark != "!") and not lacking:
        return None
    outcome = "succeeded" if succeeded else "failed"
    return f"{outcome}, lacking {lacking}, with: {' '.join(printed.split())[:600]}"
