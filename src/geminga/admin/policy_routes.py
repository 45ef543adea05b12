"""The REST paths of policies, which are alike for a namespace and for a topic."""

import re
from collections.abc import Iterable
from typing import Any, Protocol

from aiohttp import web
from aiohttp.typedefs import Handler

from geminga.admin import policies
from geminga.admin.policies import Policy
from geminga.admin.server import HttpError, no_content, read_body, reply
from geminga.catalog.records import Overridable


class Holder(Protocol):
    """Reads and changes the policies of the namespace or topic that a request names."""

    async def layers(self, request: web.Request) -> list[Overridable]:
        """Its own record, then those that it inherits from if the request asks for them."""

    async def change(self, request: web.Request, **values: object) -> web.Response: ...


def routes(base: str, holder: Holder, by_path: dict[str, Policy]) -> list[web.RouteDef]:
    async def shown(request: web.Request, policy: Policy) -> object:
        values = map(policy.shown, await holder.layers(request))
        return next((value for value in values if value is not None), None)

    def one(path: str, policy: Policy) -> list[web.RouteDef]:
        async def get(request: web.Request) -> web.Response:
            value = await shown(request, policy)
            if value is None and "topic" not in request.match_info:
                value = policy.unset
            return no_content() if value is None else reply(value)

        async def change(request: web.Request) -> web.Response:
            return await set_policy(request, policy, path)

        return [web.get(f"{base}/{path}", get), *_changes(f"{base}/{path}", change)]

    async def set_policy(request: web.Request, policy: Policy, path: str) -> web.Response:
        value = None if request.method == "DELETE" else policy.read(await _given(request, path))
        return await holder.change(request, **{policy.field: value})

    async def get_quotas(request: web.Request) -> web.Response:
        quotas = {kind: await shown(request, policy) for kind, policy in policies.QUOTAS.items()}
        return reply({kind: quota for kind, quota in quotas.items() if quota})

    async def change_quota(request: web.Request) -> web.Response:
        kind = request.query.get("backlogQuotaType") or policies.SIZE_QUOTA
        return await set_policy(request, policies.quota_policy(kind), "backlogQuota")

    return [
        *(route for path, policy in by_path.items() for route in one(path, policy)),
        web.get(f"{base}/backlogQuotaMap", get_quotas),
        *_changes(f"{base}/backlogQuota", change_quota),
    ]


def refusals(base: str, paths: Iterable[str]) -> web.RouteDef:
    async def refuse(request: web.Request) -> web.Response:
        raise policies.unsupported(request.match_info["policy"])

    return web.route("*", f"{base}/{{policy:{'|'.join(paths)}}}{{rest:(/.*)?}}", refuse)


def _changes(path: str, handler: Handler) -> list[web.RouteDef]:
    return [web.route(method, path, handler) for method in ("POST", "PUT", "DELETE")]


async def _given(request: web.Request, path: str) -> Any:
    """A topic's TTL alone comes in the query."""
    if (text := request.query.get(path)) is None:
        return await read_body(request, Any)
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise HttpError(400, f"The parameter {path} must be a whole number, not {text[:80]!r}")
    return int(text)
