"""The life of a node's process: start its parts, wait for a signal, hand over, close."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Protocol, TypeVar

import uvloop

from geminga.node.allocator import keep_trimming, tune_allocator
from geminga.node.signals import STOP_SIGNALS

log = logging.getLogger(__name__)

# With Python's own, a fifth of the time spent opening many topics goes to looking for cycles.
GC_THRESHOLDS = (10_000, 5, 5)

STOP_TIMEOUT_S = 30.0
HAND_OVER_TIMEOUT_S = 25.0  # The rest is for closing.
MACOS_FILES_MAX = 10_240  # It reports no hard limit, but may refuse more than its OPEN_MAX.
# A disk thread needs the interpreter only for a moment, and its disk is idle until it has had it.
SWITCH_INTERVAL_S = 1e-5
READY = b"\0"


class Part(Protocol):
    async def start(self) -> None: ...

    async def close(self) -> None: ...


P = TypeVar("P", bound=Part)


class Parts:
    """What a node runs. They hand over, and then close, in the reverse order of their start."""

    def __init__(self) -> None:
        self.stopping = False
        self.closers = AsyncExitStack()
        self.hand_overs: list[Callable[[], Awaitable[None]]] = []

    async def start(self, part: P) -> P:
        await part.start()
        self.closers.push_async_callback(part.close)
        return part

    async def hand_over(self) -> None:
        self.stopping = True
        try:
            async with asyncio.timeout(HAND_OVER_TIMEOUT_S):
                for hand_over in reversed(self.hand_overs):
                    await hand_over()
        except TimeoutError:
            log.warning("stopping before everything was handed over; the rest will be taken over")


# Starts the parts, and returns the line that says where the node can be reached.
Wiring = Callable[[Parts], Awaitable[str]]


def run_node(wiring: Wiring, notes: list[str], supervisor: socket.socket | None = None) -> None:
    _raise_file_limit()
    tune_allocator()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    uvloop.run(_Life(supervisor).run(wiring, notes))


def _raise_file_limit() -> None:
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    granted = MACOS_FILES_MAX if most_files == resource.RLIM_INFINITY else most_files
    with suppress(ValueError):  # Some systems report a limit that they will not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, granted), most_files))


class _Life:
    def __init__(self, supervisor: socket.socket | None) -> None:
        self._supervisor = supervisor
        self._stop = asyncio.Event()
        self._starting: asyncio.Future[str] | None = None

    async def run(self, wiring: Wiring, notes: list[str]) -> None:
        parts = Parts()
        self._starting = asyncio.ensure_future(wiring(parts))
        self._listen_for_stop()
        async with parts.closers:
            await asyncio.wait([self._starting])
            if self._starting.cancelled():
                return
            self._announce(self._starting.result(), notes)
            gc.freeze()  # Spares every later collection the modules and parts, which stay.
            gc.set_threshold(*GC_THRESHOLDS)
            keep_trimming()
            await self._stop.wait()
            log.info("stopping")
            await parts.hand_over()
        log.info("stopped")

    def _announce(self, line: str, notes: list[str]) -> None:
        if self._supervisor:
            with suppress(ConnectionError):  # Its death is noticed by the reader.
                self._supervisor.sendall(READY)
        else:
            for note in notes:
                log.warning("%s", note)
            print(line, flush=True)

    def _listen_for_stop(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._begin_stop)
        if self._supervisor:
            # Ctrl-C reaches every process, but `up` must stop brokers before their bookies.
            loop.add_signal_handler(signal.SIGINT, lambda: None)
            loop.add_reader(self._supervisor, self._orphaned, self._supervisor)
        else:
            loop.add_signal_handler(signal.SIGINT, self._interrupted)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _orphaned(self, supervisor: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(supervisor)
        self._begin_stop()

    def _interrupted(self) -> None:
        if self._stop.is_set():
            _leave("interrupted again")
        self._begin_stop()

    def _begin_stop(self) -> None:
        if not self._stop.is_set():
            self._stop.set()
            asyncio.get_running_loop().call_later(STOP_TIMEOUT_S, _leave, "out of time")
            if self._starting:
                self._starting.cancel()


def _leave(reason: str) -> None:
    """Safe at any moment, as a power cut is: whatever was acknowledged is on disk."""
    log.warning("%s: stopping at once", reason)
    os._exit(0)
