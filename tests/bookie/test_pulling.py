import asyncio

import pytest

from geminga.bookie.client import PullRange
from geminga.bookie.errors import DiskFullError
from geminga.bookie.puller import PIECE_BYTES, PULL_BYTES_WHEN_BUSY
from geminga.wire.bookie_messages import Progress
from tests.bookie.rig import Rig, run_of, runs_of
from tests.simulation.world import simulated

RUNS = runs_of(1, 10, count=10)


async def three_bookies(world):
    rig = await Rig.make(world)
    return [await rig.bookie(name) for name in ("target", "b1", "b2")]


def whole(*sources):
    return [PullRange(1, 0, 99, [source.id for source in sources])]


@simulated
async def test_a_pull_copies_only_what_is_lacking_or_damaged_and_passes_a_fence(world):
    target, b1, _ = await three_bookies(world)
    await b1.add(*RUNS, run_of(1, 100))
    await target.add(*RUNS[:3], RUNS[7])
    target.rot(RUNS[1])
    await target.read_from(1)
    await target.client.fence(1)
    pulled = await target.client.pull(whole(b1, target))
    assert (pulled.progress, pulled.copied_entries) == ([Progress(100, [], "")], 70)
    await target.power_cycle()
    await target.expect(RUNS)
    assert target.registration.damaged_entries == 0
    assert (await target.client.pull(whole(b1))).copied_bytes == 0


@simulated
async def test_sources_make_up_for_each_other_and_what_nobody_has_is_named(world):
    target, b1, b2 = await three_bookies(world)
    await b1.add(*RUNS[:4], RUNS[8])
    await b2.add(*RUNS[2:5], RUNS[7])
    b1.rot(RUNS[2])
    b2.rot(RUNS[3])
    (progress,) = (await target.client.pull(whole(b1, b2))).progress
    assert (progress.next_entry, progress.missing) == (100, [(50, 69), (90, 99)])
    assert "bookie b1:3181: entry 50 is absent" in progress.problem
    assert (await target.holding(1)).held == [(0, 49), (70, 89)]


@pytest.mark.parametrize("fault", ["crash", "freeze"])
@simulated
async def test_a_dead_or_frozen_source_is_waited_for_once(world, fault):
    target, b1, b2 = await three_bookies(world)
    runs = [run_of(ledger_id, 0) for ledger_id in range(300)]
    await b2.add(*runs)
    getattr(b1.process, fault)()
    began_s = world.now_s
    pulled = await target.client.pull([PullRange(n, 0, 0, [b1.id, b2.id]) for n in range(300)])
    assert pulled.copied_entries == 300
    assert world.now_s - began_s < 12


@simulated
async def test_many_small_ledgers_share_one_sync_and_a_bad_one_spoils_no_other(world):
    target, b1, _ = await three_bookies(world)
    await b1.add(*(run_of(ledger_id, 0, count=2) for ledger_id in range(500)))
    await target.add(run_of(3, 1, flavour=1))
    await target.drop(4, deleted=True)
    commits = target.bookie.counters.commits
    pulled = await target.client.pull([PullRange(n, 0, 1, [b1.id]) for n in range(501)])
    assert target.bookie.counters.commits == commits + 1
    problems = {n: each.problem for n, each in enumerate(pulled.progress) if each.missing}
    assert list(problems) == [3, 4, 500]
    assert "other bytes" in problems[3]
    assert "deleted" in problems[4]


@pytest.mark.parametrize("busy", [False, True])
@simulated
async def test_a_pull_stops_near_its_budget_and_takes_less_beside_writers(world, busy):
    target, b1, _ = await three_bookies(world)
    runs = runs_of(1, 50, entry_bytes=100_000)
    await b1.add(*runs)
    entry, sizes = 0, []
    while entry < 50:
        if busy:
            await target.add(run_of(2, entry))
        pulled = await target.client.pull([PullRange(1, entry, 49, [b1.id])], 2 << 20)
        entry = pulled.progress[0].next_entry
        sizes.append(pulled.copied_bytes)
    assert 0 <= max(sizes) - (PULL_BYTES_WHEN_BUSY if busy else (2 << 20)) < 101_000
    await target.expect(runs)


@simulated
async def test_a_long_pull_fetches_one_piece_ahead_of_its_disk_and_no_more(world):
    target, b1, _ = await three_bookies(world)
    runs = runs_of(1, 100, entry_bytes=PIECE_BYTES // 25)
    await b1.add(*runs)
    target.disk.stall()
    pull = asyncio.ensure_future(target.client.pull(whole(b1)))
    await asyncio.sleep(2)
    assert round(b1.bookie.counters.read_bytes / PIECE_BYTES) == 2
    target.disk.resume()
    assert (await pull).copied_entries == 100
    await target.expect(runs)


@pytest.mark.parametrize("writing_on", [False, True])
@simulated
async def test_pulls_take_turns_beside_writers_and_rest_if_they_held_one_up(world, writing_on):
    target, b1, _ = await three_bookies(world)
    await b1.add(*(run_of(ledger_id, 0) for ledger_id in range(12)))
    await target.add(run_of(99, 0))
    read_s = b1.disk.delay_s = 0.05
    began_s = world.now_s
    pulls = asyncio.gather(*(target.client.pull([PullRange(n, 0, 0, [b1.id])]) for n in range(12)))
    while writing_on and not pulls.done():
        await target.add(run_of(99, 0))
        await asyncio.sleep(read_s / 5)
    await pulls
    assert (world.now_s - began_s) // (12 * read_s) == (2 if writing_on else 1)


@simulated
async def test_a_pull_does_not_eat_the_reserve(world):
    target, b1, _ = await three_bookies(world)
    await b1.add(*RUNS)
    target.disk.fill(free_bytes=1000)
    await asyncio.sleep(1.5)
    target.disk.fill(free_bytes=1000)
    await asyncio.sleep(1.5)
    with pytest.raises(DiskFullError):
        await target.client.pull(whole(b1))
