"""A standby pair and its promotions, in the simulator."""

import asyncio

import pytest

from geminga.errors import ConflictError, InvalidError, UnavailableError
from geminga.geo import promotion
from geminga.geo.draining import drain
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import NO_POSITION
from geminga.wire.names import TopicName
from tests.broker.cluster import TOPIC, numbered, start_mesh, start_pair
from tests.geo.copies import pause
from tests.geo.test_shared_acks import cut, payloads
from tests.simulation.world import simulated


def active_in(region):
    return region.first.catalog.policies(TOPIC.namespace).active


async def follow(consumer, seen, mark=NO_POSITION):
    """As the official clients do: it drops what is at or below its last cumulative ack."""
    while True:
        for message in await consumer.receive():
            if message.position > mark:
                mark = message.position
                seen.append(message.entry[message.entry.rindex(b"m") :])
                consumer.ack([mark], cumulative=True)


@simulated
async def test_a_client_of_the_standby_is_served_by_the_active_cluster(world):
    a, b = await start_pair(world)
    app = b.application()
    producer = await app.producer()
    await app.send(producer, numbered(3))
    assert list(a.served().inflow.producers) == [producer.name]
    await world.until(lambda: b.owner() and b.served().topic.chain.end == 3)
    assert b.served().client_count == 0


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_planned_promotions_under_load_lose_and_double_nothing(world, seed):
    a, b = await start_pair(world, brokers=1 + seed % 2, ledger_entries_max=100)
    app, seen = a.application(b), {"subscription": [], "tail": []}
    for name, into in seen.items():
        consumer = await app.consumer(name, durable=name != "tail")
        app.process.call(lambda c=consumer, into=into: asyncio.create_task(follow(c, into)))
    sending = asyncio.ensure_future(app.send_steadily(await app.producer(), numbered(600)))
    for asked, to in ((a, b), (a, a), (b, b)):
        await asyncio.sleep(1)
        await asked.promote(to)
        assert active_in(asked) == to.name
    receipts = await sending
    await asyncio.sleep(5)
    assert receipts == sorted(receipts)
    assert seen["subscription"] == numbered(600)
    assert seen["tail"] == numbered(600)
    assert await b.read_all() == numbered(600)


@simulated
async def test_a_forced_promotion_serves_held_clients_and_the_tail_comes_later(world):
    a, b = await start_pair(world)
    await a.set_policies(deduplication=True)
    app, seen = a.application(b), []
    consumer, producer = await app.consumer(), await app.producer(name="orders")
    app.process.call(lambda: asyncio.create_task(follow(consumer, seen)))
    await app.send(producer, numbered(90))
    await asyncio.sleep(1)
    await pause(a, b)
    await app.process.run(consumer.close())
    await app.send(producer, numbered(10, first=90))
    await asyncio.sleep(2)
    a.first.process.crash()
    await asyncio.sleep(3)
    heard = await b.first.process.run(b.first.geo.promotion.last_heard(TOPIC.namespace))
    assert (heard.active, heard.backlog) == ("a", 10)
    assert 3 <= heard.seconds_ago < 5
    await b.take_over()
    await app.send(producer, [b"new"])
    await a.start_broker("a-broker1")
    await pause(a, b, False)
    assert await a.read_all() == [*numbered(90), b"new", *numbered(10, first=90)]
    assert (active_in(a), a.served().client_count) == ("b", 0)
    again = b.application()
    left = await again.drain(await again.consumer())
    assert payloads(left) == [b"new", *numbered(10, first=90)]


@pytest.mark.parametrize("deduplication", [False, True])
@simulated
async def test_a_send_that_was_replicated_but_had_no_receipt_is_stored_once(world, deduplication):
    a, b = await start_pair(world)
    await a.set_policies(deduplication=deduplication)
    app = a.application(b)
    producer = await app.producer()
    await app.send(producer, numbered(89))
    world.network.link(a.first.process, app.process).hold()
    sending = app.send(producer, [b"m89"])
    await world.until(lambda: b.owner() and b.served().topic.chain.end == 90)
    a.first.process.crash()
    await b.take_over()
    await sending
    assert await b.read_all() == numbered(90)


@simulated
async def test_a_new_producer_goes_on_from_the_sequence_id_that_the_standby_holds(world):
    a, b = await start_pair(world)
    await a.set_policies(deduplication=True)
    app = a.application()
    await app.send(await app.producer(name="orders"), numbered(7))
    await asyncio.sleep(1)
    a.first.process.crash()
    await b.take_over()
    assert (await b.application().producer(name="orders"))._next_sequence_id == 7


@simulated
async def test_producers_of_one_name_in_a_mesh_do_not_hide_each_other(world):
    regions = await start_mesh(world)
    await regions[0].set_policies(deduplication=True)
    apps = [region.application() for region in regions]
    producers = [await app.producer(name="orders") for app in apps]
    for app, producer in zip(apps, producers, strict=True):
        await app.send(producer, numbered(5))
        await asyncio.sleep(1)
    assert await regions[0].read_all() == numbered(5) * 2


@simulated
async def test_a_reader_is_placed_although_the_cluster_that_it_read_is_gone(world):
    a, b = await start_pair(world)
    await a.publish(numbered(10))
    await a.promote(b)
    await b.publish(numbered(10, first=10))
    await b.promote(a)
    app = a.application(b)
    reader = await app.consumer("reader", durable=False)
    await a.publish(numbered(10, first=20))
    assert payloads(await app.drain(reader)) == numbered(30)
    world.network.link(a.first.process, app.process).hold()
    await a.publish(numbered(10, first=30))
    await asyncio.sleep(1)
    a.first.process.crash()
    await b.take_over()
    assert payloads(await app.drain(reader, quiet_s=60)) == numbered(10, first=30)


@simulated
async def test_a_slow_pass_is_repeated_only_for_the_topics_that_were_behind(world, monkeypatch):
    a, b = await start_pair(world)
    app, idle, orders = a.application(b), TopicName.parse("idle"), []
    await app.send(await app.producer(topic=idle), [b"m0"])
    await asyncio.sleep(2)
    await pause(a, b)
    await app.send(await app.producer(), [b"m0"])

    def noted(registry, order):
        orders.append(set(order.topics))
        return drain(registry, order)

    monkeypatch.setattr(promotion, "drain", noted)
    promoting = asyncio.ensure_future(a.promote(b))
    await asyncio.sleep(2)
    await pause(a, b, False)
    await promoting
    assert orders == [{idle.path, TOPIC.path}, {TOPIC.path}, {idle.path, TOPIC.path}]


@pytest.mark.parametrize("slow_pass", ["first", "final"])
@simulated
async def test_a_slow_promotion_does_not_undo_those_that_overtake_it(world, monkeypatch, slow_pass):
    a, b = await start_pair(world)
    await a.publish(numbered(3))
    waiting, overtaken = asyncio.Event(), asyncio.Event()

    async def slow(registry, order):
        drained = await drain(registry, order)
        if getattr(order, slow_pass) and not waiting.is_set():
            waiting.set()
            await overtaken.wait()
        return drained

    monkeypatch.setattr(promotion, "drain", slow)
    promoting = asyncio.ensure_future(a.promote(b))
    await waiting.wait()
    for region in (b, a):
        node = region.first
        await node.process.run(node.geo.promotion.force(TOPIC.namespace, region.name))
        await world.until(lambda name=region.name: active_in(a) == active_in(b) == name)
    overtaken.set()
    with pytest.raises(ConflictError, match="Another promotion came first, and has made a active"):
        await promoting
    await a.publish(numbered(3))
    assert active_in(a) == active_in(b) == "a"


@simulated
async def test_a_promotion_that_cannot_finish_says_why_and_the_active_serves_on(world):
    a, b = await start_pair(world)
    app = a.application(b)
    producer = await app.producer()
    await app.send(producer, [b"m0"])
    b.first.process.crash()
    await app.send(producer, [b"m1"])
    with pytest.raises(UnavailableError, match=r"b has not caught up on 1 .* entries behind"):
        await a.promote(b, timeout_s=5)
    await app.send(producer, [b"m2"])
    assert active_in(a) == "a"


@pytest.mark.parametrize("fault", ["cut", "crash"])
@simulated
async def test_clients_held_for_a_switch_that_fails_are_served_again(world, fault):
    a, b = await start_pair(world, brokers=2)
    app = a.application(b)
    await app.consumer()  # It never acks, so the switch waits for it.
    sending = asyncio.ensure_future(app.send_steadily(await app.producer(), numbered(300)))
    await asyncio.sleep(0.5)
    coordinator = a.first
    promoting = asyncio.ensure_future(a.promote(b))
    await world.until(lambda: a.served().policies.draining)
    if fault == "crash":
        coordinator.process.crash()
    else:
        sides = ([node.process for node in it.brokers.values()] for it in (a, b))
        world.network.partition(*sides)
    await sending
    await asyncio.gather(promoting, return_exceptions=True)
    assert active_in(a) == "a"
    assert await a.read_all() == numbered(300)


@simulated
async def test_a_rebuilt_standby_is_refilled_by_a_promotion_even_for_unloaded_topics(world):
    a, b = await start_pair(world)
    other = TopicName.parse("other")
    for topic in (TOPIC, other):
        app = a.application()
        consumer = await app.consumer(topic=topic, kind=pb.Subscribe.Shared)
        await a.publish(numbered(10), topic)
        await app.ack(consumer, (await app.drain(consumer, quiet_s=1))[:4])
        await app.process.run(consumer.close())
    await asyncio.sleep(1)
    await a.first.process.run(a.first.broker.topics.unload(other))
    for topic in (TOPIC, other):
        await b.first.process.run(b.first.broker.topics.delete(topic))
    await a.promote(b)
    for topic in (TOPIC, other):
        app = b.application()
        consumer = await app.consumer(topic=topic, start=pb.Subscribe.Latest)
        assert payloads(await app.drain(consumer)) == numbered(6, first=4)


@simulated
async def test_a_promotion_is_refused_with_a_count_while_the_standby_lacks_its_own(world):
    a, b = await start_pair(world)
    app = a.application(b)
    consumer = await app.consumer(kind=pb.Subscribe.Shared)
    await a.publish(numbered(10))
    await a.promote(b)
    await app.ack(consumer, (await app.drain(consumer))[-10:-7])
    await asyncio.sleep(1)
    await a.first.process.run(a.first.broker.topics.delete(TOPIC))
    with pytest.raises(ConflictError, match="a lacks 7 unacknowledged entries"):
        await b.promote(a)
    assert active_in(b) == "b"


@simulated
async def test_both_serve_in_a_partition_and_the_later_promotion_wins(world):
    a, b = await start_pair(world)
    cut(world, a, b)
    await b.take_over()
    await a.publish([b"in a"])
    await b.publish([b"in b"])
    world.network.heal()
    await world.until(lambda: active_in(a) == "b")
    assert await a.read_all() == [b"in b", b"in a"]


@simulated
async def test_a_mesh_has_nothing_to_promote(world):
    a, b = await start_mesh(world)
    with pytest.raises(InvalidError, match="has no standby"):
        await a.promote(b)
