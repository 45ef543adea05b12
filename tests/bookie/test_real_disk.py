"""What only real files, sockets and threads can show."""

import asyncio
import gc
import os
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from itertools import starmap
from random import Random

import pytest

from geminga.bookie.errors import FencedError
from geminga.bookie.folder import OPEN_FILES_MAX
from geminga.bookie.pool import BookiePool
from geminga.bookie.server import Bookie, BookieConfig
from geminga.demo.waiting import wait_until
from geminga.errors import ConflictError, InvalidError
from geminga.metadata.identity import ClusterIdentity
from geminga.runtime.direct_io import DIRECT_BYTES_MIN, STAGE_BYTES
from geminga.runtime.in_process import InProcessNetwork
from geminga.runtime.network import Address
from geminga.runtime.os_disk import OsDisk
from geminga.runtime.real import real_runtime
from geminga.wire.bookie_messages import Answer
from tests.bookie.adding import add_all
from tests.bookie.rig import run_of, runs_of
from tests.simulation.metadata import MemoryStore

CLUSTER = ClusterIdentity("a", 1)


@asynccontextmanager
async def running(folder, host="127.0.0.1", **config):
    runtime, store = real_runtime(), MemoryStore()
    runtime = replace(runtime, network=InProcessNetwork("in-process", runtime.network))
    bookie = Bookie(runtime, store, CLUSTER, BookieConfig(folder, Address(host, 0), **config))
    pool = BookiePool(runtime, store, CLUSTER)
    async with AsyncExitStack() as cleanup:
        for part in (bookie, pool):
            await part.start()
            cleanup.push_async_callback(part.close)
        yield pool.client(bookie.id)


def open_files():
    return len(os.listdir("/dev/fd"))  # noqa: PTH208


@pytest.mark.parametrize("host", ["127.0.0.1", "in-process"])
async def test_a_restart_keeps_runs_fences_and_identity(tmp_path, host):
    runs = [*runs_of(1, 1500), run_of(1, 1500, entry_bytes=6 << 20)]
    async with running(tmp_path / "new" / "folder", host) as client:
        await add_all(client, runs)
        await client.fence(1)
    async with running(tmp_path / "new" / "folder", host) as again:
        found = []
        while len(found) < len(runs):
            found += (await again.read(1, len(found), 1500, 1 << 20)).runs
        assert [run.data for run in found] == [run.data for run in runs]
        assert again.id == client.id
        with pytest.raises(FencedError):
            await add_all(again, [run_of(1, 1501)])


async def test_a_copy_of_a_live_folder_with_a_flipped_byte_reports_the_damage(tmp_path):
    runs = runs_of(1, 3)
    (tmp_path / "copy").mkdir()
    async with running(tmp_path / "live") as client:
        for run in runs:
            await add_all(client, [run])
        for path in (tmp_path / "live").iterdir():
            if path.suffix == ".seg" or path.name in ("identity.v1", "checkpoint.v1"):
                content = path.read_bytes().replace(runs[1].data, runs[1].data[:-1] + b"?")
                (tmp_path / "copy" / path.name).write_bytes(content)
    async with running(tmp_path / "copy") as client:
        answers = [(await client.read(1, entry, entry, 1)).answer for entry in range(4)]
        assert answers == [Answer.FOUND, Answer.UNKNOWN, Answer.FOUND, Answer.ABSENT]


async def test_few_files_are_open_however_many_segments_are_read(tmp_path):
    runs = runs_of(1, OPEN_FILES_MAX, entry_bytes=20_000)
    async with running(tmp_path, segment_bytes=10_000) as client:
        await add_all(client, runs)
    async with running(tmp_path) as client:
        before = open_files()
        for run in runs:
            assert (await client.read(1, run.first_entry, run.last_entry, 1)).runs
        assert open_files() - before < 2 * OPEN_FILES_MAX + 10  # Each has two descriptors.


async def test_a_folder_serves_one_bookie_at_a_time(tmp_path):
    async with running(tmp_path):
        with pytest.raises(ConflictError, match="in use by another process"):
            await AsyncExitStack().enter_async_context(running(tmp_path))
    async with running(tmp_path) as client:
        await client.status()


async def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidError, match=r"cannot use .*file for a bookie"):
        await AsyncExitStack().enter_async_context(running(tmp_path / "file"))


async def test_a_write_takes_any_number_of_buffers_and_outlives_a_close(tmp_path):
    file = await OsDisk().open(tmp_path / "file", create=True)
    buffers = [bytes([place % 256]) * 3 for place in range(3000)]
    writing = asyncio.ensure_future(file.write(0, [b"ab", *buffers]))
    await asyncio.sleep(0)
    file.close()
    await writing
    assert (tmp_path / "file").read_bytes() == b"ab" + b"".join(buffers)
    file = await OsDisk().open(tmp_path / "file")
    assert (await file.size(), await file.read(9000, 10)) == (9002, buffers[-1][1:])


@pytest.mark.parametrize("direct_io", [True, False])
async def test_large_and_small_writes_and_reads_of_one_file_agree(tmp_path, direct_io):
    """They go around the page cache and through it, at once."""
    random, expected = Random(1), bytearray()
    file = await OsDisk(direct_io=direct_io).open(tmp_path / "file", create=True)
    sizes = (4096, 5000, DIRECT_BYTES_MIN, DIRECT_BYTES_MIN + 1, 300 << 10)
    for size_bytes in (*random.choices(sizes, k=30), STAGE_BYTES, STAGE_BYTES + 4096):
        offset = random.randrange(len(expected) + 1) // 4096 * 4096
        expected[offset : offset + size_bytes] = data = random.randbytes(size_bytes)
        await file.write(offset, [data[:7], data[7:]])
        for start in (offset, random.randrange(len(expected))):
            wanted_bytes = random.choice([*sizes, size_bytes])
            assert await file.read(start, wanted_bytes) == expected[start : start + wanted_bytes]
    assert await file.read(1, 2 * len(expected)) == expected[1:]
    assert await file.read(len(expected) + 1, DIRECT_BYTES_MIN) == b""


@pytest.mark.parametrize("direct_io", [True, False])
async def test_writes_that_overlap_keep_their_order_and_none_follows_a_failure(tmp_path, direct_io):
    file, returned = await OsDisk(direct_io=direct_io).open(tmp_path / "file", create=True), []

    async def write(offset, byte, size_bytes):
        await file.write(offset, [byte * size_bytes])
        returned.append(byte)

    # Each would overtake the one before it, which is larger.
    writes = [(0, b"a", STAGE_BYTES), (0, b"b", DIRECT_BYTES_MIN), (0, b"c", 1)]
    doomed = [(-2, b"x", 1), (0, b"y", DIRECT_BYTES_MIN), (0, b"z", 1)]
    outcomes = await asyncio.gather(*starmap(write, writes + doomed), return_exceptions=True)
    assert returned == [b"a", b"b", b"c"]
    assert all(isinstance(outcome, OSError) for outcome in outcomes[3:])
    assert await file.read(0, STAGE_BYTES) == b"c".ljust(DIRECT_BYTES_MIN, b"b").ljust(
        STAGE_BYTES, b"a"
    )


async def test_a_failed_write_does_not_keep_its_file_open(tmp_path):
    before, file = open_files(), await OsDisk().open(tmp_path / "file", create=True)
    gc.disable()
    try:
        with suppress(OSError):
            await file.write(-2, [b"x"])
        file.close()
        await asyncio.to_thread(wait_until, lambda: open_files() <= before, "the file to close")
    finally:
        gc.enable()


async def test_a_read_that_fails_does_not_spoil_those_before_it(tmp_path):
    (tmp_path / "file").write_bytes(b"abcdef")
    file, impossible = await OsDisk().open(tmp_path / "file"), (-1, 1)
    assert await file.read_each([(4, 1), (0, 2), impossible, (2, 1)]) == [b"e", b"ab"]
    with pytest.raises(OSError, match="Invalid argument"):
        await file.read_each([impossible, (0, 2)])
