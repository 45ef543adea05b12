"""One slow round for all open topics, so that none needs a timer of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from geminga.broker.config import BrokerConfig
from geminga.broker.ownership import Ownership
from geminga.broker.registry import TopicRegistry
from geminga.broker.served import ServedTopic
from geminga.errors import GemingaError, UnavailableError
from geminga.runtime.tasks import Tasks
from geminga.wire.names import TopicName

ROUND_S = 1.0
QUIET_ROUNDS = 30
FEW_TOPICS = 100
# Sends that cannot be stored stop their whole connection, so after this their producers are
# closed. They attach again, and are told the reason until there is none.
BLOCKED_S_MAX = 5.0
OWNER_KEY_ROUND_S = 60.0


class Caretaker:
    def __init__(self, config: BrokerConfig, registry: TopicRegistry, ownership: Ownership) -> None:
        self._config = config
        self._registry = registry
        self._ownership = ownership
        self._to_maintain: dict[TopicName, None] = {}
        self._to_limit: dict[TopicName, None] = {}
        self._tasks = Tasks()

    def start(self) -> None:
        # Apart, because those that need the metadata store or the bookies may have to wait.
        self._tasks.spawn(self._watch_clients())
        self._tasks.spawn(self._work_off(self._to_maintain, self._maintain_one))
        self._tasks.spawn(self._work_off(self._to_limit, self._keep_backlogs))
        self._tasks.spawn(self._release_unused_keys())

    async def close(self) -> None:
        await self._tasks.close()

    async def _watch_clients(self) -> None:
        for round_ in count():
            await asyncio.sleep(ROUND_S)
            now, topics = asyncio.get_running_loop().time(), list(self._registry.open.values())
            # A quiet topic is looked at only now and then.
            due = topics[round_ % QUIET_ROUNDS :: QUIET_ROUNDS]
            due += [it for it in topics if it.topic.state.stirred or it.inflow.pending_bytes]
            for served in topics if len(topics) <= FEW_TOPICS else dict.fromkeys(due):
                served.topic.state.stirred = False
                self._to_maintain[served.name] = self._to_limit[served.name] = None
                self._watch(served, now)

    def _watch(self, served: ServedTopic, now: float) -> None:
        served.drop_deserted_readers()
        if served.client_count or not served.at_rest or served.topic.stored.rates().messages_per_s:
            served.last_used = now
        if served.topic.appender.idle or not served.topic.appender.blocked_reason:
            served.blocked_since = None
        elif served.blocked_since is None:
            served.blocked_since = now
        elif now - served.blocked_since > BLOCKED_S_MAX:
            served.dismiss_producers()

    async def _work_off(
        self, names: dict[TopicName, None], work: Callable[[ServedTopic], Awaitable[None]]
    ) -> None:
        while True:
            await asyncio.sleep(ROUND_S)
            for name in list(names):
                del names[name]
                if (served := self._registry.open.get(name)) and not served.closed:
                    await work(served)

    async def _keep_backlogs(self, served: ServedTopic) -> None:
        with suppress(GemingaError):
            await served.keep_backlogs()

    async def _maintain_one(self, served: ServedTopic) -> None:
        try:
            await served.topic.maintain()
            served.compact_if_due()
            idle_s = asyncio.get_running_loop().time() - served.last_used
            if idle_s > self._config.idle_unload_s and not (served.closed or served.client_count):
                await self._registry.unload(served.name)
        except UnavailableError:
            pass
        except GemingaError as error:
            self._registry.fail(served, str(error))

    async def _release_unused_keys(self) -> None:
        """Those of lookups that no client followed up, and those of brokers that are gone."""
        ownership = self._ownership
        unused: dict[str, int] = {}
        while True:
            await asyncio.sleep(OWNER_KEY_ROUND_S)
            earlier, unused = unused, {}
            for path in list(ownership.owners.values):
                name = TopicName.from_path(path)
                owner = ownership.owner(name)
                if (owner and not ownership.is_me(owner)) or self._registry.is_busy(name):
                    continue
                unused[path] = ownership.owners.revisions.get(path, 0)
                if earlier.get(path) == unused[path]:
                    with suppress(UnavailableError):
                        await ownership.release(path)
