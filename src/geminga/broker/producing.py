"""Attaches and closes producers."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from geminga.broker.access import WaitingProducer
from geminga.broker.connection import ClientConnection, Handler
from geminga.broker.producer import Producer
from geminga.broker.publisher import ENCRYPTION_REQUIRED, Publisher
from geminga.broker.registry import TopicRegistry
from geminga.broker.served import ServedTopic
from geminga.catalog.catalog import Catalog
from geminga.errors import ForbiddenError, UnavailableError
from geminga.runtime import Runtime
from geminga.topic.cursor import LINK_CURSOR_PREFIX
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError
from geminga.wire.names import TopicName, check_free_name

# A client that has lost its connection may come back before we notice that it is gone.
PROBE_TIMEOUT_S = 3.0

LinkOpener = Callable[[ClientConnection, pb.Producer], Awaitable[Producer]]


async def close_if_silent(connection: ClientConnection) -> None:
    if not await connection.answers(PROBE_TIMEOUT_S):
        connection.close("it did not answer when another connection asked for its place")


async def await_turn(served: ServedTopic, name: str) -> None:
    """Returns with the name free, and all that was sent under it stored."""
    await served.until_writable()
    if name in served.inflow.producers:
        raise UnavailableError(f"Another producer named {name!r} attached meanwhile")


def _forget_sequence_ids(served: ServedTopic, name: str) -> None:
    """Told of none, it counts from zero, and deduplication may be turned on while it does."""
    state = served.topic.state
    if watermark := state.progress.producers.get(name.encode()):
        watermark.completed_sequence_id = watermark.replica_sequence_id = -1
        state.checkpoint()


class Producing:
    def __init__(self, runtime: Runtime, catalog: Catalog, registry: TopicRegistry) -> None:
        self.open_link: LinkOpener | None = None
        self.open_pulsar_link: LinkOpener | None = None
        self.handlers: dict[type, Handler] = {
            pb.Producer: self._create,
            pb.CloseProducer: self._close,
        }
        self._runtime = runtime
        self._catalog = catalog
        self._registry = registry

    async def _create(
        self, connection: ClientConnection, request: pb.Producer
    ) -> pb.ProducerSuccess:
        if earlier := connection.producers.get(request.producer_id):
            earlier.detach()  # The client has given it up, and will resend.
        if request.HasField("link") and self.open_link:
            producer = await self.open_link(connection, request)
        elif request.producer_name.startswith(LINK_CURSOR_PREFIX) and self.open_pulsar_link:
            producer = await self.open_pulsar_link(connection, request)
        else:
            return await self._open_publisher(connection, request)
        return producer.success(request.request_id)

    async def _close(self, connection: ClientConnection, request: pb.CloseProducer) -> pb.Success:
        if producer := connection.producers.get(request.producer_id):
            await producer.finish()
        return pb.Success(request_id=request.request_id)

    async def _open_publisher(
        self, connection: ClientConnection, request: pb.Producer
    ) -> pb.ProducerSuccess:
        topic = TopicName.parse(request.topic)
        name = check_free_name("producer", request.producer_name or self._new_name())
        if name.startswith(LINK_CURSOR_PREFIX):
            raise ForbiddenError(f"Names that start with {LINK_CURSOR_PREFIX} are kept for links")
        served = await self._registry.for_client(topic)
        served.check_hosted()
        if served.policies.encryption_required and not request.encrypted:
            raise ForbiddenError(ENCRYPTION_REQUIRED)
        version = b""
        if request.HasField("schema"):
            version = await self._catalog.schemas.register(topic, request.schema)
        if (first := request.initial_subscription_name) and topic.persistent:
            if first not in served.subscriptions:
                served.add_subscription(first, served.topic.chain.start, durable=True)
            await served.topic.state.saved()
        await self._free_name(served, name, connection, request)
        access, mode = served.access, request.producer_access_mode

        async def attach() -> Publisher:
            served.check_serving()
            epoch = await access.make_way(request)
            if served.policies.active and served.policies.deduplication:
                await served.topic.state.saved()  # What it is told rests on the last promotion.
            await await_turn(served, name)
            served.check_serving()
            if mode == pb.Producer.Shared:
                access.check(request)
            if request.user_provided_producer_name and not served.policies.deduplication:
                _forget_sequence_ids(served, name)
            return Publisher(
                connection,
                served.inflow,
                request.producer_id,
                name,
                version,
                lambda: served.policies,
                epoch,
                reconnects=request.epoch > 0,
            )

        async with nullcontext() if mode == pb.Producer.Shared else access.attaching:
            access.check(request)
            if mode != pb.Producer.WaitForExclusive or not access.is_taken:
                return (await attach()).success(request.request_id)
            served.check_serving()
            WaitingProducer(access, connection, request, attach)
        return pb.ProducerSuccess(
            request_id=request.request_id,
            producer_name=name,
            schema_version=version,
            producer_ready=False,
        )

    async def _free_name(
        self, served: ServedTopic, name: str, connection: ClientConnection, request: pb.Producer
    ) -> None:
        holder = served.inflow.producers.get(name)
        if holder is None:
            return
        if not request.user_provided_producer_name:
            holder.dismiss()  # We gave this name to one client only, so it is the same one.
        elif holder.connection is not connection:
            await close_if_silent(holder.connection)
        if holder.attached:
            raise RefusalError(
                pb.ProducerBusy, f"A producer named {name!r} is attached to {served.name} already"
            )

    def _new_name(self) -> str:
        # Short, since every entry carries it.
        return f"{self._catalog.cluster_name[:20]}-{self._runtime.random.getrandbits(48):012x}"
