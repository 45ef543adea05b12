"""One topic's part in a reseed, at the broker that owns the copy which is sent.

Nothing about it is stored: the target's marks say where any later attempt goes on.
"""

import asyncio
import math

from msgspec import Struct

from geminga.broker.served import ServedTopic
from geminga.errors import ConflictError, ForbiddenError, GemingaError, UnavailableError
from geminga.geo.config_sync import ConfigSync
from geminga.geo.copies import COPY_SERVICE, Copies, Copy
from geminga.geo.lane import Lanes, PausedError, check_not_paused
from geminga.geo.outbound import OutboundLink
from geminga.geo.peers import Peers, pack, unpack
from geminga.geo.relay import Relay
from geminga.geo.sharing import TopicSharing
from geminga.runtime.tasks import Backoff, Tasks
from geminga.topic.origins import offset_within
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.digest import stretches_of
from geminga.wire.entry import EntryFacts
from geminga.wire.names import TopicName

REFILL_SERVICE = "refill"
REPORT_S = 1.0
ABANDONED_S = 15.0  # With nobody asking after it.
STALLED_S = 30.0


class Order(Struct):
    run: int  # Tells one reseed from the next.
    target: str
    relay: bool = False  # Else only this cluster's own entries go, and its acks.
    # The other clusters with a link into the target: the instance of each, or None if not known.
    linked: dict[str, int | None] = {}


class Refilled(Struct):
    """The counts are of the work since the last answer."""

    own: int = 0
    relayed: int = 0
    subscriptions: int = 0
    done: bool = False


class Refills:
    def __init__(self, peers: Peers, copies: Copies, config_sync: ConfigSync, lanes: Lanes) -> None:
        self.peers = peers
        self.config_sync = config_sync
        self.lanes = lanes
        self._copies = copies
        self._running: dict[tuple[TopicName, str], _Refill] = {}
        self._tasks = Tasks()
        peers.services[REFILL_SERVICE] = self._answer

    async def close(self) -> None:
        await self._tasks.close()

    async def _answer(self, request: pb.PeerRequest) -> bytes:
        order, local = unpack(request.payload, Order), self.peers.catalog.cluster_name
        if order.relay and request.cluster not in (local, order.target):
            raise ForbiddenError(f"only {local} and {order.target} may ask for this reseed")
        if (served := await self._copies.open(request)) is None:
            return pack(Refilled(done=True))
        await self._copies.check_shared(served.name, order.target)
        key, loop = (served.name, order.target), asyncio.get_running_loop()
        refill = self._running.get(key)
        if refill is None or refill.order.run != order.run:
            if refill:
                refill.task.cancel()
            refill = self._running[key] = _Refill(self, served, order)
            refill.task = self._tasks.spawn(refill.run())
            self._tasks.spawn(self._end_once_abandoned(key, refill))
        refill.asked_at = loop.time()
        await asyncio.wait([refill.task], timeout=REPORT_S)
        if refill.task.cancelled():
            raise UnavailableError("another reseed has taken its place")
        report, refill.report = refill.report, Refilled()
        # A failure waits for the next answer if there is work to report, which shows progress.
        if refill.task.done() and not (refill.task.result() and report != Refilled()):
            self._forget(key, refill)
            if error := refill.task.result():
                raise error
            report.done = True
        return pack(report)

    async def _end_once_abandoned(self, key: tuple[TopicName, str], refill: "_Refill") -> None:
        loop = asyncio.get_running_loop()
        while self._running.get(key) is refill and loop.time() < refill.asked_at + ABANDONED_S:
            await asyncio.sleep(REPORT_S)
        self._forget(key, refill)

    def _forget(self, key: tuple[TopicName, str], refill: "_Refill") -> None:
        refill.task.cancel()
        if self._running.get(key) is refill:
            del self._running[key]


class _Refill:
    task: asyncio.Task[GemingaError | None]

    def __init__(self, refills: Refills, served: ServedTopic, order: Order) -> None:
        self.order = order
        self.report = Refilled()
        self.asked_at = math.inf
        self._refills = refills
        self._peers = refills.peers
        self._served = served
        self._topic = served.topic
        self._target = order.target
        self._patience: asyncio.Timeout | None = None

    async def run(self) -> GemingaError | None:
        try:
            async with asyncio.timeout(STALLED_S) as self._patience:
                await self._refill()
        except PausedError as error:
            return ConflictError(str(error))  # No use in trying again.
        except GemingaError as error:
            return error
        except TimeoutError:
            link = self._served.links.get(self._target)
            why = link.trouble if isinstance(link, OutboundLink) else None
            return ConflictError(
                f"{self._target} took nothing for {STALLED_S:g} s: {why or 'see its log'}"
            )
        finally:
            self._patience = None
        return None

    def _made_progress(self) -> None:
        if self._patience and not self._patience.expired():
            self._patience.reschedule(asyncio.get_running_loop().time() + STALLED_S)

    async def _refill(self) -> None:
        served, topic, target = self._served, self._topic, self._target
        check_not_paused(self._peers.catalog, target)
        # Subscriptions go first, or the target's retention might trim what they have not had.
        subscriptions = await self._send_acks(anew=True)
        cursor = topic.link_cursors.get(target)
        confirmed = cursor.link_position if cursor else None
        answer = await self._peers.call(target, COPY_SERVICE, b"", topic=topic.name)
        theirs, link = unpack(answer, Copy), served.links.get(target)
        if self.order.relay:
            await self._relay(theirs, linked=link is not None)
        if isinstance(link, OutboundLink) and confirmed is not None:
            served.check_open()
            if theirs.mark(topic.instance) < confirmed:
                link.start_over()
            await self._until_sent(link)
        await self._send_acks(anew=False)
        self.report.subscriptions += subscriptions

    async def _send_acks(self, *, anew: bool) -> int:
        sharing = self._served.sharing
        if not isinstance(sharing, TopicSharing):
            return 0
        await sharing.translated()
        self._served.check_open()
        if (acks := sharing.links.get(self._target)) is None:
            return 0
        if anew:
            acks.start_over()
        await acks.flush()
        return sum(cursor.share is not None for cursor in self._topic.state.cursors.values())

    async def _until_sent(self, link: OutboundLink) -> None:
        topic, backoff = self._topic, Backoff(0.005, 0.1)
        end, counted, mark = topic.chain.end, link.entries_delivered, -1
        while (cursor := topic.link_cursors.get(self._target)) and mark < end:
            self._served.check_open()
            check_not_paused(self._peers.catalog, self._target)
            if cursor.mark < end:
                await backoff.wait()
            if cursor.mark != mark:
                self._made_progress()
            self.report.own += link.entries_delivered - counted
            counted, mark = link.entries_delivered, cursor.mark

    async def _relay(self, theirs: Copy, *, linked: bool) -> None:
        topic, progress = self._topic, self._topic.state.progress
        marks, end = dict(progress.link_marks), progress.replicas_end
        live = (theirs.instance, *self.order.linked.values())
        wanted = {it for it, mark in marks.items() if theirs.mark(it) < mark and it not in live}
        if not wanted:
            return
        schemas = await self._refills.config_sync.schemas_ready(topic.name, self._target)
        held = marks | {it: theirs.mark(it) for it in wanted}
        start = offset_within(topic, held | {topic.instance: progress.own_position})
        relays: dict[int, Relay] = {}
        try:
            async for run, first in topic.reader.pieces(start, end):
                self._served.check_open()
                check_not_paused(self._peers.catalog, self._target)
                stop = min(end, first + run.count)
                for stretch in stretches_of(run, first, max(start, first), stop, topic.instance):
                    origin = stretch.origin
                    if origin not in wanted or not stretch.reaches(self._target.encode()):
                        continue
                    if origin not in relays:
                        facts = EntryFacts()
                        facts.read_stored(run, stretch.offset - first)
                        if not self._may_relay(facts.origin_cluster() or b"", linked):
                            wanted.remove(origin)
                            continue
                        relays[origin] = self._new_relay(origin)
                        await relays[origin].attach()
                    await relays[origin].send(run, first, stretch, schemas.renames)
                self._made_progress()
                if not wanted:
                    break
                await asyncio.sleep(0)
            for relay in relays.values():
                await relay.stored()
        finally:
            for relay in relays.values():
                relay.drop()

    def _may_relay(self, named: bytes, linked: bool) -> bool:
        """Raising a live link's mark would hide what was addressed to the target alone. And a
        source of an aggregation gets back its own entries, not those of the other sources."""
        cluster = named.decode(errors="replace")
        may_be_live = cluster in self.order.linked and self.order.linked[cluster] is None
        return cluster == self._target or (linked and not may_be_live)

    def _new_relay(self, origin: int) -> Relay:
        def stored(count: int) -> None:
            self.report.relayed += count
            self._made_progress()

        return Relay(self._peers, self._refills.lanes, self._topic, origin, self._target, stored)
