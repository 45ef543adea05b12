import asyncio
from itertools import pairwise

import pytest

from geminga.errors import InvalidError, UnavailableError
from geminga.ledger.errors import LedgerFencedError
from geminga.ledger.records import LedgerState
from geminga.ledger.writer import RUN_BYTES_MAX
from tests.ledger.cluster import entry, start_writer
from tests.simulation.metadata import Fate
from tests.simulation.world import simulated


@simulated
async def test_entries_are_confirmed_in_order_and_closed_with_their_length(world):
    cluster, client, log = await start_writer(world)
    for count in (1, 5, 20):
        await log.write(count)
    closed = await log.close()
    assert closed == cluster.stored(log.id)
    assert (closed.state, closed.last_entry) == (LedgerState.CLOSED, 25)
    assert closed.length_bytes == sum(len(entry(log.id, index)) for index in range(26))
    await client.verify(log.id, 25)
    assert await log.close() == closed
    with pytest.raises(InvalidError, match="is closed"):
        log.append()


@simulated
async def test_what_arrives_during_a_write_becomes_one_run(world):
    _, _, log = await start_writer(world)
    for _ in range(100):
        log.append()
    assert log.last_confirmed == -1
    assert log.writer.pending_bytes == sum(len(entry(log.id, index)) for index in range(100))
    await log.settle()
    assert len(log.confirmed_at_s) == 2
    assert log.writer.pending_bytes == 0


@simulated
async def test_runs_are_cut_at_the_size_cap_and_a_larger_entry_travels_alone(world):
    _, client, log = await start_writer(world)
    log.append(30, size_bytes=RUN_BYTES_MAX // 13 - 100)
    log.append(1, size_bytes=RUN_BYTES_MAX + 1)
    await log.write(3)
    runs = []
    while (entry := sum(run.count for run in runs)) <= 33:
        runs += await client.process.run(client.ledgers.read(log.id, entry, 33, 8 << 20))
    assert [run.count for run in runs] == [13, 13, 4, 1, 3]
    await client.verify(log.id, 33)


@simulated
async def test_empty_entries_are_confirmed_before_a_close(world):
    _, client, log = await start_writer(world)
    client.process.call(log.writer.append, [])
    client.process.call(log.writer.append, [b"", b""])
    assert (await log.close()).last_entry == 1
    assert await client.read(log.id, 1) == [b"", b""]


@simulated
async def test_idle_writers_cost_no_task_and_no_traffic(world):
    cluster, client, first = await start_writer(world)
    await first.write()
    await asyncio.sleep(5)
    tasks = len(client.process.tasks)
    for _ in range(20):
        await (await client.create()).write()
    await asyncio.sleep(5)
    link = world.network.link(client.process, "b1")
    before = link.sent_bytes, client.process.store.call_count
    await asyncio.sleep(30)
    assert len(client.process.tasks) == tasks
    assert (link.sent_bytes, client.process.store.call_count) == before
    assert not cluster.stored(first.id).closed


@simulated
async def test_an_idle_writer_publishes_its_last_confirmed_entry(world):
    _, client, log = await start_writer(world)
    await log.write(7)
    await asyncio.sleep(2)
    for member in log.ensemble:
        tail = await client.process.run(client.ledgers.pool.client(member).tail(log.id))
        assert tail.last_confirmed == 6


@simulated
async def test_nothing_is_confirmed_until_an_ack_quorum_has_synced(world):
    cluster, _, log = await start_writer(world)
    for name in ("b1", "b2"):
        cluster.process(name).disk.stall()
    log.append()
    await asyncio.sleep(2)
    assert log.last_confirmed == -1
    cluster.process("b1").disk.resume()
    await log.settle()


@simulated
async def test_writing_and_reading_go_on_while_the_store_is_away(world):
    cluster, client, log = await start_writer(world, bookies=4)
    world.metadata().faults.outage()
    cluster.process(log.ensemble[0]).crash()
    for _ in range(40):
        await log.write()
        await asyncio.sleep(0.5)
    assert max(b - a for a, b in pairwise(log.confirmed_at_s)) < 0.6
    await client.verify(log.id, 39)
    world.heal()
    await world.until(lambda: len(cluster.stored(log.id).fragments) == 2)


@simulated
async def test_a_lost_connection_does_not_stop_a_writer_whose_store_is_away(world):
    _, client, log = await start_writer(world, bookies=3, quorums=(2, 2, 2))
    await log.write()
    world.metadata().faults.outage()
    log.append()
    world.network.reset(client.process)
    async with asyncio.timeout(2):
        await log.settle()


@simulated
async def test_three_bookies_survive_one_loss_on_old_and_new_ledgers(world):
    cluster, client, old = await start_writer(world)
    cluster.process("b2").crash(silent=True)
    for wait_s in (0, 1, 20):
        await asyncio.sleep(wait_s)
        async with asyncio.timeout(1):
            await old.write()
            new = await client.create()
            await new.write()
        assert len(set(new.ensemble)) == 3
    await cluster.start_bookie("b2")
    await asyncio.sleep(1)
    await new.write()
    await world.until(lambda: client.held("b2", new.id))


@simulated
async def test_a_writer_without_a_quorum_says_why_and_resumes(world):
    cluster, client, log = await start_writer(world)
    for name in ("b1", "b2"):
        cluster.process(name).crash()
    log.append(3)
    await asyncio.sleep(30)
    assert "need 2 writable bookies and have 1" in log.writer.blocked_reason
    with pytest.raises(UnavailableError, match="need 2 writable bookies and have 1"):
        await client.create()
    await cluster.start_bookie("b1")
    await log.settle()
    assert log.writer.blocked_reason is None


@simulated
async def test_a_full_disk_is_named_and_writes_resume_unaided(world):
    cluster, client, log = await start_writer(world, bookies=1, quorums=(1, 1, 1))
    await log.write()
    cluster.process("b1").disk.fill(40_000)
    await world.until(lambda: client.ledgers.short_of_space)
    log.append()
    await world.until(lambda: "disk full" in (log.writer.blocked_reason or ""))
    with pytest.raises(UnavailableError, match="disk full"):
        await client.create(1, 1, 1)
    await client.verify(log.id, 0)
    cluster.process("b1").disk.fill(1 << 39)
    await log.settle()


@pytest.mark.parametrize("fate", [Fate.REFUSE, Fate.LOSE_REPLY, Fate.STALL, Fate.STALL_REPLY])
@simulated
async def test_a_close_whose_outcome_is_unknown_is_settled(world, fate):
    cluster, client, log = await start_writer(world)
    log.append(4)
    client.process.store.faults.next_commit(fate, "ledgers/")
    assert (await log.close()).last_entry == 3
    world.heal()
    await asyncio.sleep(1)
    assert cluster.stored(log.id).last_entry == 3
    assert log.error is None


@simulated
async def test_a_recovered_ledger_refuses_its_writer(world):
    cluster, _, log = await start_writer(world)
    await log.write(2)
    await (await cluster.client("other")).recover(log.id)
    with pytest.raises(LedgerFencedError):
        await log.write()
    assert log.last_confirmed == 1
    with pytest.raises(LedgerFencedError):
        await log.close()


@simulated
async def test_an_abandoned_writer_is_silent_and_leaves_the_ledger_open(world):
    cluster, client, log = await start_writer(world)
    log.append()
    client.process.call(log.writer.abandon)
    await asyncio.sleep(5)
    assert (log.last_confirmed, log.error) == (-1, None)
    assert cluster.stored(log.id).state is LedgerState.OPEN


@simulated
async def test_an_idle_writer_knows_that_the_disk_is_full_and_when_it_no_longer_is(world):
    cluster, client, log = await start_writer(world, bookies=1, quorums=(1, 1, 1))
    await log.write()
    cluster.process("b1").disk.fill(40_000)
    await world.until(lambda: "disk full" in (log.writer.blocked_reason or ""), timeout_s=3)
    world.metadata().faults.outage()  # So its registration goes on saying that it is full.
    cluster.process("b1").disk.fill(1 << 39)
    await world.until(lambda: log.writer.blocked_reason is None, timeout_s=3)
    assert client.ledgers.short_of_space
    await log.write()


@simulated
async def test_a_bookie_that_is_stopping_blocks_no_writer(world):
    cluster, _, log = await start_writer(world, bookies=1, quorums=(1, 1, 1))
    await cluster.process("b1").run(cluster.bookies["b1"].retire())
    await asyncio.sleep(2)
    assert log.writer.blocked_reason is None
    await log.write()
