"""Lookup over HTTP, for clients whose service URL is `http://`."""

import asyncio

from aiohttp import web
from yarl import URL

from geminga.admin.namespaces import BUNDLE
from geminga.admin.server import DOMAIN, reply, topic_of
from geminga.broker.broker import Broker
from geminga.broker.connection import REQUEST_TIMEOUT_S
from geminga.errors import UnavailableError
from geminga.security.urls import plain_and_tls
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.names import TopicName

LOOKUP = f"/lookup/v2/topic/{DOMAIN}/{{tenant}}/{{namespace}}/{{topic}}"


def routes(broker: Broker) -> list[web.RouteDef]:
    async def owner(request: web.Request) -> web.Response:
        topic = topic_of(request)
        if (peer := broker.catalog.peer_serving(topic)) and peer.http_url:
            first_url = peer.http_url.split(",")[0].rstrip("/")
            raise web.HTTPTemporaryRedirect(URL(first_url + request.raw_path, encoded=True))
        if active := await _in_active_cluster(broker, topic):
            broker_urls, http_urls = (active.broker_url, active.broker_url_tls), ("", "")
        else:
            found = await broker.discovery.locate(topic)
            broker_urls = plain_and_tls(found.url, found.plain_url)
            http_urls = plain_and_tls(found.http_url, found.plain_http_url)
        # The C++ client insists on the TLS key, even where it is empty.
        keys = ("brokerUrl", "brokerUrlTls", "httpUrl", "httpUrlTls")
        return reply(dict(zip(keys, (*broker_urls, *http_urls), strict=True)))

    async def bundle(request: web.Request) -> web.Response:
        await broker.catalog.require(topic_of(request).namespace)
        return web.Response(text=BUNDLE)

    return [web.get(LOOKUP, owner), web.get(f"{LOOKUP}/bundle", bundle)]


async def _in_active_cluster(broker: Broker, topic: TopicName) -> pb.LookupResponse | None:
    find = broker.discovery.find_elsewhere
    try:
        return await asyncio.wait_for(find(topic, pb.Client), REQUEST_TIMEOUT_S) if find else None
    except TimeoutError as error:
        raise UnavailableError(f"No cluster serves {topic}: see `geminga geo status`") from error
