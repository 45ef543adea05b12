"""What a bookie does for each request."""

import hmac
from collections.abc import Callable, Iterable
from itertools import islice

from geminga.bookie.batch import Refusals
from geminga.bookie.client import LEDGERS_PER_CALL_MAX
from geminga.bookie.errors import WrongBookieError
from geminga.bookie.identity import BookieId
from geminga.bookie.puller import Puller
from geminga.bookie.scrubber import Scrubber
from geminga.bookie.storage import Storage
from geminga.errors import InvalidError, UnavailableError
from geminga.metadata.identity import ClusterIdentity
from geminga.security.internal import bookie_proof
from geminga.wire import bookie_messages as messages
from geminga.wire.bookie_messages import STOPPING, Holdings, Reply, Request, Status
from geminga.wire.run import DamagedRunError, checked_run

SPANS_PER_PAGE_MAX = 50_000


class Service:
    def __init__(
        self,
        cluster: ClusterIdentity,
        bookie: BookieId,
        storage: Storage,
        puller: Puller,
        scrubber: Scrubber,
    ) -> None:
        self.stopping = False  # It says that it is read-only, and still takes what comes.
        self._cluster = cluster
        self._bookie = bookie
        self._storage = storage
        self._index = storage.index
        self._puller = puller
        self._scrubber = scrubber

    def status(self) -> Status:
        disk, index = self._storage.disk, self._index
        return Status(
            free_bytes=disk.free_bytes,
            total_bytes=disk.total_bytes,
            short_of_space=disk.short,
            read_only_reason=str(self._storage.refusal() or (STOPPING if self.stopping else "")),
            highest_ledger_id=index.highest_ledger_id,
            damaged_entries=index.damaged_entries,
            damage_reports=index.damage_reports,
            unknown_through_ledger=index.unknown_through,
            ledger_count=len(index.ledger_ids),
            stored_bytes=index.stored_bytes,
        )

    def greet(self, hello: messages.Hello) -> Status:
        """The one gate to every other request."""
        if hello.version != messages.PROTOCOL_VERSION:
            raise WrongBookieError(
                f"it speaks version {messages.PROTOCOL_VERSION} of the bookie protocol, "
                f"not {hello.version}: run the same release on every node"
            )
        if hello.cluster_instance != self._cluster.instance:
            raise WrongBookieError("a bookie of another cluster is at its address")
        if hello.incarnation != self._bookie.incarnation:
            raise WrongBookieError("another bookie, with another disk, is at its address")
        if not hmac.compare_digest(hello.proof, bookie_proof(self._cluster, hello.incarnation)):
            raise WrongBookieError("the caller does not know the cluster's secret")
        return self.status()

    def add(self, request: messages.Add, on_done: Callable[[Refusals], None]) -> None:
        try:
            runs = [checked_run(data) for data in request.runs]
        except DamagedRunError as error:
            raise UnavailableError(f"a run was damaged on its way: {error}") from error
        if any(run.ledger_id < 0 or run.last_entry > messages.LAST_POSSIBLE_ENTRY for run in runs):
            raise InvalidError("a run has an impossible ledger or entry id")
        self._storage.add(runs, request.recovery, on_done)

    async def fence_for(self, request: Request) -> None:
        """Must have returned before the request is answered."""
        if isinstance(request, messages.Read | messages.AskTail) and request.fence:
            await self._storage.fence(request.ledger_id)

    async def answer(self, request: Request) -> Reply:
        match request:
            case messages.Read(ledger_id, first_entry, last_entry, max_bytes):
                if not 0 <= first_entry <= last_entry:
                    raise InvalidError(f"entries {first_entry} to {last_entry} are not a range")
                found = await self._storage.reader.read(
                    ledger_id, first_entry, last_entry, max_bytes
                )
                self._storage.counters.read_bytes += sum(map(len, found.runs))
                return found
            case messages.AskTail(ledger_id, _, last_confirmed):
                self._index.note_confirmed(ledger_id, last_confirmed)
                return self._index.tail(ledger_id)
            case messages.ListHoldings(after_ledger):
                return self._holdings(self._index.ledger_ids.iter_equal_or_larger(after_ledger + 1))
            case messages.AskHoldings(ledger_ids):
                return self._holdings(ledger_ids)
            case messages.Pull(wanted, max_bytes):
                return await self._puller.pull(wanted, max_bytes)
            case messages.ClearUnknown(through_ledger):
                await self._storage.clear_unknown(through_ledger)
            case messages.StartScrub():
                self._scrubber.scrub_now()
        return self.status()

    def _holdings(self, ledger_ids: Iterable[int]) -> Holdings:
        page: list[messages.Holding] = []
        span_count = 0
        for ledger_id in islice(ledger_ids, LEDGERS_PER_CALL_MAX + 1):
            if len(page) == LEDGERS_PER_CALL_MAX or span_count >= SPANS_PER_PAGE_MAX:
                return Holdings(page, more=True)
            page.append(holding := self._index.holding(ledger_id))
            span_count += len(holding.held) + len(holding.damaged)
        return Holdings(page, more=False)
