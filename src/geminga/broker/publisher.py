"""An application's producer. What it sends twice is stored once."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import groupby

from geminga.broker.connection import ClientConnection
from geminga.broker.deduplication import Deduplicator
from geminga.broker.producer import Inflow, Producer
from geminga.catalog.records import Policies
from geminga.client.payloads import split_entry
from geminga.errors import GemingaError
from geminga.topic.progress import Watermark
from geminga.topic.resend import fingerprint, stored_from
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import EntryFacts
from geminga.wire.events import RefusedSend, Sends

log = logging.getLogger(__name__)

ENCRYPTION_REQUIRED = "The namespace takes only encrypted messages: give the producer a key"


class Publisher(Producer):
    """Made only once all that its predecessor sent is stored."""

    def __init__(
        self,
        connection: ClientConnection,
        inflow: Inflow,
        producer_id: int,
        name: str,
        schema_version: bytes,
        policies: Callable[[], Policies],
        topic_epoch: int | None,
        reconnects: bool,
    ) -> None:
        super().__init__(connection, inflow, producer_id, name)
        self._schema_version = schema_version
        self._policies = policies
        self.topic_epoch = topic_epoch
        watermark = self.topic.state.progress.producers.get(name.encode())
        self._unchecked = watermark  # Until its first send shows whether it is resending.
        self._check: asyncio.Task[None] | None = None
        self._held: list[Sends | RefusedSend] = []
        self._resent: deque[tuple[bytes, int]] = deque()
        self._retried = False  # Those are matched whatever their publish time.
        self._halted = False
        client = connection.client_version or ""
        self._deduplicator = Deduplicator(watermark, policies(), reconnects, client)

    def success(self, request_id: int) -> pb.ProducerSuccess:
        return pb.ProducerSuccess(
            request_id=request_id,
            producer_name=self.name,
            last_sequence_id=self._deduplicator.told_id,
            schema_version=self._schema_version,
            topic_epoch=self.topic_epoch,
        )

    def accept(self, sends: Sends | RefusedSend) -> None:
        self._deduplicator.note_arrival(sends.sequence_ids[0] if isinstance(sends, Sends) else None)
        if self._held:
            self._held.append(sends)
        elif self._unchecked and isinstance(sends, Sends):
            self._held.append(sends)
            check = self._find_resent(self._unchecked, sends.entries[0])
            self._unchecked, self._check = None, self.connection.tasks.spawn(check)
        else:
            self._take(sends)

    async def finish(self) -> None:
        await super().finish()
        if not self._policies().deduplication:
            self.topic.state.progress.producers.pop(self.name.encode(), None)

    async def drained(self) -> None:
        if self._check:
            await asyncio.wait([self._check])
        await super().drained()

    def detach(self) -> None:
        super().detach()
        if self._check and self._check is not asyncio.current_task():
            self._check.cancel()
        self._drop_held()

    async def _find_resent(self, watermark: Watermark, first_sent: bytes) -> None:
        first = EntryFacts()
        first.read(first_sent, 0, len(first_sent))
        self._deduplicator.disown_stale(watermark, first, self._policies())
        self._retried = self._deduplicator.is_in_doubt(first.sequence_id)
        try:
            reader = self.topic.reader
            self._resent = await stored_from(reader, watermark, first_sent, self._retried)
        except GemingaError as error:
            log.warning("%s: cannot check what %s resends: %s", self.topic.name, self.name, error)
            self.dismiss()
        if not self.taking:
            self._drop_held()
        held, self._held = self._held, []
        for sends in held:
            self._take(sends)

    def _drop_held(self) -> None:
        held, self._held = self._held, []
        for sends in held:
            self.settle(sends)

    def _take(self, sends: Sends | RefusedSend) -> None:
        if self._halted:
            pass
        elif isinstance(sends, RefusedSend):
            self.refuse_damaged(sends)
            if sends.bad_checksum:  # It may be sent again, and its successors must not pass it.
                self._halted = True
                self.topic.appender.append([], lambda _: self.dismiss())
        elif sends.origin_instance or sends.are_replicas:
            for sequence_id in sends.sequence_ids:
                self.refuse(sequence_id, pb.NotAllowedError, "Only a link may name an origin")
        elif self._policies().encryption_required and not all(map(_is_encrypted, sends.entries)):
            self._halted = True
            self.refuse(sends.sequence_ids[0], pb.MetadataError, ENCRYPTION_REQUIRED)
        else:
            start = self._receipt_resent(sends) if self._resent else 0
            if self._policies().deduplication:
                self._store_unique(sends, start)
            elif start < len(sends.entries):
                self.store(sends, start, len(sends.entries))
        self.settle(sends)

    def _receipt_resent(self, sends: Sends) -> int:
        """Returns the index of the first entry that is not stored yet."""
        for index, entry in enumerate(sends.entries):
            mark = fingerprint(entry, self._retried)
            while self._resent and self._resent[0][0] != mark:
                self._resent.popleft()  # A namesake's, from another cluster.
            if not self._resent:
                return index
            self.receipt(sends, index, index + 1, self._resent.popleft()[1])
        return len(sends.entries)

    def _store_unique(self, sends: Sends, start: int) -> None:
        is_new = partial(self._deduplicator.accepts, EntryFacts())
        for new, entries in groupby(sends.entries[start:], is_new):
            stop = start + len(list(entries))
            (self.store if new else self.receipt)(sends, start, stop)
            start = stop


def _is_encrypted(entry: bytes) -> bool:
    try:
        return bool(split_entry(entry)[0].encryption_keys)
    except GemingaError:
        return False
