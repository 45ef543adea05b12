"""A lane's window, on paths of known length and rate, in virtual time."""

import asyncio

import pytest

from tests.geo.bottleneck import Path
from tests.simulation.world import simulated


@pytest.mark.parametrize("round_trip_s", [0.002, 0.2])
@pytest.mark.parametrize("bytes_per_s", [5e6, 70e6])
@simulated
async def test_a_backlog_fills_the_path_and_leaves_fresh_messages_a_short_queue(
    world, round_trip_s, bytes_per_s
):
    path = Path(round_trip_s, bytes_per_s)
    backlog = asyncio.ensure_future(path.offer(8))
    await asyncio.sleep(3)
    before = path.delivered_bytes
    waits_s = await path.offer(5, 100_000)
    assert path.delivered_bytes - before > 0.95 * 5 * bytes_per_s
    assert max(waits_s) < 0.08
    await backlog


@simulated
async def test_a_long_fast_path_is_full_within_a_few_round_trips(world):
    path = Path(0.2, 160e6)
    await path.offer(3)
    assert path.delivered_bytes > (3 - 5 * path.round_trip_s) * path.bytes_per_s


@simulated
async def test_a_stall_at_the_target_does_not_close_the_window_on_a_steady_load(world):
    path = Path(0.2, 70e6)
    await path.offer(3, 2e6)
    window_bytes = path.lane.window_bytes
    for _ in range(10):
        path.stall(0.08)
        await path.offer(0.2, 1e6)
    assert path.lane.window_bytes >= window_bytes


@simulated
async def test_the_window_follows_a_path_that_slows_down_and_recovers(world):
    path = Path(0.2, 50e6)
    backlog = asyncio.ensure_future(path.offer(25))
    for path.bytes_per_s, settling_s in ((50e6, 5), (10e6, 15), (50e6, 4)):
        await asyncio.sleep(settling_s)
        assert 1 < path.lane.window_bytes / (0.2 * path.bytes_per_s) < 1.5
    await backlog


@simulated
async def test_a_queue_shrinks_a_window_that_its_sender_does_not_quite_fill(world):
    path = Path(0.2, 100e6)
    await path.offer(3)
    path.bytes_per_s = 70e6
    await asyncio.sleep(0.5)
    path.stall(0.1)  # The load is the path's rate, so it would never work this queue off.
    window_bytes = path.lane.window_bytes
    await path.offer(4, 70e6)
    assert path.lane.window_bytes < 0.85 * window_bytes


@simulated
async def test_receipts_that_come_unevenly_are_not_taken_for_a_queue(world):
    def until_the_target_runs_again():
        return -world.now_s % 0.08

    path = Path(0.2, 70e6, until_the_target_runs_again)
    await path.offer(4)
    before = path.delivered_bytes
    await path.offer(4)
    assert path.delivered_bytes - before > 0.9 * 4 * path.bytes_per_s


@simulated
async def test_a_window_that_has_long_been_unused_does_not_flood_a_slower_path(world):
    path = Path(0.2, 100e6)
    await path.offer(3)
    await path.offer(15, 100_000)
    path.bytes_per_s = 5e6
    backlog = asyncio.ensure_future(path.offer(3))
    assert max(await path.offer(3, 100_000)) < 0.6
    await backlog
