"""`geminga shell`: the commands of `bookkeeper shell`, whose long options take one dash or two."""

import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from geminga.cli.admin_commands import JSON, Argument, Group, argument, confirm, size_bytes
from geminga.cli.parser import split_names
from geminga.cli.shell_access import Access, dispatch
from geminga.errors import InvalidError
from geminga.node.failures import one_line

DUMP_BYTES_MAX = 512 << 10

group = Group()


def app(args: list[str], prog_name: str) -> None:
    dispatch(group, args, prog_name)


def _flags(words: str) -> str:
    """Of several words, the first is the short option, which takes only one dash."""
    first, *others = words.split()
    return " ".join(
        [f"-{first}", *(f"-{it} --{it}" for it in others)] + [f"--{first}"] * (not others)
    )


def option(
    words: str, dest: str, summary: str, parse: Callable[[str], Any] = str, **more: Any
) -> Argument:
    kinds: dict[object, str] = {str: "BOOKIE", _numbers: "N,N", _rate: "BYTES", Path: "FILE"}
    return argument(_flags(words), summary, parse, dest=dest, metavar=kinds.get(parse, "N"), **more)


def flag(words: str, dest: str, summary: str, *aliases: str) -> Argument:
    flags = (*_flags(words).split(), *aliases)
    return Argument(flags, {"dest": dest, "help": summary, "action": "store_true"})


def _number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number of zero or more")
    return int(text)


def _last_entry(text: str) -> int | None:
    return None if text == "-1" else _number(text)


def _numbers(text: str) -> list[int]:
    return list(dict.fromkeys(_number(part.strip()) for part in text.split(",")))


def _rate(text: str) -> int:
    return max(0, size_bytes(text))


def _bookies(text: str) -> list[str]:
    if not (names := split_names(text)):
        raise ArgumentTypeError("name a bookie, as HOST:PORT")
    return names


def _exactly_one(**given: object) -> str:
    chosen = [name for name, value in given.items() if value is not None and value is not False]
    if len(chosen) != 1:
        raise InvalidError(f"give exactly one of {', '.join(f'-{name}' for name in given)}")
    return chosen[0]


def _plain(name: str, operation: str, summary: str, *arguments: Argument) -> None:
    """A command whose options are the operation's fields."""
    group.command(name, summary, *arguments)(
        lambda access, **fields: access.show(operation, **fields)
    )


LEDGER = option("l ledger ledgerid", "ledger_id", "the ledger", _number, required=True)
FORCE = flag("f force", "force", "do not ask first")
DRY_RUN = flag("dr dryrun", "dry_run", "say what would be done, and change nothing", "--dry-run")
RATE = option("rate replicationRate", "rate_bytes_per_s", "the most to copy each second", _rate)


@group.command(
    "recover",
    "Copy what some bookies held to others, whether or not AutoRecovery runs.",
    argument("bookies", "HOST:PORT, or several with commas between", _bookies),
    option("l ledger", "ledger_id", "only this ledger", _number),
    FORCE,
    flag("q query", "query", "only list the ensembles that have these bookies"),
    DRY_RUN,
    flag("sk skipOpenLedgers", "skip_open", "leave open ledgers alone"),
    flag("sku skipUnrecoverableLedgers", "skip_unrecoverable", "exit 0 even if some are blocked"),
    flag("d deleteCookie", "forget", "forget the bookies afterwards"),
    RATE,
)
def recover(access: Access, force: bool, **fields: Any) -> None:
    if not (force or fields["query"] or fields["dry_run"]):
        print(one_line(f"Bookies : [{', '.join(fields['bookies'])}]"))
        confirm("Are you sure to recover them : (Y/N)")
    access.show("Recover", **fields)


@group.command(
    "decommissionbookie",
    "Move everything off a bookie, running or dead, and forget it.",
    option("bookieid", "bookie", "default: the bookie that --config describes"),
    DRY_RUN,
    RATE,
)
def decommission(access: Access, bookie: str | None, **fields: Any) -> None:
    if bookie is None and access.config is None:
        raise InvalidError("give -bookieid HOST:PORT, or the bookie's own --config FILE")
    access.show("Decommission", bookie=_own_bookie(access) if bookie is None else bookie, **fields)


@group.command(
    "acceptloss",
    "Give up the entries of which no copy is left, so that readers skip them.",
    option("l ledger ledgerid", "ledger_ids", "the ledgers", _numbers, required=True),
    DRY_RUN,
    FORCE,
)
def accept_loss(access: Access, ledger_ids: list[int], dry_run: bool, force: bool) -> None:
    lost = {it: access.collect("AssessLoss", ledger_id=it)[0] for it in ledger_ids}
    for description in lost.values():
        print(one_line(f"No copy is in reach of {description}"))
    if dry_run:
        print("Dry run: nothing was changed")
        return
    if not force:
        confirm("Give them up for good, even if their bookies come back? (Y/N)")
    for ledger_id, description in lost.items():
        access.show("AcceptLoss", ledger_id=ledger_id, agreed=description)


@group.command(
    "autorecovery",
    "Show whether AutoRecovery is on, or switch it for the whole cluster.",
    flag("e enable", "enable", "resume it"),
    flag("d disable", "disable", "pause it"),
)
def autorecovery(access: Access, enable: bool, disable: bool) -> None:
    if enable and disable:
        raise InvalidError("give -enable or -disable, not both")
    access.show("ToggleAutoRecovery", enable=enable if enable or disable else None)


@group.command(
    "lostbookierecoverydelay",
    "How long a bookie may be away before its copies are made again.",
    flag("g get", "get", "show it"),
    option("s set", "seconds", "set it, in seconds, for the whole cluster", _number),
)
def lost_bookie_delay(access: Access, get: bool, seconds: int | None) -> None:
    _exactly_one(get=get, set=seconds)
    access.show("LostBookieDelay", seconds=seconds)


_plain(
    "listunderreplicated",
    "ListUnderReplicated",
    "List the ledgers that lack a copy.",
    option("mr missingreplica", "missing", "only those that this bookie lacks"),
    option("emr excludingmissingreplica", "not_missing", "not those that this bookie lacks"),
    flag("pmr printmissingreplica", "show_missing", "name the bookies"),
    flag("prw printreplicationworkerid", "show_worker", "name who is copying each"),
    flag("c onlydisplayledgercount", "count_only", "only count them"),
    JSON,
)
_plain(
    "listrepairs",
    "ListRepairs",
    "List all repair work with its topic, and why it is not done.",
    flag("s stuck", "stuck_only", "only what cannot finish"),
    JSON,
)
_plain(
    "queryautorecoverystatus",
    "QueryRecoveryStatus",
    "List the ledgers being copied now.",
    JSON,
)
_plain("whoisauditor", "WhoIsAuditor", "Name the auditor.")
_plain("triggeraudit", "TriggerAudit", "Audit every ledger now.")


@group.command(
    "forceauditchecks",
    "Run the periodic checks now.",
    flag("calc checkallledgerscheck", "scrub", "audit, and have bookies read back all they hold"),
    flag("ppc placementpolicycheck", "placement", "audit, which covers racks and hosts"),
    flag("rc replicascheck", "replicas", "audit, which covers every copy"),
)
def force_checks(access: Access, scrub: bool, placement: bool, replicas: bool) -> None:
    if not (scrub or placement or replicas):
        raise InvalidError("give at least one of -calc, -ppc, -rc")
    access.show("TriggerAudit", scrub=scrub)


@group.command(
    "listbookies",
    "List the bookies.",
    flag("rw readwrite", "rw", "those that take writes"),
    flag("ro readonly", "ro", "those that are read-only"),
    flag("a all", "every", "all that have joined, running or not"),
    flag("h hostnames", "hostnames", "look up their host names"),
    JSON,
)
def list_bookies(access: Access, rw: bool, ro: bool, every: bool, **fields: bool) -> None:
    access.show("ListBookies", kind=_exactly_one(rw=rw, ro=ro, all=every), **fields)


_plain("bookieinfo", "BookieInfo", "Show each bookie's free space.", JSON)
_plain("clusterinfo", "ClusterInfo", "Show the auditor and the counts of bookies, as JSON.")
_plain(
    "endpointinfo",
    "EndpointInfo",
    "Show where a bookie listens.",
    option("b bookieid", "bookie", "the bookie", required=True),
)


@group.command(
    "bookiesanity",
    "Write to a bookie and read it back.",
    option("b bookieid", "bookie", "default: the bookie that --config describes, else each"),
    option("e entries", "entries", "default 10", _number),
    option("t timeout", "timeout_s", "seconds for the write, and for the read; default 1", _number),
)
def bookie_sanity(access: Access, bookie: str | None, **fields: Any) -> None:
    if bookie is None and access.config:
        bookie = _own_bookie(access)
    access.show("BookieSanity", bookie=bookie, **fields)


_plain(
    "listledgers",
    "ListLedgers",
    "List the ledgers.",
    flag("m meta", "with_metadata", "show their metadata"),
    option("bookieid", "bookie", "only those on this bookie"),
    JSON,
)


@group.command(
    "ledgermetadata",
    "Show, save or restore a ledger's metadata.",
    LEDGER,
    option("dumptofile", "dump_to", "save it as JSON", Path),
    option("restorefromfile", "restore_from", "store what such a file holds", Path),
    flag("update", "update", "restore it even though the ledger exists"),
)
def ledger_metadata(
    access: Access, ledger_id: int, dump_to: Path | None, restore_from: Path | None, update: bool
) -> None:
    if (dump_to and restore_from) or (update and not restore_from):
        raise InvalidError("give -dumptofile, or -restorefromfile with or without -update")
    if dump_to:
        (dump,) = access.collect("ShowMetadata", ledger_id=ledger_id, as_json=True)
        dump_to.write_text(f"{dump}\n", encoding="utf-8")
    elif restore_from:
        with restore_from.open(encoding="utf-8-sig", errors="replace") as file:
            dump = file.read(DUMP_BYTES_MAX)
        access.show("RestoreMetadata", ledger_id=ledger_id, dump=dump, update=update)
    else:
        access.show("ShowMetadata", ledger_id=ledger_id)


_plain(
    "readledger",
    "ReadLedger",
    "List a ledger's entries.",
    LEDGER,
    option("fe firstentryid", "first_entry", "default 0", _number),
    option("le lastentryid", "last_entry", "default: its last", _last_entry),
    flag("m msg", "with_contents", "show their bytes"),
    option("b bookie", "bookie", "read only from this bookie"),
    flag("r force-recovery", "recover", "close it first, which fences its writer"),
)


@group.command("deleteledger", "Delete a ledger, even one that a topic needs.", LEDGER, FORCE)
def delete_ledger(access: Access, ledger_id: int, force: bool) -> None:
    if not force:
        access.show("ShowMetadata", ledger_id=ledger_id)
        confirm(f"Are you sure to delete Ledger : {ledger_id}? (Y/N)")
    access.show("DeleteLedger", ledger_id=ledger_id)


_plain(
    "simpletest",
    "SimpleTest",
    "Write a ledger and read it back.",
    option("e ensemble", "ensemble", "default 3", _number),
    option("w writeQuorum", "write", "default 2", _number),
    option("a ackQuorum", "ack", "default 2", _number),
    option("n numEntries", "entries", "default 1000", _number),
)


def _own_bookie(access: Access) -> str:
    from geminga.node import addresses, setting_table, settings

    # Nothing listens here, so an address beyond loopback needs no --insecure.
    given = settings.load_settings("bookie", {"insecure": "true"}, access.config, os.environ)
    return str(addresses.service_place(given, setting_table.BOOKIE_PORT).advertise)
