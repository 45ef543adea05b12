"""An open topic together with the clients that are attached to it."""

import asyncio
from collections.abc import Iterable
from typing import Any, Protocol

from geminga.broker.access import Access
from geminga.broker.backlog import BacklogKeeper
from geminga.broker.compactor import Compactor
from geminga.broker.config import BrokerConfig
from geminga.broker.dispatch.limits import UNBOUNDED, DispatchLimits
from geminga.broker.ids import Place, TopicIds
from geminga.broker.producer import Inflow
from geminga.broker.subscription import Subscription
from geminga.catalog.records import Policies
from geminga.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from geminga.runtime.tasks import Backoff
from geminga.topic.compacted import COMPACTION_CURSOR
from geminga.topic.cursor import LINK_CURSOR_PREFIX, Cursor
from geminga.topic.share import Era, Share
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError
from geminga.wire.events import Acks
from geminga.wire.ids import PLAIN, label_in, position_in
from geminga.wire.names import TopicName, check_free_name

SUBSCRIPTIONS_MAX = 10_000
RECHECK_S = 0.25


class Link(Protocol):
    """What sends this topic to one other cluster."""

    read_offset: int

    def stop(self) -> None: ...

    async def stats(self) -> dict[str, Any]: ...


class Sharing(Protocol):
    """What keeps this topic's subscriptions in step with those of other clusters."""

    @property
    def at_rest(self) -> bool: ...

    async def ask_peers(self, subscription: str) -> None: ...

    def before_serving(self, subscription: Subscription) -> None: ...

    def take_foreign_acks(self, subscription: Subscription, acks: Acks) -> None: ...

    async def place_foreign(self, label: int, position: int) -> Place: ...

    def stop(self) -> None: ...


def check_serving(name: TopicName, policies: Policies) -> None:
    if policies.standing_by:
        raise UnavailableError(f"This is the standby of {name}: {policies.active} serves clients")
    if policies.draining:
        raise UnavailableError(f"{name} is being handed to its standby")


class ServedTopic:
    def __init__(self, topic: Topic, policies: Policies, config: BrokerConfig) -> None:
        self.topic = topic
        self.name = topic.name
        self.policies = policies
        self.opened_at = topic.chain.end  # The offset of the first entry added since.
        self.ids = TopicIds(topic)
        self.inflow = Inflow(topic)
        self.access = Access(self.inflow)
        self.limits = DispatchLimits()
        self.compactor = Compactor(topic, self._pin_for_compaction)
        self.subscriptions: dict[str, Subscription] = {}
        self.links: dict[str, Link] = {}
        self.sharing: Sharing | None = None
        self.last_used = asyncio.get_running_loop().time()
        self.blocked_since: float | None = None
        self.closed = False
        self._config = config
        self._backlogs = BacklogKeeper(topic)
        for cursor in topic.state.cursors.values():
            if not cursor.is_link:
                self._serve(cursor, durable=True)

    @property
    def client_count(self) -> int:
        """Links from other clusters do not count: they come back when they have more."""
        consumers = sum(len(each.consumers) for each in self.subscriptions.values())
        return len(self.inflow.publishers) + consumers

    @property
    def at_rest(self) -> bool:
        """Whether it has no work of its own left."""
        unshared = self.sharing is not None and not self.sharing.at_rest
        return not (unshared or self.topic.link_backlog or self.compactor.running)

    def configure(self, policies: Policies) -> None:
        self.policies = policies
        self.topic.apply_policy(
            self._config.topic_policy(policies, persistent=self.name.persistent)
        )
        self.ids.configure(policies)
        progress = self.topic.state.progress
        if policies.active and progress.follow_promotion(policies.epoch, policies.standing_by):
            self.topic.state.checkpoint()
        if not policies.hosted:
            self.dismiss_producers()
        if self.inflow.holding and policies.serves_clients:
            self.dismiss_producers(links=False)  # So that they send again what was dropped.
        self.inflow.label = self.ids.label
        self.inflow.holding = self.limits.paused = not policies.serves_clients
        own = policies.unacked_per_consumer
        per_consumer = self._config.unacked_entries_max if own is None else own
        self.limits.per_consumer = per_consumer or UNBOUNDED
        self.limits.per_subscription = policies.unacked_per_subscription or UNBOUNDED
        if policies.compaction_threshold_bytes and self.name.persistent:
            self._pin_for_compaction()
        for subscription in list(self.subscriptions.values()):
            share = subscription.cursor.share
            self._share(subscription, asked=bool(share and share.asked))
            subscription.relabel()
            subscription.dispatch()

    def check_open(self) -> None:
        """To be called after any wait, before anything is attached or changed."""
        if self.closed:
            raise UnavailableError(f"{self.name} is being unloaded")

    def check_serving(self) -> None:
        """The same, for what a client asks."""
        self.check_open()
        check_serving(self.name, self.policies)

    def check_hosted(self) -> None:
        if not self.policies.hosted:
            raise ForbiddenError(
                f"{self.name} is read-only here: this cluster is not among its namespace's "
                f"clusters ({', '.join(self.policies.clusters)})"
            )

    async def until_writable(self) -> None:
        """Returns once there is a ledger, which has all that former producers sent. Or says why."""
        appender, backoff = self.topic.appender, Backoff(0.001, RECHECK_S)
        self.check_open()
        refusal = await self._backlogs.refusal(self.policies, self._with_backlogs())
        while True:
            self.check_open()
            self.check_hosted()
            if self.topic.state.standing.terminated or not self.inflow.accepting:
                raise RefusalError(pb.TopicTerminatedError, f"{self.name} has been terminated")
            if refusal:
                raise refusal
            if reason := appender.blocked_reason:
                raise UnavailableError(f"{self.name} cannot be written to: {reason}")
            if appender.ledger_id is not None and not self.inflow.orphaned_bytes:
                return
            appender.prepare()
            await backoff.wait()

    async def keep_backlogs(self) -> None:
        """Applies the TTL and the quotas."""
        if await self._backlogs.enforce(self.policies, self._with_backlogs()):
            self.dismiss_producers()

    async def shorten_backlog(self, subscription: Subscription) -> None:
        await self._backlogs.shorten(self.policies, subscription)

    def compact_if_due(self) -> None:
        threshold, compactor = self.policies.compaction_threshold_bytes, self.compactor
        wanted = threshold and self.name.persistent and compactor.may_start_unasked
        if wanted and not self.closed and compactor.backlog_bytes > (threshold or 0):
            compactor.start()

    async def terminate(self) -> None:
        """Stores what has been accepted, and takes nothing more, for good."""
        self.check_open()
        if not self.name.persistent:
            raise InvalidError("A non-persistent topic cannot be terminated")
        self.inflow.accepting = False
        try:
            await self.inflow.drained()
        finally:
            self.topic.state.standing.terminated = True
            self.topic.state.standing_changed()
            self.dismiss_producers()
        await self.topic.state.saved()
        for subscription in self.subscriptions.values():
            subscription.dispatch()

    async def place(self, ledger_id: int, entry_id: int, durable: bool) -> Place:
        """For an id that another cluster gave out, it errs towards the earlier."""
        if not self.ids.is_foreign(ledger_id, entry_id):
            return self.ids.place(ledger_id, entry_id)
        label, position = label_in(ledger_id), position_in(ledger_id, entry_id)
        if self.sharing is None or label == PLAIN:
            return Place(self.topic.earliest, label, position)
        place = await self.sharing.place_foreign(label, position)
        # Its ack would come under the foreign id, which only a reader can do without.
        return place._replace(exact=False) if durable else place

    def subscription(self, name: str) -> Subscription:
        self.check_open()
        if name not in self.subscriptions:
            raise NotFoundError(f"Subscription not found: {self.name} has none named {name!r}")
        return self.subscriptions[name]

    def add_subscription(self, name: str, offset: int, *, durable: bool) -> Subscription:
        self.check_open()
        if check_free_name("subscription", name).startswith(LINK_CURSOR_PREFIX):
            raise ForbiddenError(f"Names that start with {LINK_CURSOR_PREFIX} are kept for links")
        if len(self.subscriptions) >= SUBSCRIPTIONS_MAX and name != COMPACTION_CURSOR:
            raise ForbiddenError(f"{self.name} has the most subscriptions: {SUBSCRIPTIONS_MAX}")
        if durable:
            subscription = self._serve(self.topic.add_cursor(name, offset), durable=True)
            self._share(subscription, asked=False)
            subscription.unsettle()
            return subscription
        cursor = Cursor(name, max(offset, self.topic.earliest))
        self.topic.reader_cursors[cursor] = None
        return self._serve(cursor, durable=False)

    def remove_subscription(self, subscription: Subscription) -> None:
        if self.subscriptions.get(subscription.name) is not subscription:
            return
        del self.subscriptions[subscription.name]
        subscription.dismiss_consumers()
        if subscription.name == COMPACTION_CURSOR:
            self.compactor.stop()
        if subscription.durable:
            self.topic.remove_cursor(subscription.name)
        else:
            del self.topic.reader_cursors[subscription.cursor]

    def is_shared(self, name: str) -> bool:
        known = self.subscriptions.get(name)
        return known.replicated if known else self.policies.active is not None

    def set_replicated(self, subscription: Subscription, replicated: bool) -> None:
        """On a standby pair it is replicated in any case."""
        if not _is_a_consumers(subscription):
            raise InvalidError(
                f"Only a durable subscription can be replicated: {subscription.name}"
            )
        was_replicated = subscription.replicated
        self._share(subscription, asked=replicated)
        subscription.cursor.unshared |= was_replicated and not subscription.replicated

    def on_deserted(self, subscription: Subscription) -> None:
        if (
            not subscription.durable
            and subscription.dispatcher is None
            and subscription.lingers_until <= asyncio.get_running_loop().time()
        ):
            self.remove_subscription(subscription)

    def on_foreign_acks(self, subscription: Subscription, acks: Acks) -> None:
        if self.sharing:
            self.sharing.take_foreign_acks(subscription, acks)

    def drop_deserted_readers(self) -> None:
        for subscription in list(self.subscriptions.values()):
            self.on_deserted(subscription)

    def dismiss_producers(self, assigned_url: str | None = None, *, links: bool = True) -> None:
        for waiting in self.access.waiting[::-1]:
            waiting.dismiss()
        for producer in list(self.inflow.producers.values()):
            if links or not producer.is_link:
                producer.dismiss(assigned_url)

    def stop(self) -> None:
        """Takes and sends nothing more. Receipts and acks for what is under way still pass."""
        self.closed = True
        self.inflow.accepting = False
        self.compactor.stop()
        self._backlogs.report()
        if self.sharing:
            self.sharing.stop()
        for link in self.links.values():
            link.stop()
        for subscription in self.subscriptions.values():
            if subscription.dispatcher:
                subscription.dispatcher.close()

    def dismiss_clients(self, assigned_url: str | None = None, *, links: bool = True) -> None:
        self.dismiss_producers(assigned_url, links=links)
        for subscription in list(self.subscriptions.values()):
            subscription.dismiss_consumers(assigned_url)

    def _with_backlogs(self) -> Iterable[Subscription]:
        return filter(_is_a_consumers, self.subscriptions.values())

    def _serve(self, cursor: Cursor, *, durable: bool) -> Subscription:
        subscription = self.subscriptions[cursor.name] = Subscription(self, cursor, durable)
        return subscription

    def _share(self, subscription: Subscription, *, asked: bool) -> None:
        cursor, state = subscription.cursor, self.topic.state
        wanted = _is_a_consumers(subscription) and (asked or self.policies.active is not None)
        if wanted and cursor.share is None:
            removal, cursor.unshared = state.standing.removals.get(cursor.name), False
            cursor.share = Share(
                Era(removal.era.counter + 1) if removal else Era(),
                self.topic.shared_clock_ms,
                asked,
                removal.label if removal else PLAIN,
                from_first=cursor.mark == 0,
            )
        elif cursor.share and not wanted:
            cursor.label, cursor.share = subscription.label, None
        elif cursor.share and cursor.share.asked != asked:
            cursor.share.asked = asked
        else:
            return
        subscription.unsettle()

    def _pin_for_compaction(self) -> Cursor:
        if COMPACTION_CURSOR not in self.subscriptions:
            self.add_subscription(COMPACTION_CURSOR, self.topic.chain.start, durable=True)
        return self.subscriptions[COMPACTION_CURSOR].cursor


def _is_a_consumers(subscription: Subscription) -> bool:
    return subscription.durable and subscription.name != COMPACTION_CURSOR
