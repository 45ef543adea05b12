"""Replicated subscriptions in a mesh, in the simulator."""

import asyncio

import pytest

from geminga.catalog.records import Quota, QuotaAction, Retention
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.ids import split_id
from tests.broker.cluster import TOPIC, numbered, start_mesh
from tests.geo.copies import pause
from tests.simulation.world import simulated

SHARED = {"kind": pb.Subscribe.Shared, "replicated": True}


def payloads(received):
    return [payload for _, payload in received]


async def consume(region, ack=lambda _: False, **options):
    """Attaches, acks some of what comes, and leaves. Returns all that came."""
    app = region.application()
    consumer = await app.consumer(**SHARED | options)
    received = await app.drain(consumer, quiet_s=2)
    if chosen := [each for each in received if ack(each[1])]:
        await app.ack(consumer, chosen)
    await app.process.run(consumer.close())
    await asyncio.sleep(1)
    return received


def cut(world, one, *others):
    world.network.partition([one.first.process], [other.first.process for other in others])


@simulated
async def test_a_hole_and_the_tail_are_all_that_the_other_cluster_delivers(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(20))
    unacked = [b"m5", *numbered(5, first=15)]
    await consume(a, lambda payload: payload not in unacked)
    a.first.process.crash()
    assert payloads(await consume(b)) == unacked


@simulated
async def test_acks_travel_while_a_third_cluster_is_down_and_reach_it_later(world):
    a, b, c = await start_mesh(world, "abc")
    c.first.process.crash()
    await a.publish(numbered(100))
    assert len(await consume(a, lambda _: True)) == 100
    assert await consume(b) == []
    await c.start_broker("c-broker1")
    assert await c.read_all() == numbered(100)
    assert await consume(c) == []


@simulated
async def test_an_idle_replicated_subscription_keeps_its_backlog_and_writes_nothing(world):
    regions = a, _ = await start_mesh(world)
    await a.publish(numbered(10))
    await consume(a)

    def written():
        topics = [region.served().topic for region in regions]
        return [(topic.chain.end, topic.state.appender.ledger_entries) for topic in topics]

    before = written()
    await asyncio.sleep(120)
    assert written() == before
    assert [region.served().subscriptions["s"].backlog for region in regions] == [10, 10]


@pytest.mark.parametrize("seed", range(8))
@simulated
async def test_what_is_left_is_the_same_everywhere_whoever_acked_it(world, seed):
    regions = await start_mesh(world, "abc", ledger_entries_max=20)
    await consume(regions[0])
    audiences, acked = {}, set()
    for round_ in range(8):
        for region in world.random.sample(regions, 3):
            narrowed = world.random.choice([(), (), ("a",), ("b", "c")])
            sent = numbered(world.random.randrange(1, 15), prefix=f"{region.name}{round_}-")
            audiences |= dict.fromkeys(sent, (region.name, *(narrowed or "abc")))
            await region.publish(sent, replicate_to=narrowed)
        one, other = world.random.sample(regions, 2)
        if world.random.random() < 0.5:
            cut(world, one, other)
        chosen = {payload for payload in audiences if world.random.random() < 0.5}
        acked |= chosen & {*payloads(await consume(one, chosen.__contains__))}
        if world.random.random() < 0.5:
            await (victim := world.random.choice(regions)).restart(victim.first)
        if world.random.random() < 0.6:
            world.network.heal()
    world.network.heal()
    await asyncio.sleep(60)
    for region in regions:
        left = [it for it, names in audiences.items() if region.name in names and it not in acked]
        assert sorted(payloads(await consume(region))) == sorted(left)


@simulated
async def test_an_ack_waits_for_a_message_that_has_yet_to_arrive(world):
    a, b, c = await start_mesh(world, "abc")
    await consume(a)
    cut(world, c, b)
    await c.publish(numbered(10))
    await consume(a, lambda payload: payload != b"m7")
    await b.restart(b.first)
    cut(world, c, b)
    app = b.application()
    consumer = await app.consumer(**SHARED)
    cut(world, a, b)
    world.network.link(c.first.process, b.first.process).release()
    world.network.link(b.first.process, c.first.process).release()
    assert payloads(await app.drain(consumer)) == [b"m7"]


@simulated
async def test_ids_from_another_cluster_ack_nothing_but_their_own_messages(world):
    a, b = await start_mesh(world)
    await consume(a)
    await b.publish(numbered(5, prefix="b"))
    await a.publish(numbered(5, prefix="a"))
    await asyncio.sleep(1)
    from_a = await consume(a)
    a.first.process.crash()
    for name, options in (("s", SHARED), ("plain", {"kind": pb.Subscribe.Shared})):
        app = b.application()
        consumer = await app.consumer(name, **options)
        await app.ack(consumer, [each for each in from_a if each[1] in (b"a1", b"b1", b"b2")])
        await app.process.run(consumer.close())
    everything = numbered(5, prefix="b") + numbered(5, prefix="a")
    assert payloads(await consume(b)) == [each for each in everything if each != b"a1"]
    assert payloads(await consume(b, subscription="plain", replicated=False)) == everything


@simulated
async def test_ids_stay_the_same_while_a_subscription_stays_in_one_cluster(world):
    a, _ = await start_mesh(world)
    receipts = await a.publish(numbered(3))
    for _ in range(2):
        assert [position for position, _ in await consume(a)] == receipts


@simulated
async def test_ids_never_fall_when_a_topic_is_linked_and_unlinked(world):
    a, _ = await start_mesh(world, linked=False)
    app = a.application()
    consumer, received = await app.consumer(), []
    for clusters in ("a", "ab", "a"):
        await a.set_clusters(*clusters)
        await a.publish([clusters.encode()])
        received += await app.drain(consumer, quiet_s=2)
    ids = [position for position, _ in received]
    assert (ids, split_id(ids[0])[0]) == (sorted(ids), 0)
    await app.ack(consumer, received)
    assert a.served().subscriptions["s"].backlog == 0


@pytest.mark.parametrize("how", ["seek", "subscribe again"])
@simulated
async def test_old_acks_do_not_come_back(world, how):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await consume(a, lambda payload: payload < b"m5")
    cut(world, a, b)
    await consume(b, lambda _: True)
    served = a.served()
    if how == "seek":
        a.first.process.call(lambda: served.subscriptions["s"].seek(0))
    else:
        a.first.process.call(lambda: served.remove_subscription(served.subscriptions["s"]))
        await consume(a)
    world.network.heal()
    await asyncio.sleep(60)
    for region in (a, b):
        assert payloads(await consume(region)) == numbered(10)


@simulated
async def test_an_unsubscribe_travels_and_stays(world):
    regions = a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await consume(a)
    served = a.served()
    a.first.process.call(lambda: served.remove_subscription(served.subscriptions["s"]))
    await asyncio.sleep(1)
    await b.restart(b.first)
    await b.publish([b"more"])
    await asyncio.sleep(10)
    assert [list(region.served().subscriptions) for region in regions] == [[], []]


@simulated
async def test_copies_made_apart_skip_nothing_for_each_other(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await asyncio.sleep(1)
    cut(world, a, b)
    await consume(a)
    await b.publish([b"before"])
    await consume(b, start=pb.Subscribe.Latest)
    await b.publish([b"after"])
    await consume(b, lambda _: True)
    world.network.heal()
    await asyncio.sleep(60)
    assert payloads(await consume(a)) == [*numbered(10), b"before"]


@simulated
async def test_a_subscription_made_at_the_end_starts_there_in_every_cluster(world):
    a, b = await start_mesh(world, ledger_entries_max=500)
    for region in (a, b, a):
        await region.publish(numbered(1500))
    await asyncio.sleep(1)
    await consume(a, start=pb.Subscribe.Latest)
    await a.publish([b"new"])
    await asyncio.sleep(1)
    a.first.process.crash()
    assert payloads(await consume(b, start=pb.Subscribe.Latest)) == [b"new"]


@simulated
async def test_what_a_policy_drops_here_is_not_acked_there(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await consume(a)
    subscription = a.served().subscriptions["s"]
    assert a.first.process.call(lambda: subscription.drop_below(6)) == 6
    await consume(a, lambda payload: payload != b"m9")
    assert payloads(await consume(b)) == [*numbered(6), b"m9"]


@simulated
async def test_a_quota_stalls_a_link_with_its_reason_until_the_backlog_is_consumed(world):
    a, b = await start_mesh(world)
    await a.set_policies(retention=Retention(-1, -1), size_quota=Quota(1000, QuotaAction.HOLD))
    await consume(b, subscription="local", replicated=False)
    await a.publish(numbered(100))
    await asyncio.sleep(3)
    await a.publish(numbered(100, first=100))
    await asyncio.sleep(5)
    stats = await a.first.process.run(a.served().links["b"].stats())
    assert "over its backlog quota" in stats["stallReason"]
    for expected in (numbered(100), numbered(100, first=100)):
        got = await consume(b, lambda _: True, subscription="local", replicated=False)
        assert payloads(got) == expected
        await asyncio.sleep(3)


@simulated
async def test_acks_that_were_not_sent_before_an_unload_are_sent_unasked(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await consume(a)
    cut(world, a, b)
    await consume(a, lambda _: True)
    await a.first.process.run(a.first.broker.topics.unload(TOPIC))
    world.network.heal()
    await world.until(lambda: b.served().subscriptions["s"].backlog == 0)


@simulated
async def test_a_consumed_log_is_trimmed_in_every_cluster(world):
    regions = a, _ = await start_mesh(world, ledger_entries_max=10)
    await a.set_policies(retention=Retention(0, 0))
    await consume(a)
    for first in range(0, 50, 10):
        await a.publish(numbered(10, first))
    await consume(a, lambda _: True)
    await world.until(lambda: all(it.served().topic.chain.start == 50 for it in regions))


@simulated
async def test_a_seek_elsewhere_passes_nothing_that_only_this_cluster_holds(world):
    a, b = await start_mesh(world)
    await consume(a)
    await b.publish([b"only in b"], replicate_to=["__local__"])
    await b.publish(numbered(10))
    await asyncio.sleep(1)
    a.first.process.call(lambda: a.served().subscriptions["s"].seek(8))
    await asyncio.sleep(1)
    assert payloads(await consume(b)) == [b"only in b", b"m8", b"m9"]


@simulated
async def test_an_expiry_that_comes_with_word_of_a_subscription_is_not_taken_for_its_start(world):
    a, b = await start_mesh(world)
    await b.publish([b"only in b"], replicate_to=["__local__"])
    await b.publish(numbered(10))
    await asyncio.sleep(1)
    await pause(a, b)
    await consume(a)
    a.first.process.call(lambda: a.served().subscriptions["s"].drop_below(8))
    await asyncio.sleep(1)
    await pause(a, b, False)
    await world.until(lambda: "s" in b.served().subscriptions)
    assert payloads(await consume(b)) == [b"only in b", b"m8", b"m9"]


@simulated
async def test_a_consumer_attaches_although_the_link_goes_while_the_peer_is_being_asked(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(3))
    await consume(b)
    served, way_back = a.served(), world.network.link(b.first.process, a.first.process)
    way_back.delay_s = 0.4
    consuming = asyncio.ensure_future(consume(a))
    await asyncio.sleep(0.1)
    await a.set_clusters("a")
    await world.until(lambda: served.sharing is None)
    assert payloads(await consuming) == numbered(3)
