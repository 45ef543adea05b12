"""Loses the metadata store of a simulated cluster, and restores it as the command does."""

import asyncio

from geminga.bookie.pool import BookiePool
from geminga.ledger.restore import Restore
from geminga.topic.restore import place_state_ledgers

EMPTY_STORE = (1, {})


async def restore(world, backup, *, steps=("write_records", "place_ledgers"), process=None):
    process = process or world.process(f"operator-{len(world.processes)}")

    async def run():
        pool = BookiePool(process.runtime, process.store, backup.cluster)
        await pool.start()
        restoring = Restore(process.store, backup, pool, 0, place_state_ledgers)
        await restoring.plan()
        await restoring.call_bookies()
        return [await getattr(restoring, step)() for step in steps][-1]

    return await process.run(run())


async def lose_store(world):
    world.metadata().roll_back(EMPTY_STORE)
    await asyncio.sleep(3)  # The bookies register again.
