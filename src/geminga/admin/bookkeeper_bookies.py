"""The shell's commands that describe bookies."""

import asyncio
from contextlib import aclosing, suppress
from ipaddress import ip_address
from typing import Annotated, Literal

import msgspec

from geminga.admin.bookkeeper_command import Command, Lines, json_line, size_in_words
from geminga.admin.bookkeeper_repair import is_enabled, under_replicated
from geminga.bookie.identity import BookieId
from geminga.bookie.registry import KnownBookie
from geminga.errors import GemingaError, UnavailableError
from geminga.repair.batches import together
from geminga.repair.records import auditor_name
from geminga.repair.sanity import check_bookie
from geminga.repair.storage import Storage
from geminga.wire.bookie_messages import Status

LOOKUP_TIMEOUT_S = 2.0

Kind = Literal["rw", "ro", "all"]

_HEADINGS = {"rw": "ReadWrite Bookies :", "ro": "Readonly Bookies :", "all": "All Bookies :"}


def bookies_of(storage: Storage, kind: Kind) -> list[KnownBookie]:
    """One for each name: where a disk was replaced, the one that runs."""
    live = [it for it in storage.pool.live.values() if kind in ("all", _kind(it.read_only))]
    lasting = storage.pool.known.values() if kind == "all" else ()
    return list({bookie.id.name: bookie for bookie in (*lasting, *live)}.values())


def _kind(read_only: bool) -> Kind:
    return "ro" if read_only else "rw"


async def statuses(storage: Storage) -> dict[BookieId, Status]:
    """Of the bookies that answer."""

    async def ask(bookie: BookieId) -> Status | None:
        with suppress(GemingaError):
            return await storage.pool.client(bookie).status()
        return None

    bookies = list(storage.pool.live)
    answers = await together(map(ask, bookies))
    return {bookie: status for bookie, status in zip(bookies, answers, strict=True) if status}


def with_words(size_bytes: int) -> str:
    return f"{size_bytes}({size_in_words(size_bytes)})"


async def cluster_info(storage: Storage) -> dict[str, object]:
    auditor = await auditor_name(storage.store)
    async with aclosing(under_replicated(storage)) as listing:
        any_listed = await anext(listing, None) is not None
    total, writable, read_only = (len(bookies_of(storage, it)) for it in ("all", "rw", "ro"))
    return {
        "auditorElected": auditor is not None,
        "auditorId": auditor or "",
        "clusterUnderReplicated": any_listed,
        "ledgerReplicationEnabled": await is_enabled(storage),
        "totalBookiesCount": total,
        "writableBookiesCount": writable,
        "readonlyBookiesCount": read_only,
        "unavailableBookiesCount": max(0, total - writable - read_only),
    }


async def ip_and_hostname(host: str, *, reverse: bool) -> tuple[str, str]:
    """What cannot be looked up is left as it is."""
    loop = asyncio.get_running_loop()
    with suppress(OSError, UnicodeError):
        async with asyncio.timeout(LOOKUP_TIMEOUT_S):
            try:
                ip_address(host)
            except ValueError:
                return str((await loop.getaddrinfo(host, None))[0][4][0]), host
            if reverse:
                return host, (await loop.getnameinfo((host, 0)))[0]
    return host, host


class ListBookies(Command, frozen=True):
    kind: Kind
    hostnames: bool = False
    as_json: bool = False

    async def run(self, storage: Storage) -> Lines:
        bookies = bookies_of(storage, self.kind)
        if not self.as_json:
            yield _HEADINGS[self.kind] if bookies else "No bookie exists!"
        for bookie in bookies:
            ip, hostname = await ip_and_hostname(bookie.address.host, reverse=self.hostnames)
            name, port = bookie.id.name, bookie.address.port
            if self.as_json:
                yield json_line(id=name, ip=ip, port=port, hostname=hostname, rack=bookie.rack)
            else:
                yield f"BookieID:{name}, IP:{ip}, Port:{port}, Hostname:{hostname}"


class BookieInfo(Command, frozen=True):
    as_json: bool = False

    async def run(self, storage: Storage) -> Lines:
        if not (found := await statuses(storage)):
            raise UnavailableError("no bookie answers: check that one is running")
        if self.as_json:
            for bookie, it in found.items():
                yield json_line(
                    id=bookie.name, free_bytes=it.free_bytes, total_bytes=it.total_bytes
                )
            return
        yield "Free disk space info:"
        for bookie, status in found.items():
            free, total = with_words(status.free_bytes), with_words(status.total_bytes)
            yield f"{bookie}:\tFree: {free}\tTotal: {total}"
        free = with_words(sum(status.free_bytes for status in found.values()))
        total = with_words(sum(status.total_bytes for status in found.values()))
        yield f"Total free disk space in the cluster:\t{free}"
        yield f"Total disk capacity in the cluster:\t{total}"


class EndpointInfo(Command, frozen=True):
    bookie: str

    async def run(self, storage: Storage) -> Lines:
        bookies = await storage.find(self.bookie)
        yield f"BookiedId: {bookies[0]}"  # BookKeeper's spelling, which scripts match.
        running = [storage.pool.live[it] for it in bookies if it in storage.pool.live]
        if not running:
            raise UnavailableError(f"{bookies[0]} is not running, so it has no endpoint")
        yield "Properties"
        yield f"rack: {storage.ledgers.roster.racks.values.get(bookies[0].name, running[0]).rack}"
        yield "Endpoint: bookie"
        yield "Protocol: bookie-rpc"
        yield f"Address: {running[0].address.host} : {running[0].address.port}"
        yield "Auth: []"
        yield "Extensions: []"


class ClusterInfo(Command, frozen=True):
    async def run(self, storage: Storage) -> Lines:
        text = msgspec.json.format(msgspec.json.encode(await cluster_info(storage))).decode()
        for line in text.splitlines():
            yield line


class BookieSanity(Command, frozen=True):
    bookie: str | None = None
    entries: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 10
    timeout_s: Annotated[int, msgspec.Meta(ge=1, le=3600)] = 1

    async def run(self, storage: Storage) -> Lines:
        named = await storage.find(self.bookie) if self.bookie else list(storage.pool.live)
        if not (running := [bookie for bookie in named if bookie in storage.pool.live]):
            raise UnavailableError(f"{self.bookie or 'a bookie'} must be running for this test")
        for bookie in running:
            await check_bookie(storage, bookie, self.entries, self.timeout_s)
            yield f"Wrote and read {self.entries} entries on {bookie}"
        yield "Bookie sanity test succeeded"
