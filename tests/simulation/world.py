"""Runs production code in simulated processes, on virtual time, the same way for the same seed.

async def scenario(world):
    b1 = world.process("b1")
    bookie = Bookie(b1.runtime, b1.store, cluster, config)
    await b1.run(bookie.start())
    b1.crash()

simulate(scenario, seed=7)
"""

import asyncio
import functools
import gc
import inspect
import logging
import os
import struct
import sys
import zlib
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from geminga.runtime import Runtime
from tests.simulation.disk import Drive, ProcessDisk
from tests.simulation.loop import (
    OWNER,
    START_S,
    UNOWNED,
    Owner,
    ProcessCrashedError,
    StuckError,
    VirtualLoop,
)
from tests.simulation.metadata import MemoryServer, MemoryStore
from tests.simulation.network import Network, ProcessNetwork

EPOCH_MS = 1_800_000_000_000
LOG_LINES_SHOWN = 40


class LoggedError(AssertionError):
    """The code under test logged an error, or let an exception escape a callback."""


class LogLine(NamedTuple):
    at_s: float
    process: str
    level: str
    message: str

    def __str__(self):
        return f"{self.at_s:10.4f} {self.process:12} {self.level:7} {self.message}"


class Process(Owner):
    """Call its objects through `run`, `spawn` or `call`, so that their tasks and timers are its."""

    def __init__(self, world, name, host, server, disk):
        super().__init__(name)
        self.host = host
        self.disk = disk
        self.clock_offset_ms = 0
        self.store = MemoryStore(server, self, world.random)
        self.runtime = Runtime(
            disk=ProcessDisk(disk, self),
            network=ProcessNetwork(world.network, self),
            wall_clock_ms=lambda: EPOCH_MS + int(world.now_s * 1000) + self.clock_offset_ms,
            random=Random(world.random.getrandbits(64)),
        )
        self._world = world

    def call(self, function, *args, **options):
        self.require_alive()
        return self.context.copy().run(function, *args, **options)

    def spawn(self, coroutine):
        return self._world.loop.create_task(coroutine, context=self.context.copy())

    async def run(self, coroutine):
        """Raises `ProcessCrashedError` if the process crashes first."""
        try:
            return await self.spawn(coroutine)
        except asyncio.CancelledError:
            if self.alive or asyncio.current_task().cancelling():
                raise
            raise ProcessCrashedError(f"{self.name} crashed") from None

    def crash(self, *, silent=False):
        """A power cut. If `silent`, its peers get no reset until the process is made again."""
        self.kill(silent=silent)
        self.disk.lose_power()

    def kill(self, *, silent=False):
        """Like SIGKILL: unsynced bytes stay readable, and stay unsynced."""
        if self.alive:
            self._world.loop.end(self)
            self._world.network.unplug(self, silent=silent)

    def freeze(self):
        """Like SIGSTOP: its sockets stay open, and what it has already asked for still happens."""
        if self.alive:
            self._world.loop.freeze(self)

    def thaw(self):
        self._world.loop.thaw(self)


class World(logging.Handler):
    def __init__(self, seed):
        super().__init__()
        self.seed = seed
        self.random = Random(seed)
        self.loop = VirtualLoop(self.fail)
        self.network = Network(self.loop, self.random, self.trace)
        self.processes = {}
        self.log = []
        self.failure = None
        self.fingerprint = 0  # Of every byte delivered and every commit, with their times.
        self._servers = {}
        self._everyone = [self.loop.unowned]
        self._echo = bool(os.environ.get("SIMULATION_LOG"))
        self.store = MemoryStore(self.metadata())  # The scenario's own way in, free of faults.

    @property
    def now_s(self):
        return self.loop.now_s - START_S

    def process(self, name, host=None, store="a"):
        """Starts a process. It keeps the disk of the last of that name, which must have ended."""
        last = self.processes.get(name)
        if last and last.alive:
            raise AssertionError(f"{name} is still running: crash() or kill() it first")
        disk = last.disk if last else Drive(self.loop, self.random)
        process = Process(self, name, host or name, self.metadata(store), disk)
        self.processes[name] = process
        self._everyone.append(process)
        self.network.plug_in(process)
        return process

    def metadata(self, store="a"):
        if store not in self._servers:
            self._servers[store] = MemoryServer()
            self._servers[store].observers.append(self._trace_commit)
        return self._servers[store]

    def heal(self):
        """Ends every fault of the network, stores and disks, and thaws. It restarts nothing."""
        self.network.heal()
        for server in self._servers.values():
            server.faults.heal()
        for process in self._everyone[1:]:
            process.store.faults.heal()
            process.disk.heal()
            process.thaw()

    def later(self, delay_s, function, *args):
        """Calls it outside any process, so that no crash or freeze stops it."""
        self.loop.call_later(delay_s, function, *args, context=UNOWNED)

    async def until(self, condition, timeout_s=120):
        """Polls a plain or async function until its result is true, and returns that."""
        deadline_s, pause_s = self.now_s + timeout_s, 0.001
        while True:
            result = condition()
            if result := (await result if inspect.isawaitable(result) else result):
                return result
            if self.now_s >= deadline_s:
                raise StuckError(f"not true within {timeout_s} virtual seconds")
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.5, 0.25)

    def warnings(self, containing=""):
        return [it.message for it in self.log if it.level == "WARNING" and containing in it.message]

    def note(self, message, level="NOTE"):
        owner = OWNER.get() or self.loop.unowned
        self.log.append(LogLine(self.now_s, owner.name, level, message))
        if self._echo:
            print(self.log[-1], file=sys.stderr)

    def fail(self, message, cause=None, kind=LoggedError):
        """Ends the simulation, from anywhere."""
        self.note(message, "ERROR")
        if self.failure is None:
            self.failure = kind(f"{message}: {cause!r}" if cause else message)
            self.failure.__cause__ = cause

    def trace(self, data):
        at = struct.pack("d", self.loop.now_s)
        self.fingerprint = zlib.crc32(data, zlib.crc32(at, self.fingerprint))

    def emit(self, record):
        if not (OWNER.get() or self.loop.unowned).alive:
            return
        if record.levelno >= logging.ERROR:
            self.fail(record.getMessage(), record.exc_info[1] if record.exc_info else None)
        else:
            self.note(record.getMessage(), record.levelname)

    def _trace_commit(self, changes):
        for change in changes:
            self.trace(change.key.encode() + (change.value or b""))

    def play(self, scenario, limit_s):
        main = self.loop.create_task(scenario(self))
        try:
            self.loop.run_until(lambda: self.failure or main.done(), START_S + limit_s)
            gc.collect(0)  # Brings out failures that nobody waited for.
            if self.failure:
                raise self.failure
            return main.result()
        except Exception as error:
            if not main.done():
                error.add_note("The scenario was at:\n" + "\n".join(_stack(main.get_coro())))
            error.add_note(f"Seed {self.seed}, {self.now_s:.4f} virtual seconds in. The log ends:")
            error.add_note("\n".join(str(line) for line in self.log[-LOG_LINES_SHOWN:]))
            raise
        finally:
            self._end_everything()

    def _end_everything(self):
        for owner in self._everyone:
            self.loop.end(owner)
        self.loop.run_until(
            lambda: not any(owner.tasks for owner in self._everyone), self.loop.now_s + 0.01
        )
        self.loop.close()


def simulate(scenario, seed=0, limit_s=3600):
    """Returns the result of `await scenario(world)`. Any record logged at ERROR fails it."""
    gc.collect(1)  # Frees the last world, which `play` left in that generation.
    world = World(seed)
    with _installed(world):
        return world.play(scenario, limit_s)


def simulated(test):
    """Makes a pytest test of `async def test(world, ...)`. A `seed` parameter seeds the world."""

    @functools.wraps(test)
    def run(**arguments):
        simulate(lambda world: test(world, **arguments), arguments.get("seed", 0))

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    del run.__wrapped__
    return run


@contextmanager
def _installed(world):
    def finish_generator(generator):
        if not world.loop.is_closed():
            world.loop.create_task(generator.aclose())

    logger, hooks = logging.getLogger("geminga"), sys.get_asyncgen_hooks()
    level, propagate = logger.level, logger.propagate
    gc.disable()  # When the collector runs depends on what ran before this simulation.
    logger.addHandler(world)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    sys.set_asyncgen_hooks(firstiter=None, finalizer=finish_generator)
    asyncio._set_running_loop(world.loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(None)
        sys.set_asyncgen_hooks(*hooks)
        logger.removeHandler(world)
        logger.setLevel(level)
        logger.propagate = propagate
        gc.enable()


def _stack(coroutine):
    while frame := getattr(coroutine, "cr_frame", None):
        yield f"  {frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
        coroutine = coroutine.cr_await
