"""A cluster, or an owner, that comes back after another has taken its place. In the simulator."""

import asyncio

import pytest

from geminga.runtime.tasks import until_available
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError
from tests.broker.cluster import TOPIC, numbered, start_mesh, start_pair
from tests.geo.copies import pause, rebuild, reseed, until_sent
from tests.geo.test_shared_acks import consume, cut, payloads
from tests.geo.test_standby import follow
from tests.simulation.world import simulated


@simulated
async def test_a_subscription_made_in_a_partition_reaches_the_winner_before_its_consumer(world):
    a, b = await start_pair(world)
    cut(world, a, b)
    await b.take_over()
    await b.publish([b"m1"])
    await asyncio.sleep(1)
    app, seen = a.application(), []
    consumer = await app.consumer(start=pb.Subscribe.Latest)
    app.process.call(lambda: asyncio.create_task(follow(consumer, seen)))
    await a.publish([b"m0"])
    await b.publish([b"m2"])
    # The news of the promotion comes first, as it does when many links wait for their turn.
    await pause(a, b)
    await asyncio.sleep(30)
    world.network.heal()
    await world.until(lambda: a.served().policies.standing_by)
    await asyncio.sleep(2)
    await pause(a, b, False)
    await world.until(lambda: b.served().client_count)
    await b.publish([b"m3"])
    await asyncio.sleep(10)
    assert sorted(seen) == numbered(4)


@simulated
async def test_a_resent_message_is_stored_once_and_the_tail_behind_it_is_kept(world):
    a, b = await start_pair(world)
    await a.set_policies(deduplication=True)
    app = a.application(b)
    producer = await app.producer(name="orders")
    await app.send(producer, numbered(90))
    world.network.link(a.first.process, app.process).hold()
    sending = app.send(producer, [b"m90"])
    await world.until(lambda: b.owner() and b.served().topic.chain.end == 91)
    await pause(a, b)
    await a.publish(numbered(10, first=91))
    a.first.process.crash()
    await b.take_over()
    await sending
    await a.start_broker("a-broker1")
    await pause(a, b, False)
    assert await b.read_all() == numbered(101)


@simulated
async def test_a_former_owner_is_refused_the_link(world):
    a, b = await start_mesh(world)
    await a.publish([b"m0"])
    former = a.served().topic.claim.record
    await a.restart(a.first)
    await a.publish([b"m1"])
    await world.until(lambda: not a.served().topic.link_backlog)
    source = pb.LinkSource(
        cluster="a", target_cluster="b", instance=former.instance, owner_epoch=former.epoch
    )
    app, link = b.application(), a.served().links["b"]
    attached = (link.connection, link.handle)
    connection = await app.process.run(app.pool.owner(app.url, TOPIC))
    request = pb.Producer(topic=str(TOPIC), producer_id=1, link=source)
    with pytest.raises(RefusalError, match="newer owner"):
        await app.process.run(connection.request(request, pb.ProducerSuccess))
    await a.publish([b"m2"])
    assert await b.read_all() == numbered(3)
    assert (link.connection, link.handle) == attached


@simulated
async def test_a_cluster_rebuilt_under_its_name_is_not_taken_for_duplicates(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await world.until(lambda: not a.served().topic.link_backlog)
    a = await rebuild(a, b)
    await a.publish(numbered(3, prefix="new"))
    assert await b.read_all() == numbered(10) + numbered(3, prefix="new")


@pytest.mark.parametrize("relay", [False, True])
@simulated
async def test_a_cluster_cannot_send_in_the_name_of_another_ones_topic(world, relay):
    a, _, c = await start_mesh(world, "abc")
    await a.publish([b"m0"])
    await until_sent(a)
    await c.restart(c.first)
    source = pb.LinkSource(
        cluster="b",
        target_cluster="c",
        instance=a.served().topic.instance,
        owner_epoch=1,
        relay=relay,
    )
    app = c.application()
    connection = await app.process.run(until_available(lambda: app.pool.owner(app.url, TOPIC)))
    request = pb.Producer(topic=str(TOPIC), producer_id=1, link=source)
    with pytest.raises(RefusalError, match="that origin is a's"):
        await app.process.run(connection.request(request, pb.ProducerSuccess))
    await a.publish([b"m1"])
    assert await c.read_all() == numbered(2)


async def go_back_in_time(world, a, meanwhile):
    """Stops the region after that, and starts its bookie from the disks that it had before."""
    await asyncio.sleep(20)
    bookie, store = world.processes["a-bookie1"], world.metadata("a")
    files, records = {it: bookie.disk.content(it) for it in bookie.disk.paths()}, store.snapshot()
    await meanwhile()
    for process in (a.first.process, bookie):
        process.crash()
    store.roll_back(records)
    for path in bookie.disk.paths():
        bookie.disk.truncate(path, 0) if path in files else bookie.disk.delete(path)
    for path, content in files.items():
        bookie.disk.overwrite(path, 0, content)
    await a.storage.start_bookie("a-bookie1")


@pytest.mark.parametrize(("lost", "unheard"), [(10, False), (10, True), (9, True), (60, True)])
@simulated
async def test_a_cluster_that_went_back_in_time_is_not_taken_for_duplicates_in_silence(
    world, lost, unheard
):
    async def publish_and_ack():
        for payload in numbered(lost, first=1):
            await a.publish([payload])
        await consume(b, lambda _: True)

    a, b = await start_mesh(world, ledger_entries_max=2)
    await consume(a)
    await a.publish([b"m0"])
    await go_back_in_time(world, a, publish_and_ack)
    if unheard:
        world.network.partition(["a-broker1"], ["b-broker1"])
    await a.start_broker("a-broker1")
    for payload in numbered(20, prefix="new"):
        await a.publish([payload])
        await asyncio.sleep(0.2)
    await a.restart(a.first)
    if unheard:  # Acks come before the link has had its say.
        await pause(a, b)
        world.network.heal()
        await b.restart(b.first)
        await consume(b)
        await pause(a, b, False)
    await asyncio.sleep(20)
    stats = await a.first.process.run(a.served().links["b"].stats())
    assert stats["replicationBacklog"] >= 20
    assert "has gone back to an older copy" in stats["stallReason"]
    assert await b.read_all() == numbered(lost + 1)
    assert payloads(await consume(a))[-20:] == numbered(20, prefix="new")
    await a.first.process.run(a.first.broker.topics.delete(TOPIC))
    assert (await reseed(b, a)).ok
    await a.publish(numbered(1, first=lost + 1))
    assert await a.read_all() == await b.read_all() == numbered(lost + 2)


@simulated
async def test_a_link_that_crashed_several_ledgers_past_its_saved_cursor_goes_on(world):
    a, b = await start_mesh(world, ledger_entries_max=2)
    await a.publish([b"m0"])
    await until_sent(a)
    world.network.link(b.first.process, a.first.process).hold()
    for payload in numbered(9, first=1):
        await a.publish([payload])
    await world.until(lambda: b.served().topic.chain.end == 10)
    await a.restart(a.first)
    world.network.heal()
    await a.publish([b"m10"])
    assert await b.read_all() == numbered(11)
