"""Random work, cut off at random moments, against a model of what was acknowledged."""

import asyncio

import pytest

from geminga.bookie import storage
from geminga.bookie.errors import FencedError
from geminga.errors import GemingaError
from geminga.wire.bookie_messages import NO_LEDGER, Answer
from tests.bookie.rig import one_bookie, run_of
from tests.simulation.world import simulated

LEDGERS_AT_ONCE = 4


@pytest.fixture(autouse=True)
def commits_overlap_for_odd_seeds(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(storage, "COMMIT_BYTES_ENOUGH", 1000)


class Workload:
    def __init__(self, world, node):
        self.node = node
        self.random = world.random
        self.offered = {ledger_id: [] for ledger_id in range(LEDGERS_AT_ONCE)}
        self.acknowledged = {}  # By ledger and first entry.
        self.dropped = set()
        self.fenced = set()

    async def work(self, lane, stop):
        """Each lane has its own ledger, so its steps never race with each other."""
        steps = [self.append] * 12 + [self.repeat] * 4 + [self.drop] * 2 + [self.fence, self.delete]
        while not stop.is_set():
            ledger_id = max(each for each in self.offered if each % LEDGERS_AT_ONCE == lane)
            try:
                await self.random.choice(steps)(ledger_id)
            except GemingaError:
                await asyncio.sleep(0.01)

    async def append(self, ledger_id):
        runs = self.offered[ledger_id]
        first_entry = runs[-1].last_entry + 1 if runs else 0
        entry_bytes = self.random.choice([10, 300, 3000])
        runs.append(run := run_of(ledger_id, first_entry, self.random.randint(1, 4), entry_bytes))
        await self.node.add(run)
        self.acknowledged[ledger_id, first_entry] = run

    async def repeat(self, ledger_id):
        if runs := self.offered[ledger_id]:
            run = self.random.choice(runs)
            self.dropped.discard((ledger_id, run.first_entry))
            await self.node.client.add_recovered([run])
            self.acknowledged[ledger_id, run.first_entry] = run

    async def drop(self, ledger_id):
        if runs := self.offered[ledger_id][self.random.randint(0, 5) :][:4]:
            keys = self.forget(runs)
            await self.node.drop(ledger_id, runs[0].first_entry, runs[-1].last_entry)
            self.dropped.update(keys)

    async def fence(self, ledger_id):
        self.offered[ledger_id + LEDGERS_AT_ONCE] = []
        await self.node.client.fence(ledger_id)
        self.fenced.add(ledger_id)

    async def delete(self, ledger_id):
        self.offered[ledger_id + LEDGERS_AT_ONCE] = []
        keys = self.forget(self.offered[ledger_id])
        await self.node.drop(ledger_id, deleted=True)
        self.fenced.add(ledger_id)
        self.dropped.update(keys)

    def forget(self, runs):
        keys = [(run.ledger_id, run.first_entry) for run in runs]
        for key in keys:
            self.acknowledged.pop(key, None)
        return keys

    def rot_a_byte(self):
        disk = self.node.disk
        path = self.random.choice([path for path in disk.paths() if disk.content(path)])
        if path.name != "identity.v1":
            disk.flip(path, self.random.randrange(len(disk.content(path))))

    async def check(self, rot):
        node = self.node
        for key, run in self.acknowledged.items():
            found = await node.client.read(*key, run.last_entry, 1)
            if not rot or found.answer is Answer.FOUND:
                assert [each.data for each in found.runs] == [run.data], key
            assert found.answer is not Answer.ABSENT, key
        for ledger_id in sorted(self.fenced):
            assert isinstance(await node.refusal(run_of(ledger_id, 1 << 40)), FencedError)
        if not rot:
            for key in sorted(self.dropped):
                assert await node.answer(*key) is not Answer.FOUND, key
            status = node.bookie.status()
            assert (status.damaged_entries, status.unknown_through_ledger) == (0, NO_LEDGER)


async def cut_power_again_and_again(world, rot, rounds):
    node = await one_bookie(world, segment_bytes=world.random.choice([20_000, 100_000]))
    node.disk.tear_at_random()
    workload = Workload(world, node)
    for _ in range(rounds):
        stop = asyncio.Event()
        lanes = asyncio.gather(*(workload.work(lane, stop) for lane in range(LEDGERS_AT_ONCE)))
        for _ in range(3):
            await asyncio.sleep(world.random.uniform(0, 0.15))
            trouble = world.random.choice(["none"] * 3 + ["full", "failing", "stop"])
            node.disk.fail_syncs = trouble == "failing"
            if trouble == "full":
                node.disk.fill(world.random.randrange(30_000))
            if trouble == "stop":
                node.process.spawn(node.bookie.close())
            await asyncio.sleep(world.random.uniform(0, 0.02))
            world.random.choice([node.process.crash, node.process.kill])()
            node.disk.heal()
            if rot:
                workload.rot_a_byte()
            if world.random.random() < 0.3:
                starting = asyncio.ensure_future(node.start())
                await asyncio.sleep(world.random.uniform(0.001, 0.01))
                node.process.crash()
                await asyncio.gather(starting, return_exceptions=True)
            await node.start()
        stop.set()
        await lanes
        await workload.check(rot)
    assert workload.acknowledged or workload.dropped


@pytest.mark.parametrize("rot", [False, True])
@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_what_was_acknowledged_survives(world, seed, rot):
    await cut_power_again_and_again(world, rot, rounds=3)


@pytest.mark.chaos
@pytest.mark.parametrize("rot", [False, True])
@pytest.mark.parametrize("seed", range(100, 300))
@simulated
async def test_what_was_acknowledged_survives_for_many_seeds(world, seed, rot):
    await cut_power_again_and_again(world, rot, rounds=6)
