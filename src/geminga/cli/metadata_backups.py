"""Carries out `geminga metadata backup` and `restore`."""

import asyncio
import os
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkstemp

from geminga.cli.admin_commands import confirm, print_lines
from geminga.cli.metadata_target import Target
from geminga.errors import ConflictError, InvalidError, UnavailableError
from geminga.ledger.backup import Backup, read_backup, take_backup, write_backup
from geminga.ledger.records import LEDGERS_PREFIX, LedgerMetadata
from geminga.ledger.restore import Findings, Restore
from geminga.runtime.real import real_runtime
from geminga.wire.names import TOPICS_PREFIX


def back_up(target: Target, path: Path, force: bool) -> None:
    async def take() -> Backup:
        async with target.store(create=False) as store:
            return await take_backup(store, real_runtime().wall_clock_ms())

    if path.is_dir() or not path.parent.is_dir():
        raise InvalidError(f"cannot write {path}: name a file in a folder that exists")
    if path.exists():
        if not force:
            raise ConflictError(f"{path} exists: give another name, or replace it with --force")
        _read(path)  # Only a backup is ever replaced: a slip must not overwrite the store itself.
    backup = asyncio.run(take())
    # Only its owner may read it, for it can hold the tokens of other clusters.
    descriptor, draft = mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            write_backup(backup, file)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    asyncio.run(real_runtime().disk.sync_directory(path.parent))
    print_lines([f"Backed up {_contents(backup)} to {path}"])


def restore_from(
    target: Target, path: Path, without: list[str], *, dry_run: bool, force: bool
) -> None:
    async def preview() -> None:
        async with target.restore(backup, rehearsal=True) as restore:
            _require_silent(restore, without)
            print_lines(_plan(restore))
            if dry_run and not _awaited(restore, without):
                print_lines(_report(await restore.preview()))

    async def carry_out() -> None:
        async with target.restore(backup, rehearsal=False) as restore:
            await restore.write_records()
            if awaited := _awaited(restore, without):
                raise UnavailableError(
                    f"the records are restored, but the ledgers cannot be placed without "
                    f"{', '.join(awaited)}. Start every bookie, also any added since the backup, "
                    "and run this again; name those that are gone for good with --without"
                )
            print_lines(_report(await restore.place_ledgers()))

    backup = _read(path)
    taken = datetime.fromtimestamp(backup.taken_ms / 1000, UTC)
    print_lines([f"{path} holds {_contents(backup)}, as of {taken:%Y-%m-%d %H:%M:%S} UTC"])
    asyncio.run(preview())
    if dry_run:
        print("This was a dry run: nothing was changed.")
        return
    if not force:
        confirm("Undo every change to the metadata since then? (Y/N)")
    asyncio.run(carry_out())
    print("Restored, and nothing was freed. Brokers may start.")


def _read(path: Path) -> Backup:
    with path.open("rb") as file:
        return read_backup(file, str(path))


def _awaited(restore: Restore, without: list[str]) -> list[str]:
    return [bookie.name for bookie in restore.silent if bookie.name not in without]


def _require_silent(restore: Restore, names: list[str]) -> None:
    silent = [bookie.name for bookie in restore.silent]
    for name in names:
        if name not in silent:
            raise InvalidError(
                f"--without {name}: that is not a missing bookie "
                f"(missing: {', '.join(silent) or 'none'})"
            )


def _contents(backup: Backup) -> str:
    topics, ledgers = (
        sum(key.startswith(prefix) for key in backup.values)
        for prefix in (TOPICS_PREFIX, LEDGERS_PREFIX)
    )
    counts = f"topics: {topics}, ledgers: {ledgers}, keys: {len(backup.values)}"
    return f"cluster {backup.cluster.name} ({counts})"


def _plan(restore: Restore) -> list[str]:
    removed = [key for key, value in restore.changes.items() if value is None]
    lines = [f"Keys to write: {len(restore.changes) - len(removed)}; to remove: {len(removed)}"]
    lines += [
        f"Topic to remove, made after the backup: {key.removeprefix(TOPICS_PREFIX)}"
        for key in removed
        if key.startswith(TOPICS_PREFIX)
    ]
    lines.append(f"Bookies that answer: {', '.join(map(str, restore.answering)) or 'none'}")
    if restore.silent:
        lines.append(f"Bookies that do not: {', '.join(map(str, restore.silent))}")
    return lines


def _report(findings: Findings) -> list[str]:
    lines = [
        f"Ledgers that were open in the backup, closed at their last entry: {len(findings.closed)}",
        f"Ledgers found on other bookies than the backup says: {len(findings.moved)}",
        f"Ledgers deleted since the backup, which readers skip: {len(findings.deleted)}",
        *(f"  {_describe(ledger)}" for ledger in findings.deleted),
        f"Ledgers that may lack entries: {len(findings.incomplete)}",
        *(f"  {_describe(ledger)}, from entry {entry}" for ledger, entry in findings.incomplete),
        f"Later ledgers of subscriptions, put back in their topics: {len(findings.placed)}",
        *(f"  {_describe(ledger)}" for ledger in findings.placed),
        f"Topics whose subscriptions go back to the earliest message: {len(findings.rewound)}",
        *(f"  {topic}" for topic in findings.rewound),
        f"Ledgers that cannot be placed in a topic: {len(findings.unplaced)}",
        *(f"  {_describe(ledger)}" for ledger in findings.unplaced),
    ]
    if findings.unplaced:
        lines.append("They are kept for `geminga shell readledger`, until `shell deleteledger`.")
    return [*lines, f"The next ledger id: {findings.next_ledger_id}"]


def _describe(ledger: LedgerMetadata) -> str:
    kind = " (its subscriptions)" if "pulsar/cursor" in ledger.custom else ""
    size = f": {ledger.last_entry + 1} entries, {ledger.length_bytes} bytes"
    return ledger.title + kind + (size if ledger.last_entry >= 0 else "")
