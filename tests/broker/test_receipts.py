"""A receipt is for a message that is stored, once and in its turn. In the simulator."""

import asyncio

import pytest

from geminga.broker.producing import await_turn
from geminga.catalog.clusters import control_links
from geminga.demo.witness import connect, read_all
from geminga.errors import UnavailableError
from geminga.runtime.tasks import until_available
from geminga.wire import client_protocol_pb2 as pb
from tests.broker.cluster import TOPIC, numbered, start_pair, start_region
from tests.simulation.world import simulated
from tests.support.applications import numbers


async def unload(region):
    await region.first.process.run(region.first.broker.topics.unload(TOPIC))


@pytest.mark.parametrize("sent_before", [0, 2])
@pytest.mark.parametrize("then", ["nothing", "unload", "crash"])
@simulated
async def test_turning_deduplication_on_drops_nothing_for_an_earlier_producers_ids(
    world, sent_before, then
):
    region = await start_region(world)
    earlier = region.application()
    await earlier.send(await earlier.producer(name="orders"), numbered(10, prefix="old"))
    earlier.process.crash()
    app = region.application()
    producer = await app.producer(name="orders")
    await app.send_steadily(producer, numbered(sent_before))
    await asyncio.sleep(1)
    await region.set_policies(deduplication=True)
    sending = app.send_steadily(producer, numbered(3, first=sent_before))
    if then == "unload":
        await unload(region)
    elif then == "crash":
        await region.restart(region.first)
    await sending
    assert await region.read_all() == numbered(10, prefix="old") + numbered(sent_before + 3)


@pytest.mark.parametrize("sent_before", [0, 2])
@simulated
async def test_a_late_tail_hides_nothing_from_the_producer_that_took_its_ids(world, sent_before):
    a, b = await start_pair(world)
    await a.set_policies(deduplication=True)
    lost = a.application()
    producer = await lost.producer(name="orders")
    await lost.send(producer, [b"first"])
    await asyncio.sleep(1)
    await a.first.process.run(control_links(a.first.catalog, "b", paused=True))
    await lost.send(producer, numbered(10, prefix="tail"))
    lost.process.crash()
    a.first.process.crash()
    await asyncio.sleep(1)
    await b.take_over()
    app = b.application(a)
    producer = await app.producer(name="orders")
    await app.send_steadily(producer, numbered(sent_before))
    await a.start_broker("a-broker1")
    await a.first.process.run(control_links(a.first.catalog, "b", paused=False))
    await world.until(lambda: b.served().topic.chain.end == 11 + sent_before)
    await app.send(producer, [b"m%d" % sent_before])
    await unload(b)
    await app.send(producer, [b"m%d" % (sent_before + 1)])
    await b.promote(a)
    await app.send(producer, [b"m%d" % (sent_before + 2)])
    found = await a.read_all()
    assert [each for each in found if each.startswith(b"m")] == numbered(sent_before + 3)


@simulated
async def test_a_resend_is_found_behind_older_replicas_of_the_same_name(world):
    a, b = await start_pair(world)
    lost = a.application()
    await a.first.process.run(control_links(a.first.catalog, "b", paused=True))
    await lost.send(await lost.producer(name="orders"), [b"tail"])
    lost.process.crash()
    await b.take_over()
    await asyncio.sleep(5)
    app = b.application()
    producer = await app.producer(name="orders")
    world.network.link(b.first.process, app.process).hold()
    sending = app.send(producer, [b"new"])
    await asyncio.sleep(0.5)
    await a.first.process.run(control_links(a.first.catalog, "b", paused=False))
    await world.until(lambda: b.served().topic.chain.end == 2)
    world.network.reset(b.first.process, app.process)
    world.network.heal()
    await sending
    assert await b.read_all() == [b"new", b"tail"]


@pytest.mark.parametrize("deduplication", [False, True])
@simulated
async def test_a_message_damaged_on_its_way_is_stored_before_its_successors(world, deduplication):
    region = await start_region(world)
    await region.set_policies(deduplication=deduplication)
    app = region.application()
    producer = await app.producer()
    connection, write = producer.connection, producer.connection.write

    def damage_once(frames):
        connection.write = write
        write(frames.replace(b"m3", b"XX", 1))

    connection.write = damage_once
    await app.send(producer, numbered(6))
    assert await region.read_all() == numbered(6)


@pytest.mark.parametrize("asks_early", [False, True])
@simulated
async def test_a_name_is_free_only_once_all_that_its_holder_sent_is_stored(world, asks_early):
    region = await start_region(world)
    app = region.application()
    producer = await app.producer(name="orders")
    served = region.served()

    async def stored_at_its_turn():
        await asyncio.sleep(0.01 if asks_early else 0.15)
        await until_available(lambda: await_turn(served, "orders"))
        return served.topic.chain.end

    world.network.link("a-bookie1", region.first.process).delay_s = 0.2
    successor = region.first.process.spawn(stored_at_its_turn())
    for payload in numbered(3):
        app.send(producer, [payload])
        await asyncio.sleep(0.03)
    app.process.kill()
    assert await successor == 3


@simulated
async def test_a_terminate_that_loses_its_topic_says_so(world):
    region = await start_region(world)
    app, node = region.application(), region.first
    producer = await app.producer()
    world.processes["a-bookie1"].freeze()
    app.send(producer, [b"m0"])
    await asyncio.sleep(0.1)
    served = region.served()
    terminating = node.process.spawn(served.terminate())
    await asyncio.sleep(0.1)
    node.process.call(lambda: node.broker.topics.fail(served, "another broker has taken it"))
    with pytest.raises(UnavailableError, match="unloaded"):
        await asyncio.wait_for(terminating, 60)


@simulated
async def test_an_exclusive_producer_is_not_fenced_by_those_that_the_standby_once_had(world):
    async def attach(region, **fields):
        app = region.application()
        request = pb.Producer(
            topic=str(TOPIC), producer_id=1, producer_access_mode=pb.Producer.Exclusive, **fields
        )
        connection = await app.process.run(app.pool.owner(app.url, TOPIC))
        success = await app.process.run(connection.request(request, pb.ProducerSuccess))
        app.process.crash()
        await asyncio.sleep(1)
        return success.topic_epoch

    a, b = await start_pair(world)
    await attach(a)
    await attach(a)
    await a.promote(b)
    epoch = await attach(b)
    await b.promote(a)
    assert await attach(a, topic_epoch=epoch) == epoch


def test_a_client_that_reconnects_before_its_first_receipt_loses_nothing(sandbox):
    up = sandbox.up("a", "--deduplication", "true", bookies=1)["a"]
    with connect(up.broker_url) as client:
        producer = client.create_producer("t", send_timeout_millis=0)
        up.brokers[0].kill()
        for payload in numbers(5):
            producer.send_async(payload, lambda *_: None)
        up.start()
        producer.flush()
        for payload in numbers(7, first=5):
            producer.send(payload)
    assert read_all(up.broker_url, "t") == [str(number) for number in range(12)]
