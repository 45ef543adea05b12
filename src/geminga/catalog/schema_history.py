"""A schema's definition, and the list of versions that a topic has."""

import hashlib
import json
import struct
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from geminga.errors import InvalidError

HISTORIES_PREFIX = "catalog/schemas/"

DEFINITION_BYTES_MAX = 256 << 10
VERSIONS_MAX = 1000
FIRST_HASHED_NAME = 1 << 62

# The wire's numbers, under the names that the REST API has for them.
SchemaType = IntEnum(
    "SchemaType",
    "NONE STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE TIME "
    "TIMESTAMP KEY_VALUE INSTANT LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE "
    "AUTO_CONSUME EXTERNAL",
    start=0,
)

_LENGTH = struct.Struct(">i")
_SIDES = ("key", "value")


class Definition(Struct, frozen=True):
    type: SchemaType
    data: bytes
    properties: dict[str, str] = {}

    @property
    def size_bytes(self) -> int:
        return len(self.data) + len(json.dumps(self.properties))

    @property
    def is_avro(self) -> bool:
        """Pulsar describes JSON messages in Avro's language too."""
        return self.type in (SchemaType.AVRO, SchemaType.JSON)

    def digest(self) -> str:
        """The same for schemas that differ only in layout or in properties, as in Pulsar.

        Versions are named after it in every cluster, so it must never change.
        """
        content = self.data
        if self.type is SchemaType.KEY_VALUE:
            encoding = self.properties.get("kv.encoding.type", "INLINE")
            content = json.dumps([encoding, *(half.digest() for half in self.halves())]).encode()
        elif self.is_avro:
            content = json.dumps(json.loads(content), sort_keys=True).encode()
        elif self.type is SchemaType.STRING:
            content = b""  # Python's client sends "null" where the others send nothing.
        return hashlib.sha256(bytes([self.type]) + content).hexdigest()[:32]

    def halves(self) -> list["Definition"]:
        """The key's and the value's schemas, of a KEY_VALUE."""
        halves, rest = [], self.data
        for side in _SIDES:
            size = max(_LENGTH.unpack_from(rest)[0], 0) if len(rest) >= _LENGTH.size else 0
            end = _LENGTH.size + size
            if len(rest) < end:
                raise InvalidError(f"the {side} of the KEY_VALUE schema is cut short")
            type_name = self.properties.get(f"{side}.schema.type", "")
            kind = SchemaType.__members__.get(type_name, SchemaType.NONE)
            if kind is SchemaType.KEY_VALUE:
                kind = SchemaType.NONE  # A nested pair is stored and served, never compared.
            halves.append(Definition(kind, rest[_LENGTH.size : end]))
            rest = rest[end:]
        return halves


def definition_key(path: str, digest: str) -> str:
    """Definitions are read when needed, and are not mirrored."""
    return f"schemas/{path}//{digest}"  # One topic's path and a slash may begin another's.


def key_value_data(key: bytes, value: bytes) -> bytes:
    return b"".join(_LENGTH.pack(len(half)) + half for half in (key, value))


def hashed_name(digest: str) -> int:
    """Python's client fails on a version that has a byte above 0x7F."""
    return int(digest[:16], 16) & 0x7F7F7F7F7F7F7F7F | FIRST_HASHED_NAME


class Version(Struct, frozen=True, omit_defaults=True):
    name: int
    digest: str
    added: int  # A counter, never behind the wall clock in milliseconds.
    retired: bool = False  # Deleted here, but still served to readers of messages that carry it.

    @property
    def order(self) -> tuple[int, int]:
        return self.added, self.name


class History(Struct, frozen=True, omit_defaults=True):
    """Oldest first. Two names may share a digest, but a name never has two."""

    versions: tuple[Version, ...] = ()
    next_number: int = 0  # Outlives the topic, because clients cache what a version means.
    deleted: int = 0  # A counter: what a peer added up to then arrives here retired.

    @property
    def current(self) -> list[Version]:
        return [version for version in self.versions if not version.retired]

    @property
    def last_counter(self) -> int:
        return max([self.deleted, *(version.added for version in self.versions)])

    def named(self, name: int) -> Version | None:
        return next((version for version in self.versions if version.name == name), None)

    def holding(self, digest: str) -> Version | None:
        """A current version before a retired one, then a hash, which no peer takes for another."""
        matches = [version for version in self.versions if version.digest == digest]
        return min(matches, key=lambda it: (it.retired, it.name < FIRST_HASHED_NAME), default=None)

    def name_for(self, digest: str, linked: bool) -> int:
        """Once a topic has been linked it stays with hashes, in case it is linked again."""
        if not linked and all(version.name < FIRST_HASHED_NAME for version in self.versions):
            return self.next_number
        return hashed_name(digest)

    def with_version(self, new: Version) -> "History":
        versions = [*(version for version in self.versions if version.name != new.name), new]
        if len(versions) > VERSIONS_MAX:
            raise InvalidError(f"the topic has {VERSIONS_MAX} schema versions: use a new topic")
        taken = new.name + 1 if new.name < FIRST_HASHED_NAME else 0
        return replace(
            self,
            versions=tuple(sorted(versions, key=lambda version: version.order)),
            next_number=max(self.next_number, taken),
        )

    def shared(self) -> "History":
        return History(self.versions)

    def without_numbers(self) -> "History":
        """For a peer whose numbers mean other schemas."""
        last_wins = sorted(self.versions, key=lambda it: (not it.retired, it.order))
        named = {it.digest: replace(it, name=hashed_name(it.digest)) for it in last_wins}
        return History(tuple(sorted(named.values(), key=lambda version: version.order)))
