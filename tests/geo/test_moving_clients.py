"""What a client carries to another cluster (ids, and sequence ids) loses it no message."""

import asyncio

import pytest

from geminga.catalog.records import Retention
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import NO_POSITION
from geminga.wire.ids import LATEST, ledger_and_entry
from tests.broker.cluster import numbered, start_mesh, start_pair
from tests.geo.copies import pause
from tests.geo.test_ack_limits import compacted_pair
from tests.geo.test_shared_acks import SHARED, consume, cut, payloads
from tests.geo.test_standby import follow
from tests.simulation.world import simulated

HOUR_MS = 3_600_000
FAILOVER = {"kind": pb.Subscribe.Failover, "replicated": True}


async def seek(app, consumer, message_id):
    request = pb.Seek(consumer_id=consumer.handle)
    request.message_id.ledger_id, request.message_id.entry_id = ledger_and_entry(message_id)
    await app.process.run(consumer.connection.request(request, pb.Success))


@pytest.mark.parametrize("skew_ms", [0, HOUR_MS, -HOUR_MS])
@simulated
async def test_ids_rise_for_a_consumer_that_moves_between_clusters_that_are_cut_off(world, skew_ms):
    a, b = await start_mesh(world)
    a.first.process.clock_offset_ms = skew_ms
    await a.publish(numbered(3))
    ids = [position for position, _ in await consume(a)]
    await b.restart(b.first)
    cut(world, a, b)
    for region in (a, b, b, a, b, a):
        ids += [position for position, _ in await consume(region)]
    assert ids == sorted(ids)
    assert len(ids) == 21


@pytest.mark.parametrize("then", ["healing", "a late ack", "a rival", "a policy"])
@simulated
async def test_what_a_client_dropped_because_a_clock_jumped_comes_again(world, then):
    a, b = await start_mesh(world)
    await a.publish(numbered(3))
    await consume(a)
    cut(world, a, b)
    a.first.process.clock_offset_ms = HOUR_MS
    mark, _ = (await consume(a))[0]
    app, seen = b.application(), []
    consumer = await app.consumer(**FAILOVER)
    app.process.call(lambda: asyncio.create_task(follow(consumer, seen, mark)))
    await asyncio.sleep(2)
    assert not seen
    if then == "a late ack":
        app.process.call(consumer.ack, [mark], cumulative=True)
    elif then == "a rival":
        b.first.process.clock_offset_ms = 2 * HOUR_MS
        await b.application().consumer(**FAILOVER)
        await b.publish([b"m3"])
    if then != "a late ack":
        world.network.heal()
    await asyncio.sleep(20)
    if then == "a policy":
        await b.set_policies(deduplication=True)
    if then != "a rival":
        await b.publish([b"m3"])
    await asyncio.sleep(1)
    assert seen[-3:] == [b"m1", b"m2", b"m3"]


@simulated
async def test_a_client_that_drops_ids_after_a_forced_promotion_gets_them_again(world):
    a, b = await start_pair(world)
    cut(world, a, b)
    a.first.process.clock_offset_ms = HOUR_MS
    await a.publish(numbered(3))
    mark, _ = (await consume(a))[0]
    await b.take_over()
    app, seen = b.application(), []
    consumer = await app.consumer()
    app.process.call(lambda: asyncio.create_task(follow(consumer, seen, mark)))
    await b.publish([b"m3"])
    world.network.heal()
    await asyncio.sleep(20)
    assert seen == [b"m3", *numbered(3)]


@simulated
async def test_consumers_in_two_clusters_at_once_get_nothing_twice_from_a_healing(world):
    regions = a, b = await start_mesh(world)
    await consume(a)
    cut(world, a, b)
    served = []
    for region in regions:
        app = region.application()
        consumer = await app.consumer(replicated=True)
        await region.publish(numbered(2, prefix=region.name))
        await app.ack(consumer, (await app.drain(consumer, quiet_s=1))[:1])
        served.append((app, consumer))
    world.network.heal()
    await asyncio.sleep(20)
    later = [{*payloads(await app.drain(consumer))} for app, consumer in served]
    assert [it & {b"a1", b"b1"} for it in later] == [{b"b1"}, {b"a1"}]


@simulated
async def test_an_id_that_no_cluster_gave_out_leaves_a_subscription_usable(world):
    a, _ = await start_mesh(world)
    await a.publish(numbered(2))
    app, absurd = a.application(), (LATEST - 1) << 63
    consumer = await app.consumer(replicated=True)
    app.process.call(consumer.ack, [absurd], cumulative=True)
    await seek(app, consumer, absurd)
    received = (await app.drain(consumer))[-2:]
    assert payloads(received) == numbered(2)
    await app.ack(consumer, received)
    assert a.served().subscriptions["s"].backlog == 0


@simulated
async def test_a_seek_by_a_foreign_id_passes_nothing_that_is_trimmed_only_here(world):
    a, b = await start_mesh(world, ledger_entries_max=2)
    await a.set_policies(retention=Retention(0, 0))
    await consume(a)
    await pause(a, b)
    await pause(b, a)
    await a.publish(numbered(2, prefix="a"))
    await b.publish(numbered(2, prefix="b"))
    await pause(b, a, False)
    await world.until(lambda: a.served().topic.chain.end == 4)
    await pause(a, b, False)
    await world.until(lambda: b.served().topic.chain.end == 4)
    ids = {payload: position for position, payload in await consume(a)}
    app = b.application()
    consumer = await app.consumer(**SHARED)
    b.first.process.call(b.served().subscriptions["s"].drop_below, 2)  # As a TTL does.
    await world.until(lambda: b.served().topic.chain.start == 2)
    await seek(app, consumer, ids[b"a1"])
    await app.process.run(consumer.close())
    assert payloads(await consume(b)) == [b"a1"]
    assert payloads(await consume(a))[-3:] == [b"a1", b"b0", b"b1"]


@simulated
async def test_a_seek_by_a_foreign_id_is_exact_everywhere_if_only_earlier_entries_are_gone(world):
    a, b = await start_mesh(world, ledger_entries_max=2)
    await a.set_policies(retention=Retention(0, 0))
    await consume(a)
    for region, first in ((b, 0), (a, 2), (b, 4)):
        await region.publish(numbered(2, first))
        await asyncio.sleep(1)
    ids = {payload: position for position, payload in await consume(a)}
    app = b.application()
    consumer = await app.consumer(**SHARED)
    b.first.process.call(b.served().subscriptions["s"].drop_below, 2)
    await world.until(lambda: b.served().topic.chain.start == 2)
    await seek(app, consumer, ids[b"m3"])
    await app.process.run(consumer.close())
    assert payloads(await consume(a)) == numbered(3, first=3)


@simulated
async def test_a_reader_that_moves_within_the_compacted_view_gets_the_rest_of_it(world):
    a, b = await compacted_pair(world)
    app = a.application(b)
    reader = await app.consumer("table", durable=False, compacted=True, queue_messages=2)
    assert len(await app.process.run(reader.receive())) <= 2
    await a.promote(b)
    await asyncio.sleep(5)
    assert payloads(await app.drain(reader))[-5:] == numbered(5, first=2)


async def pair_with_a_tail(world, crossed):
    """b has been promoted without m3 to m5, and has a new producer of the same name."""
    a, b = await start_pair(world)
    await a.set_policies(deduplication=True)
    app = a.application()
    producer = await app.producer(name="orders")
    if crossed:
        await app.send(producer, numbered(3))
    await asyncio.sleep(1)
    await pause(a, b)
    await app.send(producer, numbered(3, first=3))
    app.process.crash()
    await b.take_over()
    app = b.application(a)
    return a, b, app, await app.producer(name="orders")


@pytest.mark.parametrize("crossed", [False, True])
@pytest.mark.parametrize("cause", ["crash", "switch back"])
@simulated
async def test_a_late_tail_hides_nothing_of_a_producer_that_reconnects(world, crossed, cause):
    a, b, app, producer = await pair_with_a_tail(world, crossed)
    next_sequence_id = producer._next_sequence_id
    await pause(a, b, False)
    await world.until(lambda: a.served().policies.standing_by and not a.served().topic.link_backlog)
    await (b.restart(b.first) if cause == "crash" else b.promote(a))
    await asyncio.sleep(20)
    producer._next_sequence_id = next_sequence_id  # The official clients count on as they were.
    await app.send(producer, numbered(4, prefix="new"))
    assert (await b.read_all())[-7:] == numbered(3, first=3) + numbered(4, prefix="new")


@simulated
async def test_a_late_tail_hides_nothing_of_a_producer_with_a_slow_clock(world):
    a, b, app, producer = await pair_with_a_tail(world, crossed=True)
    app.process.clock_offset_ms = -HOUR_MS
    await app.send(producer, [b"new0"])
    await pause(a, b, False)
    await world.until(lambda: a.served().policies.standing_by and not a.served().topic.link_backlog)
    for number, (source, target) in enumerate(((b, a), (a, b)), 1):
        await source.promote(target)
        await asyncio.sleep(1)
        producer._next_sequence_id = 3 + number
        await app.send(producer, [b"new%d" % number])
    assert [it for it in await b.read_all() if b"new" in it] == numbered(3, prefix="new")


@simulated
async def test_an_application_that_retries_after_a_promotion_is_still_deduplicated(world):
    a, b = await start_pair(world)
    await a.set_policies(deduplication=True)
    app = a.application(b)
    producer = await app.producer(name="orders")
    for number, (source, target) in enumerate(((a, b), (b, a))):
        await app.send(producer, [b"m%d" % number])
        await source.promote(target)
        await asyncio.sleep(1)
        producer._next_sequence_id = number
        assert await app.send(producer, [b"again"]) == [NO_POSITION]
    assert await a.read_all() == numbered(2)


@pytest.mark.parametrize("has_sent", [False, True])
@simulated
async def test_an_earlier_life_in_a_mesh_hides_nothing_of_a_producer_that_moves(world, has_sent):
    a, b = await start_mesh(world)
    await a.set_policies(deduplication=True)
    await asyncio.sleep(1)
    earlier = b.application()
    await earlier.send(await earlier.producer(name="orders"), numbered(5))
    earlier.process.crash()
    await asyncio.sleep(1)
    app = a.application()
    producer = await app.producer(name="orders")
    if has_sent:
        await app.send(producer, [b"in a"])
        await asyncio.sleep(1)
    else:
        app.process.clock_offset_ms = HOUR_MS  # It has been idle for so long.
    next_sequence_id, producer.url = producer._next_sequence_id, b.url
    a.first.process.crash()
    await asyncio.sleep(5)
    producer._next_sequence_id = next_sequence_id
    await app.send(producer, [b"in b"])
    assert (await b.read_all())[-1] == b"in b"


@simulated
async def test_an_application_that_retries_after_a_long_outage_in_a_mesh_is_deduplicated(world):
    a, b = await start_mesh(world)
    await a.set_policies(deduplication=True)
    app = a.application()
    producer = await app.producer(name="orders")
    await app.send(producer, numbered(5))
    app.process.clock_offset_ms = HOUR_MS
    await a.restart(a.first)
    producer._next_sequence_id = 3
    await app.send(producer, numbered(4, first=3))
    assert await a.read_all() == await b.read_all() == numbered(7)
