"""The one consumer of a replicated subscription, which moves between clusters as real ones do."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from geminga.client.consumer import Consumer
from geminga.client.pool import BrokerPool
from geminga.errors import GemingaError
from geminga.runtime.tasks import Tasks
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import NO_POSITION
from geminga.wire.ids import ledger_and_entry, split_id
from tests.simulation.cluster import url_of
from tests.simulation.history import require
from tests.simulation.workload import ORDERED_KINDS, describe, insist, payload_of

SUBSCRIPTION = "roving"
COMMAND_TIMEOUT_S = 3.0


class _Consumer(Consumer):
    served_by = None  # The cluster that what is in its queue came from.
    acked_through = NO_POSITION

    async def open(self, connection, handle):
        self.served_by = connection.peer.partition("-")[0]
        await super().open(connection, handle)


class Rover:
    """It knows messages by their payloads, since each cluster gives them other ids."""

    def __init__(self, world, clusters, topic, from_latest):
        self.process = world.process("rover", store=clusters[0].name)
        self.topic = topic
        self.from_latest = from_latest  # Where it starts in a cluster that does not know it.
        self.acked = set()
        self.refused = set()  # Their last ack got an error, so they may come again.
        self.passed = set()  # A seek may have gone past them.
        self.expired = defaultdict(set)  # By cluster.
        self.given = []  # Since it last came to a cluster.
        self.acking = True
        self.consumer = None
        self._world = world
        self._clusters = {cluster.name: cluster for cluster in clusters}
        self._url = url_of(clusters[0], clusters)
        self._asks = clusters[0].shape.sharing == "mesh"  # A standby pair shares them all.
        self._pool = BrokerPool(self.process.runtime.network)
        self._random = random = self.process.runtime.random
        self._kind = random.choice([*ORDERED_KINDS, pb.Subscribe.Shared, pb.Subscribe.Key_Shared])
        self._cumulative = self._kind in ORDERED_KINDS and random.random() < 0.8
        self._withheld_share = 0 if self._cumulative else random.choice([0, 0.05, 0.3])
        self._work_s = random.choice([0, 0.05, 1.0])
        self._withholds = {}
        self._ids = []  # Of (cluster, id), to seek to.
        self._restarted = self._busy = False
        style = "cumulatively" if self._cumulative else "singly"
        world.note(f"the rover is {pb.Subscribe.Type.Name(self._kind)}, and acks {style}")
        self._attaching, self._consuming = Tasks(), Tasks()

    def may_skip(self, cluster):
        """An expiry stays in its cluster, unless a new start or a cumulative ack covers it."""
        spreads = self._restarted or self._cumulative
        expired = self.expired.values() if spreads else [self.expired[cluster.name]]
        return self.acked.union(self.passed, *expired)

    def start(self):
        """As a new application does: with no memory of ids."""
        self.consumer = _Consumer(
            self._pool,
            self._url,
            self.topic,
            SUBSCRIPTION,
            kind=self._kind,
            start=pb.Subscribe.Latest if self.from_latest else pb.Subscribe.Earliest,
            replicated=self._asks,
            queue_messages=20,
        )
        self._attaching.spawn(insist(self.consumer.start))
        self._consuming.spawn(self._consume())

    def move(self, cluster):
        """What it is working on is acked in the new cluster, under the ids of the old."""
        self._url = url_of(cluster, self._clusters.values())
        if not self._busy:
            self._attaching.cancel()
            self.consumer.drop()
            self.consumer.url = self._url
            self._attaching.spawn(insist(self.consumer.start))

    async def visit(self, cluster, *, acking):
        """For the verdict: it keeps its cumulative mark, and withholds nothing."""
        await self._consuming.close()
        self.move(cluster)
        await self._world.until(lambda: self.consumer.connection)
        self.given, self.acking, self._withheld_share, self._work_s = [], acking, 0, 0
        self._withholds.clear()
        self._consuming.spawn(self._consume())

    async def seek(self, everything_is_kept):
        if self._busy or not (self._ids and self.consumer.connection):
            return
        cluster, message_id = self._random.choice(self._ids)
        log, position = cluster.history.log_of(self.topic), split_id(message_id)[1]
        self.passed.update(payload_of(entry) for at, entry in log.items() if at < position)
        self.passed.update(
            self._local_before({payload_of(it) for at, it in log.items() if at <= position})
        )
        request = pb.Seek(consumer_id=self.consumer.handle)
        request.message_id.ledger_id, request.message_id.entry_id = ledger_and_entry(message_id)
        if await self._restart_with(request) and everything_is_kept:
            self.acked -= {payload_of(entry) for at, entry in log.items() if at > position}

    def _local_before(self, payloads):
        """A seek by another cluster's id also passes the seeking one's own local messages."""
        here = self._clusters[self.consumer.served_by].history.log_of(self.topic)
        messages = [describe(entry) for entry in here.values()]
        end = max((at for at, it in enumerate(messages) if it.payload in payloads), default=0)
        return [message.payload for message in messages[:end] if message.local]

    async def unsubscribe(self):
        """It subscribes again at once, from the earliest."""
        if not self._busy and self.consumer.connection:
            await self._restart_with(pb.Unsubscribe(consumer_id=self.consumer.handle))

    async def _restart_with(self, request):
        self._world.note(f"asks {self.consumer.served_by}: {' '.join(str(request).split())}")
        self._restarted = self._busy = True
        self._consuming.cancel()
        try:
            await self.consumer.connection.request(request, pb.Success, COMMAND_TIMEOUT_S)
            return True
        except GemingaError as error:
            self._world.note(f"cannot tell if that was done: {error}")
            return False
        finally:
            self._busy = False
            self._attaching.cancel()
            self.consumer.drop()
            self.start()

    async def _consume(self):
        while True:
            messages = [it for it in await self.consumer.receive() if not self._drops(it)]
            cluster, ids = self._clusters[self.consumer.served_by], []
            payloads = [payload_of(message.entry) for message in messages]
            for message, payload in zip(messages, payloads, strict=True):
                stored = cluster.history.entry_at(split_id(message.position)[1]) == message.entry
                require(self._world, stored, "the rover was given an entry that is not stored")
                self._ids.append((cluster, message.position))
                withholds = self._random.random() < self._withheld_share
                if self.acking and not self._withholds.setdefault(payload, withholds):
                    ids.append(message.position)
                    self.acked.add(payload)
            if messages:
                shown = " ".join(b"/".join(it[2:].split()[:2]).decode() for it in payloads)
                self._world.note(f"gets from {cluster.name}, and will ack {len(ids)}: {shown}")
            if ids:
                await asyncio.sleep(self._work_s * self._random.random())
                stored = await self._ack(ids)
                self.refused = self.refused - {*payloads} if stored else self.refused | {*payloads}
            self.given += payloads

    def _drops(self, message):
        """The official clients drop without a word what is not above their last cumulative ack."""
        if message.position > self.consumer.acked_through:
            return False
        # Clusters that are cut off raise their ids by the clock, and an active cluster that has
        # been replaced shows old ones until it hears of it. Even so, no skip is excused.
        excused = not self._asks or any(it.ids_may_fall for it in self._clusters.values())
        harmless = excused or payload_of(message.entry) in self.acked
        require(
            self._world, harmless, f"ids fell in {self.consumer.served_by}: a message is dropped"
        )
        return True

    async def _ack(self, ids):
        if self._cumulative:
            ids = ids[-1:]
            self.consumer.acked_through = max(self.consumer.acked_through, *ids)
        if self._work_s:
            self.consumer.ack(ids, cumulative=self._cumulative)
            return True
        with suppress(GemingaError):
            await self.consumer.ack_durably(ids, cumulative=self._cumulative)
            return True
        return False
