"""Runs the official clients, and Apache Pulsar itself, against Geminga."""

import shutil
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from geminga.demo.sandbox import Sandbox
from geminga.demo.waiting import check
from geminga.errors import GemingaError
from interop import builds, migration, promotion, scenarios, secured, surveys, tools
from interop.driver import Driver

Scenario = Callable[[Sandbox, Driver], None]


class Client(NamedTuple):
    build: Callable[[], list[str]]
    full: bool  # Whether its program has Avro and an admin library.
    scenarios: list[Scenario]


COMMON: list[Scenario] = [
    scenarios.full_mesh,
    scenarios.active_standby,
    scenarios.subscription_types,
    secured.tls_and_tokens,
    secured.token_life,
]
JAVA_ONLY: list[Scenario] = [
    surveys.java_messaging,
    surveys.java_linked,
    surveys.java_admin,
    surveys.java_on_pulsar,
    migration.migration,
]
CLIENTS = {
    "java": Client(
        partial(builds.java, "current", "AdminDriver"),
        True,
        [*COMMON, promotion.promotion, *JAVA_ONLY],
    ),
    "go": Client(
        builds.go, True, [*COMMON, promotion.promotion, surveys.go_admin, tools.pulsarctl]
    ),
    "node": Client(builds.node, False, COMMON),
    "tools": Client(partial(builds.java, "tools", "ToolDriver"), False, [tools.pulsar_admin]),
    "old-java": Client(partial(builds.java, "old", "Driver"), False, COMMON),
    "old-python": Client(partial(builds.python, builds.OLD_PYTHON_CLIENT_VERSION), False, COMMON),
}
SHORT_CLIENTS = ["java", "go", "node"]
LONG_SCENARIOS: list[Scenario] = [
    surveys.java_on_pulsar,
    migration.migration,
    secured.token_life,
    tools.pulsarctl,
]


def passes(name: str, client: Client, scenario: Scenario) -> bool:
    """The folder of one that fails is kept, for its logs."""
    folder, started = Path(tempfile.mkdtemp(prefix="geminga-interop-")), time.monotonic()
    title = f"{name}: {scenario.__doc__}"
    try:
        with (
            closing(Sandbox(folder)) as sandbox,
            closing(Driver(client.build(), folder / "client.log", full=client.full)) as driver,
        ):
            scenario(sandbox, driver)
            check(not (bugs := sandbox.bugs()), "\n".join(bugs))
    except GemingaError as error:
        print(f"FAILED {title}\n  {error}\n  The logs are in {folder}", flush=True)
        return False
    shutil.rmtree(folder)
    print(f"ok     {title} ({time.monotonic() - started:.0f} s)", flush=True)
    return True


def main() -> int:
    known = sorted({each.__name__ for client in CLIENTS.values() for each in client.scenarios})
    parser = ArgumentParser(prog="python -m interop", description=__doc__)
    parser.add_argument(
        "--short", action="store_true", help="only current clients and quick checks"
    )
    parser.add_argument("--clients", nargs="+", choices=CLIENTS)
    parser.add_argument("--scenarios", nargs="+", choices=known)
    options = parser.parse_args()
    left_out = [each.__name__ for each in LONG_SCENARIOS if options.short]
    wanted = options.scenarios or [name for name in known if name not in left_out]
    if tools.pulsarctl.__name__ in wanted and not shutil.which("pulsarctl"):
        print("skipped pulsarctl: it is not on the PATH", flush=True)
        wanted.remove(tools.pulsarctl.__name__)
    results = [
        passes(name, CLIENTS[name], scenario)
        for name in options.clients or (SHORT_CLIENTS if options.short else CLIENTS)
        for scenario in CLIENTS[name].scenarios
        if scenario.__name__ in wanted
    ]
    print(f"{sum(results)} passed, {results.count(False)} failed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
