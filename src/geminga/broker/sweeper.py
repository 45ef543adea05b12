"""Opens the topics that have work to do although no client asks for them.

That is a backlog on a link, which an owner may have left when it died, ledgers to delete, or a
backlog that has expired.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from contextlib import suppress

from geminga.broker.config import BrokerConfig
from geminga.broker.ownership import Ownership
from geminga.broker.registry import TopicRegistry
from geminga.catalog.catalog import Catalog
from geminga.catalog.records import Policies, QuotaAction
from geminga.errors import GemingaError, NotFoundError, UnavailableError
from geminga.ledger.client import LedgerClient
from geminga.metadata.store import MetadataStore, Record
from geminga.metadata.values import decode
from geminga.runtime import Runtime
from geminga.runtime.tasks import Backoff, Tasks, wait_for_wakeup
from geminga.topic.records import TopicRecord, topic_key, topic_of_key
from geminga.wire.names import TOPICS_PREFIX, TopicName

log = logging.getLogger(__name__)

INTERVAL_S = 60.0
PAUSE_S = 0.5
READ_SINGLY_MAX = 500  # Beyond so many topics, a scan of them all costs less.
OPENING_AT_ONCE_MAX = 8


class Sweeper:
    def __init__(
        self,
        runtime: Runtime,
        store: MetadataStore,
        ledgers: LedgerClient,
        catalog: Catalog,
        config: BrokerConfig,
        registry: TopicRegistry,
        ownership: Ownership,
    ) -> None:
        self._runtime = runtime
        self._store = store
        self._ledgers = ledgers
        self._catalog = catalog
        self._config = config
        self._registry = registry
        self._ownership = ownership
        self._wakeup = asyncio.Event()
        self._slots = asyncio.Semaphore(OPENING_AT_ONCE_MAX)
        self._unfinished = False
        self._scan_at = 0.0  # Until then, only the topics that have moved are looked at.
        self._moved: dict[TopicName, None] = {}
        self._tasks = Tasks()
        catalog.subscribe(self._scan_soon)
        registry.on_failure = self._scan_soon
        ownership.brokers.subscribe(self._brokers_changed)
        ownership.owners.subscribe(self._owners_changed)

    def start(self) -> None:
        self._tasks.spawn(self._run())

    async def close(self) -> None:
        await self._tasks.close()

    def _scan_soon(self) -> None:
        self._scan_at = 0.0
        self._wakeup.set()

    def _brokers_changed(self, addresses: list[str]) -> None:
        if any(address not in self._ownership.brokers.values for address in addresses):
            self._scan_soon()

    def _owners_changed(self, paths: list[str]) -> None:
        """A topic that was handed over, or unloaded, may have a backlog."""
        for name in map(TopicName.from_path, paths):
            policies = self._catalog.topic_policies(name)
            if policies and policies.link_targets and self._may_open(name):
                self._moved[name] = None
                self._wakeup.set()

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        backoff = Backoff(PAUSE_S, INTERVAL_S / 4)
        while True:
            started = loop.time()
            self._unfinished = False
            try:
                await self._sweep()
            except UnavailableError:
                self._unfinished = True
            if self._unfinished:
                self._scan_at = 0.0
                await backoff.wait()
                continue
            backoff.reset()
            await asyncio.sleep(max(PAUSE_S, min(loop.time() - started, INTERVAL_S)))
            await wait_for_wakeup(self._wakeup, self._scan_at - loop.time())

    async def _sweep(self) -> None:
        openings: list[asyncio.Task[None]] = []
        async for record in self._records():
            name = topic_of_key(record.key)
            unloaded = name not in self._registry.open
            if unloaded and self._may_open(name) and self._has_work(name, record):
                await self._slots.acquire()
                openings = [opening for opening in openings if not opening.done()]
                openings.append(self._tasks.spawn(self._open(name)))
        if openings:
            await asyncio.wait(openings)

    async def _records(self) -> AsyncIterator[Record]:
        now, served = asyncio.get_running_loop().time(), self._registry.open
        moved = [name for name in self._moved if name not in served or served[name].closed]
        self._moved.clear()
        if now >= self._scan_at or len(moved) > READ_SINGLY_MAX:
            self._scan_at = now + INTERVAL_S
            async for record in self._store.scan(TOPICS_PREFIX):
                yield record
        else:
            for name in moved:
                if found := await self._store.get(topic_key(name)):
                    yield found

    def _may_open(self, name: TopicName) -> bool:
        owner = self._ownership.owner(name)
        return owner is None or self._ownership.is_me(owner)

    def _has_work(self, name: TopicName, stored: Record) -> bool:
        policies = self._catalog.topic_policies(name)
        try:
            rest = decode(stored, TopicRecord).rest
        except GemingaError as error:
            log.warning("%s", error)
            return False
        if policies is None or rest is None:
            return policies is not None
        policy, now_ms = self._config.topic_policy(policies), self._runtime.wall_clock_ms()
        if not policy.is_linked_as(rest):
            return True
        if rest.backlog_since_ms and now_ms - rest.backlog_since_ms > _backlog_life_ms(policies):
            return True
        if rest.oldest_released_ms is None:
            return False
        expired = policy.retention_is_over(rest.released_bytes, rest.oldest_released_ms, now_ms)
        return expired or (rest.consumed and self._ledgers.short_of_space)

    async def _open(self, name: TopicName) -> None:
        try:
            with suppress(NotFoundError):
                if self._ownership.is_me(await self._ownership.locate(name)):
                    await self._registry.get(name)
        except GemingaError:
            self._unfinished = True
        finally:
            self._slots.release()


def _backlog_life_ms(policies: Policies) -> float:
    quota = policies.age_quota
    evicted_s = quota.limit if quota and quota.action is QuotaAction.EVICT else math.inf
    return 1000 * min(policies.ttl_s or math.inf, evicted_s)
