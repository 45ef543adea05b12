"""What the metadata store holds about a topic. No value grows with the topic.

    topics/TENANT/NAMESPACE/TOPIC   TopicRecord
    chains/INSTANCE/start           Start
    chains/INSTANCE/log/LEDGER      ChainLink, for each ledger of messages
    chains/INSTANCE/state/LEDGER    ChainLink, for each ledger of cursors
    chains/INSTANCE/compacted/LEDGER  ChainLink, for the compacted view

An offset counts the topic's entries from its first, across ledgers and without gaps.
"""

from enum import StrEnum

from msgspec import Struct

from geminga.wire.names import TOPICS_PREFIX, TopicName

CHAINS_PREFIX = "chains/"


class LedgerKind(StrEnum):
    LOG = "log"
    STATE = "state"
    COMPACTED = "compacted"


class Rest(Struct, frozen=True):
    """Left by an owner that had nothing more to send: the topic need not be opened unasked."""

    link_targets: tuple[str, ...]
    # Of the ledgers that no cursor needs:
    released_bytes: int = 0
    oldest_released_ms: int | None = None
    consumed: bool = False
    backlog_since_ms: int | None = None  # When the oldest ledger with a backlog was closed.
    ack_peers: tuple[str, ...] = ()
    standby: bool = False


class TopicRecord(Struct, frozen=True):
    instance: int  # Random, so that a topic made again under its old name is another one.
    epoch: int  # Raised by each owner.
    rest: Rest | None = None
    deleting: bool = False


class Start(Struct, frozen=True):
    offset: int = 0  # Of the first entry kept.
    progress: bytes = b""  # Only if the state ledger could not take it, as when disks are full.


class ChainLink(Struct, frozen=True, omit_defaults=True):
    """All but the id is filled in once the ledger is closed."""

    ledger_id: int
    entries: int = 0
    size_bytes: int = 0
    closed_ms: int | None = None
    rewind: bool = False  # A restore found that this state ledger's offsets may not fit the log.


def topic_key(name: TopicName) -> str:
    return TOPICS_PREFIX + name.path


def topic_of_key(key: str) -> TopicName:
    return TopicName.from_path(key.removeprefix(TOPICS_PREFIX))


def start_key(instance: int) -> str:
    return f"{CHAINS_PREFIX}{instance:016x}/start"


def links_prefix(instance: int, kind: LedgerKind) -> str:
    return f"{CHAINS_PREFIX}{instance:016x}/{kind}/"


def link_key(instance: int, kind: LedgerKind, ledger_id: int) -> str:
    return f"{links_prefix(instance, kind)}{ledger_id:019d}"
