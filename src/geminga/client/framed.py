"""What both ends of a connection share: framing, keep-alive, and closing for a reason."""

import asyncio
import logging
from abc import ABC, abstractmethod
from typing import cast

from google.protobuf.message import Message as Body

from geminga.errors import ProtocolError
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.buffers import Piece
from geminga.wire.commands import command_frame, parse_command
from geminga.wire.decoder import FrameDecoder
from geminga.wire.events import Event, RawCommand

log = logging.getLogger(__name__)

WRITE_BUFFER_HIGH_BYTES = 1 << 20
SILENT_INTERVALS_MAX = 3
UNREAD_INTERVALS_MAX = 6

_PING = command_frame(pb.Ping())
_PONG = command_frame(pb.Pong())


class FramedConnection(asyncio.Protocol, ABC):
    transport: asyncio.Transport

    def __init__(self, message_bytes_max: int, keep_alive_s: float) -> None:
        self.peer = ""
        self.close_reason: str | None = None
        self.writable = True
        self.reading = True
        self.decoder = FrameDecoder(message_bytes_max)
        self._keep_alive_s = keep_alive_s
        self._silent_intervals = 0
        self._unread_intervals = self._unread_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._heard: asyncio.Future[None] | None = None

    @abstractmethod
    def on_command(self, body: Body) -> None: ...

    @abstractmethod
    def on_event(self, event: Event) -> None: ...

    @abstractmethod
    def on_closed(self, reason: str) -> None:
        """Called once."""

    @abstractmethod
    def on_writable(self) -> None: ...

    @property
    def is_greeted(self) -> bool:
        return True

    def write(self, *frames: Piece) -> None:
        if frames and self.close_reason is None and not self.transport.is_closing():
            self.transport.writelines(frames)

    def send(self, body: Body) -> None:
        self.write(command_frame(body))

    def close(self, reason: str, *, flush: bool = False) -> None:
        if self.close_reason is not None:
            return
        self.close_reason = reason
        if flush:
            self.transport.close()
        else:
            self.transport.abort()
        self._finish(reason)

    def give_way_to(self, successor: "FramedConnection") -> None:
        """The stream goes on under the successor. Here it counts as closed."""
        self.close_reason = "its ends have swapped roles"
        self._finish(self.close_reason)
        self.decoder.message_bytes_max = successor.decoder.message_bytes_max
        successor.decoder = self.decoder  # It may hold part of a frame.
        self.transport.set_protocol(successor)
        successor.connection_made(self.transport)

    async def answers(self, timeout_s: float) -> bool:
        """Whether the other end shows a sign of life in time."""
        if self.close_reason is not None:
            return False
        if self._heard is None:
            self._heard = asyncio.get_running_loop().create_future()
            self.write(_PING)
        done, _ = await asyncio.wait([self._heard], timeout=timeout_s)
        return self.close_reason is None and (bool(done) or not self.reading)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(high=WRITE_BUFFER_HIGH_BYTES)
        host, port, *_ = transport.get_extra_info("peername") or ("unknown", 0)
        self.peer = f"{host}:{port}"
        self._timer = asyncio.get_running_loop().call_later(self._keep_alive_s, self._keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close("the connection was closed")

    def data_received(self, data: bytes) -> None:
        if self.is_greeted:  # Before that, a trickle of bytes is no sign of life.
            self._silent_intervals = 0
        if self._heard:
            self._end_probe()
        try:
            for event in self.decoder.feed(data):
                if self.close_reason is not None:
                    return
                if isinstance(event, RawCommand):
                    self._command(parse_command(event.data))
                else:
                    self.on_event(event)
        except ProtocolError as error:
            log.warning("closing the connection with %s: %s", self.peer, error)
            self.close(str(error))

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self._unread_intervals = 0
        if self.close_reason is None:
            self.on_writable()

    def _command(self, body: Body) -> None:
        if isinstance(body, pb.Ping):
            self.write(_PONG)
        elif not isinstance(body, pb.Pong):
            self.on_command(body)

    def _finish(self, reason: str) -> None:
        if self._timer:
            self._timer.cancel()
        self._end_probe()
        self.on_closed(reason)

    def _end_probe(self) -> None:
        heard, self._heard = self._heard, None
        if heard:
            heard.set_result(None)

    def _keep_alive(self) -> None:
        # While we do not read, its pings go unanswered: ours tell it that we are alive.
        if self._silent_intervals or not self.reading:
            self.write(_PING)
        if self.reading or not self.writable:
            self._silent_intervals += 1
        earlier, self._unread_bytes = self._unread_bytes, self.transport.get_write_buffer_size()
        stuck = not self.writable and self._unread_bytes >= earlier
        self._unread_intervals = self._unread_intervals + 1 if stuck else 0
        if self._unread_intervals > UNREAD_INTERVALS_MAX:
            self.close(f"it read nothing for {UNREAD_INTERVALS_MAX * self._keep_alive_s:g} s")
        elif self._silent_intervals > SILENT_INTERVALS_MAX:
            self.close(f"nothing was heard for {SILENT_INTERVALS_MAX * self._keep_alive_s:g} s")
        else:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._keep_alive_s, self._keep_alive)
