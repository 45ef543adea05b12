"""A connection to one broker: requests and their replies, and events for whoever attached."""

import asyncio
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message as Body

from geminga import __version__
from geminga.client.framed import FramedConnection
from geminga.errors import GemingaError, ProtocolError, UnavailableError
from geminga.security.credentials import Credentials
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import MESSAGE_BYTES_DEFAULT, PROTOCOL_VERSION, error_of
from geminga.wire.events import Event, Message, Receipts

KEEP_ALIVE_S = 5.0
HANDSHAKE_TIMEOUT_S = 5.0
REQUEST_TIMEOUT_S = 30.0

_HANDSHAKE = -1  # Stands for its request id.

R = TypeVar("R", bound=Body)


class Attachment(NamedTuple):
    """A producer or a consumer, as its connection sees it."""

    on_event: Callable[[Any], None]  # `Receipts` for one, `Message` for the other.
    on_detached: Callable[[GemingaError], None]


class BrokerConnection(FramedConnection):
    def __init__(self, credentials: Credentials | None = None) -> None:
        super().__init__(MESSAGE_BYTES_DEFAULT, KEEP_ALIVE_S)
        self.supports_links = False
        self._credentials = credentials or Credentials()
        self._turned_away: GemingaError | None = None
        self._ids = count()  # Never reused, so a late frame cannot reach a successor.
        self._replies: dict[int, asyncio.Future[Body | GemingaError]] = {}
        self._attachments: dict[int, Attachment] = {}

    async def handshake(self) -> None:
        hello = pb.Connect(
            client_version=f"Geminga {__version__}",
            protocol_version=PROTOCOL_VERSION,
            auth_method_name=self._credentials.method,
            auth_data=self._credentials.data().encode(),
            feature_flags=pb.Features(supports_source_positions=True, supports_auth_refresh=True),
        )
        secured = self.transport.get_extra_info("ssl_object")
        self.send(hello)
        try:
            connected = await self._reply(_HANDSHAKE, pb.Connected, HANDSHAKE_TIMEOUT_S)
        except UnavailableError as error:
            if self.close_reason is None:
                raise
            plain = "TLS (pulsar+ssl://), or be an HTTP port"
            wanted = "a client certificate" if secured else plain
            raise UnavailableError(f"{error}; it may want {wanted}") from error
        self.supports_links = connected.feature_flags.supports_geminga_links
        self.decoder.message_bytes_max = connected.max_message_size or MESSAGE_BYTES_DEFAULT

    def new_id(self) -> int:
        return next(self._ids)

    def attach(self, attachment: Attachment) -> int:
        """Returns the id to give the producer or consumer."""
        handle = self.new_id()
        self._attachments[handle] = attachment
        return handle

    def detach(self, handle: int) -> bool:
        return self._attachments.pop(handle, None) is not None

    async def request(self, body: Any, reply: type[R], timeout_s: float = REQUEST_TIMEOUT_S) -> R:
        """Fills in the request id. A refusal is raised."""
        body.request_id = self.new_id()
        self.send(body)
        return await self._reply(body.request_id, reply, timeout_s)

    async def exchange(self, request_id: int, frame: bytes, reply: type[R]) -> R:
        self.write(frame)
        return await self._reply(request_id, reply, REQUEST_TIMEOUT_S)

    def on_command(self, body: Any) -> None:
        if isinstance(body, pb.CloseProducer | pb.SendError):
            if isinstance(body, pb.SendError):
                self.send(pb.CloseProducer(producer_id=body.producer_id, request_id=self.new_id()))
            self._end(body.producer_id, _refusal(body) or UnavailableError("the broker closed it"))
        elif isinstance(body, pb.CloseConsumer):
            self._end(body.consumer_id, UnavailableError("the broker closed it"))
        elif isinstance(body, pb.AuthChallenge):
            self._renew()
        elif isinstance(body, pb.Error) and body.error == pb.AuthenticationError:
            self._turned_away = error_of(body.error, f"{self.peer} refuses: {body.message}")
            self.close(body.message)
        elif not isinstance(body, pb.ActiveConsumerChange):
            request_id = getattr(body, "request_id", _HANDSHAKE)
            reply = self._replies.get(request_id) or self._replies.get(_HANDSHAKE)
            if reply and not reply.done():
                reply.set_result(_refusal(body) or body)

    def on_event(self, event: Event) -> None:
        if isinstance(event, Receipts):
            attachment = self._attachments.get(event.producer_id)
        elif isinstance(event, Message):
            attachment = self._attachments.get(event.consumer_id)
        else:
            raise ProtocolError("a broker sent a command that only clients send")
        if attachment:
            attachment.on_event(event)

    def on_writable(self) -> None:
        """Whoever writes here has a window of its own."""

    def on_closed(self, reason: str) -> None:
        error = self._lost()
        for request_id, reply in self._replies.items():
            if not reply.done():
                reply.set_result((request_id == _HANDSHAKE and self._turned_away) or error)
        for handle in list(self._attachments):
            self._end(handle, error)

    async def _reply(self, request_id: int, kind: type[R], timeout_s: float) -> R:
        if self.close_reason is not None:
            raise self._lost()
        future = self._replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait([future], timeout=timeout_s)
        finally:
            del self._replies[request_id]
        if not future.done():
            raise UnavailableError(f"the broker at {self.peer} did not answer in {timeout_s:g} s")
        reply = future.result()
        if isinstance(reply, GemingaError):
            raise reply
        if not isinstance(reply, kind):
            raise ProtocolError(f"the broker at {self.peer} gave an answer of the wrong kind")
        return reply

    def _renew(self) -> None:
        try:
            data = self._credentials.data().encode()
        except GemingaError as error:
            self.close(str(error))
        else:
            shown = pb.AuthData(auth_method_name=self._credentials.method, auth_data=data)
            self.send(pb.AuthResponse(response=shown))

    def _lost(self) -> UnavailableError:
        return UnavailableError(f"lost the broker at {self.peer}: {self.close_reason}")

    def _end(self, handle: int, error: GemingaError) -> None:
        if attachment := self._attachments.pop(handle, None):
            attachment.on_detached(error)


def _refusal(body: Any) -> GemingaError | None:
    if "error" in body.DESCRIPTOR.fields_by_name and body.HasField("error"):
        return error_of(body.error, body.message)
    return None
