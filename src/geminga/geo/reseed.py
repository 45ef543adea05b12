"""Refills a rebuilt cluster with a namespace's messages and acks."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from geminga.errors import GemingaError, InvalidError, UnavailableError
from geminga.geo.copies import COPY_SERVICE, Copy
from geminga.geo.inbound import INVITE_SERVICE
from geminga.geo.refill import REFILL_SERVICE, Order, Refilled
from geminga.geo.tour import Tour
from geminga.wire.names import TopicName


class Reseed:
    def __init__(self, tour: Tour, source: str, target: str, run: int) -> None:
        self.total = Refilled()
        self._tour = tour
        self._source = source
        self._target = target
        self._run = run
        self._others: set[str] = set()  # With links of their own into the target, and in reach.

    async def run(self) -> AsyncGenerator[str, None]:
        """Ends by raising, unless every topic is done."""
        tour, source, target = self._tour, self._source, self._target
        links = await tour.links()
        self.check(links)
        linked = {one for one, other in links if other == target} - {source}
        self._others = {it for it in linked if {(it, tour.local), (tour.local, it)} & links}
        async for line in tour.run({source, target, *self._others}, self._visit, self._sent):
            yield line
        for other in sorted(linked - self._others):
            yield f"{other} has a link of its own into {target}: run this in {target} to restart it"
        for cluster, reason in sorted(tour.lost.items()):
            yield f"{cluster} could not take part: {reason}"
        yield (
            f"{tour.namespace}: sent to {target}: {self._sent()} ({self.total.relayed:,} relayed "
            f"by {source}). Subscriptions: {self.total.subscriptions:,}. Topics: {tour.visited:,}"
        )
        if tour.lost or tour.failed:
            raise UnavailableError(
                f"{target} has not been given all of {tour.namespace}: "
                "run this again, and it goes on where it stopped"
            )

    def check(self, links: set[tuple[str, str]]) -> None:
        tour, source, target = self._tour, self._source, self._target
        if source == target:
            raise InvalidError(f"{source[:100]} cannot be refilled from itself")
        if not {(source, target), (target, source)} & links:
            known = ", ".join(map(":".join, sorted(links)))
            raise InvalidError(
                f"{tour.namespace} has no link between {source[:100]} and {target[:100]}: "
                f"it has {known}"
            )
        places = (source, target) if (source, target) in links else (target,)
        if tour.local not in places:
            raise InvalidError(f"Run this in {' or '.join(places)}, not in {tour.local}")

    def _sent(self) -> str:
        return f"{self.total.own + self.total.relayed:,} entries"

    async def _visit(self, topic: TopicName) -> None:
        tour, source, target = self._tour, self._source, self._target
        topology = tour.topology(topic)
        if target not in topology.clusters or target in tour.lost:
            return
        linked = [one for one, other in topology.links if other == target and one != source]
        others = [it for it in linked if it in self._others]
        instances: dict[str, int | None] = dict.fromkeys(linked)
        for other in others:
            with suppress(GemingaError):  # Its own refill, below, says what is wrong.
                instances[other] = (await tour.ask(other, COPY_SERVICE, None, Copy, topic)).instance
        if source in topology.clusters and source not in tour.lost:
            await self._refill(topic, source, Order(self._run, target, True, instances))
        for other in others:
            if other not in tour.lost:
                await self._refill(topic, other, Order(self._run, target))
                if instances[other] is None:
                    raise UnavailableError(f"{other} did not answer at first")

    async def _refill(self, topic: TopicName, cluster: str, order: Order) -> None:
        tour, step = self._tour, Refilled()
        while not step.done:
            if order.relay and tour.local == self._target:
                await tour.ask(tour.local, INVITE_SERVICE, cluster, bool, topic)
            step = await tour.ask(cluster, REFILL_SERVICE, order, Refilled, topic)
            self.total.own += step.own
            self.total.relayed += step.relayed
            self.total.subscriptions += step.subscriptions if order.relay else 0
