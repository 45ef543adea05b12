"""Writers, recoveries and faults in seeded random orders."""

import asyncio
from contextlib import suppress

import pytest

from geminga.errors import UnavailableError
from geminga.ledger.errors import LedgerFencedError
from geminga.runtime.tasks import until_available
from tests.ledger.cluster import start_cluster
from tests.simulation.loop import ProcessCrashedError
from tests.simulation.metadata import Fate
from tests.simulation.world import simulate

QUORUMS = [(1, 1, 1), (2, 2, 1), (2, 2, 2), (3, 3, 1), (3, 3, 2), (3, 3, 2), (3, 3, 3), (4, 4, 2)]
PAUSES_S = (0, 0.0003, 0.002, 0.02, 0.3, 0.8)


async def pause(random):
    await asyncio.sleep(random.choice(PAUSES_S) * random.random() * 2)


async def make_trouble(cluster, clients):
    """Any fault but the loss of synced bytes, so that every confirmed entry must survive."""
    world, random = cluster.world, cluster.world.random
    for _ in range(random.randrange(25)):
        await pause(random)
        name = random.choice(list(cluster.bookies))
        bookie, client = cluster.process(name), random.choice(clients).process
        link = world.network.link(*random.sample([bookie, client], 2))
        match random.randrange(11):
            case _ if not bookie.alive:
                bookie.disk.heal()
                await cluster.start_bookie(name)
            case 0:
                bookie.disk.tear_at_random()
                bookie.crash(silent=random.random() < 0.3)
            case 1:
                bookie.kill()
            case 2:
                random.choice([bookie, client]).freeze()
            case 3 | 4:
                link.hold()
            case 5:
                link.delay_s = random.choice(PAUSES_S)
            case 6:
                world.network.reset(bookie, client)
            case 7:
                client.store.faults.next_commit(random.choice(list(Fate)), "ledgers/")
            case 8:
                bookie.disk.delay_s = random.choice(PAUSES_S)
            case _:
                world.heal()


async def write(log, process, random):
    with suppress(LedgerFencedError, ProcessCrashedError):
        for _ in range(random.randrange(60)):
            if process.held is None:  # Not frozen.
                log.append(random.randint(1, 3), random.choice([0, 0, 3000]))
            await pause(random) if random.random() < 0.4 else await asyncio.sleep(0.001)
        if random.random() < 0.3:
            return await log.close()
        if random.random() < 0.3:
            process.crash()
    return None


async def recover(client, log, random, after_s):
    await asyncio.sleep(after_s + random.choice(PAUSES_S) * random.random())
    if random.random() < 0.3:
        client.cluster.world.loop.call_later(random.random() / 30, client.process.crash)
    with suppress(UnavailableError, ProcessCrashedError):
        return await client.recover(log.id)
    return None


async def race(world):
    random = world.random
    quorums = random.choice(QUORUMS)
    cluster = await start_cluster(world, quorums[1] + random.randrange(3))
    clients = [await cluster.client(name) for name in ("writer", "first", "second")]
    log = await clients[0].create(*quorums)
    after_s = random.random() * 4
    racers = asyncio.gather(
        write(log, clients[0].process, random),
        *(recover(client, log, random, after_s) for client in clients[1:]),
    )
    await make_trouble(cluster, clients)
    world.heal()
    for name in list(cluster.bookies):
        if not cluster.process(name).alive:
            await cluster.start_bookie(name)
    ends = [closed.last_entry for closed in await racers if closed]

    judge = await cluster.client("judge")
    closed = await until_available(lambda: judge.recover(log.id))
    await asyncio.sleep(1)  # For what is still on its way to the writer.
    assert set(ends) <= {closed.last_entry}
    assert cluster.stored(log.id) == closed
    assert log.last_confirmed <= closed.last_entry <= log.last_appended
    entries = await judge.read(log.id, closed.last_entry)
    assert sum(map(len, entries)) == closed.length_bytes
    await judge.verify(log.id, closed.last_entry)
    held = {it.id: await judge.held(it.id, log.id) for it in cluster.bookies.values()}
    assert {bookie for bookie, spans in held.items() if spans} <= {*closed.holders()}
    for entry_id in range(closed.last_entry + 1):
        members = closed.fragments[closed.fragment_index(entry_id)].ensemble
        copies = sum(first <= entry_id <= last for it in members for first, last in held[it])
        assert copies >= closed.quorums.ack


@pytest.mark.parametrize("seeds", [range(start, start + 25) for start in range(0, 50, 25)], ids=str)
def test_no_confirmed_entry_is_lost_in_a_race(seeds):
    for seed in seeds:
        simulate(race, seed)


def test_a_bookie_that_restarts_late_in_a_recovery_does_not_spoil_the_size():
    simulate(race, 1427)


@pytest.mark.chaos
@pytest.mark.parametrize("start", range(50, 5050, 250))
def test_no_confirmed_entry_is_lost_in_thousands_of_races(start):
    for seed in range(start, start + 250):
        simulate(race, seed)
