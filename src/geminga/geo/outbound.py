"""The sending end of a link: one topic, to one other cluster. Its backlog drives it."""

import asyncio
import logging
import math
from bisect import bisect_left
from contextlib import suppress
from functools import partial
from typing import Any

from geminga.client.connection import BrokerConnection
from geminga.client.session import Session
from geminga.errors import GemingaError
from geminga.geo.ack_link import AckLink
from geminga.geo.config_sync import ConfigSync
from geminga.geo.flight import Flight
from geminga.geo.lane import Lanes, PausedError, check_not_paused
from geminga.geo.peers import Peers
from geminga.geo.pulsar_outbound import PulsarTarget
from geminga.geo.target import Framer, GemingaTarget, Target
from geminga.runtime.tasks import Backoff, Tasks
from geminga.topic.feed import Feed
from geminga.topic.meter import Meter
from geminga.topic.origins import Latest, check_same_past
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import ENTRY_ID_BITS, NO_POSITION
from geminga.wire.events import Receipts

log = logging.getLogger(__name__)

STALL_REPORT_S = 5.0  # A new topic's configuration takes a moment to arrive; that is no stall.


class OutboundLink(Session):
    _framer: Framer  # Once it has attached.

    def __init__(
        self, peers: Peers, source: Topic, target: str, config_sync: ConfigSync, lanes: Lanes
    ) -> None:
        super().__init__(peers.pool, "", source.name)
        self.acks: AckLink | None = None
        self._peers = peers
        self._catalog = peers.catalog
        self._source = source
        self._target = target
        self._geminga = GemingaTarget(peers.catalog, source, target, config_sync)
        self._pulsar = PulsarTarget(peers.catalog, source, target)
        self._peer: Target = self._geminga  # Whichever of the two last answered.
        self._flight = Flight(lanes, target)
        self._cursor = source.link_cursors[target]
        self._feed = Feed(source, self._cursor, self._wake)
        self.read_offset = 0
        self._target_had = Latest()  # When it last attached.
        self._since_ms = 0
        self._delivered = Meter()
        self._working = False
        self._work = Tasks()
        self._wake()

    @property
    def backlog(self) -> int:
        return self._cursor.backlog(self._source.chain.end)

    @property
    def entries_delivered(self) -> int:
        return self._delivered.messages

    def start_over(self) -> None:
        """From the earliest entry kept, less what the target then says that it has."""
        self.drop()
        self._cursor.reset(self._source.chain.start)
        self._cursor.link_position = NO_POSITION
        self._wake()

    def drop(self) -> None:
        super().drop()
        self._flight.forget()

    async def find_owner(self) -> BrokerConnection:
        return await self._peers.connection(self._target, self.topic)

    def stop(self) -> None:
        self._working = True  # For good.
        self._work.cancel()
        self._feed.close()
        self.drop()

    async def stats(self) -> dict[str, Any]:
        rates = self._delivered.rates()
        stats: dict[str, Any] = {
            "connected": self.connection is not None,
            "replicationBacklog": self.backlog,
            "msgRateOut": rates.messages_per_s,
            "msgThroughputOut": rates.bytes_per_s,
            "msgRateExpired": 0.0,  # No TTL or quota takes a link's backlog.
        }
        if self.connection:
            stats["outboundConnection"] = self.connection.peer
            stats["outboundConnectedSince"] = self._since_ms
        if self.acks and self.acks.trouble:
            stats["ackStallReason"] = str(self.acks.trouble)
        if not self.backlog:
            return stats | {"replicationDelayInSeconds": 0}
        if reason := self._feed.stall_reason or self.trouble:
            stats["stallReason"] = str(reason)
        with suppress(GemingaError):
            if oldest := await self._source.reader.facts(self._cursor.mark):
                age_ms = self._source.claim.runtime.wall_clock_ms() - oldest.publish_time_ms
                stats["replicationDelayInSeconds"] = max(age_ms // 1000, 0)
        return stats

    async def open(self, connection: BrokerConnection, handle: int) -> None:
        self._peer = self._geminga if connection.supports_links else self._pulsar
        opening = self._peer.open(connection, handle, self._cursor.link_position)
        self._framer, self._target_had = await opening
        await check_same_past(self._source, self._target, self._target_had)

    def resume(self, connection: BrokerConnection) -> None:
        cursor, mark = self._cursor, self._framer.last_position
        after_mark = self._source.chain.offset_after(mark)
        if mark < cursor.link_position:
            log.warning("%s in %s has lost entries: sending them again", self.topic, self._target)
            cursor.reset(after_mark)
        cursor.ack_below(after_mark)
        self._advance(mark)
        self.read_offset = cursor.mark
        self._since_ms = self._source.claim.runtime.wall_clock_ms()
        self._flight.use(connection)
        if self.acks:
            self.acks.start_over()

    def on_event(self, event: Receipts) -> None:
        entries = self._peer.on_receipts(event)
        self._delivered.add(entries, 0)
        self._flight.received(entries)
        self._wake()

    def on_detached(self, error: GemingaError) -> None:
        super().on_detached(error)
        self._flight.forget()
        self._peer.on_detached(error)
        self._wake()

    def closing_request(self, handle: int) -> pb.CloseProducer:
        return pb.CloseProducer(producer_id=handle)

    def _has_work(self) -> bool:
        if self.connection is None:
            return self.backlog > 0
        return self._cursor.next_unacked(self.read_offset) < self._source.chain.end

    def _wake(self) -> None:
        if not self._working and self._has_work():
            self._working = True
            self._work.spawn(self._work_off_backlog())

    async def _work_off_backlog(self) -> None:
        loop = asyncio.get_running_loop()
        backoff, report_at = Backoff(), loop.time() + STALL_REPORT_S
        while self._has_work():
            try:
                if self.trouble:
                    await backoff.wait()
                if not await self._take_turn():
                    break
                await asyncio.sleep(0)
            except GemingaError as error:
                self.drop()
                self.trouble = error
                if loop.time() > report_at and not isinstance(error, PausedError):
                    report_at = math.inf
                    log.warning("%s is not reaching %s: %s", self.topic, self._target, error)
        self._working = False

    async def _take_turn(self) -> bool:
        """Returns False if it must wait for a read."""
        async with self._peers.retries[self._target].attempt(is_retry=bool(self.trouble)):
            end = await self._ready_target()
        if self.connection:
            self.trouble = None
        allowed_bytes = await self._flight.turn()
        return self.connection is None or self._send(self.connection, end, allowed_bytes)

    async def _ready_target(self) -> int:
        """Returns the offset up to which the target is ready for entries."""
        check_not_paused(self._catalog, self._target)
        if self.connection is None:
            trouble = self.trouble
            await self.attach()
            self.trouble = trouble  # It stands until the target is ready for entries.
        # The schemas and subscriptions that entries up to here need exist before these checks.
        end = self._source.chain.end
        await check_same_past(self._source, self._target, self._target_had)
        if self.connection:
            await self._peer.send_schemas(self.connection)
        if self.acks:
            await self.acks.announced()
        return end

    def _send(self, connection: BrokerConnection, end: int, allowed_bytes: int) -> bool:
        cursor, framer = self._cursor, self._framer
        while allowed_bytes > 0:
            self.read_offset = start = cursor.next_unacked(self.read_offset)
            if start >= end:
                break
            piece = self._feed.piece(start)
            if piece is None:
                return False
            run, first = piece
            begin = run.start_of(start - first)
            indexes = range(min(end, piece.end) - first)
            stop = bisect_left(indexes, begin + allowed_bytes, start - first + 1, key=run.start_of)
            self.read_offset = first + stop
            frames = framer.frames(run, start - first, stop)
            connection.write(*frames)
            size = sum(map(len, frames))
            stored = partial(self._stored, self.read_offset, framer.last_position, size)
            self._flight.sent(framer.entries_framed, size, stored)
            allowed_bytes -= max(size, run.start_of(stop) - begin)
        return True

    def _stored(self, end: int, last_position: int, size_bytes: int) -> None:
        self._delivered.add(0, size_bytes)
        self._cursor.ack_below(end)
        self._advance(last_position)

    def _advance(self, position: int) -> None:
        """It is saved once for each ledger, since a restore may leave later ones out of the log."""
        source, earlier = self._source, self._cursor.link_position
        self._cursor.link_position = min(position, source.state.progress.own_position)
        if earlier != NO_POSITION and earlier >> ENTRY_ID_BITS < position >> ENTRY_ID_BITS:
            source.state.checkpoint()
