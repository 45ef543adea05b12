"""Pulsar's REST paths that show one stored entry: by its id, its time, or its place."""

import json
from base64 import b64encode
from bisect import bisect_left
from typing import Any

from aiohttp import web

from geminga.admin.server import TOPIC, HttpError, number_in, reply
from geminga.admin.subscriptions import SUBSCRIPTION
from geminga.admin.topic_requests import TopicRequests, iso_time
from geminga.admin.topic_stats import shown_id
from geminga.broker.served import ServedTopic
from geminga.client.payloads import batch_members, decompress, split_entry
from geminga.errors import NotFoundError, UnsupportedError
from geminga.topic.reader import Gap
from geminga.wire import client_protocol_pb2 as pb

UNPACKED_BYTES_MAX = 64 << 20
LISTED_MESSAGES_MAX = 100_000


def routes(requests: TopicRequests) -> list[web.RouteDef]:
    async def peek(request: web.Request) -> web.Response:
        served = await requests.served(await requests.owned(request))
        subscription = served.subscription(request.match_info["subscription"])
        if not 1 <= (place := number_in(request, "number")) <= subscription.backlog:
            raise NotFoundError(f"Message not found: the backlog is {subscription.backlog}")
        cursor = subscription.cursor
        ends = range(cursor.mark + 1, served.topic.chain.end + 1)
        offset = ends[bisect_left(ends, place, key=cursor.backlog)] - 1
        return await _entry(request, served, offset)

    async def by_id(request: web.Request) -> web.Response:
        served = await requests.served(await requests.owned(request))
        ledger_id, entry_id = number_in(request, "ledger"), number_in(request, "entry")
        place = served.ids.place(ledger_id, entry_id)
        if served.ids.is_foreign(ledger_id, entry_id) or not place.exact:
            raise NotFoundError(f"Message not found: {served.name} has no {ledger_id}:{entry_id}")
        return await _entry(request, served, place.offset)

    async def examine(request: web.Request) -> web.Response:
        served = await requests.served(await requests.owned(request))
        side = request.query.get("initialPosition", "latest").lower()
        if side not in ("earliest", "latest"):
            raise HttpError(400, "The parameter initialPosition must be earliest or latest")
        place = number_in(request, "messagePosition", 1)
        offsets = range(served.topic.chain.start, served.topic.chain.end)
        if not 1 <= place <= len(offsets):
            raise NotFoundError(f"Message not found: {served.name} has {len(offsets)} entries")
        return await _entry(request, served, offsets[-place if side == "latest" else place - 1])

    async def id_at_time(request: web.Request) -> web.Response:
        served = await requests.served(await requests.owned(request))
        offset = await served.topic.reader.offset_at_time(number_in(request, "number"))
        if offset >= served.topic.chain.end:
            raise NotFoundError("Message not found: none was published at or after that time")
        return reply(shown_id(served.ids.message_id(offset)))

    return [
        web.get(f"{TOPIC}/examinemessage", examine),
        web.get(f"{TOPIC}/messageid/{{number}}", id_at_time),
        web.get(f"{SUBSCRIPTION}/position/{{number}}", peek),
        web.get(f"{TOPIC}/ledger/{{ledger}}/entry/{{entry}}", by_id),
    ]


async def _entry(request: web.Request, served: ServedTopic, offset: int) -> web.Response:
    """With `format=json`, which `geminga admin` asks for, a batch is unpacked as well."""
    held = offset < served.topic.chain.end
    found = await served.topic.reader.read(offset, ahead=False) if held else None
    if found is None or isinstance(found, Gap):
        raise NotFoundError("Message not found: it is no longer stored")
    message_id = "{}:{}".format(*served.ids.shown(offset))
    metadata, payload = split_entry(found.run.entry(offset - found.first_offset))
    sealed = bool(metadata.encryption_keys) or metadata.num_chunks_from_msg > 1
    if not sealed and metadata.uncompressed_size > UNPACKED_BYTES_MAX:
        raise UnsupportedError(f"It unpacks to over {UNPACKED_BYTES_MAX >> 20} MiB: use a reader")
    batched = not sealed and metadata.HasField("num_messages_in_batch")
    if request.query.get("format") == "json" and batched:
        if metadata.num_messages_in_batch > LISTED_MESSAGES_MAX:
            raise UnsupportedError(f"It holds over {LISTED_MESSAGES_MAX} messages: use a reader")
        members = enumerate(batch_members(metadata, payload))
        prefix = f"{message_id}:{served.name.partition_index}"
        return reply([_listed(f"{prefix}:{at}", metadata, *member) for at, member in members])
    payload = payload if sealed else decompress(metadata, payload)
    if request.query.get("format") == "json":
        return reply([_listed(message_id, metadata, metadata, payload)])
    headers = {"Message-ID": message_id, **_headers(metadata)}
    return web.Response(
        body=payload,
        content_type="application/octet-stream",
        headers={f"X-Pulsar-{name}": str(value) for name, value in headers.items()},
    )


def _listed(
    message_id: str,
    entry: pb.EntryMetadata,
    own: pb.EntryMetadata | pb.BatchedMetadata,
    data: bytes,
) -> dict[str, Any]:
    return {
        "id": message_id,
        "publishTime": iso_time(entry.publish_time),
        "key": _text(own.partition_key) or None,
        "properties": _properties(own),
        "payload": data,
    }


def _headers(metadata: pb.EntryMetadata) -> dict[str, object]:
    """What a producer wrote is escaped or encoded, since a header holds only plain ASCII."""
    headers: dict[str, object] = {
        "producer-name": ascii(_text(metadata.producer_name))[1:-1],
        "sequence-id": metadata.sequence_id,
        "publish-time": iso_time(metadata.publish_time),
    }
    if metadata.properties:
        headers["PROPERTY"] = json.dumps(_properties(metadata)).replace("\x7f", "\\u007f")
    if metadata.HasField("num_messages_in_batch"):
        headers["num-batch-message"] = metadata.num_messages_in_batch
    if metadata.event_time:
        headers["event-time"] = iso_time(metadata.event_time)
    if metadata.deliver_at_time:
        headers["deliver-at-time"] = iso_time(metadata.deliver_at_time)
    if metadata.replicated_from:
        headers["replicated-from"] = ascii(_text(metadata.replicated_from))[1:-1]
    if metadata.schema_version:
        headers["Base64-schema-version-b64encoded"] = b64encode(metadata.schema_version).decode()
    if metadata.encryption_keys:
        headers["Is-Encrypted"] = "true"
    if metadata.null_value:
        headers["null-value"] = "true"
    if metadata.num_chunks_from_msg > 1:
        headers["num-chunks-from-msg"] = metadata.num_chunks_from_msg
        headers["chunk-id"] = metadata.chunk_id
    if key := _text(metadata.partition_key):
        plain = key.isascii() and key.isprintable() and key == key.strip()
        headers["partition-key"] = key if plain else b64encode(key.encode()).decode()
        if metadata.partition_key_is_base64 or not plain:
            headers["partition-key-b64-encoded"] = "true"
    return headers


def _properties(metadata: pb.EntryMetadata | pb.BatchedMetadata) -> dict[str, str]:
    return {_text(each.key): _text(each.value) for each in metadata.properties}


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")
