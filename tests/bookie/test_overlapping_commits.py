"""A commit that is made ready while the one before it is still being written."""

import asyncio

import pytest

from geminga.bookie.errors import DifferentBytesError, DiskFullError, FencedError, ReadOnlyError
from geminga.bookie.space import RESERVE
from geminga.bookie.storage import COMMIT_BYTES_ENOUGH
from geminga.wire.bookie_messages import Answer
from tests.bookie.rig import one_bookie, run_of
from tests.simulation.world import simulated


def large(ledger_id, entry, flavour=0):
    return run_of(ledger_id, entry, entry_bytes=COMMIT_BYTES_ENOUGH, flavour=flavour)


async def bookie_with_an_open_segment(world, segment_bytes=64 << 20):
    node = await one_bookie(world, segment_bytes=segment_bytes)
    await node.add(run_of(9, 0))
    await asyncio.sleep(2)
    return node


async def offer_to_a_stalled_disk(node, *runs):
    node.disk.stall()
    outcomes = []
    for run in runs:
        outcomes.append(asyncio.ensure_future(node.refusal(run)))
        await asyncio.sleep(0.1)
    return outcomes


@simulated
async def test_it_touches_the_disk_only_once_the_first_is_synced(world):
    node = await bookie_with_an_open_segment(world)
    runs, before = [large(1, 0), large(1, 1)], node.disk.written_bytes
    outcomes = await offer_to_a_stalled_disk(node, *runs)
    assert node.disk.written_bytes - before < 2 * COMMIT_BYTES_ENOUGH
    node.disk.resume()
    assert await asyncio.gather(*outcomes) == [None, None]
    await node.power_cycle()
    await node.expect(runs)


@simulated
async def test_it_may_not_contradict_the_first(world):
    node = await bookie_with_an_open_segment(world)
    first, second = await offer_to_a_stalled_disk(node, large(1, 0), large(1, 0, flavour=1))
    node.disk.resume()
    assert await first is None
    assert isinstance(await second, DifferentBytesError)
    await node.expect([large(1, 0)])


@simulated
async def test_its_refusals_do_not_overtake_the_first(world):
    node = await bookie_with_an_open_segment(world)
    await node.client.fence(2)
    first, second = await offer_to_a_stalled_disk(node, large(1, 0), large(2, 0))
    assert (first.done(), second.done()) == (False, False)
    node.disk.resume()
    assert await first is None
    assert isinstance(await second, FencedError)


@simulated
async def test_it_fails_with_the_first(world):
    node = await bookie_with_an_open_segment(world)
    outcomes = await offer_to_a_stalled_disk(node, large(1, 0), large(2, 0))
    node.disk.fail_syncs = True
    node.disk.resume()
    node.disk.fail_syncs = False
    assert [type(each) for each in await asyncio.gather(*outcomes)] == [ReadOnlyError] * 2
    await node.power_cycle()
    assert await node.answer(2, 0) is Answer.ABSENT
    await node.expect([run_of(9, 0)])


@simulated
async def test_near_the_reserve_it_waits_and_so_leaves_that_alone(world):
    node = await bookie_with_an_open_segment(world)
    node.disk.capacity_bytes = 1 << 30
    disk = node.bookie._storage.disk
    await disk.measure()
    disk.free_bytes = RESERVE.of(1 << 30) + COMMIT_BYTES_ENOUGH * 3 // 2
    first, second = await offer_to_a_stalled_disk(node, large(1, 0), large(1, 1))
    node.disk.resume()
    assert await first is None
    assert isinstance(await second, DiskFullError)


@simulated
async def test_it_does_not_come_between_the_parts_of_the_first_when_the_disk_grows(world):
    node = await bookie_with_an_open_segment(world)
    storage, stored = node.bookie._storage, []
    storage.disk.total_bytes = 100 << 20  # Its segments are of 1 MiB.
    node.disk.delay_s = 0.01
    storage.add([large(1, 0), run_of(1, 1)], False, stored.append)
    await asyncio.sleep(0.002)
    storage.disk.total_bytes = 1 << 30
    storage.add([large(2, 0)], False, stored.append)
    await world.until(lambda: len(stored) == 2)
    assert node.place_of(run_of(1, 1)) < node.place_of(large(2, 0))


@pytest.mark.parametrize("runs_per_segment", [1, 2, 3, 4])
@simulated
async def test_a_segment_is_sealed_only_after_both(world, runs_per_segment):
    node = await bookie_with_an_open_segment(world, runs_per_segment * COMMIT_BYTES_ENOUGH)
    runs = [large(1, entry) for entry in range(9)]
    node.disk.delay_s = 0.05
    await node.add(*runs)
    assert len(node.disk.paths("*.seg")) > 1
    await node.stop()
    await node.start()
    await node.expect(runs)
