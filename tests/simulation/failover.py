"""Promise 4: what moves a replicated subscription between clusters, and what it must then get."""

import asyncio
from functools import partial

from geminga.errors import GemingaError
from tests.simulation.cluster import NAMESPACE
from tests.simulation.history import require
from tests.simulation.rover import SUBSCRIPTION, Rover
from tests.simulation.verdict import eventually
from tests.simulation.workload import describe

PROMOTION_TIMEOUT_S = 5.0
USUAL_MOVES = {"mesh": ["move_consumer"] * 3, "standby": ["promote", "force", "move_consumer"]}
RARE_MOVES = ["wander", "seek", "unsubscribe", "expire"]


class Failover:
    def __init__(self, world, clients, nemesis):
        self._world = world
        self._clients = clients
        self._clusters = [each.cluster for each in clients]
        self._standby = self._clusters[0].shape.sharing == "standby"
        self._nemesis = nemesis
        self._topic = clients[0].topics[0]
        self._promoting = 0  # Planned promotions that are not known to have ended.
        self.rover = Rover(world, self._clusters, self._topic, world.random.random() < 0.4)

    async def start(self):
        self.rover.process.call(self.rover.start)
        await self._world.until(lambda: self.rover.consumer.connection)

    async def move_consumer(self, cluster):
        self._say(f"the rover goes to {cluster.name}")
        self.rover.process.call(self.rover.move, cluster)

    async def wander(self, cluster):
        """To and fro between clusters that cannot tell each other what it was shown."""
        self._nemesis.begin(partial(self._nemesis.cut_between_regions, lengths_s=[8.0]), cluster)
        for clients in self._world.random.sample(self._clients, 2) * 2:
            await (self.force if self._standby else self.move_consumer)(clients.cluster)
            clients.hurry()
            await asyncio.sleep(self._world.random.uniform(1.0, 2.0))

    async def promote(self, cluster):
        node = self._any_broker(self._world.random.choice(self._clusters))
        self._say(f"{node.name} is told to promote {cluster.name}")
        self._promoting += 1

        async def promote():
            await self._promote(node, cluster)
            self._promoting -= 1

        await node.command(promote)

    async def force(self, cluster):
        node = self._any_broker(cluster)
        self._say(f"{cluster.name} is promoted by force")
        await node.command(lambda: node.geo.promotion.force(NAMESPACE, cluster.name))
        if self._world.random.random() < 0.5:
            await self.move_consumer(cluster)

    async def seek(self, _cluster):
        self._say("the rover seeks")
        await asyncio.wait(
            [self.rover.process.spawn(self.rover.seek(self._nemesis.everything_is_kept))]
        )

    async def unsubscribe(self, _cluster):
        if self._nemesis.everything_is_kept and not self.rover.from_latest:
            self._say("the rover unsubscribes")
            await asyncio.wait([self.rover.process.spawn(self.rover.unsubscribe())])

    async def expire(self, cluster):
        """As a TTL does, but in one cluster alone."""
        for node in [node for node in cluster.brokers if node.running]:
            served = node.broker.topics.open.get(self._topic)
            if served and (subscription := served.subscriptions.get(SUBSCRIPTION)):
                self._say(f"the rover's backlog expires in {cluster.name}")
                self.rover.expired[cluster.name].update(it.payload for it in self._log(cluster))
                node.process.call(subscription.drop_below, served.topic.chain.end)

    async def judge(self):
        """For when every link has caught up."""
        # One that is still under way would take the rover elsewhere.
        await asyncio.sleep(PROMOTION_TIMEOUT_S if self._promoting else 0)
        for acking, check in ((False, self._check_no_skip), (True, self._check_acks_travel)):
            settled = set()
            for clients in self._clients:
                if self._standby:
                    await eventually(self._world, self._promotion_refused, clients.cluster)
                self._world.note(f"the rover visits {clients.cluster.name}")
                await self.rover.process.run(self.rover.visit(clients.cluster, acking=acking))
                await check(clients, settled)

    async def _check_no_skip(self, clients, _settled):
        """Each cluster offers whatever was never acked."""
        cluster, home = clients.cluster, self._clusters[0]
        owed = {message.payload for message in self._log(cluster)}
        if cluster is not home:  # Only home's messages cannot come before word of the subscription.
            kept = [] if self.rover.from_latest else self._log(cluster, trimmed=False)
            from_home = [message for message in self._log(home) if not message.origin]
            owed &= {message.payload for message in kept + from_home}
        owed -= self.rover.may_skip(cluster)

        def skipped():
            lacking = sorted(owed.difference(self.rover.given))
            return lacking and f"{cluster.name} has skipped {len(lacking)}, first {lacking[0][:16]}"

        await eventually(self._world, skipped)

    async def _check_acks_travel(self, clients, settled):
        """What it has acked in one cluster is not offered in the next."""
        cluster, rover = clients.cluster, self.rover
        last = clients.process.call(clients.senders[0].send)
        await eventually(self._world, lambda: last not in rover.given and "the rover is not served")
        again = sorted(settled.intersection(rover.given))
        require(self._world, not again, f"acks have not reached {cluster.name}: {again[:1]}")
        copies = [message.payload for message in self._log(cluster)]
        settled.update(
            it for it in rover.given if copies.count(it) == 1 and it not in rover.refused
        )
        settled -= {message.payload for message in self._log(cluster) if message.local}

    async def _promotion_refused(self, cluster):
        node = cluster.brokers[0]
        try:
            await node.process.run(self._promote(node, cluster))
        except GemingaError as error:
            return f"{cluster.name} cannot be promoted: {error}"
        await asyncio.sleep(0.01)
        for node in [node for each in self._clusters for node in each.brokers]:
            if (active := node.broker.catalog.policies(NAMESPACE).active) != cluster.name:
                return f"{node.name} takes {active} for the active cluster"
        return None

    def _promote(self, node, cluster):
        return node.geo.promotion.promote(NAMESPACE, cluster.name, PROMOTION_TIMEOUT_S)

    def _log(self, cluster, **options):
        return [describe(it) for it in cluster.history.log_of(self._topic, **options).values()]

    def _any_broker(self, cluster):
        return self._world.random.choice(cluster.brokers)

    def _say(self, what):
        self._world.note(what, "FAULT")
