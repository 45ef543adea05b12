"""Pulsar's REST API for schemas.

Its paths do not say whether a topic is persistent. So each is also served under the topic's own
path, and a request that can only mean a non-persistent topic is sent there.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct
from yarl import URL

from geminga.admin.peers import pending_header
from geminga.admin.server import ADMIN, TOPIC, HttpError, number_in, read_body, reply, topic_of
from geminga.catalog.catalog import Catalog
from geminga.catalog.schema_history import Definition, SchemaType, Version, key_value_data
from geminga.catalog.schema_rules import check_definition
from geminga.catalog.schemas import IncompatibleSchemaError
from geminga.errors import InvalidError
from geminga.geo.config_sync import ConfigSync
from geminga.wire.names import NON_PERSISTENT, TopicName

SCHEMAS = ADMIN + "/schemas/{tenant}/{namespace}/{topic}"
NO_VERSION = -1

_TYPES = {kind.name: kind for kind in SchemaType if kind.name not in ("NONE", "AUTO_CONSUME")}


class Upload(Struct):
    type: str
    schema: str | None = None
    properties: dict[str, str] | None = None


def routes(
    catalog: Catalog, config_sync: ConfigSync, exists: Callable[[TopicName], Awaitable[bool]]
) -> list[web.RouteDef]:
    api = _Schemas(catalog, config_sync)

    async def is_in_use(topic: TopicName) -> bool:
        history = await catalog.schemas.history(topic)
        return bool(history.current or catalog.partitions(topic) or await exists(topic))

    def of_either_kind(handler: Handler) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            topic = topic_of(request).parent
            twin = TopicName.parse(f"{NON_PERSISTENT}://{topic.path}")
            if not await is_in_use(topic) and await is_in_use(twin):
                path = request.raw_path.replace("/schemas/", f"/{NON_PERSISTENT}/", 1)
                raise web.HTTPTemporaryRedirect(URL(path, encoded=True))
            return await handler(request)

        return handle

    table: list[tuple[str, str, Handler]] = [
        ("GET", "schema", api.get),
        ("GET", "schema/{version}", api.get),
        ("GET", "schemas", api.get_all),
        ("POST", "schema", api.upload),
        ("DELETE", "schema", api.delete),
        ("POST", "compatibility", api.test_compatibility),
        ("POST", "version", api.find_version),
    ]
    return [
        route
        for method, suffix, handler in table
        for route in (
            web.route(method, f"{SCHEMAS}/{suffix}", of_either_kind(handler)),
            web.route(method, f"{TOPIC}/{suffix}", handler),
        )
    ]


class _Schemas:
    def __init__(self, catalog: Catalog, config_sync: ConfigSync) -> None:
        self._catalog = catalog
        self._registry = catalog.schemas
        self._config_sync = config_sync

    async def get(self, request: web.Request) -> web.Response:
        topic = topic_of(request).parent
        name = number_in(request, "version") if "version" in request.match_info else None
        version = await self._registry.find(topic, name)
        return reply(await self._describe(topic, version))

    async def get_all(self, request: web.Request) -> web.Response:
        topic = topic_of(request).parent
        versions = (await self._registry.history(topic)).current
        return reply({"getSchemaResponses": [await self._describe(topic, it) for it in versions]})

    async def upload(self, request: web.Request) -> web.Response:
        topic = topic_of(request).parent
        name = await self._registry.add(topic, await _read(request))
        response = reply({"version": {"version": name}}, 202)
        response.headers.update(await pending_header(self._config_sync, topic.path))
        return response

    async def delete(self, request: web.Request) -> web.Response:
        topic = topic_of(request)
        latest = await self._registry.find(topic, None)
        await self._registry.retire(topic)
        return reply({"version": latest.name})

    async def test_compatibility(self, request: web.Request) -> web.Response:
        topic = topic_of(request)
        strategy = (await self._catalog.require_topic(topic)).schema_strategy
        verdict: dict[str, object] = {"compatibility": True}
        try:
            await self._registry.check(topic, await _read(request))
        except IncompatibleSchemaError as error:
            verdict = {"compatibility": False, "reason": str(error)}
        return reply({**verdict, "schemaCompatibilityStrategy": strategy.name}, 202)

    async def find_version(self, request: web.Request) -> web.Response:
        digest = (await _read(request)).digest()
        found = (await self._registry.history(topic_of(request))).holding(digest)
        return reply({"version": NO_VERSION if not found or found.retired else found.name}, 202)

    async def _describe(self, topic: TopicName, version: Version) -> dict[str, object]:
        definition = await self._registry.definition(topic.path, version.digest)
        return {
            "version": version.name,
            "type": definition.type.name,
            "timestamp": version.added,
            "data": _text_of(definition),
            "properties": definition.properties,
        }


async def _read(request: web.Request) -> Definition:
    upload: Upload = await read_body(request, Upload)
    try:
        if (kind := _TYPES.get(upload.type.strip().upper())) is None:
            raise InvalidError(f"the type must be one of {', '.join(_TYPES)}")
        text = upload.schema or ""
        data = _key_value_data(text) if kind is SchemaType.KEY_VALUE else text.encode()
        check_definition(definition := Definition(kind, data, upload.properties or {}))
    except InvalidError as error:
        raise HttpError(422, f"Invalid schema: {error}") from error
    return definition


def _key_value_data(text: str) -> bytes:
    """On the wire the two halves have lengths in front; here they are the fields of an object."""
    try:
        pair = json.loads(text)
        halves = [b"" if pair[s] == "" else json.dumps(pair[s]).encode() for s in ("key", "value")]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InvalidError('write a KEY_VALUE schema as {"key": ..., "value": ...}') from None
    return key_value_data(*halves)


def _text_of(definition: Definition) -> str:
    if definition.type is not SchemaType.KEY_VALUE:
        return definition.data.decode(errors="replace")
    key, value = map(_json_of, definition.halves())
    return json.dumps({"key": key, "value": value})


def _json_of(half: Definition) -> Any:
    try:
        return json.loads(half.data)
    except (ValueError, RecursionError):
        return half.data.decode(errors="replace")
