"""A copy of the metadata store in a file: gzip of its format, a heading and a line per key."""

import gzip
import re
import zlib
from contextlib import aclosing, suppress
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

from geminga.bookie.registry import LEDGER_COUNTER_KEY
from geminga.errors import InvalidError, UnavailableError
from geminga.ledger.ids import RESTORING, UNFINISHED_RESTORE
from geminga.metadata.identity import IDENTITY_KEY, ClusterIdentity, load_identity
from geminga.metadata.store import ABSENT, TRANSACTION_BYTES_MAX, MetadataStore, Record
from geminga.metadata.values import DamagedValueError, decode, encode, in_other_format

FORMAT_VERSION = 1
FORMAT_LINE = b"geminga metadata backup %d\n" % FORMAT_VERSION
LINE_BYTES_MAX = 8 * TRANSACTION_BYTES_MAX

T = TypeVar("T")

_ANY_FORMAT_LINE = re.compile(rb"geminga metadata backup ([0-9]{1,9})\n")


class Heading(msgspec.Struct, frozen=True):
    cluster: ClusterIdentity
    taken_ms: int
    keys: int


class Backup(NamedTuple):
    cluster: ClusterIdentity
    taken_ms: int
    values: dict[str, bytes]


def decode_all(values: dict[str, bytes], prefix: str, kind: type[T]) -> dict[str, T]:
    """Leaves out what is damaged, which must not keep the rest from being restored."""
    decoded = {}
    for key, value in values.items():
        if key.startswith(prefix):
            with suppress(DamagedValueError):
                decoded[key] = decode(Record(key, value, ABSENT), kind)
    return decoded


async def take_backup(store: MetadataStore, now_ms: int) -> Backup:
    """Every lasting key, as they all were at one instant."""
    cluster = await load_identity(store)
    async with aclosing(store.snapshot()) as records:
        values = {record.key: record.value async for record in records}
    if values.get(LEDGER_COUNTER_KEY) == encode(RESTORING):
        raise UnavailableError(UNFINISHED_RESTORE)
    return Backup(cluster, now_ms, values)


def write_backup(backup: Backup, file: BinaryIO) -> None:
    heading = Heading(backup.cluster, backup.taken_ms, len(backup.values))
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file) as lines:
        lines.write(FORMAT_LINE)
        for line in (heading, *backup.values.items()):
            lines.write(msgspec.json.encode(line) + b"\n")


def read_backup(file: BinaryIO, name: str) -> Backup:
    """Reads to the very end, where gzip keeps its checksum, before anything is believed."""
    version = None
    try:
        with gzip.GzipFile(fileobj=file) as lines:
            if not (version := _ANY_FORMAT_LINE.fullmatch(lines.readline(LINE_BYTES_MAX))):
                raise gzip.BadGzipFile
            if version[0] != FORMAT_LINE:
                raise InvalidError(in_other_format(name, int(version[1]), FORMAT_VERSION))
            heading = msgspec.json.decode(lines.readline(LINE_BYTES_MAX), type=Heading)
            values = dict(
                msgspec.json.decode(line, type=tuple[str, bytes])
                for line in iter(lambda: lines.readline(LINE_BYTES_MAX), b"")
            )
        if len(values) == heading.keys and IDENTITY_KEY in values:
            return Backup(heading.cluster, heading.taken_ms, values)
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError, UnicodeDecodeError):
        pass
    if version is None:
        raise InvalidError(f"{name} is not a file that `geminga metadata backup` wrote")
    raise InvalidError(f"{name} is damaged or cut short: use another backup")
