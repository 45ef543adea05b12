"""Drop orders, compaction and full disks."""

import asyncio
from pathlib import Path
from unittest.mock import AsyncMock

import pytest

from geminga.bookie.client import PullRange
from geminga.bookie.drop_orders import drop_pending, orders_prefix
from geminga.bookie.errors import DiskFullError, FencedError
from geminga.bookie.folder import Folder
from geminga.bookie.janitor import MOVE_RUNS_WHEN_BUSY
from geminga.bookie.registry import forget_bookie
from geminga.bookie.storage import Storage
from geminga.metadata.store import Transaction
from geminga.runtime.direct_io import DIRECT_BYTES_MIN
from geminga.wire.bookie_messages import Answer
from tests.bookie.rig import LEDGERS_MADE, one_bookie, run_of, runs_of
from tests.simulation.metadata import Fate
from tests.simulation.world import simulated

RUNS = runs_of(1, 10, count=2)


async def fill(node):
    """Two interleaved ledgers, until a run is refused."""
    stored = {1: [], 2: []}
    while True:
        for ledger_id, runs in stored.items():
            run = run_of(ledger_id, len(runs), entry_bytes=20_000)
            if refusal := await node.refusal(run):
                return stored, refusal
            runs.append(run)


@simulated
async def test_a_deleted_ledger_frees_its_space_and_stays_fenced(world):
    node = await one_bookie(world)
    await node.add(*runs_of(1, 20, entry_bytes=50_000))
    await node.drop(1, deleted=True)
    await world.until(lambda: not node.disk.paths("*.seg") and not node.disk.paths("*.idx"))
    await node.power_cycle()
    assert isinstance(await node.refusal(run_of(1, 20)), FencedError)
    with pytest.raises(FencedError, match="deleted"):
        await node.client.add_recovered([run_of(1, 20)])
    status = await node.client.status()
    assert (status.highest_ledger_id, status.ledger_count, status.stored_bytes) == (1, 0, 0)


@pytest.mark.parametrize("lose_indexes", [False, True])
@simulated
async def test_a_range_drop_lasts_fences_nothing_and_spares_a_later_copy(world, lose_indexes):
    node = await one_bookie(world)
    await node.add(*RUNS, run_of(2, 0, entry_bytes=200_000))
    await node.add(RUNS[2])
    await node.order_drop(1, 4, 7)
    await node.drop(1, 12, 15)
    await node.add(RUNS[3], run_of(1, 20))
    await asyncio.sleep(3)
    for _ in range(2):
        for path in node.disk.paths("*.idx") if lose_indexes else ():
            node.disk.delete(path)
        await node.power_cycle()
        assert (await node.holding(1)).held == [(0, 3), (6, 11), (16, 20)]
        assert await node.answer(1, 4) is Answer.ABSENT


@simulated
async def test_compaction_keeps_what_is_wanted_while_it_is_being_read(world):
    node = await one_bookie(world)
    ledgers = [runs_of(ledger_id, 40, entry_bytes=10_000) for ledger_id in range(4)]
    for together in zip(*ledgers, strict=True):
        await node.add(*together)
    before_bytes = node.segment_bytes()
    node.disk.delay_s = 0.002
    for ledger_id in range(1, 4):
        await node.order_drop(ledger_id, deleted=True)
    while node.segment_bytes() > before_bytes * 0.3:
        await node.expect(ledgers[0])
    await node.power_cycle()
    await node.expect(ledgers[0])
    assert (node.registration.damage_reports, node.bookie.status().ledger_count) == (0, 1)


@simulated
async def test_the_padding_of_lone_writes_is_compacted_away_once(world):
    node = await one_bookie(world)
    runs = runs_of(1, 300, entry_bytes=1)
    await node.add_one_by_one(runs)
    await node.stop()
    await node.start()
    await node.process.run(node.bookie.compact())
    assert node.segment_bytes() < 300 * 500
    for _ in range(2):
        await node.stop()
        await node.start()
        await node.process.run(node.bookie.compact())
    assert node.bookie.counters.compacted_segments == 0
    await node.expect(runs)


@simulated
async def test_beside_a_writer_small_runs_are_moved_a_few_at_a_time(world, monkeypatch):
    node, runs, moves = await one_bookie(world, segment_bytes=1 << 20), runs_of(1, 600), []
    move = Storage.move

    async def counted_move(storage, segment, runs):
        moves.append(len(runs))
        await move(storage, segment, runs)

    monkeypatch.setattr(Storage, "move", counted_move)
    await node.add(*runs, run_of(2, 0, entry_bytes=1 << 20))
    await node.order_drop(2, deleted=True)
    while sum(moves) < len(runs):
        await node.add(run_of(3, 0))
        await asyncio.sleep(0.1)
    assert max(moves) == MOVE_RUNS_WHEN_BUSY
    await node.expect(runs)


@pytest.mark.parametrize("entry_bytes", [50, 500, 5000])
@simulated
async def test_a_walk_over_small_runs_reads_enough_at_once_to_pass_the_cache(world, entry_bytes):
    node = await one_bookie(world, segment_bytes=64 << 20)
    await node.add(*runs_of(1, 2000, entry_bytes=entry_bytes))
    storage = node.bookie._storage
    *steps, _ = [runs async for runs in storage.reader.walk(storage.log.active)]
    sizes = [sum(len(run.data) for run in runs) for runs in steps]
    assert DIRECT_BYTES_MIN <= min(sizes) <= max(sizes) < 1 << 19


@simulated
async def test_a_file_is_closed_before_its_removal_which_then_frees_it(world, monkeypatch):
    folder, steps = Folder(world.process("one").runtime.disk, Path("/")), []
    await folder.write("file", [b"data"])
    await folder.read("file", (0, 4))
    monkeypatch.setattr(
        type(await folder.create("other")), "close", lambda _: steps.append("close")
    )
    monkeypatch.setattr(folder.disk, "remove", AsyncMock(side_effect=steps.append))
    await folder.remove("file")
    assert steps == ["close", Path("/file")]


@simulated
async def test_compaction_leaves_a_damaged_run_where_it_is_until_it_is_healed(world):
    node = await one_bookie(world)
    await node.add(*RUNS, run_of(2, 0, entry_bytes=300_000))
    path, _ = node.place_of(RUNS[4])
    node.rot(RUNS[4])
    await node.drop(2, deleted=True)
    await asyncio.sleep(30)
    assert path in node.disk.paths()
    assert await node.answer(1, 8) is Answer.UNKNOWN
    await node.add(RUNS[4])
    await world.until(lambda: path not in node.disk.paths())
    await node.expect(RUNS)


@pytest.mark.parametrize("fault", ["empty", "unreachable", "stalled"])
@simulated
async def test_nothing_is_freed_without_an_order(world, fault):
    node = await one_bookie(world)
    await node.add(*RUNS)
    if fault == "empty":
        await world.store.commit(Transaction(write=dict.fromkeys(world.metadata().records)))
    else:
        faults = world.metadata().faults
        (faults.outage if fault == "unreachable" else faults.stall)()
    await asyncio.sleep(60)
    await node.process.run(node.bookie.compact())
    await node.add(run_of(1, 20))
    await node.expect([*RUNS, run_of(1, 20)])


@simulated
async def test_an_unreadable_order_frees_nothing_and_holds_up_no_other(world):
    node = await one_bookie(world)
    await node.add(*RUNS, run_of(2, 0))
    await world.store.commit(Transaction(write={orders_prefix(node.id) + "1/x": b"1 {}"}))
    await node.order_drop(2, deleted=True)
    await world.until(lambda: len(node.pending_orders()) == 1)
    await asyncio.sleep(10)
    await node.expect(RUNS)
    assert len(world.warnings("frees nothing")) == 1


@simulated
async def test_an_order_is_removed_only_once_the_drop_is_synced(world):
    node = await one_bookie(world)
    await node.add(*RUNS)
    node.disk.stall()
    await node.order_drop(1)
    await asyncio.sleep(5)
    assert await drop_pending(world.store, node.id, 1)
    assert not await drop_pending(world.store, node.id, 10)
    node.process.crash()
    node.disk.resume()
    await node.start()
    await world.until(lambda: not node.pending_orders())
    await node.power_cycle()
    assert (await node.holding(1)).held == []


@pytest.mark.parametrize("fate", [Fate.LOSE_REPLY, Fate.STALL, Fate.STALL_REPLY])
@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_a_copy_that_moves_back_is_kept_whatever_became_of_the_orders_removal(
    world, fate, restart
):
    node = await one_bookie(world)
    peer = await node.rig.bookie("b4")
    await node.add(*RUNS)
    await peer.add(*RUNS)
    faults, removals = node.process.store.faults, []

    def trouble_first_removal(transaction):
        if None in transaction.write.values() and not removals:
            removals.append(transaction)
            node.disk.delay_s = 0.3  # So that a repeat of the drop would come late.
            return fate
        return None

    faults.on_commit = trouble_first_removal
    await node.order_drop(1, 0, 19)
    await world.until(lambda: removals)
    if restart:
        await node.power_cycle()
    else:
        await asyncio.sleep(5.2)
    faults.heal()
    await world.until(lambda: not node.pending_orders())
    await node.client.pull([PullRange(1, 0, 19, [peer.id])])
    await asyncio.sleep(30)
    await node.power_cycle()
    await node.expect(RUNS)


@pytest.mark.parametrize("witness", ["itself", "another bookie"])
@simulated
async def test_nothing_is_freed_on_the_word_of_a_store_that_was_rolled_back(world, witness):
    node = await one_bookie(world)
    seer = node if witness == "itself" else await node.rig.bookie("b2")
    await node.add(*RUNS)
    await asyncio.sleep(2)
    backup = world.metadata().snapshot()
    await node.rig.set_counter(LEDGERS_MADE + 1)
    await seer.add(run_of(LEDGERS_MADE + 1, 0))
    await world.until(lambda: node.rig.pool.highest_ledger_id > LEDGERS_MADE)
    world.metadata().roll_back(backup)
    await node.rig.pool.refresh()
    await world.until(lambda: node.rig.pool.highest_ledger_id > LEDGERS_MADE, timeout_s=2)
    await node.order_drop(1, deleted=True)
    await asyncio.sleep(30)
    await node.expect(RUNS)
    assert world.warnings("it was rolled back")
    await node.rig.set_counter(LEDGERS_MADE + 1)
    await world.until(lambda: not node.pending_orders())


@simulated
async def test_a_forgotten_bookie_leaves_nothing_in_the_store(world):
    node = await one_bookie(world)
    await node.stop()
    for ledger_id in range(200):
        await node.order_drop(ledger_id)
    await forget_bookie(world.store, node.id)
    assert [key for key in world.metadata().records if node.id.key in key] == []


@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_a_full_disk_says_so_serves_and_takes_writes_again_unaided(world, restart):
    node = await one_bookie(world, capacity_bytes=4 << 20)
    stored, refusal = await fill(node)
    assert isinstance(refusal, DiskFullError)
    assert "disk full" in str(refusal)
    assert node.disk.used_bytes() < node.disk.capacity_bytes * 0.97
    if restart:
        await node.power_cycle()
    await asyncio.sleep(5)
    await fill_up_again(node, stored)
    await world.until(lambda: node.registration.read_only_reason.startswith("disk full"))
    assert node.registration.short_of_space
    await node.expect(stored[1])
    await node.client.fence(2)
    await node.client.add_recovered(stored[2][-1:])
    await node.drop(2, deleted=True)
    await world.until(lambda: not node.registration.short_of_space, timeout_s=5)
    await node.add(*runs_of(3, 10, entry_bytes=20_000))
    await node.expect(stored[1])


async def fill_up_again(node, stored):
    """Compaction may have found some room in the meantime."""
    while not await node.refusal(run := run_of(1, len(stored[1]), entry_bytes=20_000)):
        stored[1].append(run)


@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_a_disk_that_another_program_fills_can_still_be_freed(world, restart):
    node = await one_bookie(world, capacity_bytes=64 << 20)
    await node.add(*runs_of(2, 20, entry_bytes=100_000))
    await node.add(*RUNS)
    await asyncio.sleep(1.5)
    node.disk.fill(free_bytes=100)
    assert isinstance(await node.refusal(run_of(1, 20)), DiskFullError)
    if restart:
        await node.power_cycle()
    await node.expect(RUNS)
    await node.drop(2, deleted=True)
    await world.until(lambda: not node.bookie.status().read_only_reason, timeout_s=5)
    await node.add(run_of(1, 20))
    await node.power_cycle()
    await node.expect([*RUNS, run_of(1, 20)])


@pytest.mark.parametrize(
    ("free_gib", "total_gib", "short", "read_only"),
    [
        (25, 500, False, False),
        (2, 500, True, False),
        (0.3, 500, True, True),
        (0.3, 1, False, False),
    ],
)
@simulated
async def test_a_disk_is_judged_by_bytes_as_well_as_share(
    world, free_gib, total_gib, short, read_only
):
    node = await one_bookie(world)
    node.disk.capacity_bytes = int(total_gib * (1 << 30))
    node.disk.used_bytes = lambda: int((total_gib - free_gib) * (1 << 30))
    await asyncio.sleep(3)
    assert (node.registration.short_of_space, node.registration.read_only) == (short, read_only)


@pytest.mark.parametrize("kept_bytes", [100, 50_000])
@simulated
async def test_frequent_deletions_do_not_cut_the_log_into_small_segments(world, kept_bytes):
    node = await one_bookie(world, segment_bytes=64 << 20)
    for turn in range(30):
        await node.add(run_of(1, turn, entry_bytes=kept_bytes), run_of(2 + turn, 0))
        await node.drop(2 + turn, deleted=True)
    await asyncio.sleep(1)
    assert len(node.disk.paths("*.seg")) == 1
    await node.power_cycle()
    assert [it.ledger_id async for it in node.client.holdings()] == [1]
