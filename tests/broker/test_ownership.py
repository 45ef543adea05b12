"""Several brokers in one cluster, in the simulator."""

import asyncio
from collections import Counter
from unittest.mock import patch

import pytest

from geminga.errors import NotFoundError
from geminga.wire.names import TopicName
from tests.broker.cluster import numbered, start_region
from tests.simulation.world import simulated

TOPICS = [TopicName.parse(f"t{number}") for number in range(12)]


async def attach_to_all(region):
    app = region.application()
    return await asyncio.gather(*(app.producer(topic) for topic in TOPICS))


def spread(region):
    return sorted(Counter(node.name for node in map(region.owner, TOPICS) if node).values())


@simulated
async def test_topics_are_spread_over_the_brokers(world):
    region = await start_region(world, brokers=3)
    await attach_to_all(region)
    assert spread(region) == [4, 4, 4]


@simulated
async def test_all_who_ask_for_a_topic_at_once_share_one_attempt_to_open_it(world):
    node = (await start_region(world)).first
    topics, ownership = node.broker.topics, node.broker.ownership

    async def ask(flags):
        asked = (topics.get(TOPICS[0], create=create) for create in flags)
        return await asyncio.gather(*asked, return_exceptions=True)

    with patch.object(ownership, "acquire", wraps=ownership.acquire) as acquire:
        *refused, served = await node.process.run(ask([*50 * [False], True]))
    assert {*map(type, refused)} == {NotFoundError}
    assert (served.name, acquire.call_count) == (TOPICS[0], 2)


@simulated
async def test_a_broker_that_joins_is_given_its_share(world):
    region = await start_region(world)
    await attach_to_all(region)
    await region.start_broker("a-broker2")
    await world.until(lambda: spread(region) in ([6, 6], [5, 7]))


@simulated
async def test_a_drained_broker_has_no_topics_until_its_time_is_up(world):
    region = await start_region(world, brokers=2)
    await attach_to_all(region)
    ownership = region.first.broker.ownership
    await region.first.process.run(ownership.drain("a-broker2:6650", 100))
    await world.until(lambda: spread(region) == [12], timeout_s=5)
    await asyncio.sleep(90)
    assert not region.brokers["a-broker2"].broker.topics.open
    await world.until(lambda: spread(region) in ([6, 6], [5, 7]))


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_a_graceful_stop_hands_over_without_doubling_anything(world, seed):
    region = await start_region(world, brokers=2, bookies=3)
    app = region.application()
    sending = asyncio.ensure_future(app.send_steadily(await app.producer(), numbered(300), 0.002))
    await asyncio.sleep(0.2)
    old = region.owner()
    await old.process.run(old.broker.hand_over())
    await old.process.run(old.broker.close())
    old.process.kill()
    await sending
    assert await region.read_all() == numbered(300)
    assert not world.warnings("recover")


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_a_frozen_owner_gives_no_receipt_after_its_topic_was_taken(world, seed):
    region = await start_region(world, brokers=2, bookies=3, ledger_entries_max=3)
    app = region.application()
    producer = await app.producer()
    await app.send(producer, numbered(3))
    await world.until(lambda: region.served().topic.chain.spans[0].closed_ms)
    old = region.owner()
    old.process.freeze()
    stale = app.send(producer, [b"stale"])
    await region.publish([b"new"])
    world.network.isolate(next(n for n in region.brokers.values() if n is not old).process)
    old.process.store.faults.stall()
    old.process.thaw()
    await asyncio.sleep(2)
    assert not stale.done()
    world.heal()
    await stale
    assert await region.read_all() == [*numbered(3), b"new", b"stale"]


@simulated
async def test_a_dead_consumer_is_evicted_for_its_successor(world):
    region = await start_region(world)
    await region.publish(numbered(3))
    dead = region.application()
    await dead.consumer()
    dead.process.crash(silent=True)
    app = region.application()
    assert len(await app.drain(await app.consumer())) == 3
