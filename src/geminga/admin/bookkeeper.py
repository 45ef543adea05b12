"""BookKeeper's HTTP API. Every kind of node serves it."""

from contextlib import aclosing
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct

from geminga.admin import bookkeeper_bookies as bookies
from geminga.admin import bookkeeper_repair as repair
from geminga.admin.bookkeeper_command import Command, Count
from geminga.admin.bookkeeper_ledgers import (
    DeleteLedger,
    metadata_line,
    read_entries,
    stored_ledger,
)
from geminga.admin.bookkeeper_own import BookieApi
from geminga.admin.bookkeeper_shell import parse
from geminga.admin.bookkeeper_stream import Background, stream
from geminga.admin.server import HttpError, number_in, query_flag, read_body, reply
from geminga.bookie.server import Bookie
from geminga.ledger.client import LedgerClient
from geminga.ledger.records import LAST_POSSIBLE_ENTRY
from geminga.metadata.store import MetadataStore
from geminga.repair.records import auditor_name
from geminga.repair.storage import Storage
from geminga.repair.survey import ledger_pages
from geminga.runtime import Runtime

API = "/api/v1"
LEDGERS_PER_PAGE = 100
ENTRIES_PER_PAGE = 1000
REPLY_BYTES_MAX = 32 << 20

_NO_JOURNAL = "a bookie writes each entry once, to segment files, and has no journal or entry log"
_REFUSED = {
    "bookie/last_log_mark": _NO_JOURNAL,
    "bookie/list_disk_file": _NO_JOURNAL,
    "bookie/entry_location_compact": "a bookie has no RocksDB index",
    "bookie/expand_storage": "one bookie serves one disk, so start another bookie on the new disk",
    "bookie/gc/suspend_compaction": "compaction cannot be suspended",
    "bookie/gc/resume_compaction": "compaction cannot be suspended",
    "config/server_config": "settings are read once, at start, from flags, GEMINGA_* and --config",
}


class _Recovery(Struct):
    bookie_src: list[str]
    delete_cookie: bool = False


class _Decommission(Struct):
    bookie_src: str


class _Delay(Struct):
    delay_seconds: Count


def routes(
    runtime: Runtime, store: MetadataStore, ledgers: LedgerClient, bookie: Bookie | None = None
) -> list[web.RouteDef]:
    storage = Storage(runtime, store, ledgers)
    cluster, own = _ClusterApi(storage), BookieApi(storage, bookie)
    table: dict[str, Handler] = {
        "GET,PUT autorecovery/status": cluster.status,
        "PUT autorecovery/bookie": cluster.recover,
        "GET autorecovery/list_under_replicated_ledger": cluster.under_replicated,
        "GET autorecovery/who_is_auditor": cluster.auditor,
        "PUT autorecovery/trigger_audit": cluster.trigger_audit,
        "GET,PUT autorecovery/lost_bookie_recovery_delay": cluster.delay,
        "PUT autorecovery/decommission": cluster.decommission,
        "GET ledger/list": cluster.list_ledgers,
        "GET ledger/metadata": cluster.metadata,
        "GET ledger/read": cluster.read,
        "DELETE ledger/delete": cluster.delete,
        "GET bookie/list_bookies": cluster.list_bookies,
        "GET bookie/list_bookie_info": cluster.list_bookie_info,
        "GET bookie/cluster_info": cluster.info,
        "GET bookie/info": own.info,
        "GET bookie/state": own.state,
        "GET,PUT bookie/state/readonly": own.read_only,
        "GET bookie/is_ready": own.is_ready,
        "GET bookie/sanity": own.sanity,
        "GET,PUT bookie/gc": own.collect,
        "GET bookie/gc_details": own.collection_details,
        "POST shell/{operation}": cluster.shell,
    }
    return [
        web.get("/heartbeat", _heartbeat),
        *(
            web.route(method, f"{API}/{path}{slash}", handler)
            for route, handler in table.items()
            for methods, path in [route.split()]
            for method in methods.split(",")
            for slash in ("", "/")  # BookKeeper's own documentation writes both.
        ),
        *(web.route("*", f"{API}/{path}", _refuse) for path in _REFUSED),
    ]


async def _heartbeat(_: web.Request) -> web.Response:
    return web.Response(text="OK\n")


async def _refuse(request: web.Request) -> web.Response:
    path = request.path.removeprefix(f"{API}/")
    raise HttpError(501, f"Geminga has no {path}: {_REFUSED[path]}")


class _ClusterApi:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._background = Background(storage)

    async def shell(self, request: web.Request) -> web.StreamResponse:
        fields: Any = await read_body(request, Any)
        return await stream(request, parse(request.match_info["operation"], fields), self._storage)

    async def status(self, request: web.Request) -> web.Response:
        if request.method == "PUT":
            if not request.query.get("enabled", "").strip():
                raise HttpError(400, "Give the parameter enabled=true or enabled=false")
            await self._run(repair.ToggleAutoRecovery(query_flag(request, "enabled")))
        return reply({"enabled": await repair.is_enabled(self._storage)})

    async def recover(self, request: web.Request) -> web.StreamResponse:
        asked: _Recovery = await read_body(request, _Recovery)
        command = parse("Recover", {"bookies": asked.bookie_src, "forget": asked.delete_cookie})
        for name in asked.bookie_src:
            await self._storage.find(name)
        answer = "Success send recovery request command."
        return await self._background.answer_then_run(request, answer, command)

    async def decommission(self, request: web.Request) -> web.StreamResponse:
        asked: _Decommission = await read_body(request, _Decommission)
        name = (await self._storage.find(asked.bookie_src))[0].name
        answer = f"Success send decommission Bookie command {name}"
        command = parse("Decommission", {"bookie": name})
        return await self._background.answer_then_run(request, answer, command)

    async def under_replicated(self, request: web.Request) -> web.Response:
        filters = (
            request.query.get(it) or None for it in ("missingreplica", "excludingmissingreplica")
        )
        listed = {
            work.ledger_id: work.missing
            async for work in repair.under_replicated(self._storage, *filters)
        }
        if not listed:
            return web.Response(status=404, text="No under replicated ledgers found")
        return reply(listed if query_flag(request, "printmissingreplica") else list(listed))

    async def auditor(self, _: web.Request) -> web.Response:
        if name := await auditor_name(self._storage.store):
            return web.Response(text=f"Auditor: {name}")
        return web.Response(status=404, text="No auditor elected")

    async def trigger_audit(self, _: web.Request) -> web.Response:
        await self._run(repair.TriggerAudit())
        return web.Response(text="Success trigger audit.")

    async def delay(self, request: web.Request) -> web.Response:
        if request.method == "PUT":
            asked: _Delay = await read_body(request, _Delay)
            await self._run(repair.LostBookieDelay(asked.delay_seconds))
            return web.Response(
                text=f"Success set lostBookieRecoveryDelay to {asked.delay_seconds}"
            )
        delay_s = await repair.lost_bookie_delay_s(self._storage)
        return web.Response(text=f"lostBookieRecoveryDelay value: {delay_s}")

    async def list_ledgers(self, request: web.Request) -> web.Response:
        with_metadata = query_flag(request, "print_metadata")
        first, last = _page(request, LEDGERS_PER_PAGE, 0, LAST_POSSIBLE_ENTRY)
        listed: dict[int, str | None] = {}
        position = size_bytes = 0
        async for page in ledger_pages(self._storage.store):
            for ledger, _ in page[max(0, first - position) : max(0, last + 1 - position)]:
                line = listed[ledger.ledger_id] = metadata_line(ledger) if with_metadata else None
                size_bytes = _within_limit(size_bytes + len(line or "") + 20)
            position += len(page)
        return reply(listed)

    async def metadata(self, request: web.Request) -> web.Response:
        ledger = await stored_ledger(self._storage, number_in(request, "ledger_id"))
        quorums = ledger.quorums
        described = {
            "ledgerId": ledger.ledger_id,
            "metadataFormatVersion": 3,
            "ensembleSize": quorums.ensemble,
            "writeQuorumSize": quorums.write,
            "ackQuorumSize": quorums.ack,
            "state": ledger.state.value,
            "closed": ledger.closed,
            "length": ledger.length_bytes,
            "lastEntryId": ledger.last_entry,
            "ctime": ledger.created_ms,
            "digestType": "CRC32C",
            "customMetadata": ledger.custom,
            "allEnsembles": {
                it.first_entry: [{"id": member.name} for member in it.ensemble]
                for it in ledger.fragments
            },
        }
        return reply({ledger.ledger_id: described})

    async def read(self, request: web.Request) -> web.Response:
        first = number_in(request, "start_entry_id", 0)
        last = number_in(request, "end_entry_id", LAST_POSSIBLE_ENTRY)
        if first > last:
            raise HttpError(400, "start_entry_id must not be past end_entry_id")
        first, last = _page(request, ENTRIES_PER_PAGE, first, last)
        entries: dict[int, str] = {}
        size_bytes = 0
        async for entry_id, entry in read_entries(
            self._storage, number_in(request, "ledger_id"), first, last
        ):
            entries[entry_id] = entry.decode("ascii", "replace")
            size_bytes = _within_limit(size_bytes + len(entry) + 20)
        return reply(entries)

    async def delete(self, request: web.Request) -> web.Response:
        ledger_id = number_in(request, "ledger_id")
        await self._run(DeleteLedger(ledger_id))
        return reply(f"Deleted ledger: {ledger_id}")

    async def list_bookies(self, request: web.Request) -> web.Response:
        kind = request.query.get("type", "rw").strip().lower()
        if kind not in ("rw", "ro"):
            raise HttpError(400, "The parameter type must be rw or ro")
        hostnames = query_flag(request, "print_hostnames")
        listed: dict[str, str | None] = {}
        for bookie in bookies.bookies_of(self._storage, "ro" if kind == "ro" else "rw"):
            _, hostname = await bookies.ip_and_hostname(bookie.address.host, reverse=hostnames)
            listed[bookie.id.name] = hostname if hostnames else None
        return reply(listed)

    async def list_bookie_info(self, _: web.Request) -> web.Response:
        def space(free_bytes: int, total_bytes: int) -> str:
            free, total = map(bookies.with_words, (free_bytes, total_bytes))
            return f"{{Free: {free}, Total: {total}}}"

        if not (found := await bookies.statuses(self._storage)):
            return web.Response(status=404, text="Not found any Bookie info.")
        each = {b.name: f": {space(it.free_bytes, it.total_bytes)}," for b, it in found.items()}
        free_bytes = sum(status.free_bytes for status in found.values())
        total_bytes = sum(status.total_bytes for status in found.values())
        return reply(each | {"ClusterInfo: ": space(free_bytes, total_bytes)})

    async def info(self, _: web.Request) -> web.Response:
        return reply(await bookies.cluster_info(self._storage))

    async def _run(self, command: Command) -> None:
        async with aclosing(command.run(self._storage)) as lines:
            async for _ in lines:
                pass


def _page(request: web.Request, size: int, first: int, last: int) -> tuple[int, int]:
    """Pages count from 1. Without one, it is everything."""
    if not (page := number_in(request, "page", 0)):
        return first, last
    return first + (page - 1) * size, min(last, first + page * size - 1)


def _within_limit(size_bytes: int) -> int:
    if size_bytes > REPLY_BYTES_MAX:
        raise HttpError(400, "The answer would be too large: ask for a page=N, or a smaller range")
    return size_bytes
