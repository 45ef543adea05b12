"""Geminga beside Apache Pulsar and BookKeeper: the same load on each in turn, on this machine.

Both sync every write before its receipt, and keep the same number of copies. Each figure is a
median with its range. The table goes to standard output, and progress to standard error.
"""

import sys
import time
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from functools import partial

from benchmarks import compare_messaging, compare_repair
from benchmarks.systems import Geminga, Pulsar
from benchmarks.table import Table
from geminga.demo.sandbox import geminga
from geminga.errors import GemingaError
from interop.builds import PULSAR_VERSION

PARTS = {
    "start": compare_messaging.start_up,
    "disk": compare_messaging.disk,
    "one-copy": partial(compare_messaging.messaging, "1/1/1"),
    "three-copies": partial(compare_messaging.messaging, "3/3/2"),
    "geo": compare_messaging.geo,
    "repair-large": partial(compare_repair.repair, compare_repair.large),
    "repair-small": partial(compare_repair.repair, compare_repair.small),
    "during-repair": compare_repair.publishing_during_repair,
}
SYSTEMS = {"pulsar": Pulsar, "geminga": Geminga}  # The peer first: its peaks set the fixed rates.


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse_options():
    parser = ArgumentParser(
        "python -m benchmarks.compare",
        description=__doc__,
        formatter_class=ArgumentDefaultsHelpFormatter,
    )
    for flag, choices in (
        ("--rows", PARTS),
        ("--systems", SYSTEMS),
        ("--shapes", compare_messaging.SHAPES),
    ):
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    for flag, default, text in (
        ("--seconds", 2, "of each round of publishing"),
        ("--megabytes", 500, "that end a round of publishing early"),
        ("--topics", 4, "that a round's load is spread over"),
        ("--repeats", 3, "rounds that count, after the warm-up"),
        ("--warm-up", 40, "seconds of load that each new Pulsar cluster gets first"),
        ("--repair-megabytes", 2000, "on the lost bookie, in large ledgers"),
        ("--ledgers", 10_000, "on the lost bookie, in the case of small ones"),
        ("--repair-repeats", 2, "bookies lost in turn"),
        ("--repair-seconds", 15, "after which BookKeeper's round of small ledgers is cut short"),
    ):
        parser.add_argument(flag, type=positive, default=default, help=text)
    return parser.parse_args()


def run_parts(options, table):
    """Returns how many failed."""
    failures = 0
    for part in options.rows:
        for kind in (kind for name, kind in SYSTEMS.items() if name in options.systems):
            started = time.monotonic()
            try:
                PARTS[part](kind, options, table)
            except GemingaError as error:
                failures += 1
                table.notes.add(f"FAILED: {part}, {kind.name}: {error}")
            print(f"{part}, {kind.name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    return failures


def main():
    options, table = parse_options(), Table()
    print(f"{geminga('--version').stdout.strip()}, and Pulsar {PULSAR_VERSION}\n", flush=True)
    try:
        return 1 if run_parts(options, table) else 0
    finally:
        print(table.markdown())  # After Ctrl-C too, with what there is.


if __name__ == "__main__":
    sys.exit(main())
