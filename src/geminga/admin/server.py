"""The HTTP server, with Pulsar's conventions for bodies, replies and errors."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from geminga.admin.callers import proof_of, refuse_other_sites
from geminga.admin.rights import right_for
from geminga.errors import (
    AuthenticationError,
    ConflictError,
    DeniedError,
    ForbiddenError,
    GemingaError,
    InvalidError,
    NotFoundError,
    UnavailableError,
    UnsupportedError,
)
from geminga.metadata.store import StaleRevisionError
from geminga.runtime.network import Address, Tls, cause_of
from geminga.security.guard import Guard, Need, Right, open_guard
from geminga.security.urls import is_tls
from geminga.wire.names import NamespaceName, TopicName, check_plain_name

log = logging.getLogger(__name__)

T = TypeVar("T")

ADMIN = "/admin/v2"
DOMAIN = "{domain:persistent|non-persistent}"
NAMESPACE = ADMIN + "/namespaces/{tenant}/{namespace}"
TOPICS = f"{ADMIN}/{DOMAIN}/{{tenant}}/{{namespace}}"
TOPIC = TOPICS + "/{topic}"
BODY_BYTES_MAX = 1 << 20
SHUTDOWN_TIMEOUT_S = 1.0
SILENCE_S_MAX = 75.0  # Longer than most load balancers keep an idle connection.

_STATUSES = {
    AuthenticationError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    UnsupportedError: 405,
    ConflictError: 409,
    StaleRevisionError: 409,
    InvalidError: 412,
    UnavailableError: 503,
}


class HttpError(GemingaError):
    """A refusal for which Pulsar has a status other than the usual one of its kind."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class HttpServer:
    def __init__(
        self,
        address: Address,
        routes: Iterable[web.AbstractRouteDef],
        guard: Guard | None = None,
        tls: Tls | None = None,
        twin_of: Callable[[str], str] = lambda _: "",
    ) -> None:
        """`twin_of` gives the URL without TLS of a broker that has both."""
        self.address = address  # With the real port once started, where port 0 was asked for.
        self._guard = guard or open_guard()
        self._tls = tls
        self._twin_of = twin_of
        application = web.Application(
            middlewares=[_errors, self._guarded], client_max_size=BODY_BYTES_MAX
        )
        application.add_routes(routes)
        # aiohttp logs a request that is not HTTP as an error, which here would mean a bug.
        unheard = logging.Logger("aiohttp", logging.CRITICAL)
        self._runner = web.AppRunner(
            application,
            access_log=None,
            logger=unheard,
            shutdown_timeout=SHUTDOWN_TIMEOUT_S,
            keepalive_timeout=SILENCE_S_MAX,
        )

    async def start(self) -> None:
        context = self._tls.server_context() if self._tls else None
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, *self.address, ssl_context=context).start()
        except OSError as error:
            await self.close()
            raise ConflictError(f"cannot listen on {self.address}: {cause_of(error)}") from error
        self.address = Address(self.address.host, self._runner.addresses[0][1])

    async def close(self) -> None:
        await self._runner.cleanup()

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        refuse_other_sites(request)
        if self._guard.config.authentication:
            await _authorize(self._guard, request)
        try:
            return await handler(request)
        except web.HTTPTemporaryRedirect as redirect:
            origin = "/".join(str(redirect.location).split("/")[:3])
            if is_tls(origin) and not request.secure and (twin := self._twin_of(origin)):
                redirect.headers["Location"] = twin + str(redirect.location).removeprefix(origin)
            raise


async def _authorize(guard: Guard, request: web.Request) -> None:
    found = request.match_info
    resource = found.route.resource  # None where the answer is that there is no such route.
    right = right_for(request.method, resource.canonical) if resource else Right.ANY_ROLE
    if right is None or (right is Right.READ_METRICS and not guard.config.metrics_protected):
        return
    identity = guard.authenticate(proof_of(request))
    if identity.superuser:
        return
    try:
        await guard.require(identity, Need(right, _target(request, right)))
    except DeniedError as error:
        if identity.anonymous:
            raise AuthenticationError(f"Authentication is required: {error}") from error
        raise


def _target(request: web.Request, right: Right) -> TopicName | NamespaceName | str:
    if right is Right.SUPERUSER or "tenant" not in request.match_info:
        return ""
    if "namespace" not in request.match_info:
        return check_plain_name("tenant", request.match_info["tenant"])
    return topic_of(request) if "topic" in request.match_info else namespace_of(request)


def reply(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


def no_content(headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=204, headers=headers)


def refusal(status: int, reason: str) -> web.Response:
    response = reply({"reason": reason.encode(errors="backslashreplace").decode()}, status)
    if status == web.HTTPUnauthorized.status_code:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def read_body(request: web.Request, kind: type[T] | Any) -> T:
    """The JSON body, whatever its content type. An empty one is `null`; unknown fields pass."""
    try:
        body: T = msgspec.json.decode((await request.read()).strip() or b"null", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HttpError(400, f"The request's body is not the JSON expected: {error}") from error
    except (web.RequestPayloadError, ConnectionError) as error:
        raise HttpError(400, "The request's body is cut short or wrongly encoded") from error
    return body


def query_flag(request: web.Request, name: str, default: bool = False) -> bool:
    text = request.query.get(name, "").strip().lower()
    if text not in ("", "true", "false"):
        raise HttpError(400, f"The parameter {name} must be true or false, not {text[:80]!r}")
    return text == "true" if text else default


def number_in(request: web.Request, name: str, default: int | None = None) -> int:
    """From the part of the path, or else the parameter, of that name."""
    text = request.match_info.get(name) or request.query.get(name, "").strip()
    if not text and default is not None:
        return default
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < 1 << 63):
        raise HttpError(400, f"Give {name} as a whole number, zero or above, not {text[:80]!r}")
    return int(text)


def namespace_of(request: web.Request) -> NamespaceName:
    """From a route with `{tenant}` and `{namespace}`."""
    return NamespaceName(
        *(check_plain_name(part, request.match_info[part]) for part in ("tenant", "namespace"))
    )


def topic_of(request: web.Request) -> TopicName:
    """From a route with `{tenant}`, `{namespace}` and `{topic}`."""
    domain, local = request.match_info.get("domain", "persistent"), request.match_info["topic"]
    if "/" in local:  # Else an encoded slash could lead out of the namespace that was authorized.
        raise InvalidError(f"Invalid topic name {local[:80]!r}: it must not hold a slash")
    return TopicName.parse(f"{domain}://{namespace_of(request)}/{local}")


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except HttpError as error:
        return refusal(error.status, str(error))
    except GemingaError as error:
        statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return refusal(next(statuses, 500), str(error))
    except web.HTTPException as error:
        if error.status < 400:
            raise
        if error is request.match_info.http_exception:
            return refusal(error.status, f"Geminga has no {request.method} {request.path[:200]}")
        return refusal(error.status, error.text or error.reason)
    except Exception:
        log.exception("internal error in %s %r", request.method, request.path[:200])
        return web.Response(status=500, text="Internal error: the server's log has the details")
