"""Gives a peer's schema versions the same names here, unless they disagree with ours."""

from collections.abc import Iterable

from msgspec.structs import replace

from geminga.catalog import schema_rules as rules
from geminga.catalog.catalog import Catalog
from geminga.catalog.schema_history import (
    DEFINITION_BYTES_MAX,
    Definition,
    History,
    Version,
    definition_key,
)
from geminga.catalog.schemas import IncompatibleSchemaError
from geminga.errors import ConflictError
from geminga.metadata.store import Transaction
from geminga.metadata.values import encode
from geminga.wire.names import TopicName

DEFINITIONS_AT_ONCE_MAX = 64


class ClashError(ConflictError):
    """A numbered version means two schemas."""


async def definitions_to_send(
    catalog: Catalog, path: str, digests: Iterable[str]
) -> tuple[Definition, ...]:
    """As many of the first as fit one call to a peer, and one transaction there."""
    found: list[Definition] = []
    size_bytes = 0
    for digest in digests:
        if size_bytes > DEFINITION_BYTES_MAX or len(found) == DEFINITIONS_AT_ONCE_MAX:
            break
        found.append(await catalog.schemas.definition(path, digest))
        size_bytes += found[-1].size_bytes
    return tuple(found)


async def adopt(
    catalog: Catalog,
    topic: TopicName,
    peer: str,
    theirs: History,
    definitions: Iterable[Definition],
    messages_follow: bool,
) -> list[str]:
    """Returns the digests of the definitions that the peer has yet to send.

    The versions of a topic that was deleted here come back into force only with its messages.
    """
    registry, local = catalog.schemas, catalog.cluster_name
    sent: dict[str, Definition] = {}
    wanted: dict[str, None] = {}
    for definition in definitions:
        rules.check_definition(definition)
        sent[definition.digest()] = definition

    async def load(version: Version) -> Definition:
        return sent.get(version.digest) or await registry.definition(topic.path, version.digest)

    async def require_compatible(version: Version, unchecked: list[Version]) -> None:
        strategy = (await catalog.require_topic(topic)).schema_strategy
        for other in rules.to_compare(strategy, unchecked):
            # Both clusters must take the same one for the newer, to reach the same verdict.
            older, newer = sorted([version, other], key=lambda one: one.order)
            if problem := rules.why_incompatible(strategy, await load(newer), await load(older)):
                raise IncompatibleSchemaError(
                    f"schema version {version.name} of {topic} in {peer} is incompatible under "
                    f"{strategy.name} with version {other.name} in {local}: {problem}. "
                    f"Run `geminga admin schemas delete {topic}` where the schema is unwanted"
                )

    async def decide(old: History | None, transaction: Transaction) -> History | None:
        wanted.clear()
        history = ours = old or History()
        require_no_clash(topic, local, ours, peer, theirs)
        # The peer has checked its versions against each other, but not against the rest of ours.
        checked = {version.digest for version in theirs.current}
        unchecked = [version for version in ours.current if version.digest not in checked]
        for version in _news(ours, theirs, 0 if messages_follow else ours.deleted):
            if definition := sent.get(version.digest):
                transaction.write[definition_key(topic.path, version.digest)] = encode(definition)
            elif not history.holding(version.digest):
                wanted[version.digest] = None
                continue
            if unchecked and not version.retired:
                await require_compatible(version, unchecked)
            history = history.with_version(version)
        return old if history == ours else history

    await registry.histories.update(topic.path, decide)
    return list(wanted)


def require_no_clash(
    topic: TopicName, local: str, ours: History, peer: str, theirs: History
) -> None:
    digests = {version.name: version.digest for version in ours.versions}
    for version in theirs.versions:
        if digests.get(version.name, version.digest) != version.digest:
            raise ClashError(
                f"schema version {version.name} of {topic} means one schema in {peer} and another "
                f"in {local}, as they were numbered before being linked: "
                "delete the topic in one of the two, or use a new topic"
            )


def _news(ours: History, theirs: History, deleted: int) -> list[Version]:
    """Their versions that we lack, or that they have registered again since we had them."""
    held = {version.name: version for version in ours.versions}
    news = []
    for version in theirs.versions:
        same = held.get(version.name)
        if not version.retired and version.added > deleted:
            if not same or version.added > same.added:
                news.append(version)
        elif not same:
            # Nobody retired it here, so it yields to any peer that has it in force.
            news.append(replace(version, retired=True, added=0))
    return news
