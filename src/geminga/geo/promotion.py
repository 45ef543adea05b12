"""Makes a standby the active cluster: in good order, or by force."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from geminga.broker.broker import Broker
from geminga.broker.ownership import BrokerInfo
from geminga.catalog.namespaces import change_namespace
from geminga.catalog.records import Leadership, Namespace, Policies
from geminga.errors import (
    ConflictError,
    ForbiddenError,
    GemingaError,
    InvalidError,
    UnavailableError,
)
from geminga.geo.draining import Drained, DrainOrder, drain
from geminga.geo.peers import Peers, pack, unpack
from geminga.geo.standby import Heard, Standby
from geminga.runtime.tasks import Backoff, Tasks
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.ids import epoch_after
from geminga.wire.names import NamespaceName

DRAIN_SERVICE = "drain"
HEARD_SERVICE = "heard"
PROMOTE_SERVICE = "promote"

ORDER_S_MAX = 15.0  # A broker answers no request later than 25 s.
ORDER_TOPICS_MAX = 5000
HOLD_S_MAX = 10.0  # Well inside the clients' timeouts, so that giving up fails no send.
QUICK_PASS_S = 0.5
PASSES_MAX = 3
STEP_UP_S = 10.0
WATCH_S = 1.0


class _Order(Struct):
    namespace: str
    timeout_s: float


class LastHeard(Struct):
    """What a standby knows of its active cluster."""

    active: str
    seconds_ago: float | None = None
    backlog: int = 0


class Promotion:
    def __init__(self, broker: Broker, peers: Peers, standby: Standby) -> None:
        self._broker = broker
        self._catalog = broker.catalog
        self._peers = peers
        self._standby = standby
        self._tasks = Tasks()
        self._handing_over: dict[NamespaceName, asyncio.Task[GemingaError | None]] = {}
        peers.services[PROMOTE_SERVICE] = self._answer_promote
        peers.services[DRAIN_SERVICE] = self._answer_drain
        peers.services[HEARD_SERVICE] = self._answer_heard

    def start(self) -> None:
        self._tasks.spawn(self._end_abandoned_holds())

    async def close(self) -> None:
        await self._tasks.close()

    async def pair(self, name: NamespaceName, to: str) -> Policies:
        policies = await self._catalog.require(name)
        if policies.active is None:
            raise InvalidError(f"{name} has no standby: give it one with `geminga geo standby`")
        if to not in policies.clusters:
            known = " and ".join(policies.clusters)
            raise InvalidError(f"{name} is served by {known}: promote one of those, not {to[:100]}")
        return policies

    async def last_heard(self, name: NamespaceName) -> LastHeard:
        active = (await self._catalog.require(name)).active or ""

        async def ask(broker: BrokerInfo) -> dict[str, Heard]:
            with suppress(GemingaError):
                return unpack(await self._ask(broker, HEARD_SERVICE, b"", 2.0), dict[str, Heard])
            return {}

        latest: dict[str, Heard] = {}
        for heard in await asyncio.gather(
            *map(ask, self._broker.ownership.brokers.values.values())
        ):
            for sender, beat in heard.items():
                if beat.cluster == active and beat.at_ms >= latest.get(sender, beat).at_ms:
                    latest[sender] = beat
        if not latest:
            return LastHeard(active)
        last_ms = max(beat.at_ms for beat in latest.values())
        # A broker that fell silent long before the others has passed its topics on.
        recent = [beat for beat in latest.values() if beat.at_ms > last_ms - 10_000]
        backlog = sum(beat.backlogs.get(str(name), 0) for beat in recent)
        return LastHeard(active, (self._catalog.author().now_ms - last_ms) / 1000, backlog)

    async def force(self, name: NamespaceName, to: str) -> None:
        await self.pair(name, to)
        if to != self._catalog.cluster_name:
            raise InvalidError(
                f"A forced promotion is made in the cluster that takes over: use {to}'s --admin-url"
            )
        await change_namespace(self._catalog, name, lambda old: self._led_by(to, old))

    async def promote(self, name: NamespaceName, to: str, timeout_s: float) -> None:
        """In either cluster. The active one does the work."""
        active = (await self.pair(name, to)).active
        if active == self._catalog.cluster_name != to:
            await self._finishes(name, to, timeout_s, None)
        elif active and active != to:
            loop = asyncio.get_running_loop()
            deadline = loop.time() + timeout_s
            try:
                connection = await self._peers.connection(active)
            except UnavailableError as error:
                raise UnavailableError(
                    f"{active} cannot be reached: {error}. If it is gone, add --force"
                ) from error
            while not await self._peers.call(
                active,
                PROMOTE_SERVICE,
                pack(_Order(str(name), max(deadline - loop.time(), 1))),
                over=connection,
                timeout_s=ORDER_S_MAX + 5,
            ):
                pass
            await self._catalog.refresh(name)

    async def _answer_promote(self, request: pb.PeerRequest) -> bytes:
        """Empty while it is still under way."""
        order = unpack(request.payload, _Order)
        name, to = NamespaceName.parse(order.namespace), request.cluster
        if (await self.pair(name, to)).active == to:
            return b"done"
        return b"done" if await self._finishes(name, to, order.timeout_s, ORDER_S_MAX) else b""

    async def _finishes(
        self, name: NamespaceName, to: str, timeout_s: float, wait_s: float | None
    ) -> bool:
        """The work goes on whether or not anyone waits for it."""

        async def attempt() -> GemingaError | None:
            try:
                await self._hand_over(name, to, timeout_s)
            except GemingaError as error:
                return error
            finally:
                del self._handing_over[name]
            return None

        if name not in self._handing_over:
            self._handing_over[name] = self._tasks.spawn(attempt())
        work = self._handing_over[name]
        await asyncio.wait([work], timeout=wait_s)
        if work.cancelled():
            raise UnavailableError("This broker is stopping")
        if work.done() and (error := work.result()):
            raise error
        return work.done()

    async def _hand_over(self, name: NamespaceName, to: str, timeout_s: float) -> None:
        """If it raises before stepping down, this cluster serves on."""
        began = await self.pair(name, to)
        if began.active != self._catalog.cluster_name:
            raise ConflictError(f"This cluster is not the active one of {name}")
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout_s
        # Clients are held only once little is left to do.
        behind = None
        for number in range(PASSES_MAX):
            started = loop.time()
            behind = await self._drain(name, to, deadline, behind, first=not number)
            if loop.time() - started < QUICK_PASS_S:
                break
        hold = await self._hold(name, began.epoch)
        try:
            await self._drain(name, to, loop.time() + min(HOLD_S_MAX, timeout_s), final=True)
            await change_namespace(
                self._catalog, name, partial(self._step_down, to, began.epoch, hold)
            )
        except BaseException:
            self._tasks.spawn(self._end_hold(name, hold))
            raise
        await self._until_stepped_up(name, to)

    def _led_by(self, to: str, old: Namespace) -> dict[str, Any]:
        earlier = old.leadership.value or Leadership("", 0)
        if earlier.active == to:
            return {}
        epoch = epoch_after(earlier.epoch, self._catalog.author().now_ms)
        return {"leadership": Leadership(to, epoch), "draining_until_ms": 0}

    def _step_down(self, to: str, epoch: int, hold: int, old: Namespace) -> dict[str, Any]:
        _check_not_overtaken(epoch, old)
        if old.draining_until_ms != hold:
            raise UnavailableError("The switch took too long, and this cluster has resumed")
        return self._led_by(to, old)

    async def _hold(self, name: NamespaceName, epoch: int) -> int:
        until_ms = self._catalog.author().now_ms + int((HOLD_S_MAX + 5) * 1000)

        def begin(old: Namespace) -> dict[str, Any]:
            _check_not_overtaken(epoch, old)
            if old.draining_until_ms:
                raise ConflictError(f"Another promotion of {name} is under way")
            return {"draining_until_ms": until_ms}

        await change_namespace(self._catalog, name, begin)
        return until_ms

    async def _end_hold(self, name: NamespaceName, hold: int) -> None:
        with suppress(GemingaError):
            await change_namespace(
                self._catalog,
                name,
                lambda old: {"draining_until_ms": 0} if old.draining_until_ms == hold else {},
            )

    async def _end_abandoned_holds(self) -> None:
        """The broker that began one may have died."""
        while True:
            await asyncio.sleep(WATCH_S)
            for name, record in list(self._catalog.namespaces.values.items()):
                if 0 < record.draining_until_ms < self._catalog.author().now_ms:
                    await self._end_hold(NamespaceName.parse(name), record.draining_until_ms)

    async def _drain(
        self,
        name: NamespaceName,
        to: str,
        deadline: float,
        only: set[str] | None = None,
        *,
        first: bool = False,
        final: bool = False,
    ) -> set[str]:
        """Returns the paths of the topics that were behind."""
        loop, discovery = asyncio.get_running_loop(), self._broker.discovery
        remaining = [
            it for it in await discovery.stored_topics(name) if only is None or it.path in only
        ]
        lacking, behind = 0, set[str]()
        unfinished: dict[str, str] = {}
        while remaining and (left_s := deadline - loop.time()) > 0:
            paths: defaultdict[BrokerInfo, list[str]] = defaultdict(list)
            for topic in remaining:
                owner = self._broker.ownership.owner(topic) or await discovery.locate(topic)
                paths[owner].append(topic.path)
            answers = await asyncio.gather(
                *(
                    self._order(owner, DrainOrder(to, some, first, final, min(left_s, ORDER_S_MAX)))
                    for owner, owned in paths.items()
                    for start in range(0, len(owned), ORDER_TOPICS_MAX)
                    if (some := owned[start : start + ORDER_TOPICS_MAX])
                )
            )
            lacking += sum(answer.lacking for answer in answers)
            behind.update(*(answer.behind for answer in answers))
            unfinished = {path: why for it in answers for path, why in it.unfinished.items()}
            remaining = [topic for topic in remaining if topic.path in unfinished]
        local = self._catalog.cluster_name
        if remaining:
            why = unfinished.get(remaining[0].path, "the time was up")
            raise UnavailableError(
                f"{to} has not caught up on {len(remaining)} of the topics of {name}, so {local} "
                f"is still active. {remaining[0]}: {why}"
            )
        if lacking:
            raise ConflictError(
                f"{to} lacks {lacking} unacknowledged entries of {name}, so {local} is still "
                f"active: run `geminga geo reseed {name} --from {local} --into {to}`"
            )
        return behind

    async def _order(self, broker: BrokerInfo, order: DrainOrder) -> Drained:
        try:
            answer = await self._ask(broker, DRAIN_SERVICE, pack(order), order.timeout_s + 1)
            return unpack(answer, Drained)
        except GemingaError as error:
            await asyncio.sleep(QUICK_PASS_S / 2)
            return Drained(0, dict.fromkeys(order.topics, str(error)))

    async def _ask(
        self, broker: BrokerInfo, service: str, payload: bytes, timeout_s: float
    ) -> bytes:
        """One of this cluster's own brokers."""
        connection, local = (
            await self._broker.pool.connection(broker.url),
            self._catalog.cluster_name,
        )
        return await self._peers.call(local, service, payload, over=connection, timeout_s=timeout_s)

    async def _answer_drain(self, request: pb.PeerRequest) -> bytes:
        self._check_fellow(request)
        await self._catalog.namespaces.refresh()
        return pack(await drain(self._broker.topics, unpack(request.payload, DrainOrder)))

    async def _answer_heard(self, request: pb.PeerRequest) -> bytes:
        self._check_fellow(request)
        return pack(self._standby.heard)

    def _check_fellow(self, request: pb.PeerRequest) -> None:
        if request.cluster != self._catalog.cluster_name:
            raise ForbiddenError(f"only this cluster's brokers may ask for {request.service}")

    async def _until_stepped_up(self, name: NamespaceName, to: str) -> None:
        loop, backoff = asyncio.get_running_loop(), Backoff()
        deadline = loop.time() + STEP_UP_S
        while loop.time() < deadline:
            with suppress(GemingaError, TimeoutError):
                theirs = (await self._standby.beat(to)).leaderships.get(str(name))
                if theirs and theirs.value and theirs.value.active == to:
                    return
            await backoff.wait()
        raise UnavailableError(
            f"{to} holds all of {name} and this cluster has stepped down, but {to} has gone "
            "silent. It takes over when it is back. Or run "
            f"`geminga geo promote {name} --force` in the cluster that is to serve"
        )


def _check_not_overtaken(epoch: int, record: Namespace) -> None:
    """Or a promotion that was slow would undo one that was asked for after it."""
    if (now := record.leadership.value) and now.epoch != epoch:
        raise ConflictError(f"Another promotion came first, and has made {now.active} active")
