"""`geminga dev`: rehearses a failure on the clusters that `geminga up` is running."""

import os
from argparse import SUPPRESS
from pathlib import Path

from geminga.cli.main import COMMANDS
from geminga.cli.parser import Parser, listing
from geminga.node.control import give_order
from geminga.node.failures import one_line

DEFAULT_FOLDER = "geminga-data"

ACTIONS = {
    "kill": "End a node, or a whole cluster, as `kill -9` does.",
    "stop": "Stop it gracefully.",
    "start": "Start it again, and wait until it is ready.",
    "cut": "Cut two clusters off from each other, both ways. Clients still reach each.",
    "heal": "End that cut.",
}


def app(args: list[str], prog_name: str) -> None:
    parser = Parser(
        prog_name,
        f"{COMMANDS['dev'].summary}\n\n{listing('command', ACTIONS)}",
        usage="%(prog)s [--data-dir FOLDER] COMMAND TARGET",
    )
    parser.add_argument(
        "command", type=str.lower, choices=ACTIONS, help=SUPPRESS, metavar="COMMAND"
    )
    parser.add_argument(
        "target",
        metavar="TARGET",
        type=str.strip,
        help="a node's HOST:PORT, its port alone, or a cluster; for cut and heal, A:B",
    )
    parser.add_argument(
        "--data-dir",
        metavar="FOLDER",
        default=os.environ.get("GEMINGA_DATA_DIR") or DEFAULT_FOLDER,
        help=f"that of `geminga up`; default {DEFAULT_FOLDER}",
    )
    given = parser.parse_args(args)
    for line in give_order(Path(given.data_dir).expanduser(), given.command, given.target):
        print(one_line(line))
