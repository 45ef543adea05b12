import asyncio

import pytest

from geminga.bookie.errors import DifferentBytesError, FencedError, ReadOnlyError
from geminga.errors import InvalidError, UnavailableError
from geminga.wire.bookie_messages import Answer, Tail
from geminga.wire.run import Run
from tests.bookie.adding import add_outcomes
from tests.bookie.rig import one_bookie, run_of, runs_of
from tests.simulation.world import simulated


@pytest.mark.parametrize("restart", ["none", "stop", "power cut"])
@simulated
async def test_runs_read_back_across_segments(world, restart):
    node = await one_bookie(world)
    first, second = runs_of(1, 60, count=5, entry_bytes=3000), runs_of(2, 60)
    for pair in zip(first, second, strict=True):
        await node.add(*pair)
    if restart == "stop":
        await node.stop()
    if restart != "none":
        await node.power_cycle()
    assert len(node.disk.paths("*.seg")) > 2
    await node.expect(first)
    await node.expect(second)
    assert await node.client.tail(1) == Tail(last_confirmed=294, last_entry=299, fenced=False)
    assert await node.answer(1, 300) is await node.answer(3, 0) is Answer.ABSENT


@simulated
async def test_a_read_starts_with_the_run_that_holds_its_entry_and_keeps_to_its_limits(world):
    node = await one_bookie(world)
    await node.add(*runs_of(1, 10, count=10), run_of(1, 150))

    async def firsts(*request):
        return [run.first_entry for run in (await node.client.read(1, *request)).runs]

    assert await firsts(25, 40, 1 << 20) == [20, 30, 40]
    assert await firsts(25, 99, 1) == [20]
    assert await firsts(0, 99, 2500) == [0, 10]
    assert await firsts(95, 200, 1 << 20) == [90]
    assert await node.client.read(1, 100, 200, 1) == (Answer.ABSENT, [], 150)
    with pytest.raises(InvalidError, match="not a range"):
        await firsts(5, 4, 1)


@simulated
async def test_a_read_of_small_runs_among_large_ones_takes_bounded_memory(world):
    node = await one_bookie(world, segment_bytes=64 << 20)
    small = runs_of(1, 600)
    for pair in zip(small, runs_of(2, len(small), entry_bytes=60_000), strict=True):
        await node.add(*pair)
    before_bytes = node.disk.read_bytes
    assert (await node.client.read(1, 0, len(small), 1 << 20)).runs
    assert node.disk.read_bytes - before_bytes < 24 << 20
    await node.expect(small)


@simulated
async def test_writes_for_many_ledgers_share_a_socket_write_and_a_sync(world):
    node = await one_bookie(world)
    await node.add(run_of(0, 0))
    await asyncio.sleep(2)
    writes, syncs = [], node.disk.sync_count
    world.network.link("caller", "b1").tap = writes.append
    await node.add(*(run_of(ledger_id, 0) for ledger_id in range(1, 500)))
    assert (len(writes), node.disk.sync_count - syncs) == (1, 1)


@simulated
async def test_a_lone_write_waits_for_no_timer(world):
    node = await one_bookie(world)
    await node.add(run_of(1, 0))
    began_s = world.now_s
    await node.add(run_of(1, 1))
    assert world.now_s - began_s < 0.01


@simulated
async def test_nothing_is_acknowledged_or_shown_before_its_sync(world):
    node = await one_bookie(world)
    await node.add(run_of(1, 0))
    node.disk.stall()
    waiting = [
        asyncio.ensure_future(node.add(run_of(1, 1))),
        asyncio.ensure_future(node.client.fence(1)),
    ]
    waiting.append(asyncio.ensure_future(node.client.read(1, 5, 5, 1, fence=True)))
    await asyncio.sleep(3)
    assert not any(call.done() for call in waiting)
    assert (await node.holding(1)).held == [(0, 0)]
    node.disk.resume()
    await asyncio.gather(*waiting)


@simulated
async def test_a_fence_covers_earlier_adds_refuses_later_ones_and_lasts(world):
    node = await one_bookie(world)
    await node.add(run_of(1, 0))
    node.disk.delay_s = 0.1
    earlier = asyncio.ensure_future(node.add(run_of(1, 1)))
    await asyncio.sleep(0.01)
    fence = asyncio.ensure_future(node.client.fence(1))
    await asyncio.sleep(0.01)
    assert isinstance(await node.refusal(run_of(1, 2)), FencedError)
    assert await fence == Tail(last_confirmed=0, last_entry=1, fenced=True)
    await earlier
    assert (await node.client.read(7, 0, 0, 1, fence=True)).answer is Answer.ABSENT
    for _ in range(2):
        await node.power_cycle()
        refusals = await add_outcomes(node.client, [run_of(1, 2), run_of(7, 0), run_of(8, 0)])
        assert [type(refusal) for refusal in refusals] == [FencedError, FencedError, type(None)]
    await node.client.add_recovered([run_of(1, 2)])
    await node.expect(runs_of(1, 3))


@pytest.mark.parametrize("where", ["same commit", "active segment", "sealed segment"])
@simulated
async def test_other_bytes_for_a_held_entry_are_refused_and_the_same_are_taken(world, where):
    node = await one_bookie(world)
    held = run_of(1, 0, count=5)
    offered = [run_of(1, 0, count=5, flavour=1), run_of(1, 4, count=3), held]
    if where == "same commit":
        refusals = (await add_outcomes(node.client, [held, *offered]))[1:]
    else:
        await node.add(held)
        if where == "sealed segment":
            await node.stop()
            await node.start()
        refusals = await add_outcomes(node.client, offered)
    assert [type(refusal) for refusal in refusals] == [DifferentBytesError] * 2 + [type(None)]
    with pytest.raises(DifferentBytesError):
        await node.client.add_recovered(offered[:1])
    await node.power_cycle()
    await node.expect([held])


@simulated
async def test_gaps_are_filled_in_any_order(world):
    node = await one_bookie(world)
    runs = runs_of(1, 200, count=2)
    shuffled = world.random.sample(runs, len(runs))
    await node.add(*shuffled[:100])
    await node.stop()
    await node.start()
    await node.add(*shuffled[100:])
    assert (await node.holding(1)).held == [(0, 399)]
    await node.expect(runs)


@simulated
async def test_a_run_that_was_damaged_on_its_way_is_not_stored(world):
    node = await one_bookie(world)
    damaged = Run(run_of(1, 0).data[:-1] + b"?")
    assert "damaged on its way" in str(await node.refusal(damaged))
    assert isinstance(await node.refusal(run_of(-5, 0)), InvalidError)
    assert [holding async for holding in node.client.holdings()] == []


@simulated
async def test_a_failed_sync_is_never_acknowledged_and_stops_all_writes(world):
    node = await one_bookie(world)
    await node.add(run_of(1, 0))
    node.disk.fail_syncs = True
    assert isinstance(await node.refusal(run_of(1, 1)), ReadOnlyError)
    node.disk.fail_syncs = False
    await world.until(lambda: "disk failed" in node.registration.read_only_reason)
    syncs = node.disk.sync_count
    assert isinstance(await node.refusal(run_of(1, 1)), ReadOnlyError)
    for _ in range(2):
        with pytest.raises(UnavailableError, match="disk failed"):
            await node.client.fence(1)
    await node.expect(runs_of(1, 1))
    await node.stop()
    assert node.disk.sync_count == syncs


@simulated
async def test_what_a_failed_sync_left_in_the_cache_is_durable_once_a_restart_shows_it(world):
    node = await one_bookie(world)
    await node.add(run_of(1, 0))
    await asyncio.sleep(2)
    node.disk.fail_syncs = True
    await node.refusal(run_of(1, 1))
    node.disk.fail_syncs = False
    node.process.kill()
    await node.start()
    assert (await node.holding(1)).held == [(0, 1)]
    await node.power_cycle()
    await node.expect(runs_of(1, 2))


@simulated
async def test_an_idle_writer_publishes_its_last_confirmed(world):
    node = await one_bookie(world)
    await node.add(*runs_of(1, 3))
    await node.client.publish_confirmed(1, 2)
    await node.client.publish_confirmed(1, 0)
    assert (await node.holding(1)).last_confirmed == 2


@simulated
async def test_holdings_come_in_pages_and_by_id(world):
    node = await one_bookie(world)
    await node.add(*(run_of(ledger_id, 0, entry_bytes=1) for ledger_id in range(2000)))
    await node.add(run_of(7, 5, count=3))
    listed = [holding async for holding in node.client.holdings()]
    assert [holding.ledger_id for holding in listed] == list(range(2000))
    assert listed[7].held == [(0, 0), (5, 7)]
    asked = await node.client.holdings_of(range(2100, 0, -1))
    assert [holding.held for holding in asked[:101]] == [[]] * 101
    assert asked[101:] == listed[:0:-1]


@simulated
async def test_the_operators_switch_refuses_writers_but_not_recovery(world):
    node = await one_bookie(world)
    await node.process.run(node.bookie.set_read_only(True))
    await world.until(lambda: node.registration.read_only)
    assert isinstance(await node.refusal(run_of(1, 0)), ReadOnlyError)
    await node.client.add_recovered([run_of(1, 0)])
    await node.process.run(node.bookie.set_read_only(False))
    await node.add(run_of(1, 1))


@simulated
async def test_a_retiring_bookie_says_so_and_serves_writers_until_they_leave(world):
    node = await one_bookie(world)
    await node.add(run_of(1, 0))
    retiring = node.process.spawn(node.bookie.retire())
    await world.until(lambda: node.registration.read_only_reason == "stopping")
    await node.add(run_of(1, 1))
    assert not retiring.done()
    await retiring
    await node.stop()
    await world.until(lambda: not node.rig.pool.live, timeout_s=0.5)
    assert list(node.rig.pool.known) == [node.id]


@pytest.mark.parametrize("seed", range(3))
@simulated
async def test_small_commits_seldom_grow_their_file_and_its_zeros_are_no_damage(world, seed):
    node = await one_bookie(world, segment_bytes=2 << 20)
    runs = [run_of(1, 0, entry_bytes=1 << 20), *runs_of(1, 40 + 50 * seed)[1:]]
    sizes = set()
    for run in runs:
        await node.add(run)
        sizes.add(len(node.disk.content(node.disk.paths("*.seg")[0])))
    assert len(sizes) <= 5
    assert max(sizes) <= (2 << 20) + 8192

    node.disk.tear_at_random()
    node.disk.stall()
    node.client.add(run_of(2, 0, entry_bytes=10_000), lambda *_: None)
    await asyncio.sleep(0.1)
    node.process.crash()
    node.disk.resume()
    await node.start()
    await node.expect(runs)
    assert (node.registration.damaged_entries, node.registration.unknown_through_ledger) == (0, -1)
