"""The cluster's bookies as they stand, and the ensembles that can be made of them."""

import asyncio
from collections.abc import Callable, Collection

from geminga.bookie.identity import BookieId
from geminga.bookie.pool import BookiePool
from geminga.bookie.registry import KnownBookie
from geminga.errors import UnavailableError
from geminga.ledger.health import BookieHealth
from geminga.ledger.placement import Fitness, Site, choose, spread
from geminga.ledger.records import (
    DRAINS_PREFIX,
    RACKS_PREFIX,
    AssignedRack,
    Drain,
    Ensemble,
    Quorums,
    swapped,
)
from geminga.metadata.mirror import Mirror
from geminga.metadata.store import MetadataStore
from geminga.runtime import Runtime
from geminga.wire.bookie_messages import STOPPING

# When the store stumbles, leases end together and are taken again at once. Nobody moves for that.
LAPSE_GRACE_S = 1.5
COMPLAINTS_SHOWN_MAX = 4


class Roster:
    def __init__(self, runtime: Runtime, store: MetadataStore, pool: BookiePool) -> None:
        self.sites: dict[BookieId, Site] = {}  # In id order. Retired bookies are left out.
        self.health = BookieHealth(pool, self._survey)
        self.short_of_space = False
        self._runtime = runtime
        self._pool = pool
        self.drains = Mirror(store, DRAINS_PREFIX, Drain)
        self.racks = Mirror(store, RACKS_PREFIX, AssignedRack)
        self._loop = asyncio.get_running_loop()
        self._callbacks: list[Callable[[], None]] = []
        self._ready: list[Site] = []
        self._spread_max = (0, 0)
        self._grace_ends_s: dict[BookieId, float] = {}
        self._standing: list[tuple[Site, bool, bool, bool]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def start(self) -> None:
        await self.drains.start()
        self.drains.subscribe(lambda _names: self._survey())
        await self.racks.start()
        self.racks.subscribe(lambda _names: self._survey())
        self._pool.subscribe(self._survey)
        self._survey()

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        await self.drains.close()
        await self.racks.close()
        await self.health.close()

    async def refresh(self) -> None:
        """Brings bookies, drains and racks up to the present, ahead of their watches."""
        await self._pool.refresh()
        await self.drains.refresh()
        await self.racks.refresh()

    def subscribe(self, callback: Callable[[], None]) -> None:
        """Called when anything changes that could alter where a run should go."""
        self._callbacks.append(callback)

    def drain_of(self, bookie: BookieId) -> Drain | None:
        drain = self.drains.values.get(bookie.name)
        return drain if drain and drain.covers(bookie, self._runtime.wall_clock_ms()) else None

    def new_ensemble(self, quorums: Quorums) -> Ensemble:
        """Where bookies are scarce it names some that are away, to be filled in later."""
        able: list[Site] = []
        unable: list[Site] = []
        for site in self.sites.values():
            (unable if self.health.of(site.id).complaint else able).append(site)
        chosen = choose(able, quorums.write, self._runtime.random)
        chosen += choose(unable, quorums.write - len(chosen), self._runtime.random, chosen)
        if len(chosen) < quorums.write:
            raise UnavailableError(
                f"quorums {quorums} need {quorums.write} bookies and the cluster has "
                f"{len(chosen)}: start more, or lower the quorums"
            )
        ensemble = tuple(site.id for site in chosen)
        if reason := self.shortfall(ensemble, quorums):
            raise UnavailableError(reason)
        return ensemble

    def shortfall(self, members: Collection[BookieId], quorums: Quorums) -> str | None:
        """Why these members cannot make an ack quorum, if they cannot."""
        complaints = [it for member in members if (it := self.health.of(member).complaint)]
        able = len(members) - len(complaints)
        if able >= quorums.ack:
            return None
        complaints.sort(key=lambda complaint: "disk full" not in complaint)
        return (
            f"quorums {quorums} need {quorums.ack} writable "
            f"{'bookie' if quorums.ack == 1 else 'bookies'} and have {able}: "
            + "; ".join(complaints[:COMPLAINTS_SHOWN_MAX])
        )

    def improved(self, ensemble: Ensemble, quorums: Quorums) -> Ensemble:
        """The ensemble that a writer should move to: the same one, if none is better."""
        for member in ensemble:
            if self._unfit(member):
                stranded = self.health.of(member).complaint and self.shortfall(ensemble, quorums)
                if spare := self.spare(ensemble, member, last_resort=bool(stranded)):
                    ensemble = swapped(ensemble, member, spare)
        return self._spread_wider(ensemble)

    def spare(
        self, members: Collection[BookieId], leaving: BookieId, *, last_resort: bool
    ) -> BookieId | None:
        """A bookie to take the place of one member. A draining one is the last resort."""
        candidates = [
            site
            for site in self.sites.values()
            if site.id not in members
            and (site.fitness is Fitness.READY or last_resort)
            and not self.health.of(site.id).complaint
            and site.fitness < Fitness.READ_ONLY
        ]
        staying = [self.sites[it] for it in members if it != leaving and it in self.sites]
        chosen = choose(candidates, 1, self._runtime.random, staying)
        return chosen[0].id if chosen else None

    def _unfit(self, bookie: BookieId) -> bool:
        site = self.sites.get(bookie)
        if site is None or self.health.of(bookie).complaint:
            return True
        return site.fitness is not Fitness.READY and bookie not in self._grace_ends_s

    def _spread_wider(self, ensemble: Ensemble) -> Ensemble:
        """Makes one swap that puts the copies on more racks or hosts, if there is one."""
        sites = [self.sites[member] for member in ensemble if member in self.sites]
        present = spread(sites)
        if present >= tuple(min(count, len(sites)) for count in self._spread_max):
            return ensemble
        for leaving in sites:
            staying = [site for site in sites if site is not leaving]
            candidates = [site for site in self._ready if site.id not in ensemble]
            for joining in choose(candidates, 1, self._runtime.random, staying):
                if spread([*staying, joining]) > present:
                    return swapped(ensemble, leaving.id, joining.id)
        return ensemble

    def _survey(self) -> None:
        if self._closed:
            return
        now_s, before = self._loop.time(), self.sites
        self.sites = {
            bookie: self._site(known)
            for bookie, known in self._pool.known.items()
            if not ((drain := self.drain_of(bookie)) and drain.retired)
        }
        self._confirm_refusals()
        for bookie, site in before.items():
            if site.fitness is Fitness.READY and bookie not in self._pool.live:
                self._grace_ends_s[bookie] = now_s + LAPSE_GRACE_S
        self._grace_ends_s = {
            bookie: end_s
            for bookie, end_s in self._grace_ends_s.items()
            if end_s > now_s and bookie not in self._pool.live
        }
        self._survey_again_at_next_expiry()
        self._ready = [site for site in self.sites.values() if site.fitness is Fitness.READY]
        self._spread_max = spread(self._ready)
        self.short_of_space = any(site.short_of_space for site in self.sites.values())
        standing = [
            (site, self._unfit(bookie), pulse.accepting, pulse.complaint is None)
            for bookie, site in self.sites.items()
            for pulse in [self.health.of(bookie)]
        ]
        if standing != self._standing:
            self._standing = standing
            for callback in self._callbacks:
                callback()

    def _confirm_refusals(self) -> None:
        """An idle writer meets no refusal. It takes the bookie's word, and not the registration's,
        which stays as it was while the store is away."""
        for bookie, live in self._pool.live.items():
            pulse = self.health.of(bookie)
            if live.read_only_reason not in ("", STOPPING) and not pulse.complaint:
                self.health.check(pulse)

    def _site(self, known: KnownBookie) -> Site:
        live, pulse = self._pool.live.get(known.id), self.health.of(known.id)
        if live is None:
            fitness = Fitness.DOWN
        elif live.read_only or pulse.refusal:
            fitness = Fitness.READ_ONLY
        elif self.drain_of(known.id):
            fitness = Fitness.DRAINING
        else:
            fitness = Fitness.SUSPECT if pulse.complaint else Fitness.READY
        short_of_space = live is not None and live.short_of_space
        rack = self.racks.values.get(known.id.name, known).rack
        return Site(known.id, rack, known.address.host, fitness, short_of_space)

    def _survey_again_at_next_expiry(self) -> None:
        if self._timer:
            self._timer.cancel()
        now_s, now_ms = self._loop.time(), self._runtime.wall_clock_ms()
        waits_s = [end_s - now_s for end_s in self._grace_ends_s.values()]
        waits_s += [
            (drain.until_ms - now_ms) / 1000
            for drain in self.drains.values.values()
            if drain.until_ms is not None and drain.until_ms > now_ms
        ]
        self._timer = self._loop.call_later(min(waits_s) + 0.01, self._survey) if waits_s else None
