"""The topics that this broker has open. Each is opened, unloaded or deleted one step at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count
from typing import Any, TypeVar

from geminga.broker.connection import ConnectionHub
from geminga.broker.ownership import BrokerInfo, Ownership
from geminga.broker.served import ServedTopic, check_serving
from geminga.catalog.catalog import Catalog
from geminga.catalog.records import Policies
from geminga.errors import ForbiddenError, GemingaError, NotFoundError, UnavailableError
from geminga.ledger.client import LedgerClient
from geminga.metadata.store import MetadataStore, StaleRevisionError, Transaction
from geminga.runtime import Runtime
from geminga.runtime.tasks import Tasks
from geminga.topic.cache import RunCache
from geminga.topic.claim import Claim, StoredClaim
from geminga.topic.topic import Topic
from geminga.topic.volatile import VolatileClaim
from geminga.wire.names import NamespaceName, TopicName

log = logging.getLogger(__name__)

T = TypeVar("T")
Successor = Callable[[], BrokerInfo | None]  # Asked last, so that it sees the latest loads.

CLOSE_TIMEOUT_S = 10.0
OPENING_AT_ONCE_MAX = 64
WARNINGS_REMEMBERED = 1000  # Its clients and the sweeper try a topic again and again.


class TopicRegistry:
    def __init__(
        self,
        runtime: Runtime,
        store: MetadataStore,
        ledgers: LedgerClient,
        catalog: Catalog,
        ownership: Ownership,
        hub: ConnectionHub,
    ) -> None:
        self.open: dict[TopicName, ServedTopic] = {}
        self.on_configured: list[Callable[[ServedTopic], None]] = []  # At open, and at each change.
        self.on_failure: Callable[[], None] = lambda: None
        self.before_clients: Callable[[NamespaceName], Awaitable[None]] | None = None
        self._runtime = runtime
        self._store = store
        self._ledgers = ledgers
        self._catalog = catalog
        self._ownership = ownership
        self._hub = hub
        self._cache = RunCache(hub.config.cache_bytes)
        self._volatile_cache = RunCache(hub.config.cache_bytes // 2)
        self._volatile_ids = count(1)
        self._warn_once = lru_cache(WARNINGS_REMEMBERED)(lambda text: log.warning("%s", text))
        self._steps: dict[TopicName, asyncio.Task[Any]] = {}  # The last that was asked for.
        self._openings: dict[tuple[TopicName, bool], asyncio.Task[ServedTopic | GemingaError]] = {}
        self._opening_slots = asyncio.Semaphore(OPENING_AT_ONCE_MAX)
        self._tasks = Tasks()
        catalog.subscribe(self._apply_policies)
        ownership.owners.subscribe(self._owners_changed)

    async def close(self) -> None:
        await self._tasks.close()
        for served in list(self.open.values()):
            self._drop(served)

    def is_busy(self, name: TopicName) -> bool:
        return name in self.open or name in self._steps

    async def settled(self, name: TopicName) -> None:
        while step := self._steps.get(name):
            await asyncio.wait([step])

    async def get(self, name: TopicName, *, create: bool = False) -> ServedTopic:
        """Raises `UnavailableError` if another broker owns it."""
        served = self.open.get(name)
        if served is None or served.closed:
            key = (name, create)
            if key not in self._openings:
                self._openings[key] = self._queue(name, lambda: self._open(name, create))
                self._openings[key].add_done_callback(lambda _: self._openings.pop(key))
            served = await _outcome(self._openings[key])
        served.last_used = asyncio.get_running_loop().time()
        return served

    async def for_client(self, name: TopicName, *, create: bool = True) -> ServedTopic:
        """Creates it only if the policies allow that too."""
        if self.before_clients:
            await self.before_clients(name.namespace)
        policies = await self._catalog.mirrored_policies(name)
        check_serving(name, policies)
        create = create and self.creates_topics(policies)
        return await self.get(name, create=create or name.partition_index >= 0)

    def creates_topics(self, policies: Policies) -> bool:
        own = policies.auto_creation
        return own.allowed if own else self._hub.config.auto_create_topics

    async def unload(self, name: TopicName, successor: Successor = lambda: None) -> None:
        """Stores everything, then sends its clients to the successor, or to look it up again."""
        await _outcome(self._queue(name, lambda: self._unload(name, successor)))

    async def delete(self, name: TopicName) -> None:
        await _outcome(self._queue(name, lambda: self._delete(name)))

    def _queue(
        self, name: TopicName, work: Callable[[], Awaitable[T]]
    ) -> asyncio.Task[T | GemingaError]:
        """The work follows the topic's earlier steps, and is done even if its caller gives up."""
        earlier = self._steps.get(name)

        async def run() -> T | GemingaError:
            if earlier:
                await asyncio.wait([earlier])
            try:
                return await work()
            except StaleRevisionError:
                return UnavailableError(f"{name} was changed by another broker: try again")
            except GemingaError as error:
                return error

        def forget(step: asyncio.Task[Any]) -> None:
            if self._steps.get(name) is step:
                del self._steps[name]

        step = self._steps[name] = self._tasks.spawn(run())
        step.add_done_callback(forget)
        return step

    async def _claim(self, name: TopicName, create: bool) -> Claim:
        if name.persistent:
            return await self._stored_claim(name, create)
        await self._ownership.acquire(name)
        await self._allow_creation(name, create)
        return VolatileClaim(self._runtime, name, self._volatile_ids.__next__)

    async def _stored_claim(self, name: TopicName, create: bool) -> StoredClaim:
        guard = await self._ownership.acquire(name)
        allow = partial(self._allow_creation, name, create)
        return await StoredClaim.take(self._runtime, self._store, self._ledgers, name, guard, allow)

    async def _allow_creation(self, name: TopicName, create: bool) -> Transaction:
        if not create:
            raise NotFoundError(f"Topic {name} does not exist")
        if not (await self._catalog.require_topic(name)).hosted:
            raise ForbiddenError(
                f"Namespace {name.namespace} is not served by this cluster: add "
                f"{self._catalog.cluster_name} with `geminga admin namespaces set-clusters`"
            )
        return await self._catalog.topic_guard(name)

    async def _open(self, name: TopicName, create: bool) -> ServedTopic:
        if served := self.open.get(name):
            return served
        async with self._opening_slots:
            if not self._ownership.me.accepting:
                raise UnavailableError("This broker is stopping")
            policies = await self._catalog.require_topic(name)
            claim = await self._claim(name, create)
            try:
                cache = self._cache if name.persistent else self._volatile_cache
                policy = self._hub.config.topic_policy(policies, persistent=name.persistent)
                topic = await Topic.open(claim, cache, policy)
            except GemingaError as error:
                self._warn_once(f"cannot open {name}: {error}")
                raise UnavailableError(f"Cannot open {name}: {error}") from error
        if not self._ownership.is_mine(name):
            topic.abandon()
            raise UnavailableError(f"{name} has passed to another broker: look it up again")
        opened = self.open[name] = ServedTopic(topic, policies, self._hub.config)
        topic.on_failed = lambda error: self.fail(opened, str(error))
        self._configure(opened)
        return opened

    async def _unload(self, name: TopicName, successor: Successor) -> None:
        served, assigned_url = self.open.get(name), None
        try:
            if served:
                served.stop()
                try:
                    async with asyncio.timeout(CLOSE_TIMEOUT_S):
                        await served.topic.close(lambda: served.at_rest)
                except (GemingaError, TimeoutError) as error:
                    reason = str(error) or "its ledgers did not close in time"
                    log.warning("%s is left for its next owner to recover: %s", name, reason)
                    self.on_failure()
            if self._ownership.is_mine(name):
                await self._ownership.release(name.path, successor())
            if (owner := self._ownership.owner(name)) and not self._ownership.is_me(owner):
                assigned_url = owner.url
        finally:
            if served:
                self._drop(served, assigned_url)

    async def _delete(self, name: TopicName) -> None:
        served = self.open.get(name)
        try:
            if served:
                served.stop()
                served.topic.abandon()
            if name.persistent:
                await (await self._stored_claim(name, create=False)).destroy()
            elif not served:
                await self._claim(name, create=False)  # Raises: it is elsewhere, or nowhere.
            await self._catalog.forget_topic(name)
        finally:
            if served:
                self._drop(served)
        with suppress(UnavailableError):
            await self._ownership.release(name.path)

    def fail(self, served: ServedTopic, reason: str) -> None:
        """Its clients attach again, and whoever opens it then recovers it."""
        if self.open.get(served.name) is served and not served.closed:
            log.warning("closing %s: %s", served.name, reason)
            self._drop(served)
            self.on_failure()

    def _drop(self, served: ServedTopic, assigned_url: str | None = None) -> None:
        if self.open.get(served.name) is served:
            del self.open[served.name]
            served.stop()
            served.topic.abandon()
            self._hub.pending_bytes -= served.inflow.pending_bytes
            served.dismiss_clients(assigned_url)

    def _owners_changed(self, paths: list[str]) -> None:
        for name in map(TopicName.from_path, paths):
            if (served := self.open.get(name)) and not self._ownership.is_mine(name):
                self.fail(served, "another broker has taken it over")

    def _apply_policies(self) -> None:
        for served in list(self.open.values()):
            if not served.closed and served.policies != self._catalog.topic_policies(served.name):
                self._configure(served)

    def _configure(self, served: ServedTopic) -> None:
        served.configure(self._catalog.topic_policies(served.name) or served.policies)
        for callback in self.on_configured:
            callback(served)


async def _outcome(step: asyncio.Task[T | GemingaError]) -> T:
    await asyncio.wait([step])
    outcome = UnavailableError("This broker is stopping") if step.cancelled() else step.result()
    if isinstance(outcome, GemingaError):
        raise outcome
    return outcome
