"""The topics' part in restoring a backup: it finds their subscriptions on the bookies.

A topic's state ledger is replaced whenever the topic is reopened, so the one that a backup names
is soon gone. Its successors say whose they are, in their standing.
"""

from collections import defaultdict
from contextlib import aclosing, suppress

import msgspec
from msgspec.structs import replace

from geminga.ledger.backup import decode_all
from geminga.ledger.records import LedgerMetadata, ledger_key
from geminga.ledger.restore import Findings, Restore
from geminga.metadata.values import UnreadableValueError, encode
from geminga.topic.records import (
    CHAINS_PREFIX,
    ChainLink,
    LedgerKind,
    TopicRecord,
    link_key,
    links_prefix,
    topic_of_key,
)
from geminga.topic.standing import Standing
from geminga.topic.state import decode_record
from geminga.wire.names import TOPICS_PREFIX


async def place_state_ledgers(restore: Restore, findings: Findings) -> dict[str, bytes]:
    """Moves them from `unplaced` to `placed`, and returns the keys to write for that."""
    incomplete = {ledger.ledger_id for ledger, _ in findings.incomplete}
    unplaced: dict[int | None, list[LedgerMetadata]] = defaultdict(list)
    for ledger in findings.unplaced:
        if ledger.ledger_id not in incomplete:
            unplaced[await _instance_in(restore, ledger)].append(ledger)

    values, chains = restore.backup.values, _chains(restore.backup.values)
    changes: dict[str, bytes] = {}
    for key, record in decode_all(values, TOPICS_PREFIX, TopicRecord).items():
        instance, owner = record.instance, str(topic_of_key(key))
        earlier = [link.ledger_id for link in chains[links_prefix(instance, LedgerKind.STATE)]]
        newest = max(earlier, default=-1)  # A bookie that was away may have kept an older one.
        ledgers = [replace(it, owner=owner) for it in unplaced[instance] if it.ledger_id > newest]
        findings.placed += ledgers
        changes |= {ledger_key(ledger.ledger_id): encode(ledger) for ledger in ledgers}
        # Cursors hold offsets. Those may mean other entries after another restore, or if the
        # backup caught the log in a rollover, before it had the length of the old ledger.
        rolled = chains[links_prefix(instance, LedgerKind.LOG)][:-1]
        rewind = any(link.closed_ms is None for link in rolled)
        rewind |= any(restore.may_follow_another(ledger.ledger_id) for ledger in ledgers)
        if rewind:
            findings.rewound.append(owner)
            ledgers += [findings.ledgers[it] for it in earlier if it in findings.ledgers]
        for ledger in ledgers:
            if entries := ledger.last_entry + 1:
                size_bytes = ledger.length_bytes
                link = ChainLink(ledger.ledger_id, entries, size_bytes, restore.now_ms, rewind)
                changes[link_key(instance, LedgerKind.STATE, ledger.ledger_id)] = encode(link)
    findings.unplaced = [it for it in findings.unplaced if ledger_key(it.ledger_id) not in changes]
    return changes


def _chains(values: dict[str, bytes]) -> defaultdict[str, list[ChainLink]]:
    """By the prefix of their links' keys, each in order."""
    links = {key: value for key, value in values.items() if key[-1:].isdigit()}
    chains = defaultdict(list)
    for key, link in sorted(decode_all(links, CHAINS_PREFIX, ChainLink).items()):
        chains[key.rpartition("/")[0] + "/"].append(link)
    return chains


async def _instance_in(restore: Restore, ledger: LedgerMetadata) -> int | None:
    """A ledger of another kind is given up at its first entry."""
    with suppress(UnreadableValueError, msgspec.DecodeError):
        async with aclosing(restore.entries(ledger)) as entries:
            async for entry in entries:
                if isinstance(record := decode_record(entry), Standing):
                    return record.instance
    return None
