"""Sends the catalog to the clusters that it concerns, and takes theirs.

Whole records travel, and merging them is idempotent and commutative. So every broker may send, in
any order and any number of times, and nothing about the sending needs to be stored.
"""

import asyncio
import heapq
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from geminga.catalog import sharing
from geminga.catalog.catalog import Catalog
from geminga.catalog.clusters import how_to_register
from geminga.catalog.schema_history import FIRST_HASHED_NAME, hashed_name
from geminga.catalog.schema_sharing import ClashError, definitions_to_send
from geminga.catalog.schemas import NAME_BYTES
from geminga.catalog.sharing import Key, News, SchemasNews, SchemasQuestion
from geminga.errors import (
    ConflictError,
    ForbiddenError,
    GemingaError,
    ProtocolError,
    UnavailableError,
    UnsupportedError,
)
from geminga.runtime import Runtime
from geminga.runtime.tasks import Backoff, Tasks, wait_for_wakeup
from geminga.wire.names import NamespaceName, TopicName

log = logging.getLogger(__name__)

T = TypeVar("T")

Call = Callable[[str, bytes], Awaitable[bytes]]

PEER_WAIT_S = 2.0
CALL_TIMEOUT_S = 30.0
PROBE_INTERVAL_S = 2.0
# A backstop, for a peer whose store lost records under brokers that kept running.
RESEND_INTERVAL_S = 600.0
OFFER_BYTES_MAX = 512 << 10
OFFER_RECORDS_MAX = 200
SESSIONS_REMEMBERED_MAX = 256
REASON_CHARACTERS_MAX = 1000
CLASH = (
    "%s has other schemas under the same numbers in %s, so the link renames its versions: "
    "restart any client that moves between the two"
)


class Outcome(Struct, frozen=True, omit_defaults=True):
    refusal: str = ""
    wanted: tuple[str, ...] = ()  # Digests of schemas to send along next time.
    clash: bool = False  # The refusal is for a version's number.


class Answer(Struct, frozen=True):
    session: int  # New at each start of a broker, whose cluster may have been rebuilt.
    outcomes: list[Outcome]


class Agreed(Struct, frozen=True):
    """The target has the schemas of this revision of a topic's history."""

    revision: int = -1
    renames: dict[bytes, bytes] = {}  # The versions that it knows by other names.


NOTHING_AGREED = Agreed()


class ConfigSync:
    def __init__(self, runtime: Runtime, catalog: Catalog, call: Call) -> None:
        self._catalog = catalog
        self._call = call
        self._session = runtime.random.getrandbits(63)
        self._peers: dict[str, tuple[_Peer, asyncio.Task[None]]] = {}
        self._tasks = Tasks()
        self._running = False

    async def start(self) -> None:
        self._running = True
        self._catalog.clusters.subscribe(self._clusters_changed)
        for kind, table in sharing.shared_tables(self._catalog).items():
            table.subscribe(partial(self._records_changed, kind))
        self._clusters_changed(list(self._catalog.clusters.values))

    async def close(self) -> None:
        self._running = False
        self._peers.clear()
        await self._tasks.close()

    async def handle(self, source_cluster: str, payload: bytes) -> bytes:
        clusters, local = self._catalog.clusters, self._catalog.cluster_name
        if source_cluster not in clusters.values and await clusters.read(source_cluster) is None:
            raise ForbiddenError(
                f"{local} does not know {source_cluster}: "
                f"run {how_to_register(source_cluster)} there"
            )
        offer = _decode(payload, list[Raw])
        if len(offer) > OFFER_RECORDS_MAX:
            raise ProtocolError(f"an offer of configuration has over {OFFER_RECORDS_MAX} records")
        outcomes = [await self._accept(source_cluster, record) for record in offer]
        return msgspec.msgpack.encode(Answer(self._session, outcomes))

    async def wait_for_peers(self, scope: str) -> dict[str, str]:
        """Waits until peers have a tenant, namespace or topic path, and all that is under it.

        Returns those that do not have it in time, or refuse it, each with the reason.
        """
        peers = [peer for peer, _ in self._peers.values()]
        for peer in peers:
            peer.hurry(scope)
        with suppress(TimeoutError):
            async with asyncio.timeout(PEER_WAIT_S):
                for peer in peers:
                    await peer.answered(scope)
        return self.pending(scope)

    def pending(self, scope: str) -> dict[str, str]:
        """The same without waiting. An empty scope is everything."""
        obstacles = {name: peer.obstacle(scope) for name, (peer, _) in self._peers.items()}
        return {name: reason for name, reason in obstacles.items() if reason}

    async def round_trip_s(self, cluster: str) -> float:
        """Raises unless the cluster answers, is the one meant, and knows this one."""
        peer, loop = _Peer(self._catalog, cluster, self._call), asyncio.get_running_loop()
        await peer.offer([])  # This one pays for the connection.
        started = loop.time()
        await peer.offer([])
        return loop.time() - started

    async def require_same_numbering(self, namespace: NamespaceName, cluster: str) -> None:
        """Raises if a schema version of any topic means another schema in that cluster."""
        histories = self._catalog.schemas.histories
        await histories.refresh()
        questions = [
            _encode(SchemasQuestion(path, history.shared()))
            for path, history in sorted(histories.values.items())
            if path.startswith(f"{namespace}/")
            and any(version.name < FIRST_HASHED_NAME for version in history.versions)
        ]
        if not questions:
            return
        await self.wait_for_peers(namespace.tenant)
        peer = _Peer(self._catalog, cluster, self._call)
        at_once = min(OFFER_RECORDS_MAX, OFFER_BYTES_MAX // max(map(len, questions)))
        for first in range(0, len(questions), at_once):
            try:
                outcomes = await peer.offer(questions[first : first + at_once])
            except GemingaError as error:
                raise UnavailableError(
                    f"The schemas of {namespace} cannot be compared with {cluster}'s: {error}"
                ) from error
            if refusals := [outcome.refusal for outcome in outcomes if outcome.refusal]:
                raise ConflictError(f"{namespace} cannot have a standby yet: {refusals[0]}")

    async def schemas_ready(
        self, topic: TopicName, target_cluster: str, known: Agreed = NOTHING_AGREED
    ) -> Agreed:
        """Returns once the target has all of the topic's schema versions, or raises why not.

        Passing back the result as `known` makes the call free while no version is new. A result
        holds for one connection only: by the next, the target may have lost the topic.
        """
        histories, path = self._catalog.schemas.histories, topic.parent.path
        if histories.revisions.get(path, 0) == known.revision:
            return known
        history = await histories.read(path)
        revision = histories.revisions.get(path, 0)
        if not (history and history.versions):
            return Agreed(revision)
        news = SchemasNews(path, history.shared(), messages_follow=True)
        outcome = await _Peer(self._catalog, target_cluster, self._call).send_schemas(news)
        if outcome.refusal:
            raise ForbiddenError(outcome.refusal)
        renames = {
            version.name.to_bytes(NAME_BYTES): hashed_name(version.digest).to_bytes(NAME_BYTES)
            for version in history.versions
            if outcome.clash and version.name < FIRST_HASHED_NAME
        }
        if renames and not known.renames:
            log.warning(CLASH, topic, target_cluster)
        return Agreed(revision, renames)

    async def _accept(self, peer: str, record: Raw) -> Outcome:
        try:
            news: News = _decode(record, News)  # type: ignore[arg-type]
            return Outcome(wanted=tuple(await sharing.accept(self._catalog, peer, news)))
        except UnavailableError:
            raise
        except GemingaError as error:  # One bad record must not hold up the others.
            return Outcome(str(error)[:REASON_CHARACTERS_MAX], clash=isinstance(error, ClashError))

    def _clusters_changed(self, names: list[str]) -> None:
        if self._catalog.cluster_name in names:  # Its peer clusters decide who hears what.
            names = list(dict.fromkeys([*names, *self._peers]))
        for name in names:
            if name in self._peers:
                self._peers.pop(name)[1].cancel()
            registered = name in self._catalog.clusters.values
            if self._running and registered and name != self._catalog.cluster_name:
                peer = _Peer(self._catalog, name, self._call)
                self._peers[name] = peer, self._tasks.spawn(peer.follow())

    def _records_changed(self, kind: int, names: list[str]) -> None:
        for peer, _ in self._peers.values():
            peer.changed(kind, names)


class _Peer:
    """What one cluster has yet to hear from this broker. It holds keys, never records."""

    def __init__(self, catalog: Catalog, name: str, call: Call) -> None:
        self.name = name
        self._catalog = catalog
        self._call = call
        self._unsent: dict[Key, None] = {}
        self._in_flight: list[Key] = []
        self._refused: dict[Key, str] = {}
        self._unscanned = {""}  # Prefixes of names, all of which are to be sent.
        self._sessions: dict[int, None] = {}
        self._failure = ""
        self._foreign = False  # It is Pulsar, which will never answer.
        self._wakeup = asyncio.Event()
        self._progress = asyncio.Event()

    def changed(self, kind: int, names: list[str]) -> None:
        self._queue(Key(kind, name) for name in names)
        if kind in (sharing.TENANT, sharing.NAMESPACE):  # Either decides who hears of the rest.
            self._unscanned.update(f"{name}/" for name in names)
        elif kind == sharing.OVERRIDES:
            for dependent in (sharing.PARTITIONS, sharing.SCHEMAS):
                self._queue(Key(dependent, name) for name in names)
        self._wakeup.set()

    def hurry(self, scope: str) -> None:
        self._queue(_within(self._refused, scope))
        self._wakeup.set()

    async def answered(self, scope: str) -> None:
        while self._awaits(scope) and not self._foreign:
            await self._progress.wait()

    def obstacle(self, scope: str) -> str:
        if self._awaits(scope):
            return self._failure or "it has not answered yet"
        refused = _within(self._refused, scope)
        return self._refused[min(refused)] if refused else ""

    async def follow(self) -> None:
        loop, backoff = asyncio.get_running_loop(), Backoff()
        resend_at = loop.time() + RESEND_INTERVAL_S
        probe_at = loop.time() + PROBE_INTERVAL_S
        while True:
            if not self._unsent and not self._unscanned:
                await wait_for_wakeup(self._wakeup, probe_at - loop.time())
            if loop.time() >= resend_at:
                resend_at = loop.time() + RESEND_INTERVAL_S
                self._unscanned.add("")
            if probe := loop.time() >= probe_at:
                probe_at = loop.time() + PROBE_INTERVAL_S
                self._queue(list(islice(self._refused, OFFER_RECORDS_MAX)))
            self._scan()
            try:
                if self._unsent or (probe and self._sessions):
                    await self._send_some()
                    self._failure, self._foreign = "", False
                    backoff.reset()
            except GemingaError as error:
                if not self._failure:
                    log.warning("configuration cannot be sent to %s: %s", self.name, error)
                self._failure, self._foreign = str(error), isinstance(error, UnsupportedError)
                await backoff.wait()
            self._progress.set()
            self._progress.clear()

    async def send_schemas(self, news: SchemasNews) -> Outcome:
        """A clash without a refusal means that the peer has taken them under their hashes."""
        outcome = await self._send_history(news)
        policies = self._catalog.topic_policies(TopicName.from_path(news.name))
        # Clients follow a promotion unasked, and with them what they think a number means.
        if outcome.clash and policies and not policies.active:
            renamed = replace(news, record=news.record.without_numbers())
            return replace(await self._send_history(renamed), clash=True)
        return outcome

    async def _send_history(self, news: SchemasNews) -> Outcome:
        wanted: tuple[str, ...] = ()
        for _ in range(len(news.record.versions) + 2):
            definitions = await definitions_to_send(self._catalog, news.name, wanted)
            [outcome] = await self.offer([_encode(replace(news, definitions=definitions))])
            if not (wanted := outcome.wanted):
                return outcome
        return Outcome(f"{self.name} keeps asking for the same schemas of {news.name}")

    def _queue(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if sharing.news_for(self._catalog, self.name, key):
                self._unsent[key] = None
            else:
                self._unsent.pop(key, None)
                self._refused.pop(key, None)

    def _scan(self) -> None:
        if prefixes := tuple(self._unscanned):
            self._unscanned.clear()
            for kind, table in sharing.shared_tables(self._catalog).items():
                self._queue(Key(kind, name) for name in table.values if name.startswith(prefixes))

    def _awaits(self, scope: str) -> bool:
        self._scan()
        return bool(_within([*self._unsent, *self._in_flight], scope))

    async def _send_some(self) -> None:
        batch = self._take_batch()
        self._in_flight = list(batch)
        try:
            outcomes = await self.offer([encoded for _, encoded in batch.values()])
            for (key, (news, _)), outcome in zip(batch.items(), outcomes, strict=True):
                if (outcome.wanted or outcome.clash) and isinstance(news, SchemasNews):
                    self._note(key, (await self.send_schemas(news)).refusal)
                else:
                    self._note(key, outcome.refusal)
        except GemingaError:
            self._queue(batch)
            raise
        finally:
            self._in_flight = []

    def _take_batch(self) -> dict[Key, tuple[News, Raw]]:
        batch: dict[Key, tuple[News, Raw]] = {}
        size_bytes = 0
        # What was refused before goes last, so that no amount of it can starve the rest.
        order = heapq.nsmallest(
            OFFER_RECORDS_MAX, self._unsent, key=lambda key: (key in self._refused, key)
        )
        for key in order:
            if news := sharing.news_for(self._catalog, self.name, key):
                encoded = _encode(news)
                size_bytes += len(encoded)
                if batch and size_bytes > OFFER_BYTES_MAX:
                    break
                batch[key] = news, encoded
            else:
                self._refused.pop(key, None)
            del self._unsent[key]
        return batch

    def _note(self, key: Key, refusal: str) -> None:
        earlier = self._refused.pop(key, "")  # Put back last, so that retries take turns.
        if refusal:
            if refusal != earlier and refusal not in self._refused.values():
                log.warning("%s refuses the configuration of %s: %s", self.name, key.name, refusal)
            self._refused[key] = refusal
        elif earlier and key.kind in (sharing.TENANT, sharing.NAMESPACE):
            self._unscanned.add(f"{key.name}/")

    async def offer(self, records: list[Raw]) -> list[Outcome]:
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                payload = await self._call(self.name, msgspec.msgpack.encode(records))
        except TimeoutError:
            raise UnavailableError(f"{self.name} does not answer") from None
        answer = _decode(payload, Answer)
        if len(answer.outcomes) != len(records):
            raise ProtocolError(f"{self.name} answered for other records than it was sent")
        if answer.session not in self._sessions:
            if self._sessions:
                self._unscanned.add("")
            if len(self._sessions) >= SESSIONS_REMEMBERED_MAX:
                self._sessions.clear()
            self._sessions[answer.session] = None
        return answer.outcomes


def _within(keys: Iterable[Key], scope: str) -> list[Key]:
    prefix = f"{scope}/" if scope else ""
    return [key for key in keys if key.name == scope or key.name.startswith(prefix)]


def _encode(news: News) -> Raw:
    return Raw(msgspec.msgpack.encode(news))


def _decode(payload: bytes | Raw, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(payload, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ProtocolError(f"configuration from a peer cannot be read: {error}") from error
