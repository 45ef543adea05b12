"""Keeps an open topic's replicated subscriptions in step with their copies in other clusters."""

import asyncio
import logging

from pyroaring import BitMap64

from geminga.broker.ids import Place
from geminga.broker.served import ServedTopic
from geminga.broker.subscription import Subscription
from geminga.errors import GemingaError, UnavailableError
from geminga.geo.ack_link import AckLink
from geminga.geo.peers import Peers
from geminga.geo.readers import current_holdings, place_reader, remember_holdings
from geminga.geo.reports import Exchange, Report
from geminga.geo.tracker import AckTracker
from geminga.runtime.tasks import Backoff, Tasks, wait_for_wakeup
from geminga.topic.origins import Latest, check_same_past, latest_of, offset_within
from geminga.topic.share import Acked, Era, OriginAcks, Removal, Share, bytes_of_bits
from geminga.wire.commands import unacked_bits
from geminga.wire.entry import NO_POSITION
from geminga.wire.events import Acks
from geminga.wire.ids import EPOCH_MS, PLAIN, epoch_after, epoch_of, is_label_of, make_label

log = logging.getLogger(__name__)

GATHER_S = 0.05  # Acks are gathered for this long, or longer if translating them is slow.
HOLDINGS_INTERVAL_S = 1.0
LATE_ACKS_S = 0.25  # A consumer that has moved here sends its last acks within this.
LATE_ACKS = ""  # In place of a cluster's name: what a client that moved here has acked itself.
UNANSWERED = (
    "%s: serving %s without word from a peer. If a clock has jumped since they were last in "
    "touch, a consumer that came from there drops what it is sent until they are again"
)


class TopicSharing:
    def __init__(self, peers: Peers, served: ServedTopic) -> None:
        self.topic = served.topic
        self.links: dict[str, AckLink] = {}
        self._peers = peers
        self._served = served
        self._trackers: dict[str, AckTracker] = {}
        self._dirty: dict[str, None] = {}
        self._unanswered: set[str] = set()  # Subscriptions that a peer could not be asked about.
        self._stepping = asyncio.Lock()
        self._urgent = asyncio.Event()
        self._working = self._cut_short = False
        self._holdings_end = 0
        self._holdings_timer: asyncio.TimerHandle | None = None
        self._tasks = Tasks()
        self.topic.state.on_changed = self._changed
        self.topic.watchers[self._grown] = None
        for name in served.subscriptions:
            self._changed(name)

    @property
    def at_rest(self) -> bool:
        sending = not all(link.at_rest for link in self.links.values())
        return not (self._dirty or sending or self._cut_short)

    def set_peers(self, targets: tuple[str, ...], *, in_step: bool) -> None:
        """`in_step` if they were told everything before the topic was last unloaded."""
        for target in [target for target in self.links if target not in targets]:
            self.links.pop(target).stop()
        for target in targets:
            if target not in self.links:
                link = self.links[target] = AckLink(self._peers, self, target)
                link.start_over()
                if not in_step:
                    link.send()

    def stop(self) -> None:
        self._cut_short = not self.at_rest
        self._working = True  # For good. Acks may still come, and leave it with work to do.
        self._tasks.cancel()
        self.topic.watchers.pop(self._grown, None)
        if self._holdings_timer:
            self._holdings_timer.cancel()
        self.set_peers((), in_step=False)

    def end(self) -> None:
        """The topic has no peer any longer."""
        self.stop()
        self.topic.state.on_changed = lambda _: None
        for tracker in self._trackers.values():
            tracker.close()
            tracker.subscription.dispatch()
        self._trackers.clear()

    async def translated(self) -> None:
        """Returns once the links have been given every ack so far."""
        for name in list(self._trackers):
            while await self._step(name):
                pass

    async def report(self, name: str, news: Acked | None) -> Report | None:
        while (tracker := self._trackers.get(name)) and not tracker.is_ready:
            await self._step(name)
            news = None
        if tracker is None:
            return None
        share, acked = tracker.share, tracker.describe() if news is None else news
        firsts = self.topic.state.progress.link_firsts
        firsts = {origin: firsts[origin] for origin in acked if origin in firsts}
        latest = {origin: latest_of(self.topic, origin) for origin in acked}
        opening = (share.era, share.made_ms, share.asked, share.label)
        return Report(*opening, acked, firsts, share.rewound, latest, share.from_first)

    async def hear(self, cluster: str, exchange: Exchange) -> None:
        had = (it.latest.get(self.topic.instance, Latest()) for it in exchange.reports.values())
        await check_same_past(self.topic, cluster, max(had, default=Latest()))
        self._served.check_open()
        if self._served.sharing is not self:  # It ended while a consumer was asking the peers.
            raise UnavailableError(f"{self.topic.name} is no longer linked to {cluster}")
        if (behind_ms := exchange.clock_ms - self.topic.shared_clock_ms) > EPOCH_MS:
            self.topic.state.standing.clock_lead_ms += behind_ms
            self.topic.state.standing_changed()
        for name, removal in exchange.removals.items():
            self._hear_removal(name, removal)
        for name, report in exchange.reports.items():
            if not report.asked and self._served.policies.active is None:
                raise UnavailableError(f"{self.topic.name} has no standby here yet")
            self._hear_report(cluster, name, report)
        if exchange.holdings:
            remember_holdings(self.topic, exchange.instance, exchange.holdings)

    async def ask_peers(self, subscription: str) -> None:
        """A consumer may have come from a peer that has yet to tell us its acks and its label."""
        if self._served.policies.active is not None:
            return  # A promotion has raised the label, and brought what acks it could.
        if not all(await asyncio.gather(*(it.ask(subscription) for it in self.links.values()))):
            self._unanswered.add(subscription)

    def answered_late(self, name: str) -> None:
        if subscription := self._served.subscriptions.get(name):
            subscription.outrun_foreign_ids()

    def before_serving(self, subscription: Subscription) -> None:
        self._offer_holdings()
        if (share := subscription.cursor.share) is None:
            return
        if share.label != PLAIN and not is_label_of(share.label, self.topic.instance):
            subscription.dispatch_from = asyncio.get_running_loop().time() + LATE_ACKS_S
        label = subscription.label
        if subscription.name in self._unanswered:
            self._unanswered.remove(subscription.name)
            log.warning(UNANSWERED, self.topic.name, subscription.name)
            epoch = epoch_after(epoch_of(label), self.topic.shared_clock_ms)
            label = make_label(epoch, self.topic.instance)
        if label != share.label:
            share.label = label
            subscription.unsettle()
            for link in self.links.values():
                link.add_news(subscription.name, {})

    def take_foreign_acks(self, subscription: Subscription, acks: Acks) -> None:
        """Another cluster's id names an entry for certain only if that cluster was its origin."""
        tracker = self._trackers.get(subscription.name)
        origins = (it for it in self.topic.state.progress.link_marks if is_label_of(acks.label, it))
        if tracker is None or (origin := next(origins, None)) is None:
            return
        late = OriginAcks(beyond=BitMap64(at for at in acks.positions if at != NO_POSITION))
        for position, ack_set in acks.partial:
            if position != NO_POSITION:
                late.add(OriginAcks(partial={position: bytes_of_bits(unacked_bits(ack_set))}))
        known = [acked[origin] for acked in tracker.share.heard.values() if origin in acked]
        if acks.cumulative and known:
            late.low, late.floor = max(it.low for it in known), late.frontier - 1
        tracker.hear(LATE_ACKS, {origin: late})
        self._urgent.set()

    async def place_foreign(self, label: int, position: int) -> Place:
        return await place_reader(self._peers, self.topic, list(self.links), label, position)

    def _hear_removal(self, name: str, removal: Removal) -> None:
        standing, tracker = self.topic.state.standing, self._trackers.get(name)
        if tracker and tracker.share.era < removal.era:
            if tracker.share.made_ms > removal.era.counter:  # Made here since, unaware of it.
                tracker.share.era = Era(removal.era.counter + 1)
                self._announce(name)
                self.topic.state.changed(name)
                return
            self._served.remove_subscription(tracker.subscription)
        elif tracker or (name in standing.removals and standing.removals[name].era >= removal.era):
            return
        standing.record_removal(name, removal)
        self.topic.state.standing_changed()

    def _hear_report(self, cluster: str, name: str, report: Report) -> None:
        served, removal = self._served, self.topic.state.standing.removals.get(name)
        if removal and report.era < removal.era:
            if name not in self._trackers:
                self._announce(name)
            return
        subscription = served.subscriptions.get(name)
        if subscription and not subscription.durable:
            raise UnavailableError(f"a reader of {served.name} here has the name {name}")
        if subscription and subscription.cursor.unshared:
            return
        own = report.acked.get(self.topic.instance)
        if own and own.frontier > self.topic.state.progress.own_position:
            del report.acked[self.topic.instance]  # Of entries lost here, whose places are reused.
        unheld = {
            origin: first - 1
            for origin, first in report.firsts.items()
            if origin in report.acked and report.acked[origin].low < first - 1
        }
        share = subscription.cursor.share if subscription else None
        if subscription is None or (
            share and share.era < report.era and share.made_ms <= report.era.counter
        ):
            subscription = self._adopt(name, report)
        elif share and share.era > report.era:
            return
        elif report.asked:
            served.set_replicated(subscription, True)
        tracker = self._trackers[name]
        # Copies made apart each keep their own start, and take the other's acks.
        share = tracker.share
        share.era, share.made_ms = max(share.era, report.era), min(share.made_ms, report.made_ms)
        share.label = max(share.label, report.label)
        for origin, position in unheld.items():
            report.acked[origin].low = position
        tracker.hear(cluster, report.acked)
        if served.policies.active and served.policies.serves_clients:
            subscription.outrun_foreign_ids()  # Nobody asked the cluster that was replaced.
        self._urgent.set()

    def _adopt(self, name: str, report: Report) -> Subscription:
        """Starts where the report's era did. What was passed over there is passed over here."""
        served = self._served
        # A rewind passes nothing: its lows say only what the reporter had already trimmed.
        passed = {} if report.rewound else report.acked
        lows = {origin: acks.low for origin, acks in passed.items()}
        began_late = not report.from_first and any(low != NO_POSITION for low in lows.values())
        start = offset_within(self.topic, lows) if began_late else self.topic.earliest
        subscription = served.subscriptions.get(name) or served.add_subscription(
            name, start, durable=True
        )
        start = min(start, subscription.cursor.mark)  # It passed nothing that only we hold.
        earlier = subscription.cursor.share
        label = earlier.label if earlier else report.label
        share = Share(report.era, report.made_ms, report.asked, label, lows=lows)
        share.rewound, share.from_first = report.rewound, report.from_first
        subscription.restart(start, share)
        for acks in passed.values():
            acks.low, acks.floor = NO_POSITION, max(acks.low, acks.floor)
        return subscription

    def _changed(self, name: str) -> None:
        subscription, tracker = self._served.subscriptions.get(name), self._trackers.get(name)
        share = subscription.cursor.share if subscription else None
        if (tracker.share if tracker else None) is not share:
            if tracker:
                self._trackers.pop(name).close()
            if subscription and share:
                self._trackers[name] = AckTracker(subscription, share)
            self._announce(name)
            self._urgent.set()
            self._cut_short |= self._served.closed
        if share:
            self._dirty[name] = None
            if not self._working:
                self._working = True
                self._tasks.spawn(self._work())

    def _announce(self, name: str) -> None:
        for link in self.links.values():
            link.announce(name)

    def _grown(self) -> None:
        for name, tracker in self._trackers.items():
            if tracker.is_holding_dispatch:
                self._changed(name)
                self._urgent.set()
        if self.topic.reader_cursors and self._holdings_timer is None:
            self._offer_holdings()

    def _offer_holdings(self) -> None:
        if self._holdings_timer:
            self._holdings_timer.cancel()
            self._holdings_timer = None
        end = self.topic.state.progress.replicas_end
        if self.topic.reader_cursors and end != self._holdings_end:
            self._holdings_end = end
            for link in self.links.values():
                link.add_holdings(current_holdings(self.topic))
            loop = asyncio.get_running_loop()
            self._holdings_timer = loop.call_later(HOLDINGS_INTERVAL_S, self._offer_holdings)

    async def _work(self) -> None:
        loop, backoff, pause_s = asyncio.get_running_loop(), Backoff(), GATHER_S
        reported = False
        while self._dirty:
            await wait_for_wakeup(self._urgent, pause_s)
            started = loop.time()
            for name in list(self._dirty):
                try:
                    if await self._step(name):
                        self._urgent.set()
                except GemingaError as error:
                    if not reported:
                        reported, topic = True, self.topic.name
                        log.warning("%s: cannot read for the acks of %s: %s", topic, name, error)
                    await backoff.wait()
                await asyncio.sleep(0)
            pause_s = min(max(GATHER_S, 4 * (loop.time() - started)), 10 * GATHER_S)
        self._working = False

    async def _step(self, name: str) -> bool:
        async with self._stepping:
            tracker = self._trackers.get(name)
            more = bool(tracker and await tracker.step())
            if tracker is not self._trackers.get(name):
                return True
            if not more:
                self._dirty.pop(name, None)
            if tracker and (news := tracker.take_news()):
                for link in self.links.values():
                    link.add_news(name, news)
            return more
