"""Links under changes of clusters, partitions and schemas, in the simulator."""

import asyncio
import gc
import json

from geminga.admin.geo_status import broker_links, cluster_links
from geminga.catalog import topologies
from geminga.catalog.records import SchemaStrategy
from geminga.catalog.schema_history import Definition, History, SchemaType, Version
from geminga.client.payloads import split_entry
from geminga.client.producer import _Pending
from geminga.geo.inbound import InboundLink
from geminga.geo.outbound import OutboundLink
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import build_entry
from geminga.wire.names import TopicName
from tests.broker.cluster import TOPIC, numbered, start_mesh, start_pair
from tests.geo.copies import reseed, verify
from tests.simulation.world import simulated


def on(region, work):
    return region.first.process.run(work)


async def status(region):
    [link] = await on(region, broker_links(region.first.broker))
    return link


def avro(*fields):
    return Definition(
        SchemaType.AVRO, json.dumps({"type": "record", "name": "R", "fields": fields}).encode()
    )


def held_by_links():
    gc.collect()
    links = sum(type(it) in (InboundLink, OutboundLink) for it in gc.get_objects())
    return links + len(asyncio.all_tasks())


@simulated
async def test_a_cluster_removed_and_added_again_keeps_what_was_unread_and_nothing_piles_up(world):
    a, b = await start_mesh(world)
    waiting = b.application()
    await waiting.process.run((await waiting.consumer("kept")).close())
    await a.publish(numbered(100))
    app = a.application()
    producer, held = await app.producer(), []
    for turn in range(20):
        payloads = numbered(20, first=100 + 20 * turn)
        sending = asyncio.ensure_future(app.send_steadily(producer, payloads, 0.02))
        for clusters in (["a"], ["a", "b"]):
            await a.set_clusters(*clusters)
            await asyncio.sleep(0.25)
        await sending
        if turn in (1, 19):
            await asyncio.sleep(15)
            held.append(held_by_links())
    assert held[1] <= held[0]
    received = await waiting.drain(await waiting.consumer("kept"))
    assert [payload for _, payload in received] == numbered(500)


@simulated
async def test_partitions_added_while_the_target_is_down_arrive_with_their_messages(world):
    a, b = await start_mesh(world)
    await on(a, a.first.catalog.create_partitioned(TOPIC, 2))
    await world.until(lambda: b.first.catalog.partitions(TOPIC) == 2)
    b.first.process.crash()
    await on(a, a.first.catalog.grow_partitioned(TOPIC, 4))
    for index in range(4):
        await a.publish(numbered(5, prefix=f"p{index}-"), TOPIC.partition(index))
    await b.start_broker("b-broker1")
    await world.until(lambda: b.first.catalog.partitions(TOPIC) == 4)
    for index in range(4):
        assert await b.read_all(TOPIC.partition(index)) == numbered(5, prefix=f"p{index}-")


@simulated
async def test_a_target_that_has_the_topic_unpartitioned_stalls_the_link_until_it_goes(world):
    a, b = await start_mesh(world, linked=False)
    await b.publish([b"own"], replicate_to=["__local__"])
    await on(a, a.first.catalog.create_partitioned(TOPIC, 2))
    await a.set_clusters("a", "b")
    await a.publish(numbered(5), TOPIC.partition(1))
    await asyncio.sleep(15)
    link = await status(a)
    assert (link.backlog, link.stalled_topic) == (5, str(TOPIC.partition(1)))
    assert "has no partition 1 in b" in link.stall_reason
    assert await on(b, b.first.broker.discovery.topics(TOPIC.namespace)) == [TOPIC]
    await on(b, b.first.broker.topics.delete(TOPIC))
    await world.until(lambda: b.first.catalog.partitions(TOPIC) == 2)
    assert await b.read_all(TOPIC.partition(1)) == numbered(5)


@simulated
async def test_a_compatible_schema_flows_and_an_incompatible_one_stalls_and_loses_nothing(world):
    a, b = await start_mesh(world)
    number = {"name": "n", "type": "int"}
    await on(b, b.first.catalog.schemas.add(TOPIC, avro(number)))
    await world.until(lambda: a.first.catalog.schemas.histories.values)
    await on(a, a.first.catalog.schemas.add(TOPIC, avro(number | {"default": 0})))
    await a.publish(numbered(5))
    assert await b.read_all() == numbered(5)
    await on(a, a.first.catalog.schemas.retire(TOPIC))
    version = await on(a, a.first.catalog.schemas.add(TOPIC, avro(number | {"type": "string"})))
    await a.publish(numbered(5, first=5))
    assert await b.read_all() == numbered(5)
    link = await status(a)
    assert link.backlog == 5
    assert f"schema version {version} of {TOPIC} in a is incompatible" in link.stall_reason
    await b.set_policies(schema_strategy=SchemaStrategy.ALWAYS_COMPATIBLE)
    assert await b.read_all() == numbered(10)


async def publish_own_schema(region):
    """Its payload is the definition that its version must lead to."""
    definition = avro({"name": region.name, "type": "int", "default": 0})
    version = await on(region, region.first.catalog.schemas.add(TOPIC, definition))
    app = region.application()
    producer = await app.producer()
    metadata = pb.EntryMetadata(
        producer_name=producer.name,
        sequence_id=0,
        publish_time=1,
        schema_version=version.to_bytes(8),
    )
    entry = build_entry(metadata.SerializeToString(), definition.data)
    producer._pending.append(_Pending(0, [entry], stored := asyncio.Future()))
    app.process.call(producer.resume, producer.connection)
    await stored


async def count_rightly_named(region):
    topic, count = region.served().topic, 0
    async for entry in topic.reader.entries(0, topic.chain.end):
        metadata, payload = split_entry(entry)
        schema, _ = await region.first.catalog.schemas.get(TOPIC, metadata.schema_version)
        count += schema.definition == payload
    return count


@simulated
async def test_versions_that_clash_are_renamed_on_links_and_in_a_reseed(world):
    a, b, c = await start_mesh(world, "abc", linked=False)
    await publish_own_schema(a)
    await publish_own_schema(b)
    await a.set_clusters("a", "c")
    await world.until(lambda: c.owner() and c.served().topic.chain.end)
    await a.set_clusters("b", "c")  # Now c has a message of a's under a number that b has too.
    await b.until_clusters("b", "c")
    assert (await reseed(c, b)).ok
    await a.set_clusters("a", "b", "c")
    await asyncio.sleep(10)
    assert [await on(it, count_rightly_named(it)) for it in (a, b, c)] == [2, 2, 2]
    assert (await verify(a)).ok


@simulated
async def test_versions_that_clash_in_a_standby_pair_stall_its_link(world):
    async def number_zero(region):
        async def decide(*_):
            return History((Version(0, region.name * 32, 1),))

        await on(region, region.first.catalog.schemas.histories.update(TOPIC.path, decide))

    a, b = await start_pair(world)
    await asyncio.gather(number_zero(a), number_zero(b))
    await a.publish([b"m0"])
    await asyncio.sleep(5)
    assert "means one schema in a and another in b" in (await status(a)).stall_reason


@simulated
async def test_shapes_change_under_load_and_each_message_reaches_only_its_targets_once(world):
    regions = a, b, hub = await start_mesh(world, "abc", linked=False)
    catalog, namespace = hub.first.catalog, TOPIC.namespace
    await on(hub, topologies.set_aggregate(catalog, namespace, "ab", "c"))
    sending = []
    for region in regions:
        await region.until_clusters("a", "b", "c")
        app = region.application()
        payloads = numbered(60, prefix=region.name)
        sending.append(app.send_steadily(await app.producer(), payloads, 0.05))
    sent = asyncio.gather(*sending)
    while not sent.done():
        await on(hub, topologies.set_links(catalog, namespace, ["ab", "bc"]))
        await asyncio.sleep(0.3)
        await on(hub, topologies.set_aggregate(catalog, namespace, "ab", "c"))
        await asyncio.sleep(0.3)
    await on(hub, topologies.set_links(catalog, namespace, ["ab", "ac", "bc"]))
    for region, origins in ((a, "a"), (b, "ab"), (hub, "abc")):
        found = sorted(await region.read_all(), key=lambda payload: payload[:1])
        assert found == [it for origin in origins for it in numbered(60, prefix=origin)]


@simulated
async def test_a_topic_with_its_own_clusters_goes_only_to_them(world):
    a, b, c = await start_mesh(world, "abc", linked=False)
    await a.set_clusters("a", "b")
    other = TopicName.parse("other")
    await on(a, topologies.set_topic_clusters(a.first.catalog, TOPIC, "ac"))
    for topic in (TOPIC, other):
        await a.publish(numbered(5), topic)
    await asyncio.sleep(15)
    for region, topic in ((b, other), (c, TOPIC)):
        assert await on(region, region.first.broker.discovery.topics(TOPIC.namespace)) == [topic]
        assert await region.read_all(topic) == numbered(5)


@simulated
async def test_a_backlog_that_no_broker_has_open_is_not_reported_as_none(world):
    a, b = await start_mesh(world)
    b.first.process.crash()
    await a.publish(numbered(5))
    broker = a.first.broker

    async def measured():
        [link] = (await cluster_links(broker))[0].values()
        return link.backlog, link.unmeasured_topics

    async def just_after_unloading():
        await broker.topics.unload(TOPIC)
        return await measured()

    await asyncio.sleep(0.1)
    assert await on(a, just_after_unloading()) in ((0, 1), (5, 0))
    await asyncio.sleep(5)
    assert await on(a, measured()) == (5, 0)
