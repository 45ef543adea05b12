"""The bookies of a cluster: who they are, and a client for each."""

import asyncio
from collections.abc import Callable
from functools import partial

from geminga.bookie.channel import Channel
from geminga.bookie.client import BookieClient
from geminga.bookie.identity import BookieId
from geminga.bookie.registry import KNOWN_PREFIX, LIVE_PREFIX, KnownBookie, Registration
from geminga.errors import UnavailableError
from geminga.metadata.identity import ClusterIdentity
from geminga.metadata.mirror import Mirror
from geminga.metadata.store import MetadataStore
from geminga.runtime import Runtime
from geminga.runtime.network import Address, Network
from geminga.runtime.tasks import Tasks
from geminga.security.internal import bookie_proof
from geminga.wire.bookie_messages import NO_LEDGER, PROTOCOL_VERSION, Hello

PROBE_INTERVAL_S = 0.5


def network_for(runtime: Runtime, tls: bool) -> Network:
    """The way to a bookie that does, or does not, speak TLS."""
    if tls and runtime.bookie_tls:
        return runtime.network.secured(runtime.bookie_tls)
    if tls or runtime.bookie_tls_required:
        raise UnavailableError(
            "it speaks TLS: give --tls-ca" if tls else "it does not speak TLS, which is required"
        )
    return runtime.network


class BookiePool:
    """A bookie whose lease has ended is still called at its last address: it may well be there."""

    def __init__(self, runtime: Runtime, store: MetadataStore, cluster: ClusterIdentity) -> None:
        self.live: dict[BookieId, Registration] = {}  # In id order, as is `known`.
        self.known: dict[BookieId, KnownBookie] = {}  # Live or not.
        self._runtime = runtime
        self._cluster = cluster
        self._live = Mirror(store, LIVE_PREFIX, Registration)
        # One damaged record must not keep every node from starting, or a restore from running.
        self._known = Mirror(store, KNOWN_PREFIX, KnownBookie, skip_damaged=True)
        self._clients: dict[BookieId, BookieClient] = {}
        self._channels: dict[BookieId, Channel] = {}
        self._callbacks: list[Callable[[], None]] = []
        self._trouble = asyncio.Event()
        self._tasks = Tasks()
        self._closed = False
        self._live.subscribe(self._registry_changed)
        self._known.subscribe(self._registry_changed)

    async def start(self) -> None:
        await self._known.start()
        await self._live.start()
        self._tasks.spawn(self._probe())

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()
        await self._live.close()
        await self._known.close()
        for channel in list(self._channels.values()):
            await channel.close()

    async def refresh(self) -> None:
        """Brings `live` and `known` up to the present, ahead of the watch."""
        await self._known.refresh()
        await self._live.refresh()

    def subscribe(self, callback: Callable[[], None]) -> None:
        """Called when a registration changes, and when a client's `trouble` begins or ends."""
        self._callbacks.append(callback)

    @property
    def highest_ledger_id(self) -> int:
        return max((live.highest_ledger_id for live in self.live.values()), default=NO_LEDGER)

    def client(self, bookie: BookieId) -> BookieClient:
        """Always the same one for a bookie. It connects when first used."""
        if bookie not in self._clients:
            proof = bookie_proof(self._cluster, bookie.incarnation)
            hello = Hello(PROTOCOL_VERSION, self._cluster.instance, bookie.incarnation, proof)
            locate = partial(self._locate, bookie)
            channel = Channel(bookie.name, hello, locate, self._trouble_changed)
            self._channels[bookie] = channel
            self._clients[bookie] = BookieClient(bookie, channel)
        return self._clients[bookie]

    def _locate(self, bookie: BookieId) -> tuple[Network, Address]:
        if (known := self.known.get(bookie)) is None or self._closed:
            raise UnavailableError("it is not registered")
        return network_for(self._runtime, known.tls), known.address

    def _registry_changed(self, _names: list[str]) -> None:
        before = self.known
        self.live = dict(sorted((live.id, live) for live in self._live.values.values()))
        lasting = {known.id: known for known in self._known.values.values()}
        self.known = dict(sorted({**lasting, **self.live}.items()))
        for bookie, channel in self._channels.items():
            old, new = before.get(bookie), self.live.get(bookie)
            if old and new and old.address != new.address:
                channel.reset(f"it has moved to {new.address}")
        self._reconnect()
        self._announce()

    def _trouble_changed(self) -> None:
        self._trouble.set()
        self._announce()

    def _announce(self) -> None:
        for callback in self._callbacks:
            callback()

    async def _probe(self) -> None:
        """Nobody sends work to a bookie in trouble, so only this finds out that it is back."""
        while True:
            await self._trouble.wait()
            await asyncio.sleep(PROBE_INTERVAL_S)
            if not self._reconnect():
                self._trouble.clear()

    def _reconnect(self) -> bool:
        troubled = [
            channel
            for bookie, channel in self._channels.items()
            if channel.trouble and bookie in self.live
        ]
        for channel in troubled:
            channel.connect()
            self._trouble.set()
        return bool(troubled)
