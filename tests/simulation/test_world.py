"""The simulator's own parts: a fault that it fails to cause would hide bugs everywhere else."""

import asyncio
import errno
import logging
import weakref
from pathlib import Path

import pytest

from geminga.errors import UnavailableError
from geminga.metadata.store import StoreUnavailableError, Transaction
from geminga.runtime.network import Address
from tests.simulation.loop import ProcessCrashedError, StuckError
from tests.simulation.metadata import Fate
from tests.simulation.world import LoggedError, simulate, simulated

FILE = Path("/data/file")


class Peer(asyncio.Protocol):
    def __init__(self):
        self.received = b""
        self.lost = self.paused = False

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data

    def connection_lost(self, error):
        self.lost = True

    def pause_writing(self):
        self.paused = True

    def resume_writing(self):
        self.paused = False


async def connected(world):
    near, far, server = world.process("near"), world.process("far"), Peer()
    await far.runtime.network.listen(Address("far", 1), lambda: server)
    client = await near.runtime.network.connect(Address("far", 1), Peer)
    await asyncio.sleep(0)
    return near, far, client, server


async def durable_file(process):
    disk = process.runtime.disk
    await disk.make_directory(FILE.parent)
    file = await disk.open(FILE, create=True)
    await disk.sync_directory(FILE.parent)
    return file


def test_a_logged_error_fails_the_simulation():
    async def scenario(world):
        logging.getLogger("geminga.anything").error("a bug")

    with pytest.raises(LoggedError, match="a bug"):
        simulate(scenario)


def test_a_failure_that_nobody_waits_for_fails_the_simulation():
    async def broken():
        raise KeyError("lost")

    async def scenario(world):
        world.process("one").spawn(broken())
        await asyncio.sleep(1)

    with pytest.raises(LoggedError, match="lost"):
        simulate(scenario)


@pytest.mark.parametrize("wait", [lambda: asyncio.Event().wait(), lambda: asyncio.sleep(4000)])
def test_a_scenario_that_cannot_end_fails(wait):
    with pytest.raises(StuckError):
        simulate(lambda world: wait())


def test_a_finished_world_is_freed_by_the_next():
    async def scenario(world):
        await connected(world)
        return weakref.ref(world)

    first = simulate(scenario)
    simulate(scenario)
    assert first() is None


@simulated
async def test_a_crashed_process_cannot_tidy_up(world):
    process = world.process("one")

    async def work():
        try:
            await asyncio.sleep(10)
        finally:
            await process.store.commit(Transaction(write={"tidy": b""}))

    world.loop.call_later(1, process.crash)
    with pytest.raises(ProcessCrashedError):
        await process.run(work())
    await asyncio.sleep(20)
    assert await world.store.get("tidy") is None


@simulated
async def test_a_frozen_process_catches_up_when_thawed(world):
    _, far, client, server = await connected(world)
    timer = far.spawn(asyncio.sleep(1))
    far.freeze()
    client.transport.write(b"hello")
    await asyncio.sleep(5)
    assert (server.received, timer.done(), client.lost) == (b"", False, False)
    far.thaw()
    await world.until(lambda: server.received == b"hello" and timer.done())


@simulated
async def test_a_held_link_pushes_back_and_keeps_order(world):
    near, far, client, server = await connected(world)
    world.network.link(near, far).hold()
    chunks = [bytes([number]) * 5000 for number in range(200)]
    client.transport.writelines(chunks[:100])
    for chunk in chunks[100:]:
        client.transport.write(chunk)
    with pytest.raises(UnavailableError, match="no answer"):
        await near.runtime.network.connect(Address("far", 1), Peer)
    assert (server.received, client.paused) == (b"", True)
    world.heal()
    await world.until(lambda: not client.paused)
    client.transport.close()
    await world.until(lambda: server.lost and client.lost)
    assert server.received == b"".join(chunks)


@simulated
async def test_a_silent_crash_shows_only_once_the_host_is_back(world):
    _, far, client, _ = await connected(world)
    client.transport.write(b"on its way")
    far.crash(silent=True)
    client.transport.write(b"anyone?")
    await asyncio.sleep(30)
    assert not client.lost
    world.process("far")
    await world.until(lambda: client.lost)


@simulated
async def test_a_crash_resets_connections_and_refuses_new_ones(world):
    near, far, client, _ = await connected(world)
    far.crash()
    await world.until(lambda: client.lost, timeout_s=0.1)
    with pytest.raises(UnavailableError, match="refused"):
        await near.runtime.network.connect(Address("far", 1), Peer)


@simulated
async def test_a_power_cut_keeps_only_what_was_synced(world):
    process = world.process("one")
    file = await durable_file(process)
    await file.write(0, [b"synced"])
    await file.write(6, [b" cached"], sync=False)
    unnamed = await process.runtime.disk.open(FILE.with_name("unnamed"), create=True)
    await unnamed.write(0, [b"synced"])
    process.kill()
    assert process.disk.content(FILE) == b"synced cached"
    world.process("one").crash()
    assert (process.disk.paths(), process.disk.content(FILE)) == ([FILE], b"synced")


@simulated
async def test_a_torn_write_keeps_the_chosen_sectors(world):
    process = world.process("one")
    await (await durable_file(process)).write(0, [b"x" * 1024], sync=False)
    process.disk.survives = lambda path, offset: offset >= 512
    process.crash()
    assert process.disk.content(FILE) == bytes(512) + b"x" * 512


@simulated
async def test_a_later_sync_does_not_save_what_a_failed_one_lost(world):
    process = world.process("one")
    file = await durable_file(process)
    process.disk.fail_syncs = True
    with pytest.raises(OSError, match="Input/output"):
        await file.write(0, [b"lost"])
    process.disk.heal()
    await file.sync()
    process.crash()
    assert process.disk.content(FILE) == b""


@simulated
async def test_a_full_disk_takes_what_fits(world):
    process = world.process("one")
    file = await durable_file(process)
    process.disk.fill(free_bytes=3)
    with pytest.raises(OSError, match="No space") as failure:
        await file.write(0, [b"toolong"])
    assert (failure.value.errno, process.disk.content(FILE)) == (errno.ENOSPC, b"too")


@pytest.mark.parametrize(
    ("fate", "before_healing", "after_healing"),
    [
        (Fate.REFUSE, False, False),
        (Fate.LOSE_REPLY, True, True),
        (Fate.STALL, False, True),
        (Fate.STALL_REPLY, True, True),
    ],
)
@simulated
async def test_a_failed_commit_may_have_happened(world, fate, before_healing, after_healing):
    process = world.process("one")
    process.store.faults.next_commit(fate)
    with pytest.raises(StoreUnavailableError):
        await process.store.commit(Transaction(write={"key": b""}))
    process.crash()
    assert bool(await world.store.get("key")) == before_healing
    world.heal()
    await asyncio.sleep(1)
    assert bool(await world.store.get("key")) == after_healing
