"""The cluster's storage, as the auditor, a worker or an operator's command sees it."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from geminga.bookie.identity import BookieId
from geminga.bookie.pool import BookiePool
from geminga.errors import NotFoundError
from geminga.ledger.client import LedgerClient
from geminga.ledger.errors import RolledBackError
from geminga.ledger.placement import Site
from geminga.ledger.records import Drain
from geminga.metadata.connect import StoreAccess, open_store
from geminga.metadata.identity import load_identity
from geminga.metadata.store import MetadataStore
from geminga.repair.plan import Planner
from geminga.runtime import Runtime

BOOKIES_NAMED_MAX = 10


@dataclass(frozen=True, slots=True)
class Storage:
    runtime: Runtime
    store: MetadataStore
    ledgers: LedgerClient

    @property
    def pool(self) -> BookiePool:
        return self.ledgers.pool

    @property
    def sites(self) -> Mapping[BookieId, Site]:
        return self.ledgers.roster.sites

    def subscribe(self, callback: Callable[[], None]) -> None:
        self.pool.subscribe(callback)
        self.ledgers.roster.subscribe(callback)
        self.ledgers.roster.drains.subscribe(lambda _names: callback())

    async def refresh(self) -> None:
        await self.ledgers.roster.refresh()

    def planner(self) -> Planner:
        return Planner(self.sites, self.runtime.random)

    def drain_of(self, bookie: BookieId) -> Drain | None:
        return self.ledgers.roster.drain_of(bookie)

    def is_leaving(self, bookie: BookieId) -> bool:
        """Whether it is being decommissioned."""
        drain = self.drain_of(bookie)
        return drain is not None and drain.until_ms is None

    def require_current_metadata(self) -> None:
        if self.ledgers.rolled_back:
            raise RolledBackError(
                "the metadata store is older than what the bookies hold, so nothing is moved: "
                "run `geminga metadata restore`"
            )

    async def find(self, text: str) -> tuple[BookieId, ...]:
        """Every disk that has served under the name, which may be given as an address."""
        await self.refresh()
        wanted = text.strip().lower()
        known = self.pool.known.values()
        addresses = (wanted, wanted.replace("localhost:", "127.0.0.1:"))
        names = [it.id.name for it in known if it.id.name.lower() == wanted]
        names += [it.id.name for it in self.pool.live.values() if str(it.address) in addresses]
        names += [it.id.name for it in known if str(it.address) in addresses]
        if not names:
            listed = list(dict.fromkeys(it.id.name for it in known))
            more = ", ..." * (len(listed) > BOOKIES_NAMED_MAX)
            raise NotFoundError(
                f"the cluster has no bookie {text.strip()[:200]!r}: "
                f"it has {', '.join(listed[:BOOKIES_NAMED_MAX]) or 'none'}{more}"
            )
        return tuple(it.id for it in known if it.id.name == names[0])


@asynccontextmanager
async def open_storage(
    runtime: Runtime, metadata_url: str, access: StoreAccess | None = None
) -> AsyncIterator[Storage]:
    """For a program that is no node of the cluster."""
    async with AsyncExitStack() as closers:
        store = await open_store(metadata_url, create=False, access=access)
        closers.push_async_callback(store.close)
        ledgers = LedgerClient(runtime, store, await load_identity(store))
        closers.push_async_callback(ledgers.close)
        await ledgers.start()
        yield Storage(runtime, store, ledgers)
