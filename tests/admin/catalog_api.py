"""The catalog's REST routes on a real socket, over a store in memory."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack, contextmanager

from geminga.admin import clusters, namespaces, permissions, schemas, tenants
from geminga.admin.server import HttpServer
from geminga.catalog.bootstrap import bootstrap
from geminga.catalog.catalog import Catalog
from geminga.catalog.records import Cluster
from geminga.cli.http import AdminClient, RefusedError
from geminga.errors import ForbiddenError
from geminga.geo.config_sync import ConfigSync
from geminga.runtime.network import Address
from geminga.runtime.real import real_runtime
from tests.simulation.metadata import MemoryStore

CLUSTERS = ("us-west", "us-east", "us-central")


@contextmanager
def serving(make_routes):
    """Yields the URL of a server in another thread, with `await make_routes(exit_stack)`."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)

    async def start():
        server = HttpServer(Address("127.0.0.1", 0), await make_routes(stack))
        await server.start()
        stack.push_async_callback(server.close)
        return f"http://{server.address}"

    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(start(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Api:
    """us-west's API. Its peers run in the same thread."""

    def __init__(self):
        self.url = ""
        self.stores = {}
        self._syncs = {}

    def __call__(self, method, path, body=None):
        """Returns the status, and the JSON or the reason."""
        try:
            reply = AdminClient(self.url).request(method, f"/admin/v2/{path}", body)
        except RefusedError as error:
            return error.status, error.reason
        return reply.status, reply.json()

    def stored(self):
        return dict(self.stores["us-west"].server.records)

    async def routes(self, stack):
        urls = {name: Cluster("pulsar://127.0.0.1:1", "http://127.0.0.1:2") for name in CLUSTERS}
        for name in reversed(CLUSTERS):
            store = self.stores[name] = MemoryStore()
            await bootstrap(store, name, urls[name].broker_url, urls[name].http_url, urls)
            catalog = Catalog(real_runtime(), store, name)
            sync = self._syncs[name] = ConfigSync(real_runtime(), catalog, self._caller(name))
            for part in (catalog, sync):
                await part.start()
                stack.push_async_callback(part.close)
        modules = (permissions, clusters, tenants, namespaces)
        routes = [route for module in modules for route in module.routes(catalog, sync)]
        return routes + schemas.routes(catalog, sync, lambda _: asyncio.sleep(0, False))

    def _caller(self, source):
        async def call(target, payload):
            if target not in self._syncs:
                raise ForbiddenError(f"{target} is not running")
            return await self._syncs[target].handle(source, payload)

        return call


@contextmanager
def running_api():
    api = Api()
    with serving(api.routes) as api.url:
        yield api


def upload(schema, kind="AVRO"):
    return {"type": kind, "schema": json.dumps(schema), "properties": {"owner": "me"}}
