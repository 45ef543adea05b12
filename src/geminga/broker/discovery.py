"""Answers what clients ask before they attach: owners, partitions, topic lists and schemas."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from geminga.broker.connection import ClientConnection, Handler
from geminga.broker.ownership import BrokerInfo, Ownership
from geminga.broker.registry import TopicRegistry
from geminga.catalog.catalog import Catalog
from geminga.errors import ConflictError, NotFoundError, UnavailableError, UnsupportedError
from geminga.metadata.store import MetadataStore
from geminga.topic.records import topic_key, topic_of_key
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.names import TOPICS_PREFIX, NamespaceName, TopicName

Finder = Callable[[TopicName, pb.Asker], Awaitable[pb.LookupResponse | None]]


class Discovery:
    def __init__(
        self, store: MetadataStore, catalog: Catalog, ownership: Ownership, registry: TopicRegistry
    ) -> None:
        self.find_elsewhere: Finder | None = None  # In another cluster, for a standby's clients.
        self._store = store
        self._catalog = catalog
        self._ownership = ownership
        self._registry = registry
        self.handlers: dict[type, Handler] = {
            pb.Lookup: self._lookup,
            pb.Partitions: self._partitions,
            pb.ListTopics: self._list_topics,
            pb.GetSchema: self._get_schema,
            pb.GetOrCreateSchema: self._get_or_create_schema,
            pb.TransactionConnect: self._refuse_transactions,
        }

    async def locate(self, topic: TopicName) -> BrokerInfo:
        if self._catalog.policies(topic.namespace) is None:
            await self._catalog.require(topic.namespace)
        if (served := self._registry.open.get(topic)) and served.closed:
            await self._registry.settled(topic)
        return await self._ownership.locate(topic)

    async def exists(self, topic: TopicName) -> bool:
        """A partition exists as soon as its partitioned topic has that many."""
        if 0 <= topic.partition_index < await self._partition_count(topic.parent):
            return True
        if not topic.persistent:
            return self._ownership.owner(topic) is not None
        return topic in self._registry.open or bool(await self._store.get(topic_key(topic)))

    async def partitions(self, topic: TopicName, *, must_exist: bool) -> int:
        if topic in self._registry.open:
            return 0
        if self._catalog.policies(topic.namespace) is None:
            await self._catalog.require(topic.namespace)
        count = await self._partition_count(topic)
        if must_exist and not count and not await self.exists(topic):
            raise NotFoundError(f"Topic {topic} does not exist")
        return count

    async def partitions_for_client(self, topic: TopicName, *, create: bool) -> int:
        """Makes the partitioned topic, if that is what the policies make of a new name."""
        policies = await self._catalog.mirrored_policies(topic)
        create = create and self._registry.creates_topics(policies)
        count = await self.partitions(topic, must_exist=not create)
        wanted = policies.auto_creation.partitions if create and policies.auto_creation else 0
        if wanted and not count and topic.partition_index < 0 and not await self.exists(topic):
            with suppress(ConflictError):
                await self._catalog.create_partitioned(topic, wanted)
            return await self._partition_count(topic)
        return count

    async def topics(self, namespace: NamespaceName, *, persistent: bool = True) -> list[TopicName]:
        """With each partition, and without the partitioned topics themselves."""
        await self._catalog.require(namespace)
        if persistent:
            names = {*await self.stored_topics(namespace)}
        else:
            paths = (it for it in self._ownership.owners.values if it.startswith(f"{namespace}/"))
            names = {*map(TopicName.from_path, paths)}
        for parent in self._catalog.partitioned_topics(namespace):
            names.update(map(parent.partition, range(self._catalog.partitions(parent))))
        return sorted(name for name in names if name.persistent == persistent)

    async def stored_topics(self, namespace: NamespaceName) -> list[TopicName]:
        records = self._store.scan(f"{TOPICS_PREFIX}{namespace}/")
        return [topic_of_key(record.key) async for record in records]

    async def _partition_count(self, topic: TopicName) -> int:
        try:
            await self._catalog.refresh_partitions(topic)
        except UnavailableError:
            # An old count is safe to use, and so is zero for a topic that a broker serves.
            if not self._catalog.partitions(topic) and not self._ownership.owner(topic):
                raise
        return self._catalog.partitions(topic)

    async def _lookup(self, _: ClientConnection, request: pb.Lookup) -> pb.LookupResponse:
        if listener := request.advertised_listener_name:
            # Pulsar's words: the C++ client knows them, and stops retrying.
            raise UnavailableError(f"the broker do not have {listener[:100]} listener")
        topic = TopicName.parse(request.topic)
        if peer := self._catalog.peer_serving(topic):
            return pb.LookupResponse(
                request_id=request.request_id,
                response=pb.LookupResponse.Redirect,
                broker_url=peer.broker_url.split(",")[0],
            )
        if self.find_elsewhere and (found := await self.find_elsewhere(topic, request.asker)):
            found.request_id = request.request_id
            return found
        owner = await self.locate(topic)
        return pb.LookupResponse(
            request_id=request.request_id,
            response=pb.LookupResponse.Connect,
            broker_url=owner.url,
            authoritative=True,
        )

    async def _partitions(
        self, _: ClientConnection, request: pb.Partitions
    ) -> pb.PartitionsResponse:
        topic = TopicName.parse(request.topic)
        return pb.PartitionsResponse(
            request_id=request.request_id,
            response=pb.PartitionsResponse.Success,
            partitions=await self.partitions_for_client(
                topic, create=request.metadata_auto_creation_enabled
            ),
        )

    async def _list_topics(
        self, _: ClientConnection, request: pb.ListTopics
    ) -> pb.ListTopicsResponse:
        namespace, names = NamespaceName.parse(request.namespace), []
        if request.mode != pb.ListTopics.NonPersistent:
            names += await self.topics(namespace)
        if request.mode != pb.ListTopics.Persistent:
            names += await self.topics(namespace, persistent=False)
        return pb.ListTopicsResponse(request_id=request.request_id, topics=map(str, names))

    async def _get_schema(self, _: ClientConnection, request: pb.GetSchema) -> pb.GetSchemaResponse:
        wanted = request.schema_version if request.HasField("schema_version") else None
        schema, version = await self._catalog.schemas.get(TopicName.parse(request.topic), wanted)
        return pb.GetSchemaResponse(
            request_id=request.request_id, schema=schema, schema_version=version
        )

    async def _get_or_create_schema(
        self, _: ClientConnection, request: pb.GetOrCreateSchema
    ) -> pb.GetOrCreateSchemaResponse:
        topic = TopicName.parse(request.topic)
        if not await self.exists(topic) and not await self._partition_count(topic):
            raise NotFoundError(f"Topic {topic} does not exist")
        version = await self._catalog.schemas.register(topic, request.schema)
        return pb.GetOrCreateSchemaResponse(request_id=request.request_id, schema_version=version)

    async def _refuse_transactions(
        self, _: ClientConnection, __: pb.TransactionConnect
    ) -> pb.Success:
        raise UnsupportedError("Transactions are not supported")
