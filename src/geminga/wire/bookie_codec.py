"""Frames of the bookie protocol: a u32 size, then MessagePack of `[call id, message]`.

Large runs are not copied into it. The message then has none, a third field lists their sizes, and
they follow the frame as they are.
"""

from collections.abc import Iterator
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from geminga.errors import ProtocolError
from geminga.wire.bookie_messages import Add, Found, Reply, Request
from geminga.wire.buffers import VIEW_BYTES_MIN, Inbox, Outbox

SIZE_BYTES = 4
FRAME_BYTES_MAX = 256 << 20  # With the runs that follow it.
GREETING_BYTES_MAX = 16 << 10  # All that a stranger can make a bookie hold.

M = TypeVar("M")


class _Frame(msgspec.Struct, Generic[M], array_like=True, gc=False):
    call_id: int
    message: M
    run_sizes: tuple[Annotated[int, msgspec.Meta(ge=0)], ...] = ()


_encoder = msgspec.msgpack.Encoder()
_requests = msgspec.msgpack.Decoder(_Frame[Request])
_replies = msgspec.msgpack.Decoder(_Frame[Reply])


def encode_frame(call_id: int, message: Request | Reply, into: Outbox) -> None:
    """Appends, so that many frames share one socket write."""
    following: list[bytes] = []
    frame: tuple[object, ...] = (call_id, message)
    if isinstance(message, Add | Found) and any(len(run) >= VIEW_BYTES_MIN for run in message.runs):
        following = message.runs
        frame = (call_id, replace(message, runs=[]), list(map(len, following)))
    body = _encoder.encode(frame)
    for piece in (len(body).to_bytes(SIZE_BYTES, "big"), body, *following):
        into.add(piece)


class FrameDecoder(Generic[M]):
    """The first frame must be small. Memory is taken as bytes arrive, never on a size's word."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[_Frame[M]]) -> None:
        self._decoder = decoder
        self._inbox = Inbox()
        self._frame_bytes_max = GREETING_BYTES_MAX
        self._awaited_bytes = SIZE_BYTES
        self._has_size = False
        self._frame: _Frame[M] | None = None  # While its runs are awaited.

    def feed(self, data: bytes) -> None:
        self._inbox.add(data)

    def frames(self) -> Iterator[tuple[int, M]]:
        """Yields the whole frames fed so far. A caller that stops early gets the rest next time."""
        take = self._inbox.take
        while self._inbox.size_bytes >= self._awaited_bytes:
            if not self._has_size:
                self._await(int.from_bytes(take(SIZE_BYTES), "big"))
                self._has_size = True
            elif (frame := self._frame) is None:
                self._frame = self._decode(take(self._awaited_bytes))
                self._await(sum(self._frame.run_sizes))
            else:
                if isinstance(frame.message, Add | Found):
                    frame.message.runs += map(take, frame.run_sizes)
                self._awaited_bytes, self._has_size, self._frame = SIZE_BYTES, False, None
                self._frame_bytes_max = FRAME_BYTES_MAX
                yield frame.call_id, frame.message

    def _await(self, size_bytes: int) -> None:
        if size_bytes > self._frame_bytes_max:
            raise ProtocolError(f"a frame of {size_bytes} bytes is not the bookie protocol")
        self._awaited_bytes = size_bytes
        self._frame_bytes_max -= size_bytes

    def _decode(self, body: bytes) -> _Frame[M]:
        try:
            frame = self._decoder.decode(body)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise ProtocolError(f"a frame is not the bookie protocol: {error}") from error
        if frame.run_sizes and not isinstance(frame.message, Add | Found):
            raise ProtocolError("a frame is not the bookie protocol: its message can have no runs")
        return frame


def request_decoder() -> FrameDecoder[Request]:
    return FrameDecoder(_requests)


def reply_decoder() -> FrameDecoder[Reply]:
    return FrameDecoder(_replies)
