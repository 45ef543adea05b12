"""TTL, quotas and limits, in the simulator."""

import asyncio

import pytest

from geminga.broker import caretaker
from geminga.catalog.records import Quota, QuotaAction, Retention
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError
from geminga.wire.names import TopicName
from tests.broker.cluster import numbered, start_mesh, start_region
from tests.simulation.world import simulated


async def subscribed(region, **options):
    app = region.application()
    await app.process.run((await app.consumer(**options)).close())


async def backlog(region):
    app = region.application()
    return [payload for _, payload in await app.drain(await app.consumer(), quiet_s=0.5)]


@simulated
async def test_only_what_is_older_than_the_ttl_expires_and_it_is_counted(world):
    region = await start_region(world)
    await region.set_policies(ttl_s=30)
    await subscribed(region)
    await region.publish(numbered(10))
    await asyncio.sleep(20)
    await region.publish([b"young"])
    await asyncio.sleep(15)
    assert await backlog(region) == [b"young"]
    assert region.served().subscriptions["s"].dropped == 10


@simulated
async def test_an_unloaded_backlog_expires_and_its_space_is_freed(world):
    region = await start_region(world, idle_unload_s=10)
    await region.set_policies(ttl_s=100, retention=Retention(0, 0))
    await subscribed(region)
    await region.publish(numbered(10))
    await world.until(lambda: region.owner() is None)
    await world.until(lambda: region.owner() and region.served().topic.chain.start == 10, 400)


@simulated
async def test_a_ttl_waits_for_a_link(world):
    a, b = await start_mesh(world, idle_unload_s=5)
    await a.set_policies(ttl_s=2, retention=Retention(0, 0))
    b.first.process.crash()
    await subscribed(a)
    await a.publish(numbered(100))
    await asyncio.sleep(100)
    await b.start_broker("b-broker1")
    await world.until(lambda: b.owner() and b.served().topic.chain.end == 100)


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"size_quota": Quota(500, QuotaAction.HOLD)}, pb.ProducerBlockedQuotaExceededError),
        ({"age_quota": Quota(2, QuotaAction.EXCEPTION)}, pb.ProducerBlockedQuotaExceededException),
    ],
)
@simulated
async def test_producers_wait_for_a_backlog_over_its_quota_to_be_consumed(world, policy, code):
    region = await start_region(world)
    await region.set_policies(**policy)
    await subscribed(region)
    app = region.application()
    producer = await app.producer()
    await app.send(producer, numbered(50))
    await asyncio.sleep(5)
    waiting = app.send(producer, [b"held"])
    with pytest.raises(RefusalError, match="consume from subscription s") as refusal:
        await region.application().producer()
    assert refusal.value.code == code
    consumer = await app.consumer()
    await app.ack(consumer, await app.drain(consumer, quiet_s=1))
    await waiting
    assert await region.read_all() == [*numbered(50), b"held"]


@simulated
async def test_an_attach_expires_what_is_in_its_clients_way_and_no_more(world, monkeypatch):
    monkeypatch.setattr(caretaker, "ROUND_S", 1000)
    region = await start_region(world)
    for name in "rs":
        await subscribed(region, subscription=name)
    await region.publish(numbered(50))
    await asyncio.sleep(10)
    subscriptions = region.served().subscriptions.values()
    await region.set_policies(ttl_s=5)
    await region.application().producer()
    assert await backlog(region) == []
    assert [each.dropped for each in subscriptions] == [0, 50]
    await region.set_policies(size_quota=Quota(500, QuotaAction.HOLD))
    await region.application().producer()
    assert [each.dropped for each in subscriptions] == [50, 50]


@simulated
async def test_eviction_keeps_the_newest_that_fit(world):
    region = await start_region(world)
    await subscribed(region)
    await region.publish(numbered(100, first=100))
    size_bytes = region.served().topic.chain.bytes_from(0)
    await region.set_policies(size_quota=Quota(size_bytes // 4, QuotaAction.EVICT))
    await asyncio.sleep(2)
    assert await backlog(region) == numbered(25, first=175)


@pytest.mark.parametrize("kind", [pb.Subscribe.Shared, pb.Subscribe.Key_Shared])
@simulated
async def test_a_subscriptions_limit_holds_over_its_consumers_and_follows_the_policy(world, kind):
    region = await start_region(world)
    await region.set_policies(unacked_per_subscription=30)
    app = region.application()
    consumers = [await app.consumer(kind=kind) for _ in range(3)]
    await region.publish(numbered(100))

    async def received():
        return sum([len(await app.drain(consumer, quiet_s=1)) for consumer in consumers])

    assert await received() == 30
    await region.set_policies(unacked_per_subscription=None)
    assert await received() == 70


@simulated
async def test_a_non_persistent_topic_stores_nothing_and_needs_no_acks(world):
    region = await start_region(world, unacked_entries_max=10, ledger_entries_max=30)
    topic = TopicName.parse("non-persistent://public/default/orders")
    await region.publish([b"unheard"], topic)
    app = region.application()
    consumer = await app.consumer(topic=topic, kind=pb.Subscribe.Shared)
    for first in range(0, 100, 20):
        await region.publish(numbered(20, first), topic)
    assert [payload for _, payload in await app.drain(consumer)] == numbered(100)
    assert region.ledgers() == []
    assert len(region.served(topic).topic.chain.spans) <= 1
    await app.process.run(consumer.close())
    assert region.served(topic).subscriptions == {}


@pytest.mark.parametrize(
    ("readers", "cache_bytes", "reads_max"), [(1, 16 << 20, 1.01), (6, 4 << 20, 2 * 6)]
)
@simulated
async def test_reading_ahead_keeps_the_order_and_wastes_little(
    world, readers, cache_bytes, reads_max
):
    region = await start_region(world, cache_bytes=cache_bytes)
    payloads = [payload.ljust(100_000) for payload in numbered(200)]
    for first in range(0, len(payloads), 4):
        await region.publish(payloads[first : first + 4])
    [bookie] = region.storage.bookies.values()

    async def read(number):
        await asyncio.sleep(number * 0.02)
        app = region.application()
        received = await app.drain(await app.consumer(f"s{number}"))
        assert [payload for _, payload in received] == payloads

    await asyncio.gather(*map(read, range(readers)))
    times_read = bookie.counters.read_bytes / sum(map(len, payloads))
    assert 1 <= times_read < reads_max
