"""The store that `geminga metadata` works on, and the way to its bookies."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from geminga.bookie.pool import BookiePool
from geminga.bookie.registry import KNOWN_PREFIX, LEDGER_COUNTER_KEY
from geminga.bookie.server import Bookie, BookieConfig
from geminga.broker.ownership import BROKERS_PREFIX
from geminga.errors import ConflictError, InvalidError
from geminga.ledger.backup import Backup
from geminga.ledger.ids import RESTORING
from geminga.ledger.restore import Restore
from geminga.metadata.connect import open_store, parse_url
from geminga.metadata.presence import LEASE_TTL_S
from geminga.metadata.store import MetadataStore
from geminga.metadata.values import encode
from geminga.node import setting_table as table
from geminga.node.broker_nodes import STANDALONE, STANDALONE_BOOKIE
from geminga.node.folders import LAYOUT_FILE, STORE_FILE, hold_folder
from geminga.node.protection import tool_runtime
from geminga.node.settings import gather, metadata_access, metadata_url
from geminga.runtime import Runtime
from geminga.runtime.in_process import InProcessNetwork
from geminga.topic.restore import place_state_ledgers

BROKER_POLL_S = 0.25


class Target:
    def __init__(
        self, metadata: str | None, config: Path | None, folder: Path | None, tls_ca: Path | None
    ) -> None:
        if folder and (metadata is not None or config):
            raise InvalidError("give either --data-dir, or --metadata or --config")
        if metadata is not None and not metadata.strip():
            raise InvalidError("--metadata is empty: give it a URL, or leave it out")
        self._runtime = tool_runtime(config, tls_ca)
        self._access = metadata_access(config)
        self._url = (None if folder else metadata_url(metadata, config)) or _standalone_url(folder)
        location = parse_url(self._url)
        self._file = location if isinstance(location, Path) else None

    @asynccontextmanager
    async def store(self, *, create: bool) -> AsyncIterator[MetadataStore]:
        store = await open_store(self._url, create=create, access=self._access)
        try:
            yield store
        finally:
            await store.close()

    @asynccontextmanager
    async def restore(self, backup: Backup, *, rehearsal: bool) -> AsyncIterator[Restore]:
        """Planned, and with the bookies called. A rehearsal does not even make a missing store."""
        runtime = self._runtime
        standalone = any(
            key.startswith(f"{KNOWN_PREFIX}{STANDALONE_BOOKIE}@") for key in backup.values
        )
        async with AsyncExitStack() as stack:
            if standalone:
                network = InProcessNetwork(STANDALONE_BOOKIE.host, runtime.network)
                runtime = replace(runtime, network=network)
                registry = await self._run_standalone_bookie(runtime, backup, stack)
            if rehearsal and self._file and not self._file.exists():
                store = await _scratch_store(stack)
            else:
                store = await stack.enter_async_context(self.store(create=not rehearsal))
            pool = BookiePool(runtime, registry if standalone else store, backup.cluster)
            stack.push_async_callback(pool.close)
            await pool.start()
            restore = Restore(store, backup, pool, runtime.wall_clock_ms(), place_state_ledgers)
            # Brokers that were started with the bookies, midway, can neither make nor delete.
            counter = await store.get(LEDGER_COUNTER_KEY)
            if not standalone and not (counter and counter.value == encode(RESTORING)):
                await _require_no_brokers(store)
            await restore.plan()
            await restore.call_bookies()
            yield restore

    async def _run_standalone_bookie(
        self, runtime: Runtime, backup: Backup, stack: AsyncExitStack
    ) -> MetadataStore:
        """It has no port, so it is run here. Returns a store of its own, with no drop orders."""
        if self._file is None or not (self._file.parent / "bookie").is_dir():
            raise InvalidError("this is a standalone's backup: name its folder with --data-dir")
        folder = self._file.parent
        stack.enter_context(hold_folder(folder, STANDALONE))
        registry = await _scratch_store(stack)
        config = BookieConfig(folder / "bookie", STANDALONE_BOOKIE, STANDALONE_BOOKIE)
        bookie = Bookie(runtime, registry, backup.cluster, config)
        stack.push_async_callback(bookie.close)
        await bookie.start()
        return registry


def _standalone_url(folder: Path | None) -> str:
    folder = folder or gather([table.DATA_DIR], {}, None, os.environ).value(table.DATA_DIR)
    if (folder / LAYOUT_FILE).exists():
        raise InvalidError(
            f"{folder} holds the clusters of `geminga up`: "
            "give --metadata, with a cluster's metadata_url from its topology.json"
        )
    if not folder.is_dir():
        raise InvalidError(
            f"there is no folder {folder}: give --metadata URL, --config FILE or --data-dir FOLDER"
        )
    return f"sqlite://{folder.resolve() / STORE_FILE}"


async def _scratch_store(stack: AsyncExitStack) -> MetadataStore:
    store = await open_store(f"sqlite://{stack.enter_context(TemporaryDirectory())}/{STORE_FILE}")
    stack.push_async_callback(store.close)
    return store


async def _require_no_brokers(store: MetadataStore) -> None:
    """One that was killed stays registered until its lease ends."""
    for _ in range(int(2 * LEASE_TTL_S / BROKER_POLL_S)):
        brokers = (await store.page(BROKERS_PREFIX)).records
        if not brokers:
            return
        await asyncio.sleep(BROKER_POLL_S)
    names = ", ".join(broker.key.removeprefix(BROKERS_PREFIX) for broker in brokers)
    raise ConflictError(f"brokers are running, so nothing was changed: stop {names} first")
