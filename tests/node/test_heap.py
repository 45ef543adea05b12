"""A node's memory does not creep up as one disk thread after another makes a large read."""

import subprocess
import sys
from collections import deque

from geminga.runtime import direct_io

PRELUDE = """
from prometheus_client import REGISTRY

def resident_mib():
    return (REGISTRY.get_sample_value("process_resident_memory_bytes") or 0) / (1 << 20)
"""

READS = """
import asyncio, pathlib, sys
from geminga.node.allocator import tune_allocator
from geminga.runtime.os_disk import OsDisk

async def main():
    file = await OsDisk().open(pathlib.Path(sys.argv[1]))
    await asyncio.gather(*(file.write(0, []) for _ in range(200)))  # Starts the threads.
    before_mib = resident_mib()
    for _ in range(200):
        await file.read(0, 1 << 20)
    print(resident_mib() - before_mib)

tune_allocator()
asyncio.run(main())
"""

BURST = """
import asyncio
from geminga.node import allocator

async def main():
    allocator.TRIM_INTERVAL_S = 0.01
    allocator.keep_trimming()
    before_mib = resident_mib()
    runs = [b"x" * (1 << 20) for _ in range(20)]
    del runs
    async with asyncio.timeout(10):
        while resident_mib() - before_mib > 5:
            await asyncio.sleep(0.01)

allocator.tune_allocator()
asyncio.run(main())
"""


def test_the_heap_of_a_burst_is_given_back():
    subprocess.run([sys.executable, "-c", PRELUDE + BURST], check=True)


def test_disk_threads_keep_no_buffers_of_their_own(tmp_path):
    (path := tmp_path / "file").write_bytes(b"x" * (1 << 20))
    assert float(subprocess.check_output([sys.executable, "-c", PRELUDE + READS, path])) < 5


def test_the_memory_for_a_burst_of_direct_reads_is_given_back(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(b"x" * 4096)
    monkeypatch.setattr(direct_io, "_idle_stages", stages := deque())
    with direct_io._stage(), direct_io._stage(), direct_io._stage():
        pass
    assert len(stages) == 3
    monkeypatch.setattr(direct_io, "IDLE_STAGE_S_MAX", 0)
    with path.open("rb") as file:
        assert direct_io.read_direct(file.fileno(), 1, 2) == b"xx"
    assert len(stages) == 1
