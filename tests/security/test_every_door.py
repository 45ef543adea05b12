"""Walks every HTTP route and every type of command of a node, wired as in production.

The handlers are replaced by ones that only say that they were reached.
"""

import re
from base64 import b64encode
from contextlib import asynccontextmanager, closing, suppress
from itertools import product
from types import SimpleNamespace

import aiohttp
from aiohttp import web

from geminga.catalog.clusters import create_cluster
from geminga.catalog.namespaces import create_namespace
from geminga.catalog.permissions import set_grant
from geminga.catalog.records import Cluster
from geminga.catalog.tenants import create_tenant
from geminga.client.pool import BrokerPool
from geminga.demo.ports import Ports
from geminga.errors import GemingaError, UnavailableError
from geminga.geo.promotion import DRAIN_SERVICE, HEARD_SERVICE
from geminga.node import broker_nodes, member
from geminga.node.process import Parts
from geminga.node.settings import load_settings
from geminga.runtime.network import TcpNetwork
from geminga.security.credentials import TOKEN, Credentials
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.names import NamespaceName
from tests.security.keys import SECRET, token

REACHED = 299
SHOP = NamespaceName("shop", "orders")
TOPIC = f"persistent://{SHOP}/placed"
# None shows no credentials. The last two have every right that there is, but somewhere else.
OUTSIDERS = (None, "stranger", "neighbour", "cluster:north")
VALUES = {"tenant": "shop", "namespace": "orders", "topic": "placed", "bundle": "0x0_0x1"}

OPEN = {
    "GET /healthz",
    "GET /readyz",
    "GET /heartbeat",
    "GET /status.html",
    "GET /",
    "GET /console/x",
    "GET /geo/active/N",
}
SCHEMAS = ("schemas/N/placed", "T")
LOOKING = {
    "GET /lookup/v2/topic/T",
    "GET /lookup/v2/topic/T/bundle",
    *(f"GET T/{it}" for it in ("partitions", "stats", "internalStats", "partitioned-stats")),
    "GET T/partitioned-internalStats",
    *(f"GET {at}/{it}" for at in SCHEMAS for it in ("schema", "schema/x", "schemas")),
    *(f"POST {at}/{it}" for at in SCHEMAS for it in ("compatibility", "version")),
}
PRODUCING = {f"POST {at}/schema" for at in SCHEMAS}
CONSUMING = {
    "GET persistent/N",
    "GET persistent/N/partitioned",
    "GET namespaces/N/topics",
    *(f"GET T/{it}" for it in ("subscriptions", "lastMessageId", "ledger/x/entry/x")),
    *(f"GET T/{it}" for it in ("messageid/x", "examinemessage")),
}
OF_A_SUBSCRIPTION = re.compile(r"\w+ T/subscription/x(/.*)?")
OF_THE_TENANT = re.compile(r"\w+ (namespaces/(shop|N)|persistent/N|T|schemas/N)(/.*)?")


@asynccontextmanager
async def node_with_doors_only(folder, monkeypatch):
    node = SimpleNamespace(routes=[], reached=[])

    async def reach(_):
        return web.Response(status=REACHED)

    async def reach_by_command(_, request):
        node.reached.append(type(request))
        raise UnavailableError("reached")

    class Server(member.HttpServer):
        def __init__(self, address, routes, *rest):
            node.routes = [*routes, web.get("/admin/v2/namespaces/{tenant}/{namespace}/new", reach)]
            doors = [web.route(it.method, it.path, reach) for it in node.routes]
            super().__init__(address, doors, *rest)

    class Broker(broker_nodes.Broker):
        async def start(self):
            node.broker = self
            await super().start()

    monkeypatch.setattr(member, "HttpServer", Server)
    monkeypatch.setattr(broker_nodes, "Broker", Broker)
    parts = Parts()
    with closing(Ports()) as ports:
        flags = {
            "data-dir": str(folder),
            "port": str(ports.take()),
            "http-port": str(ports.take()),
            "token-secret-key": b64encode(SECRET).decode(),
            "superusers": "root",
            "metrics-roles": "prometheus",
            "anonymous-role": "anonymous",
        }
        async with parts.closers:
            await broker_nodes.standalone(load_settings("standalone", flags, None, {}), parts)
            await furnish(node.broker.catalog, f"pulsar://127.0.0.1:{ports.take()}")
            handlers = node.broker.hub.handlers
            # A type that has a handler and no rule stands for one that is added later.
            handlers |= dict.fromkeys([*handlers, pb.Success], reach_by_command)
            yield node


async def furnish(catalog, unused_url):
    for tenant, admin, peer in (("shop", "owner", "west"), ("other", "neighbour", "north")):
        await create_cluster(catalog, peer, Cluster(unused_url))
        await create_tenant(catalog, tenant, ["standalone", peer], [admin])
        await create_namespace(catalog, NamespaceName(tenant, "orders"), ["standalone", peer])
    await set_grant(catalog, SHOP, "writer", ["produce"])
    await set_grant(catalog, SHOP, "reader", ["consume"])
    for role in ("anonymous", "stranger"):
        await set_grant(catalog, NamespaceName("other", "orders"), role, ["produce", "consume"])


def requests_of(route):
    """With every method, and for both kinds of topic."""
    pieces = re.split(r"\{(\w+)(?::((?:[^{}]|\{[\d,]*\})*))?\}", route.path)
    choices = [[pieces[0]]]
    for name, pattern, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        listed = pattern.split("|") if re.fullmatch(r"[\w|-]+", pattern or "") else None
        listed = listed and listed[: 2 if name == "domain" else 1]
        fitting = (it for it in ("x", "1", "") if re.fullmatch(pattern or "x", it))
        choices += [listed or [VALUES.get(name) or next(fitting)], [after]]
    methods = ("GET", "PUT", "POST", "DELETE") if route.method == "*" else (route.method,)
    return [(method, "".join(parts)) for method in methods for parts in product(*choices)]


def short(method, path):
    path = path.removeprefix("/admin/v2/").replace("non-persistent/", "persistent/")
    path = path.replace("shop/orders", "N").replace("persistent/N/placed", "T")
    return f"{method} {re.sub(r'/1(?=/|$)', '/x', path)}"


async def test_no_route_is_open_unduly(tmp_path, monkeypatch):
    async with node_with_doors_only(tmp_path, monkeypatch) as node, aiohttp.ClientSession() as web_:
        requests = sorted({request for route in node.routes for request in requests_of(route)})

        async def reached_by(role):
            headers = {"Authorization": f"Bearer {token(role)}"} if role else {}
            reached = set()
            for method, path in requests:
                url = node.broker.config.http_url + path
                async with web_.request(method, url, headers=headers) as answer:
                    assert answer.status in (REACHED, 403 if role else 401), (role, method, path)
                    reached |= {short(method, path)} if answer.status == REACHED else set()
            return reached

        everything = await reached_by("root")
        assert everything == {short(*request) for request in requests}
        for role in OUTSIDERS:
            assert await reached_by(role) == OPEN & everything
        assert await reached_by("prometheus") - OPEN == {"GET /metrics", "GET /metrics/"}
        assert await reached_by("cluster:west") - OPEN == LOOKING & everything
        assert await reached_by("writer") - OPEN == (LOOKING | PRODUCING) & everything
        subscribing = set(filter(OF_A_SUBSCRIPTION.fullmatch, everything))
        consuming = (LOOKING | CONSUMING | subscribing) & everything
        assert await reached_by("reader") - OPEN == consuming
        owning = await reached_by("owner") - OPEN
        assert owning >= consuming | {"PUT namespaces/N", "DELETE T", "POST namespaces/N/retention"}
        assert [it for it in owning - LOOKING if not OF_THE_TENANT.fullmatch(it)] == []
        assert not owning & {"GET namespaces/N/new", "PUT namespaces/N/unload"}


def filled(body):
    """With every required field, each naming the shop's topic or its peer where it can."""
    texts = {"topic": TOPIC, "namespace": str(SHOP), "cluster": "west"}
    for field in body.DESCRIPTOR.fields:
        if not field.is_required:
            continue
        if field.message_type:
            filled(getattr(body, field.name))
        elif field.type == field.TYPE_STRING:
            setattr(body, field.name, texts.get(field.name, "x"))
        else:
            setattr(body, field.name, field.default_value)
    return body


def every_command():
    kinds = [getattr(pb, it.message_type.name) for it in pb.Command.DESCRIPTOR.fields[1:]]
    commands = {kind.__name__: filled(kind()) for kind in kinds}
    link = filled(pb.LinkSource())
    for name, changes in {
        "a link": {"link": link},
        "Pulsar's link": {"producer_name": "pulsar.repl.west-->standalone"},
        "Pulsar's old link": {"producer_name": "pulsar.repl.west"},
        "a link under another's name": {"link": link, "producer_name": "pulsar.repl.north"},
        "a producer that subscribes": {"initial_subscription_name": "s"},
    }.items():
        commands[name] = filled(pb.Producer(**changes))
    commands["a link's lookup"] = filled(pb.Lookup(asker=pb.Link))
    for service in (*PEERS_SERVICES, DRAIN_SERVICE, HEARD_SERVICE):
        commands[service] = filled(pb.PeerRequest())
        commands[service].service = service
    return commands


# These can name only what the same connection has attached, or are always refused.
HARMLESS = {
    *("CloseProducer", "CloseConsumer", "Unsubscribe", "Seek", "GetLastMessageId"),
    *("ConsumerStats", "TransactionConnect"),
}
FINDING = {"Lookup", "Partitions", "GetSchema"}
WRITING = FINDING | {"Producer", "GetOrCreateSchema"}
READING = FINDING | {"Subscribe", "ListTopics"}
LINKING = {"a link", "a link's lookup", "Pulsar's link", "Pulsar's old link", "GetOrCreateSchema"}
PEERS_SERVICES = {"configuration", "acks", "place", "leadership", "promote"}


async def test_no_command_is_open_unduly(tmp_path, monkeypatch):
    async with node_with_doors_only(tmp_path, monkeypatch) as node:
        handled = node.broker.hub.handlers

        async def reached_by(role):
            pool = BrokerPool(TcpNetwork(), Credentials(TOKEN, token(role)) if role else None)
            reached = set()
            for name, command in every_command().items():
                node.reached.clear()
                connection = await pool.connection(node.broker.url)
                if type(command) in handled:
                    with suppress(GemingaError):
                        await connection.request(command, pb.Success)
                else:
                    connection.send(command)
                    await connection.answers(10)
                reached |= {name} if node.reached else set()
            await pool.close()
            return reached - HARMLESS

        everything = {name for name, it in every_command().items() if type(it) in handled}
        assert await reached_by("root") == everything - HARMLESS
        for role in OUTSIDERS:
            assert await reached_by(role) == set()
        assert await reached_by("writer") == WRITING
        assert await reached_by("reader") == READING
        assert await reached_by("owner") == WRITING | READING | {"a producer that subscribes"}
        assert await reached_by("cluster:west") == FINDING | LINKING | PEERS_SERVICES
