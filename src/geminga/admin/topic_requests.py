"""Takes a REST request about a topic to its owner, or to the owner of each of its partitions."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from geminga.admin import fellows
from geminga.admin.headers import REMOVED_HEADER
from geminga.admin.server import ADMIN, no_content, reply, topic_of
from geminga.broker.broker import Broker
from geminga.broker.served import ServedTopic
from geminga.errors import NotFoundError, UnavailableError, UnsupportedError
from geminga.wire.names import TopicName

PARTITIONS_AT_ONCE_MAX = 16
TIMEOUT_S = 50.0

_LAST_MS = 253_402_300_799_000  # The end of the year 9999.


class Outcome(NamedTuple):
    body: Any = None
    removed: int | None = None  # Entries.

    def response(self) -> web.Response:
        if self.body is not None:
            return reply(self.body)
        return no_content(None if self.removed is None else {REMOVED_HEADER: str(self.removed)})


class Forwarded(NamedTuple):
    """How another broker is asked to do an operation on one topic."""

    method: str
    suffix: str  # After the topic's path, and quoted.
    query: Mapping[str, str] = MappingProxyType({})
    body: bytes = b""


Operation = Callable[[web.Request, TopicName], Awaitable[Outcome]]
Merge = Callable[[list[Outcome]], Outcome]


def total_removed(outcomes: list[Outcome]) -> Outcome:
    counts = [outcome.removed for outcome in outcomes if outcome.removed is not None]
    return Outcome(removed=sum(counts) if counts else None)


class TopicRequests:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker

    async def served(self, topic: TopicName) -> ServedTopic:
        return await self.broker.topics.get(topic, create=topic.partition_index >= 0)

    async def partitions(self, topic: TopicName) -> list[TopicName]:
        count = await self.broker.discovery.partitions(topic, must_exist=True)
        return [topic.partition(index) for index in range(count)]

    def handler(self, operation: Operation, merge: Merge | None = None) -> Handler:
        """Without `merge`, a partitioned topic is refused."""

        async def handle(request: web.Request) -> web.Response:
            here = partial(operation, request)
            if merge is None or not (partitions := await self.partitions(topic_of(request))):
                return (await _in_time(here(await self.owned(request)))).response()
            suffix = "/".join(request.rel_url.raw_parts[7:])
            same = Forwarded(request.method, suffix, request.query, await request.read())
            return merge(await self.on_each(partitions, here, same)).response()

        return handle

    async def owned(self, request: web.Request) -> TopicName:
        """The unpartitioned topic that a request names. Redirects unless it is this broker's."""
        topic = topic_of(request)
        if partitions := await self.partitions(topic):
            raise UnsupportedError(
                f"{topic} is partitioned: name one partition, such as {partitions[0]}"
            )
        await self.require_owner(request, topic)
        return topic

    async def require_owner(self, request: web.Request, topic: TopicName) -> None:
        owner = await self.broker.discovery.locate(topic)
        if not self.broker.ownership.is_me(owner):
            raise web.HTTPTemporaryRedirect(URL(owner.http_url + request.raw_path, encoded=True))

    async def on_each(
        self,
        topics: Iterable[TopicName],
        here: Callable[[TopicName], Awaitable[Outcome]],
        forwarded: Forwarded,
    ) -> list[Outcome]:
        method, suffix, query, body = forwarded
        slots = asyncio.Semaphore(PARTITIONS_AT_ONCE_MAX)

        async def on_one(topic: TopicName) -> Outcome:
            async with slots:
                owner = await self.broker.discovery.locate(topic)
                if self.broker.ownership.is_me(owner):
                    return await _in_time(here(topic))
                path = quote(f"{ADMIN}/{topic.rest_path}") + (suffix and f"/{suffix}")
                url = URL(owner.http_url + path, encoded=True).with_query(query)
                answer = await fellows.ask(session, method, url, body)
                removed = answer.headers.get(REMOVED_HEADER)
                return Outcome(answer.body, int(removed) if removed else None)

        async with fellows.open_session(self.broker, TIMEOUT_S) as session:
            results = await asyncio.gather(*map(on_one, topics), return_exceptions=True)
        outcomes = []
        for result in results:
            if isinstance(result, BaseException):
                raise result
            outcomes.append(result)
        return outcomes


def iso_time(time_ms: int) -> str:
    """A producer may stamp any number on a message."""
    seconds = min(max(time_ms, 0), _LAST_MS) / 1000
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def ignoring_missing(operation: Operation) -> Operation:
    async def tolerant(request: web.Request, topic: TopicName) -> Outcome:
        try:
            return await operation(request, topic)
        except NotFoundError:
            if topic.partition_index < 0:
                raise
            return Outcome(removed=0)  # A partition has no record until it is first used.

    return tolerant


async def _in_time(work: Awaitable[Outcome]) -> Outcome:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            return await work
    except TimeoutError:
        raise UnavailableError(
            f"Not finished in {TIMEOUT_S:g} s, and it may yet be: the broker's log says why"
        ) from None
