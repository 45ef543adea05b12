"""`geminga status`: the cluster's health, for a person or, by its exit status, for a script."""

import sys
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any

from geminga.cli.admin import admin_parser, client_of
from geminga.cli.admin_commands import counted, print_json
from geminga.cli.figures import duration, size, table
from geminga.cli.geo_links import link_table
from geminga.cli.http import RefusedError
from geminga.cli.main import COMMANDS
from geminga.errors import GemingaError, InvalidError
from geminga.node.failures import describe, one_line

STATUS_PATH = "/geminga/status"
EXITS = {"healthy": 0, "degraded": 1, "unavailable": 2}
MARKS = {"healthy": "note:", "degraded": "!", "unavailable": "!!"}
TIMEOUT_S = 20.0
DISK_TIMEOUT_S = 120.0

Report = dict[str, Any]


def app(args: list[str], prog_name: str) -> None:
    exits = "Exits 0 if it is healthy, 1 if degraded, and 2 if unavailable or there is no answer."
    parser = admin_parser(prog_name, f"{COMMANDS['status'].summary}\n{exits}")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    parser.add_argument(
        "--disk",
        action="store_true",
        help="add bytes by namespace, what pins them, time until full",
    )
    given = vars(parser.parse_args(args))
    try:
        report = _fetch(given)
    except (GemingaError, OSError) as error:
        # Any other failure exits 1, which here would claim that the cluster is working.
        print(f"geminga: {describe(error)}", file=sys.stderr)
        if given["json"]:
            finding = {"health": "unavailable", "text": describe(error)}
            print_json({"health": "unavailable", "findings": [finding]})
        sys.exit(EXITS["unavailable"])
    if given["json"]:
        print_json(report)
    else:
        print("\n\n".join("\n".join(lines) for lines in _sections(report) if lines))
    sys.exit(EXITS[report["health"]])


def _fetch(given: dict[str, Any]) -> Report:
    timeout_s = DISK_TIMEOUT_S if given["disk"] else TIMEOUT_S
    query, report = {"disk": given["disk"]}, None
    try:
        report = client_of(given).request("GET", STATUS_PATH, None, query, timeout_s).json()
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    if not isinstance(report, dict) or str(report.get("health")) not in EXITS:
        raise InvalidError("that is not a Geminga broker: give a broker's HTTP port in --admin-url")
    return report


def _sections(report: Report) -> Iterator[Sequence[str]]:
    yield [
        f"Cluster {report['cluster']} is {report['health']}.",
        *(one_line(f"  {MARKS[it['health']]} {it['text']}") for it in report["findings"]),
    ]
    yield table(("BROKER", "TOPICS", "IN", "OUT", "BACKLOG"), map(_broker, report["brokers"]))
    yield table(
        ("BOOKIE", "STATE", "RACK", "LEDGERS", "STORED", "FREE"), map(_bookie, report["bookies"])
    )
    yield link_table(report["geo"]["links"])
    if (repair := report["repair"]) and repair["ledgers"]:
        yield [
            f"Repair has {counted(repair['ledgers'], 'ledger')} to do, "
            f"{size(repair['size_bytes'])}: `geminga shell listrepairs` lists them."
        ]
    if report["disk"]:
        yield from _disk(report["disk"])


def _broker(broker: Report) -> Sequence[str]:
    if not (traffic := broker["traffic"]):
        return broker["address"], "-", "-", "-", "-"
    return (
        broker["address"],
        f"{broker['open_topics']:,}",
        f"{traffic['rate_in']:,.0f}/s, {size(traffic['bytes_in_per_s'])}/s",
        f"{traffic['rate_out']:,.0f}/s, {size(traffic['bytes_out_per_s'])}/s",
        f"{traffic['backlog']:,}",
    )


def _bookie(bookie: Report) -> Sequence[str]:
    figures = ["-"] * 3
    if bookie["total_bytes"]:
        free = f"{size(bookie['free_bytes'])} of {size(bookie['total_bytes'])}"
        figures = [f"{bookie['ledgers']:,}", size(bookie["stored_bytes"]), free]
    return bookie["id"], bookie["state"], bookie["rack"], *figures


def _disk(disk: Report) -> Iterator[Sequence[str]]:
    yield table(
        ("NAMESPACE", "ALL COPIES", "ONE COPY", "PINNED", "RETAINED"),
        (
            (
                it["name"],
                *(size(it[key]) for key in ("disk_bytes", "stored_bytes", "pinned_bytes")),
                size(max(0, it["stored_bytes"] - it["pinned_bytes"])),
            )
            for it in disk["namespaces"]
        ),
    )
    yield table(
        ("TOPIC", "PINNED", "BY"),
        (
            (pin["topic"], size(pin["size_bytes"]), pin["holder"])
            for namespace in disk["namespaces"]
            for pin in namespace["pins"]
        ),
    )
    if disk["full_in_s"] is None:
        yield ["Nothing is being written, so no disk is filling."]
    else:
        yield [
            f"At {size(disk['bytes_per_s'])}/s, the first disk is full in "
            f"{duration(disk['full_in_s'])}, if nothing is freed."
        ]
