"""Pulsar's REST API for namespaces and their policies."""

from typing import Any

from aiohttp import web
from msgspec import Struct

from geminga.admin import permissions, policies, policy_routes
from geminga.admin.peers import changed
from geminga.admin.server import (
    ADMIN,
    NAMESPACE,
    namespace_of,
    no_content,
    query_flag,
    read_body,
    reply,
)
from geminga.catalog import namespaces
from geminga.catalog.catalog import Catalog
from geminga.catalog.records import Names, Overridable
from geminga.errors import InvalidError, UnsupportedError
from geminga.geo.config_sync import ConfigSync

# Topics are spread over brokers one by one, so to Pulsar's tools a namespace is one bundle.
BOUNDARIES = ("0x00000000", "0xffffffff")
BUNDLE = "_".join(BOUNDARIES)
BUNDLES = {"boundaries": BOUNDARIES, "numBundles": 1}


class Placement(Struct):
    replication_clusters: Names | None = None


def routes(catalog: Catalog, config_sync: ConfigSync) -> list[web.AbstractRouteDef]:
    table = web.RouteTableDef()

    @table.get(ADMIN + "/namespaces/{tenant}")
    async def list_all(request: web.Request) -> web.Response:
        names = await namespaces.list_namespaces(catalog, request.match_info["tenant"])
        return reply([str(name) for name in names])

    @table.get(NAMESPACE)
    async def get(request: web.Request) -> web.Response:
        name = namespace_of(request)
        clusters = (await catalog.require(name)).clusters
        namespace = catalog.namespaces.values[str(name)]
        shown = policies.shown_policies(namespace)
        shown[permissions.KEY] = permissions.shown(name, namespace)
        return reply({"replication_clusters": clusters, "bundles": BUNDLES, **shown})

    @table.get(NAMESPACE + "/bundles")
    async def get_bundles(request: web.Request) -> web.Response:
        await catalog.require(namespace_of(request))
        return reply(BUNDLES)

    @table.put(NAMESPACE + "/{bundle}/split")
    async def split(_: web.Request) -> web.Response:
        raise UnsupportedError("Bundles are not split: topics are spread over brokers one by one")

    @table.put(NAMESPACE)
    async def create(request: web.Request) -> web.Response:
        name = namespace_of(request)
        placement: Placement = await read_body(request, Placement | None) or Placement()
        body: dict[str, Any] = await read_body(request, dict | None) or {}
        clusters = placement.replication_clusters or ()
        grants, chosen = permissions.read_grants(name, body), policies.read_policies(body)
        await namespaces.create_namespace(catalog, name, clusters, grants, **chosen)
        return await changed(config_sync, str(name))

    @table.delete(NAMESPACE)
    async def delete(request: web.Request) -> web.Response:
        name = namespace_of(request)
        if query_flag(request, "force"):
            raise UnsupportedError(
                "A namespace cannot be deleted by force: delete its topics, then the namespace"
            )
        await namespaces.delete_namespace(catalog, name)
        return await changed(config_sync, str(name))

    @table.get(NAMESPACE + "/replication")
    async def get_clusters(request: web.Request) -> web.Response:
        return reply((await catalog.require(namespace_of(request))).clusters)

    @table.post(NAMESPACE + "/replication")
    async def set_clusters(request: web.Request) -> web.Response:
        name = namespace_of(request)
        await namespaces.set_clusters(catalog, name, await read_body(request, Names | None) or ())
        return await changed(config_sync, str(name))

    by_path = {policy.path: policy for policy in (*policies.SUPPORTED, policies.OLD_STRATEGY)}
    return [
        *table,
        policy_routes.refusals(NAMESPACE, policies.UNSUPPORTED),
        *policy_routes.routes(NAMESPACE, _NamespacePolicies(catalog, config_sync), by_path),
    ]


def check_bundle(request: web.Request) -> None:
    if request.match_info.get("bundle", BUNDLE).lower() != BUNDLE:
        raise InvalidError(f"Invalid bundle range: a namespace has one bundle, {BUNDLE}")


class _NamespacePolicies:
    def __init__(self, catalog: Catalog, config_sync: ConfigSync) -> None:
        self._catalog = catalog
        self._config_sync = config_sync

    async def layers(self, request: web.Request) -> list[Overridable]:
        return [await namespaces.get_namespace(self._catalog, namespace_of(request))]

    async def change(self, request: web.Request, **values: object) -> web.Response:
        name = namespace_of(request)
        await namespaces.set_policies(self._catalog, name, **values)
        if values.keys() == {"quorums"}:  # They stay in this cluster.
            return no_content()
        return await changed(self._config_sync, str(name))
