"""Carries one topic's replicated subscriptions to one other cluster, beside the data."""

import asyncio
from typing import Protocol

from geminga.client.connection import BrokerConnection
from geminga.errors import GemingaError, NotFoundError, UnsupportedError
from geminga.geo.lane import check_not_paused
from geminga.geo.peers import Peers, pack, unpack
from geminga.geo.reports import ACKS_SERVICE, Exchange, Report
from geminga.runtime.tasks import Backoff, Tasks
from geminga.topic.share import Acked, OriginAcks
from geminga.topic.standing import Holdings
from geminga.topic.topic import Topic

EXCHANGE_BYTES_MAX = 2 << 20
ASK_TIMEOUT_S = 1.0


class Reporter(Protocol):
    topic: Topic

    async def report(self, name: str, news: Acked | None) -> Report | None: ...

    async def hear(self, cluster: str, exchange: Exchange) -> None: ...

    def answered_late(self, name: str) -> None: ...


class AckLink:
    def __init__(self, peers: Peers, reporter: Reporter, target: str) -> None:
        self.trouble: GemingaError | None = None
        self.answer: Exchange | None = None  # The latest.
        self._peers = peers
        self._reporter = reporter
        self._topic = reporter.topic
        self._target = target
        self._connection: BrokerConnection | None = None
        # By subscription: its acks since the last exchange, or None if it is to be sent whole.
        self._unsent: dict[str, Acked | None] = {}
        self._unannounced: set[str] = set()  # The target may not know that these exist.
        self._unanswered: dict[str, None] = {}  # It has yet to say what it knows of these.
        self._holdings: Holdings | None = None
        self._exchanging = asyncio.Lock()
        self._sending = False
        self._tasks = Tasks()

    @property
    def at_rest(self) -> bool:
        return not self._sending

    def stop(self) -> None:
        self._sending = True  # For good.
        self._tasks.cancel()

    def start_over(self) -> None:
        """Assumes nothing of the target. It is told all before any more acks or entries."""
        state = self._topic.state
        shared = [name for name, cursor in state.cursors.items() if cursor.share]
        self._unsent = dict.fromkeys([*shared, *state.standing.removals])
        self._unannounced = set(shared)

    def announce(self, name: str) -> None:
        """The subscription was made, moved or removed."""
        self._unsent[name] = None
        self._unannounced.add(name)
        self.send()

    def add_news(self, name: str, news: Acked) -> None:
        if (unsent := self._unsent.setdefault(name, {})) is not None:
            for origin, acks in news.items():
                merged = unsent.setdefault(origin, OriginAcks())
                merged.add(acks)
                merged.low = acks.low
        self.send()

    def add_holdings(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self.send()

    async def ask(self, name: str) -> bool:
        """Returns whether it has reported that subscription in time. If not, it is asked on."""
        try:
            async with asyncio.timeout(ASK_TIMEOUT_S):
                await self.exchange(name)
        except (GemingaError, TimeoutError):
            self._unanswered[name] = None
            self.send()
            return False
        return self.trouble is None

    def send(self) -> None:
        if not self._sending and self._has_work():
            self._sending = True
            self._tasks.spawn(self._send_all())

    async def announced(self) -> None:
        """A consumer that fails over must find its subscription, or it would start at the end."""
        while self._unannounced:
            await self.exchange(only_if_unannounced=True)

    async def flush(self) -> Exchange | None:
        await self.exchange()
        while self._unsent:
            await self.exchange()
        return self.answer

    async def exchange(
        self, wanted: str | None = None, *, only_if_unannounced: bool = False
    ) -> None:
        async with self._exchanging:
            if only_if_unannounced and not self._unannounced:
                return
            taken: list[str] = []
            try:
                await self._exchange(taken, wanted)
            except UnsupportedError as error:  # Apache Pulsar takes no acks.
                self.trouble, self._holdings = error, None
                self._unsent.clear()
                self._unannounced.clear()
            except BaseException as error:
                self._connection = None
                self._unsent |= dict.fromkeys(taken)
                if isinstance(error, GemingaError):
                    self.trouble = error
                self.send()
                raise

    async def _exchange(self, taken: list[str], wanted: str | None) -> None:
        topic = self._topic
        check_not_paused(self._peers.catalog, self._target)
        if self._connection is None or self._connection.close_reason is not None:
            self._connection = await self._peers.connection(self._target, topic.name)
        holdings, size_bytes = self._holdings, 0
        message = Exchange(topic.instance, holdings=holdings, wanted=[wanted] if wanted else [])
        while self._unsent and size_bytes < EXCHANGE_BYTES_MAX:
            taken.append(name := next(iter(self._unsent)))
            if report := await self._reporter.report(name, self._unsent.pop(name)):
                message.reports[name] = report
                size_bytes += len(pack(report))
            elif removal := topic.state.standing.removals.get(name):
                message.removals[name] = removal
        message.clock_ms = topic.shared_clock_ms
        try:
            payload = await self._peers.call(
                self._target, ACKS_SERVICE, pack(message), topic=topic.name, over=self._connection
            )
            answer = unpack(payload, Exchange)
        except NotFoundError:
            if message.reports:
                raise
            answer = Exchange(0)  # It has no copy, and this gave it no cause to make one.
        # One that was announced again meanwhile is still to be sent whole.
        self._unannounced -= {name for name in taken if self._unsent.get(name, {}) is not None}
        if self._holdings is holdings:
            self._holdings = None
        earlier, self.answer, self.trouble = self.answer, answer, None
        await self._reporter.hear(self._target, answer)
        if earlier and earlier.instance not in (0, answer.instance):
            self.start_over()
            self.send()

    def _has_work(self) -> bool:
        return bool(self._unsent or self._holdings or self._unanswered)

    async def _send_all(self) -> None:
        backoff = Backoff()
        while self._has_work():
            wanted = self._unanswered.popitem()[0] if self._unanswered else None
            try:
                async with self._peers.retries[self._target].attempt(is_retry=bool(self.trouble)):
                    await self.exchange(wanted)
            except GemingaError:
                if wanted:
                    self._unanswered[wanted] = None
                await backoff.wait()
            else:
                backoff.reset()
                if wanted:
                    self._reporter.answered_late(wanted)
        self._sending = False
