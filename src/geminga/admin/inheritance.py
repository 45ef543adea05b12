"""Gives added partitions the first one's durable subscriptions, in every cluster that has them.

A consumer learns of a new partition late, and would otherwise start after its first messages.
The partition count's record says which partitions are still owed them, so a crash loses nothing.
"""

import asyncio
import logging
from functools import partial

import msgspec
from aiohttp import web
from msgspec.structs import replace

from geminga.admin.server import TOPIC, read_body
from geminga.admin.topic_requests import Forwarded, Outcome, TopicRequests
from geminga.broker.broker import Broker
from geminga.catalog.records import Partitioned
from geminga.errors import GemingaError
from geminga.metadata.store import Transaction
from geminga.runtime.tasks import Tasks, wait_for_wakeup
from geminga.topic.compacted import COMPACTION_CURSOR
from geminga.wire.names import TopicName

log = logging.getLogger(__name__)

RETRY_S = 2.0

_SUFFIX = "durable-subscriptions"

Heritage = dict[str, bool]  # Each subscription's name, and whether it asked to be replicated.


def routes(requests: TopicRequests) -> list[web.RouteDef]:
    """For the other brokers of this cluster."""

    async def give(_: web.Request, topic: TopicName) -> Outcome:
        return await _heritage_of(requests, topic)

    async def take(request: web.Request, topic: TopicName) -> Outcome:
        return await _adopt(requests, await read_body(request, Heritage), topic)

    path = f"{TOPIC}/{_SUFFIX}"
    return [web.get(path, requests.handler(give)), web.put(path, requests.handler(take))]


async def bequeath(requests: TopicRequests, topic: TopicName) -> None:
    """Any broker may do it, any number of times."""
    catalog = requests.broker.catalog
    record = await catalog.partitioned.read(topic.path)
    if record is None or not _is_owed(record):
        return
    if topic.persistent and (await catalog.require_topic(topic)).hosted:
        give, asked = partial(_heritage_of, requests), Forwarded("GET", _SUFFIX)
        [found] = await requests.on_each([topic.partition(0)], give, asked)
        if found.body:
            heirs = map(topic.partition, range(record.heirs_from, record.count))
            told = Forwarded("PUT", _SUFFIX, body=msgspec.json.encode(found.body))
            await requests.on_each(heirs, partial(_adopt, requests, found.body), told)

    async def settle(now: Partitioned | None, _: Transaction) -> Partitioned | None:
        return replace(record, heirs_from=0) if now == record else now

    await catalog.partitioned.update(topic.path, settle)


class Inheritance:
    """Finishes what a command did not: the count came from a peer, or its broker died."""

    def __init__(self, broker: Broker) -> None:
        self._requests = TopicRequests(broker)
        self._table = broker.catalog.partitioned
        self._owed: dict[str, str] = {}  # By path, the last failure that was logged.
        self._wakeup = asyncio.Event()
        self._tasks = Tasks()

    async def start(self) -> None:
        self._table.subscribe(self._changed)
        self._changed(list(self._table.values))
        self._tasks.spawn(self._run())

    async def close(self) -> None:
        await self._tasks.close()

    def _changed(self, paths: list[str]) -> None:
        for path in paths:
            if (record := self._table.values.get(path)) and _is_owed(record):
                self._owed.setdefault(path, "")
                self._wakeup.set()
            else:
                self._owed.pop(path, None)

    async def _run(self) -> None:
        while True:
            if not self._owed:
                await self._wakeup.wait()
            await wait_for_wakeup(self._wakeup, RETRY_S)
            for path in list(self._owed):
                await self._attempt(TopicName.from_path(path))

    async def _attempt(self, topic: TopicName) -> None:
        broker = self._requests.broker
        try:
            if broker.ownership.is_me(await broker.discovery.locate(topic.partition(0))):
                await bequeath(self._requests, topic)
        except GemingaError as error:
            if self._owed.get(topic.path, str(error)) != str(error):
                self._owed[topic.path] = str(error)
                log.warning("the new partitions of %s lack its subscriptions: %s", topic, error)


def _is_owed(record: Partitioned) -> bool:
    return bool(record.heirs_from) and not record.deleted


async def _heritage_of(requests: TopicRequests, topic: TopicName) -> Outcome:
    cursors = (await requests.served(topic)).topic.state.cursors.values()
    return Outcome(
        {
            cursor.name: bool(cursor.share and cursor.share.asked)
            for cursor in cursors
            if not cursor.is_link and cursor.name != COMPACTION_CURSOR
        }
    )


async def _adopt(requests: TopicRequests, heritage: Heritage, topic: TopicName) -> Outcome:
    served = await requests.served(topic)
    for name, replicated in heritage.items():
        if name not in served.subscriptions:
            served.set_replicated(served.add_subscription(name, 0, durable=True), replicated)
    await served.topic.state.saved()
    return Outcome()
