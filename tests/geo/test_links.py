"""Links between clusters, in the simulator."""

import asyncio

import pytest

from geminga.admin.geo_status import geo_status
from geminga.catalog.clusters import control_links
from geminga.catalog.records import Retention
from geminga.ledger.backup import take_backup
from geminga.wire.commands import RefusalError
from geminga.wire.names import TopicName
from tests.broker.cluster import TOPIC, numbered, start_mesh
from tests.geo.copies import pause, until_sent
from tests.ledger.restoring import lose_store, restore
from tests.simulation.world import simulated


async def link_stats(region, target):
    return await region.owner().process.run(region.served().links[target].stats())


def from_sender(payloads, prefix):
    return [payload for payload in payloads if payload.startswith(prefix.encode())]


@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_each_message_arrives_once_and_in_order_through_cuts_and_crashes(world, seed):
    regions = await start_mesh(world, "abc", ledger_entries_max=50)
    await regions[0].set_policies(deduplication=bool(seed % 2))
    sending = []
    for region in regions:
        for prefix in (f"{region.name}1-", f"{region.name}2-"):
            app = region.application()
            payloads = numbered(100, prefix=prefix)
            sending.append(app.send_steadily(await app.producer(), payloads, 0.03))
    sent = asyncio.gather(*sending)
    while not sent.done():
        await asyncio.sleep(world.random.uniform(0.1, 0.6))
        one, other = world.random.sample(regions, 2)
        if world.random.random() < 0.3:
            await one.restart(one.first)
        else:
            world.network.reset(one.first.process, other.first.process)
    for region in regions:
        found = await region.read_all()
        assert len(found) == 600
        for prefix in ("a1-", "a2-", "b1-", "b2-", "c1-", "c2-"):
            assert from_sender(found, prefix) == numbered(100, prefix=prefix)


@simulated
async def test_a_message_damaged_on_the_link_is_sent_again_before_its_successors(world):
    a, b = await start_mesh(world)
    await a.publish([b"first"])
    await world.until(lambda: b.owner() and b.served().topic.chain.end == 1)
    connection = a.served().links["b"].connection
    write = connection.write

    def damage_once(frames):
        if b"m3" in frames:
            connection.write = write
        write(frames.replace(b"m3", b"XX", 1))

    connection.write = damage_once
    await a.publish(numbered(100))
    assert await b.read_all() == [b"first", *numbered(100)]


@simulated
async def test_lost_receipts_and_a_crash_of_the_target_double_nothing(world):
    a, b = await start_mesh(world)
    await a.publish([b"first"])
    await world.until(lambda: b.owner() and not a.served().topic.link_backlog)
    back = world.network.link(b.first.process, a.first.process)
    back.hold()
    await a.publish(numbered(100))
    await world.until(lambda: b.served().topic.chain.end == 101)
    await b.restart(b.first)
    back.release()
    assert await b.read_all() == [b"first", *numbered(100)]
    assert a.served().topic.link_backlog == 0


@simulated
async def test_a_backlog_outlasts_retention_idleness_and_a_restart_and_says_why_it_waits(world):
    a, b = await start_mesh(world, ledger_entries_max=10, idle_unload_s=2)
    b.first.process.crash()
    await a.set_policies(retention=Retention(0, 0))
    for first in range(0, 100, 20):
        await a.publish(numbered(20, first))
    await asyncio.sleep(60)
    await a.restart(a.first)
    await asyncio.sleep(10)
    stats = await link_stats(a, "b")
    assert (stats["replicationBacklog"], stats["connected"]) == (100, False)
    assert "cannot reach b-broker1:6650" in stats["stallReason"]
    await a.set_policies(retention=Retention(-1, -1))
    await b.start_broker("b-broker1")
    assert await b.read_all() == numbered(100)


@simulated
async def test_a_new_link_sends_what_an_unloaded_topic_already_holds(world):
    a, b = await start_mesh(world, linked=False, idle_unload_s=2)
    await a.publish(numbered(100))
    await world.until(lambda: not a.owner())
    await a.set_clusters("a", "b")
    await world.until(lambda: b.owner() and b.served().topic.chain.end == 100)
    await a.publish(numbered(100, first=100))
    assert await b.read_all() == numbered(200)


@simulated
async def test_a_removed_cluster_keeps_its_topics_read_only(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await world.until(lambda: not a.served().topic.link_backlog)
    await a.set_clusters("a")
    await b.until_clusters("a")
    with pytest.raises(RefusalError, match="read-only"):
        await b.publish([b"x"])
    with pytest.raises(RefusalError, match="set-clusters"):
        await b.publish([b"x"], TopicName.parse("new"))
    assert await b.read_all() == numbered(10)


@simulated
async def test_a_cluster_list_narrows_the_links_and_adds_to_no_other_backlog(world):
    a, b, c = await start_mesh(world, "abc")
    c.first.process.crash()
    await a.publish([b"for b"], replicate_to=["b", "nowhere"])
    await a.publish([b"local"], replicate_to=["__local__"])
    await a.publish([b"for all"])
    await a.publish([b"for b again"], replicate_to=["b"])
    assert (await link_stats(a, "c"))["replicationBacklog"] == 1
    await c.start_broker("c-broker1")
    assert await b.read_all() == [b"for b", b"for all", b"for b again"]
    assert await c.read_all() == [b"for all"]
    assert len(await a.read_all()) == 4


@simulated
async def test_a_source_that_is_made_again_is_not_taken_for_duplicates(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await world.until(lambda: not a.served().topic.link_backlog)
    await a.first.process.run(a.first.broker.topics.delete(TOPIC))
    await a.publish(numbered(3, prefix="new"))
    assert await b.read_all() == numbered(10) + numbered(3, prefix="new")


@simulated
async def test_a_target_that_is_made_again_is_refilled(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(10))
    await world.until(lambda: not a.served().topic.link_backlog)
    await b.first.process.run(b.first.broker.topics.delete(TOPIC))
    await a.publish(numbered(1, first=10))
    assert await b.read_all() == numbered(11)


@simulated
async def test_a_new_owner_takes_the_link_from_a_frozen_one(world):
    a, b = await start_mesh(world, brokers=2)
    await a.publish(numbered(10))
    await world.until(lambda: not a.served().topic.link_backlog)
    old = a.owner()
    old.process.freeze()
    await a.publish(numbered(10, first=10))
    await world.until(lambda: b.served().topic.chain.end == 20, timeout_s=1)
    old.process.thaw()
    assert await b.read_all() == numbered(20)


@simulated
async def test_many_stalled_links_retry_at_a_bounded_rate_and_all_come_back(world):
    a, b = await start_mesh(world)
    await pause(a, b)
    topics = [TopicName.parse(f"t{number}") for number in range(300)]
    await asyncio.gather(*(a.publish([b"m"], topic) for topic in topics))
    links = [a.served(topic).links["b"] for topic in topics]
    await asyncio.sleep(5)
    before = [link.trouble for link in links]
    await asyncio.sleep(1)
    assert 0 < sum(link.trouble is not it for link, it in zip(links, before, strict=True)) <= 160
    await pause(a, b, False)
    await world.until(lambda: not any(link.backlog for link in links), timeout_s=3)
    assert len(b.first.broker.topics.open) == len(topics)


@simulated
async def test_all_topics_share_one_connection_and_its_limit(world):
    a, b = await start_mesh(world)
    await a.first.process.run(control_links(a.first.catalog, "b", limit_bytes_per_s=20_000))
    topics, started_s = [TopicName.parse(f"t{number}") for number in range(10)], world.now_s
    await asyncio.gather(*(a.publish([bytes(1000)] * 20, topic) for topic in topics))
    links = [a.served(topic).links["b"] for topic in topics]
    await world.until(lambda: not any(link.backlog for link in links))
    assert 10 < world.now_s - started_s < 12  # Virtual seconds, for 200 kB and its framing.
    assert len({link.connection for link in links}) == 1
    assert len(b.first.broker.topics.open) == len(topics)


@simulated
async def test_status_tells_how_far_behind_a_link_is_how_fast_it_goes_and_when_it_is_done(world):
    async def status():
        node = a.first
        [link] = (await node.process.run(geo_status(node.broker, node.geo.config_sync))).links
        return link

    a, b = await start_mesh(world)
    await a.first.process.run(control_links(a.first.catalog, "b", limit_bytes_per_s=20_000))
    published_s = world.now_s
    await a.publish([bytes(1000)] * 400)
    await asyncio.sleep(8)
    link, asked_s = await status(), world.now_s
    assert link.seconds_behind == int(asked_s - published_s)
    assert link.backlog == pytest.approx(400 - b.served().topic.chain.end, abs=1)
    assert link.bytes_per_s == pytest.approx(20_000, rel=0.05)
    assert link.entries_per_s == pytest.approx((400 - link.backlog) / link.seconds_behind, rel=0.05)
    await until_sent(a)
    assert link.catch_up_s == pytest.approx(world.now_s - asked_s, rel=0.1)
    await asyncio.sleep(20)
    link = await status()
    assert (link.backlog, link.seconds_behind, link.entries_per_s, link.catch_up_s) == (0, 0, 0, 0)


@simulated
async def test_a_backlog_fills_a_long_thin_link_and_other_topics_fresh_messages_pass_it(world):
    a, b = await start_mesh(world)
    there = world.network.link(a.first.process, b.first.process)
    there.bytes_per_s = 1e6
    there.delay_s = world.network.link(b.first.process, a.first.process).delay_s = 0.1
    busy, app = TopicName.parse("busy"), a.application()
    producer = await app.producer()
    await app.send(producer, [b"first"])
    await a.publish([bytes(20_000)] * 600, busy)
    await asyncio.sleep(5)
    fresh, started_s, sent_bytes = b.served().topic.chain, world.now_s, there.sent_bytes
    for count in range(2, 12):
        await app.send(producer, [b"fresh"])
        await world.until(lambda count=count: fresh.end == count, timeout_s=2 * there.delay_s)
    assert there.sent_bytes - sent_bytes > 0.9 * there.bytes_per_s * (world.now_s - started_s)
    assert a.served(busy).links["b"].backlog > 100


@simulated
async def test_a_link_goes_on_after_a_restore_that_lacks_ledgers_which_it_had_sent(world):
    a, b = await start_mesh(world)
    await a.publish(numbered(3))
    backup = await take_backup(a.storage.store, 0)
    await a.restart(a.first)
    await a.publish(numbered(3, first=3))
    await asyncio.sleep(5)
    a.first.process.crash()
    await lose_store(world)
    await restore(world, backup)
    await a.start_broker("a-broker1")
    await a.publish(numbered(3, first=6))
    assert await b.read_all() == numbered(9)
