"""`geminga demo`."""

import signal
from importlib.util import find_spec

from geminga.cli.parser import Parser
from geminga.errors import UnsupportedError


def demo(args: list[str], prog_name: str) -> None:
    parser = Parser(
        prog_name,
        "Runs walkthroughs on real processes with Pulsar's own client, in a temporary folder.\n"
        "Exits 0 only if every message is accounted for.",
    )
    parser.add_argument(
        "--only",
        type=int,
        nargs="+",
        choices=range(1, 8),
        metavar="N",
        help="1 full mesh, 2 active-standby, 3 aggregation, 4 AutoRecovery, 5 manual recovery, "
        "6 aggregation under one name, 7 failover",
    )
    numbers = parser.parse_args(args).only
    if not find_spec("pulsar"):
        raise UnsupportedError("the demo uses Pulsar's own client: pip install pulsar-client")
    from geminga.demo.walkthroughs import WALKTHROUGHS, play

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no node is left running.
    play(numbers or list(WALKTHROUGHS))
