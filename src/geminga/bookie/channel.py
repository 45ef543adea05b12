"""Calls to one bookie over one connection, which is made when needed and dropped when it stalls."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

from geminga.bookie.errors import error_of
from geminga.errors import GemingaError, ProtocolError, UnavailableError
from geminga.runtime.network import Address, Network
from geminga.runtime.tasks import Tasks
from geminga.wire.bookie_codec import encode_frame, reply_decoder
from geminga.wire.bookie_messages import Hello, Refusal, Reply, Request
from geminga.wire.buffers import Outbox

log = logging.getLogger(__name__)

CALL_TIMEOUT_S = 10.0
DEADLINE_CHECK_S = 0.5
RECONNECT_PAUSE_S = 0.05

OnReply = Callable[[Reply | GemingaError], None]


class _Call(NamedTuple):
    on_reply: OnReply
    sent_at_s: float
    timeout_s: float


class Channel:
    """Every call gets exactly one outcome, and never from inside `send`."""

    def __init__(
        self,
        name: str,
        hello: Hello,
        locate: Callable[[], tuple[Network, Address]],
        on_trouble_changed: Callable[[], None],
    ) -> None:
        self.trouble: str | None = None  # From a failure until the next good handshake.
        self._name = name
        self._hello = hello
        self._locate = locate
        self._on_trouble_changed = on_trouble_changed
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        self._connection: _Connection | None = None
        self._calls: dict[int, _Call] = {}
        self._last_call_id = 0
        self._outgoing = Outbox()
        self._watchdog: asyncio.TimerHandle | None = None
        self._heard_at_s = 0.0
        self._closed = False

    @property
    def silent_s(self) -> float:
        """For how long an answer has been due and nothing at all has come."""
        for call in self._calls.values():
            if call.timeout_s <= CALL_TIMEOUT_S:
                return self._loop.time() - max(call.sent_at_s, self._heard_at_s)
        return 0.0

    def send(self, request: Request, on_reply: OnReply, timeout_s: float = CALL_TIMEOUT_S) -> None:
        if self._closed:
            self._loop.call_soon(on_reply, self._unavailable("the client is closed"))
            return
        self.connect()
        if not self._outgoing.size_bytes():
            self._loop.call_soon(self.flush)
        self._queue(request, on_reply, timeout_s)

    def flush(self) -> None:
        if self._outgoing.size_bytes() and self._connection and self._connection.transport:
            self._connection.transport.writelines(self._outgoing.take())

    def connect(self) -> None:
        if self._connection is None and not self._closed:
            self._connection = connection = _Connection(self._receive, self._lose)
            self._queue(self._hello, partial(self._greeted, connection), CALL_TIMEOUT_S)
            self._tasks.spawn(self._dial(connection))

    def reset(self, reason: str) -> None:
        """Fails every call under way."""
        if self._connection:
            self._lose(self._connection, self._unavailable(reason))

    async def close(self) -> None:
        self._closed = True
        self.reset("the client is closed")
        await self._tasks.close()

    def _queue(self, request: Request, on_reply: OnReply, timeout_s: float) -> None:
        self._last_call_id += 1
        encode_frame(self._last_call_id, request, self._outgoing)
        self._calls[self._last_call_id] = _Call(on_reply, self._loop.time(), timeout_s)
        if self._watchdog is None:
            self._watchdog = self._loop.call_later(DEADLINE_CHECK_S, self._check_deadlines)

    async def _dial(self, connection: "_Connection") -> None:
        if self.trouble:
            await asyncio.sleep(RECONNECT_PAUSE_S)
        try:
            network, address = self._locate()
            await network.connect(address, lambda: connection)
        except UnavailableError as error:
            self._lose(connection, self._unavailable(str(error)))
        else:
            self.flush()

    def _greeted(self, connection: "_Connection", reply: Reply | GemingaError) -> None:
        if isinstance(reply, GemingaError):
            self._lose(connection, reply)
        elif self.trouble:
            log.info("bookie %s answers again", self._name)
            self.trouble = None
            self._on_trouble_changed()

    def _receive(self, connection: "_Connection", data: bytes) -> None:
        self._heard_at_s = self._loop.time()
        connection.decoder.feed(data)
        try:
            for call_id, reply in connection.decoder.frames():
                if call := self._calls.pop(call_id, None):
                    refused = isinstance(reply, Refusal)
                    call.on_reply(error_of(cast(Refusal, reply), self._name) if refused else reply)
        except ProtocolError as error:
            self._lose(connection, self._unavailable(str(error)))

    def _check_deadlines(self) -> None:
        self._watchdog = None
        now_s = self._loop.time()
        for call in self._calls.values():
            if now_s - call.sent_at_s > call.timeout_s:
                self.reset(f"no answer in {call.timeout_s:.0f} s")
                return
        if self._calls:
            self._watchdog = self._loop.call_later(DEADLINE_CHECK_S, self._check_deadlines)

    def _lose(self, connection: "_Connection", error: GemingaError | None = None) -> None:
        if connection is not self._connection:
            return
        error = error or self._unavailable("the connection was lost")
        calls, was_well = self._calls, self.trouble is None
        self._connection, self._calls, self._outgoing = None, {}, Outbox()
        self.trouble = str(error)
        connection.abandon()
        if self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None
        for call in calls.values():
            self._loop.call_soon(call.on_reply, error)
        if was_well and not self._closed:
            log.warning("%s", error)
            self._loop.call_soon(self._on_trouble_changed)

    def _unavailable(self, reason: str) -> UnavailableError:
        return UnavailableError(f"bookie {self._name}: {reason}")


class _Connection(asyncio.Protocol):
    def __init__(
        self,
        on_data: Callable[["_Connection", bytes], None],
        on_lost: Callable[["_Connection"], None],
    ) -> None:
        self.transport: asyncio.Transport | None = None
        self.decoder = reply_decoder()
        self._on_data = on_data
        self._on_lost = on_lost
        self._abandoned = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._abandoned:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        if not self._abandoned:
            self._on_data(self, data)

    def connection_lost(self, error: Exception | None) -> None:
        self.transport = None
        self._on_lost(self)

    def abandon(self) -> None:
        self._abandoned = True
        if self.transport:
            self.transport.abort()
