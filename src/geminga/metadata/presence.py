"""Keys that last only while their process does: registrations, claims and elections.

These decide who should do a job, never who safely may. A frozen process wakes up still believing
that it holds its keys, so whatever it writes must be guarded by fencing or compare-and-swap.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

from geminga.errors import UnavailableError
from geminga.metadata.store import (
    ABSENT,
    HistoryCompactedError,
    LeaseExpiredError,
    MetadataStore,
    StaleRevisionError,
    Transaction,
)
from geminga.runtime.tasks import Backoff, Tasks, until_available

log = logging.getLogger(__name__)

LEASE_TTL_S = 3
RENEWALS_PER_TTL = 4
RENEWAL_RETRY_S = 0.2


class Lease:
    """Renews a lease, and takes a new one whenever it has ended.

    `upkeep` runs after each renewal and each new lease, and never holds up the next renewal. It
    may raise `UnavailableError`.
    """

    def __init__(
        self,
        store: MetadataStore,
        ttl_s: int = LEASE_TTL_S,
        upkeep: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.id: int | None = None  # None from when it is known to have ended until the next one.
        self._store = store
        self._ttl_s = ttl_s
        self._upkeep = upkeep
        self._renewed = asyncio.Event()
        self._tasks = Tasks()

    async def start(self) -> None:
        await self._renew()
        if self._upkeep:
            await self._upkeep()
            self._tasks.spawn(self._keep_up(self._upkeep))
        self._tasks.spawn(self._keep())

    async def close(self) -> None:
        """Deletes the lease's keys now, or leaves them to expire if the store is away."""
        await self._tasks.close()
        lease, self.id = self.id, None
        if lease is not None:
            with suppress(UnavailableError):
                await self._store.revoke_lease(lease)

    def require(self) -> int:
        if self.id is None:
            raise LeaseExpiredError
        return self.id

    async def _keep(self) -> None:
        delay_s = interval_s = self._ttl_s / RENEWALS_PER_TTL
        while True:
            await asyncio.sleep(delay_s)
            try:
                await self._renew()
                self._renewed.set()
                delay_s = interval_s
            except UnavailableError:
                delay_s = RENEWAL_RETRY_S

    async def _keep_up(self, upkeep: Callable[[], Awaitable[None]]) -> None:
        while await self._renewed.wait():
            self._renewed.clear()
            with suppress(UnavailableError):
                await upkeep()

    async def _renew(self) -> None:
        if self.id is not None:
            try:
                await self._store.renew_lease(self.id)
            except LeaseExpiredError:
                log.warning("a lease in the metadata store ran out; taking a new one")
                self.id = None
        if self.id is None:
            self.id = await self._store.grant_lease(self._ttl_s)


class Presence:
    """Keeps a key in the store under a lease, over whatever a dead predecessor left there."""

    def __init__(
        self, store: MetadataStore, key: str, value: bytes, ttl_s: int = LEASE_TTL_S
    ) -> None:
        self._store = store
        self._key = key
        self._value = value
        self._lease = Lease(store, ttl_s, self._publish)
        self._published: tuple[bytes, int] | None = None
        self._publishing = asyncio.Lock()

    @property
    def lease(self) -> int | None:
        return self._lease.id

    async def start(self) -> None:
        await self._lease.start()

    async def close(self) -> None:
        await self._lease.close()

    async def update(self, value: bytes) -> None:
        """Writes the value now, or in the background once the store is back."""
        self._value = value
        with suppress(UnavailableError):
            await self._publish()

    async def _publish(self) -> None:
        async with self._publishing:
            while self._published != (wanted := (self._value, self._lease.require())):
                self._published = None
                # Conditional, so that a write which timed out cannot land over a newer one.
                found = await self._store.get(self._key)
                expect = {self._key: found.revision if found else ABSENT}
                with suppress(StaleRevisionError):
                    await self._store.commit(Transaction(expect, {self._key: wanted[0]}, wanted[1]))
                    self._published = wanted


async def claim(store: MetadataStore, key: str, holder: bytes, lease: int) -> int | None:
    """Takes the key unless another has it. Returns its revision, or None if it is taken.

    `holder` is the key's value and must be the claimant's alone: a key with that value is taken
    again, since it comes from an attempt that timed out, or from the claimant's last life.
    """
    while True:
        found = await store.get(key)
        if found and found.value != holder:
            return None
        expect = {key: found.revision if found else ABSENT}
        with suppress(StaleRevisionError):
            return await store.commit(Transaction(expect, {key: holder}, lease))


async def release(store: MetadataStore, key: str, revision: int) -> None:
    """Gives up a claim, unless it has passed to another."""
    with suppress(StaleRevisionError):
        await store.commit(Transaction({key: revision}, {key: None}))


async def wait_for_change(store: MetadataStore, key: str, revision: int) -> None:
    """Returns once the key is no longer at that revision (which may be `ABSENT`)."""
    while True:
        found, now = await until_available(lambda: store.get_with_revision(key))
        if (found.revision if found else ABSENT) != revision:
            return
        with suppress(HistoryCompactedError):
            async with aclosing(store.watch(key, now)) as watch:
                async for changes in watch:
                    if any(change.key == key for change in changes):
                        return


class Election:
    """Runs `lead` while this candidate has the key, and cancels it when the key is lost."""

    def __init__(
        self,
        store: MetadataStore,
        key: str,
        candidate: bytes,
        lead: Callable[[], Coroutine[Any, Any, None]],
        ttl_s: int = LEASE_TTL_S,
    ) -> None:
        self._store = store
        self._key = key
        self._candidate = candidate
        self._lead = lead
        self._lease = Lease(store, ttl_s)
        self._tasks = Tasks()

    async def start(self) -> None:
        await self._lease.start()
        self._tasks.spawn(self._campaign())

    async def close(self) -> None:
        await self._tasks.close()
        await self._lease.close()

    async def _campaign(self) -> None:
        backoff = Backoff()
        while True:
            try:
                won = await claim(self._store, self._key, self._candidate, self._lease.require())
                if won is not None:
                    await self._hold_office(won)
                elif leader := await self._store.get(self._key):
                    if leader.value != self._candidate:
                        await wait_for_change(self._store, self._key, leader.revision)
                    backoff.reset()
            except UnavailableError:
                pass
            await backoff.wait()

    async def _hold_office(self, revision: int) -> None:
        term = Tasks()
        try:
            deposed = term.spawn(wait_for_change(self._store, self._key, revision))
            await asyncio.wait(
                [deposed, term.spawn(self._lead())], return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            await term.close()
