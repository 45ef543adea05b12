"""One client's connection to a bookie."""

import asyncio
import logging
from functools import partial
from typing import cast

from geminga.bookie.batch import Refusals
from geminga.bookie.client import CALLS_AT_ONCE_MAX, QUEUED_BYTES_MAX, QUEUED_RUN_OVERHEAD_BYTES
from geminga.bookie.errors import refusal_of
from geminga.bookie.service import Service
from geminga.errors import GemingaError, ProtocolError, UnavailableError
from geminga.runtime.tasks import Tasks
from geminga.wire.bookie_codec import encode_frame, request_decoder
from geminga.wire.bookie_messages import Add, Added, Hello, Read, Reply, Request
from geminga.wire.buffers import Outbox

log = logging.getLogger(__name__)

GREETING_TIMEOUT_S = 10.0
READS_AT_ONCE_MAX = 8
FLUSH_BYTES = 256 << 10


class Session(asyncio.Protocol):
    """It stops reading while too much is under way, or the client does not take its replies."""

    def __init__(self, service: Service | None, open_sessions: dict["Session", None]) -> None:
        """`service` is None while the bookie is starting."""
        self._service = service
        self._open_sessions = open_sessions
        self._loop = asyncio.get_running_loop()
        self._decoder = request_decoder()
        self._outgoing = Outbox()
        self._greeted = False
        self._reading = True
        self._writable = asyncio.Event()
        self._read_slots = asyncio.Semaphore(READS_AT_ONCE_MAX)
        self._call_count = 0
        self._add_bytes = 0
        self._tasks = Tasks()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._open_sessions[self] = None
        self._writable.set()
        self._greeting_timer = self._loop.call_later(GREETING_TIMEOUT_S, self._transport.abort)

    def connection_lost(self, error: Exception | None) -> None:
        self._greeting_timer.cancel()
        self._tasks.cancel()
        del self._open_sessions[self]

    def data_received(self, data: bytes) -> None:
        self._decoder.feed(data)
        self._take_requests()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
        self._loop.call_soon(self._take_requests)

    async def close(self) -> None:
        self._flush()
        if self._transport.get_write_buffer_size() > FLUSH_BYTES:
            self._transport.abort()
        else:
            self._transport.close()
        await self._tasks.close()

    def _has_room(self) -> bool:
        # Twice a client's own limits, so that a well-behaved one is never held up here.
        within = self._call_count < 2 * CALLS_AT_ONCE_MAX and self._add_bytes < 2 * QUEUED_BYTES_MAX
        return within and self._writable.is_set()

    def _take_requests(self) -> None:
        frames = self._decoder.frames()
        try:
            while self._has_room() and not self._transport.is_closing():
                if (frame := next(frames, None)) is None:
                    break
                self._take(*frame)
        except ProtocolError as error:
            peer = self._transport.get_extra_info("peername")
            log.warning("closed a bookie connection from %s: %s", peer[0] if peer else "?", error)
            self._transport.abort()
        if self._reading != self._has_room() and not self._transport.is_closing():
            self._reading = not self._reading
            (self._transport.resume_reading if self._reading else self._transport.pause_reading)()

    def _take(self, call_id: int, request: Request) -> None:
        if isinstance(request, Hello) == self._greeted:
            raise ProtocolError("a connection must open with a hello, and have only one")
        try:
            if self._service is None:
                raise UnavailableError("it is starting")
            if isinstance(request, Hello):
                self._reply(call_id, self._service.greet(request))
                self._greeting_timer.cancel()
                self._greeted = True
            elif isinstance(request, Add):
                size_bytes = sum(map(len, request.runs))
                size_bytes += QUEUED_RUN_OVERHEAD_BYTES * max(1, len(request.runs))
                self._service.add(request, partial(self._added, call_id, size_bytes))
                self._add_bytes += size_bytes
            else:
                self._call_count += 1
                self._tasks.spawn(self._answer(self._service, call_id, request))
        except GemingaError as error:
            self._reply(call_id, refusal_of(error))
            if not self._greeted:
                self._flush()
                self._transport.close()

    def _added(self, call_id: int, size_bytes: int, refusals: Refusals) -> None:
        self._add_bytes -= size_bytes
        self._reply(call_id, Added({place: refusal_of(why) for place, why in refusals.items()}))

    async def _answer(self, service: Service, call_id: int, request: Request) -> None:
        reply: Reply
        try:
            await service.fence_for(request)
            if isinstance(request, Read):
                async with self._read_slots:
                    await self._writable.wait()
                    reply = await service.answer(request)
            else:
                reply = await service.answer(request)
        except GemingaError as error:
            reply = refusal_of(error)
        finally:
            self._call_count -= 1
        self._reply(call_id, reply)

    def _reply(self, call_id: int, reply: Reply) -> None:
        if not self._outgoing.size_bytes():
            self._loop.call_soon(self._flush_and_resume)
        encode_frame(call_id, reply, self._outgoing)
        if self._outgoing.size_bytes() >= FLUSH_BYTES:
            self._flush()

    def _flush_and_resume(self) -> None:
        self._flush()
        if not self._reading:
            self._take_requests()

    def _flush(self) -> None:
        if (outgoing := self._outgoing.take()) and not self._transport.is_closing():
            self._transport.writelines(outgoing)
