"""`geo verify`, in the simulator."""

import asyncio
import re

import pytest

from geminga.catalog.records import Retention
from geminga.catalog.topologies import set_aggregate, set_links
from geminga.errors import GemingaError
from geminga.geo import comparison, copies, digests, tour
from geminga.geo import verify as verifying
from geminga.geo.inbound import InboundLink
from geminga.geo.peers import pack, unpack
from geminga.wire.entry import CHECKED_START, with_checksum
from geminga.wire.names import TopicName
from tests.broker.cluster import TOPIC, numbered, start_mesh, start_pair
from tests.geo.copies import pause, rebuild, shape, until_sent, verify
from tests.simulation.world import simulated


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """So that a hundred entries take several steps, and ranges lie across their ends."""
    monkeypatch.setattr(digests, "STEP_ENTRIES", 25)
    monkeypatch.setattr(digests, "SLICE_ENTRIES", 7)
    monkeypatch.setattr(verifying, "RANGE_BITS", 4)
    monkeypatch.setattr(copies, "PAGE_TOPICS", 3)


@simulated
async def test_a_mesh_agrees_under_load_and_what_stays_behind_is_no_difference(world):
    a, b, c = regions = await start_mesh(world, "abc", brokers=2, ledger_entries_max=30)
    await a.publish([b"for b"] * 3, replicate_to=["b"])
    await b.publish([b"local"] * 2, replicate_to=["__local__"])
    apps = [region.application() for region in regions]
    sent = asyncio.gather(*[it.send_steadily(await it.producer(), numbered(60)) for it in apps])
    while not sent.done():
        outcome = await verify(b)
        assert outcome.ok, outcome
        await asyncio.sleep(0.1)
    await until_sent(*regions)
    assert (await verify(c)).lines == [
        "a and b: 123 the same, 2 not addressed to a",
        "a and c: 120 the same, 3 not addressed to c",
        "b and c: 120 the same, 2 not addressed to c",
    ]


@simulated
async def test_a_changed_entry_and_a_hole_are_named_and_no_payload_travels(world, monkeypatch):
    def store(link, sends, start, stop):
        entries = [it.replace(b"m17.", b"m71.") for it in sends.entries[start:stop]]
        kept = [it for it in entries if not re.search(rb"m(4\d|5[01])\.", it)]
        link.topic.appender.append([with_checksum(it[CHECKED_START:]) for it in kept], int)
        link.receipt(sends, start, stop)

    monkeypatch.setattr(InboundLink, "store", store)
    a, b = await start_pair(world)
    await a.publish([b"%s.%s" % (it, b"secret" * 100) for it in numbered(100)])
    await until_sent(a)
    crossed = []
    for one, other in ((a, b), (b, a)):
        world.network.link(one.first.process, other.first.process).tap = crossed.append
    outcome, ledger = await verify(a), a.served().topic.chain.spans[0].ledger_id
    origin = f"{TOPIC}: origin a ({a.served().topic.instance:016x}), positions {ledger}:"
    assert outcome.lines == [
        f"{origin}17 to {ledger}:17: 1 different in a and b",
        f"{origin}40 to {ledger}:51: 12 missing in b, held by a",
        "a and b: 87 the same, 1 different, 12 missing in b",
    ]
    assert not outcome.ok
    assert b"secret" not in b"".join(crossed)
    assert sum(map(len, crossed)) < 6000


@simulated
async def test_what_a_link_has_yet_to_send_is_told_from_what_its_target_lost(world):
    a, b = await start_pair(world)
    await a.publish(numbered(21))
    await until_sent(a)
    await pause(a, b)
    await a.publish(numbered(30, 21))
    outcome = await verify(b)
    assert (outcome.ok, outcome.lines) == (True, ["a and b: 21 the same, 30 on the way to b"])
    b = await rebuild(b, a)
    outcome = await verify(b)
    assert (outcome.ok, outcome.lines[-1]) == (
        False,
        "a and b: 21 missing in b, 30 on the way to b",
    )


@pytest.mark.parametrize("trimming", "ah")
@simulated
async def test_what_one_side_has_trimmed_is_no_difference(world, trimming):
    regions = a, hub = await start_mesh(world, "ah", linked=False, ledger_entries_max=10)
    await shape(regions, set_aggregate, "a", "h")

    def have_rolled():
        return all(it.served().topic.appender.ledger_entries < 10 for it in regions)

    for first in range(0, 45, 5):
        await a.publish(numbered(5, first))
        await until_sent(a)
        # Writing goes on during a rollover, so only this makes every ledger ten entries long.
        await world.until(have_rolled)
    region = a if trimming == "a" else hub
    await region.set_policies(retention=Retention(0, 0))
    await world.until(lambda: region.served().topic.chain.start == 40)
    outcome = await verify(hub)
    assert (outcome.ok, outcome.lines) == (True, [f"a and h: 5 the same, 40 trimmed in {trimming}"])


@simulated
async def test_entries_that_are_trimmed_while_it_runs_are_no_difference(world, monkeypatch):
    regions = a, hub = await start_mesh(world, "ah", linked=False, ledger_entries_max=10)
    await shape(regions, set_aggregate, "a", "h")
    for first in range(0, 95, 5):
        await a.publish(numbered(5, first))
    await until_sent(a)
    step = comparison.Side._step

    async def slow_step(side):
        await step(side)
        await asyncio.sleep(10)

    monkeypatch.setattr(comparison.Side, "_step", slow_step)
    running = asyncio.ensure_future(verify(a))
    await asyncio.sleep(15)
    await hub.set_policies(retention=Retention(0, 0))
    outcome = await running
    assert outcome.ok, outcome
    same, trimmed = re.fullmatch(
        r"a and h: (\d+) the same, (\d+) trimmed in h", *outcome.lines
    ).groups()
    assert int(same) > 5
    assert int(same) + int(trimmed) == 95


@simulated
async def test_each_source_of_a_hub_is_compared_with_it_and_sees_nothing_of_the_others(world):
    regions = a, b, hub = await start_mesh(world, "abh", linked=False)
    await shape(regions, set_aggregate, "ab", "h")
    for count, region in enumerate(regions, 3):
        await region.publish(numbered(count))
    await until_sent(*regions)
    assert (await verify(hub)).lines == ["a and h: 3 the same", "b and h: 4 the same"]
    assert (await verify(a)).lines == [
        "a and h: 3 the same",
        "b and h: to compare these, run this in one of them",
    ]
    origin = b.served().topic.instance
    scan = digests.Scan(hub.served().topic.instance, origin, "b", 1 << 60, 0, 12, 0)
    asking = a.first.geo.peers.call("h", "digests", pack(scan), topic=TOPIC)
    assert unpack(await a.first.process.run(asking), digests.Scanned).ranges == []


@simulated
async def test_what_is_two_hops_away_is_not_addressed_and_an_outsider_is_refused(world):
    a, b, c, outsider = await start_mesh(world, "abcd", linked=False)
    await shape([a, b, c], set_links, [("a", "b"), ("b", "c")])
    await a.publish(numbered(5))
    await b.publish(numbered(2))
    await until_sent(a, b)
    outcome = await verify(b)
    assert outcome.lines == ["a and b: 5 the same", "b and c: 2 the same, 5 not addressed to c"]
    assert outcome.ok
    assert "has no link to or from d" in (await verify(outsider)).verdict
    with pytest.raises(GemingaError, match="d is not among the clusters"):
        await outsider.first.process.run(
            outsider.first.geo.peers.call("b", "copy", b"", topic=TOPIC)
        )


@simulated
async def test_many_unloaded_topics_are_each_compared_once_and_few_stay_open(world, monkeypatch):
    monkeypatch.setattr(copies, "KEPT_OPEN_MAX", 8)
    monkeypatch.setattr(tour, "TOPICS_AT_ONCE", 2)
    a, b = await start_mesh(world)
    topics = [TopicName.parse(f"t{number}") for number in range(20)]
    for number, topic in enumerate(topics):
        await (a, b)[number % 2].publish([b"x"], topic, replicate_to=["a"])
    await until_sent(a, b)
    for region in (a, b):
        for topic in topics:
            await region.first.process.run(region.first.broker.topics.unload(topic))
    outcome = await verify(a)
    assert outcome.lines == ["a and b: 10 the same, 10 not addressed to b"]
    assert outcome.verdict.endswith("Topics compared: 20")
    assert len(a.first.broker.topics.open) == 8


@simulated
async def test_it_goes_on_when_an_owner_dies_and_fails_when_a_cluster_is_gone(world):
    a, b, c = await start_mesh(world, "abc", brokers=2)
    await a.publish(numbered(200))
    await until_sent(a)
    owner = b.owner()
    world.network.link(owner.process, a.first.process).delay_s = 0.1
    world.later(0.6, owner.process.crash)
    outcome = await verify(a)
    assert not owner.process.alive
    assert outcome.progress
    assert (outcome.ok, outcome.lines[0]) == (True, "a and b: 200 the same")
    for node in c.brokers.values():
        node.process.crash()
    outcome = await verify(a)
    assert (outcome.ok, outcome.lines[0]) == (False, "a and b: 200 the same")
    assert outcome.lines[1].startswith("a and c: not compared in full: cannot reach c-broker")
