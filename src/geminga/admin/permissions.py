"""Pulsar's REST API for the grants of namespaces and topics."""

from typing import Any

import msgspec
from aiohttp import web
from msgspec import Struct

from geminga.admin.peers import changed
from geminga.admin.server import (
    NAMESPACE,
    TOPIC,
    HttpError,
    namespace_of,
    read_body,
    reply,
    topic_of,
)
from geminga.catalog import permissions
from geminga.catalog.catalog import Catalog
from geminga.catalog.namespaces import get_namespace
from geminga.catalog.permissions import Scope, grants_on
from geminga.catalog.records import Names, Namespace
from geminga.errors import InvalidError, UnsupportedError
from geminga.geo.config_sync import ConfigSync
from geminga.wire.names import NamespaceName, TopicName

KEY = "auth_policies"  # In the JSON of a whole namespace.


class AuthPolicies(Struct):
    namespace_auth: dict[str, Names] | None = None
    destination_auth: dict[str, dict[str, Names]] | None = None
    subscription_auth_roles: dict[str, Any] | None = None


def routes(catalog: Catalog, config_sync: ConfigSync) -> list[web.RouteDef]:
    async def get(request: web.Request) -> web.Response:
        name, scope = namespace_of(request), _scope_of(request)
        namespace = await get_namespace(catalog, name)
        own, inherited = grants_on(namespace, scope), grants_on(namespace, name)
        return reply(
            {
                role: permissions.checked_actions([*inherited.get(role, ()), *own.get(role, ())])
                for role in sorted({*inherited, *own})
            }
        )

    async def change(request: web.Request) -> web.Response:
        actions: Names = await read_body(request, Names) if request.method == "POST" else ()
        if request.method == "POST" and not actions:
            raise HttpError(400, 'Give the actions to grant, such as ["produce", "consume"]')
        role = request.match_info["role"]
        await permissions.set_grant(catalog, _scope_of(request), role, actions)
        return await changed(config_sync, str(namespace_of(request)))

    return [
        route
        for scope in (NAMESPACE, TOPIC)
        for route in (
            web.get(scope + "/permissions", get),
            web.post(scope + "/permissions/{role:[^/]+}", change),
            web.delete(scope + "/permissions/{role:[^/]+}", change),
        )
    ]


def shown(name: NamespaceName, namespace: Namespace) -> AuthPolicies:
    topics = permissions.topics_with_grants(name, namespace)
    by_topic = {str(topic): grants_on(namespace, topic) for topic in topics}
    return AuthPolicies(grants_on(namespace, name), by_topic, {})


def read_grants(name: NamespaceName, body: dict[str, Any]) -> dict[str, Names]:
    """Those in the JSON of a whole namespace."""
    try:
        given = msgspec.convert(body.get(KEY) or {}, AuthPolicies)
    except msgspec.ValidationError as error:
        raise HttpError(400, f"{KEY} is malformed: {error}") from error
    if given.subscription_auth_roles:
        raise UnsupportedError("Permissions on subscriptions are not supported: grant on topics")
    scopes: list[tuple[Scope, dict[str, Names]]] = [(name, given.namespace_auth or {})]
    for text, roles in (given.destination_auth or {}).items():
        if (topic := TopicName.parse(text)).namespace != name:
            raise InvalidError(f"{KEY} names {topic}, which is not in {name}")
        scopes.append((topic, roles))
    grants = {
        permissions.grant_key(scope, role): permissions.checked_actions(actions)
        for scope, roles in scopes
        for role, actions in roles.items()
    }
    permissions.check_count(grants)
    return grants


def _scope_of(request: web.Request) -> Scope:
    return topic_of(request) if "topic" in request.match_info else namespace_of(request)
