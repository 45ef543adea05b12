"""The HTTP client of every command that takes `--admin-url`."""

import copy
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit

from geminga.admin.headers import PENDING_HEADER
from geminga.cli.client_settings import credentials_of, read_client_conf, with_token
from geminga.errors import GemingaError, InvalidError, UnavailableError
from geminga.node.failures import one_line
from geminga.security.credentials import Credentials

DEFAULT_URL = "http://localhost:8080"
CONNECT_TIMEOUT_S = 5.0
REPLY_TIMEOUT_S = 60.0
REDIRECTS_MAX = 10
_JSON_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}

Query = Mapping[str, object]
LineHandler = Callable[[bytes], None]


class RefusedError(GemingaError):
    """The server answered with an error status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"{reason} (HTTP {status})")
        self.status = status
        self.reason = reason


class UnreachableError(UnavailableError):
    """No connection was made, so the request was not carried out."""


class Reply(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self) -> Any:
        """None for an empty body."""
        try:
            return json.loads(self.body or b"null")
        except ValueError:
            raise InvalidError(
                "the answer is not JSON: check that --admin-url names a node's HTTP port"
            ) from None


class AdminClient:
    """Each setting is the argument, else `GEMINGA_*`, else from `client.conf`."""

    def __init__(
        self,
        url: str | None = None,
        token_file: Path | None = None,
        tls_ca: Path | None = None,
        client_conf: Path | None = None,
    ) -> None:
        conf = read_client_conf(client_conf)
        if url is None:
            url = os.environ.get("GEMINGA_ADMIN_URL") or conf.get("webserviceurl", DEFAULT_URL)
        self._urls = _split_hosts(url)
        self._credentials = credentials_of(token_file, tls_ca, conf)

    def elsewhere(self, url: str, token_file: Path | None) -> "AdminClient":
        """A client of another cluster, which is never shown this one's token."""
        other = copy.copy(self)
        other._urls = _split_hosts(url)
        other._credentials = Credentials(tls=self._credentials.tls)
        if token_file:
            other._credentials = with_token(other._credentials, token_file)
        return other

    def get(self, path: str, query: Query | None = None) -> Any:
        return self.request("GET", path, query=query).json()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        timeout_s: float = REPLY_TIMEOUT_S,
        on_line: LineHandler | None = None,
    ) -> Reply:
        """Sends the body as JSON, and follows redirects. Build `path` from `segment`s.

        With `on_line`, the body of a 200 reply goes to it as it arrives, and is not returned.
        """
        given = {
            name: str(value).lower() if isinstance(value, bool) else value
            for name, value in (query or {}).items()
            if value is not None
        }
        target = f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path
        data = None if body is None else json.dumps(body).encode()
        for base in self._urls[:-1]:
            try:
                return self._follow(method, base + target, data, timeout_s, on_line)
            except UnreachableError:
                continue
        return self._follow(method, self._urls[-1] + target, data, timeout_s, on_line)

    def stream(self, path: str, fields: object, emit: Callable[[str], None]) -> None:
        """For long work, whose answer is a JSON string for each line, and then how it ended."""
        endings: list[dict[str, Any]] = []

        def on_line(line: bytes) -> None:
            try:
                value = json.loads(line)
            except ValueError:
                raise InvalidError(
                    "the answer is not Geminga's: check that --admin-url names a node's HTTP port"
                ) from None
            if isinstance(value, str):
                emit(value)
            elif isinstance(value, dict) and "failure" in value:
                endings.append(value)

        self.request("POST", path, fields, on_line=on_line)
        if not endings:
            raise UnavailableError("the node stopped before it had finished: run the command again")
        if failure := endings[0]["failure"]:
            raise GemingaError(failure)

    def _follow(
        self,
        method: str,
        url: str,
        data: bytes | None,
        timeout_s: float,
        on_line: LineHandler | None,
    ) -> Reply:
        for _ in range(REDIRECTS_MAX):
            reply = self._exchange(method, url, data, timeout_s, on_line)
            if reply.status not in (307, 308) or "Location" not in reply.headers:
                return _accepted(reply)
            secure, url = url.startswith("https:"), urljoin(url, reply.headers["Location"])
            if not url.startswith("https:" if secure else ("http:", "https:")):
                raise InvalidError(f"refusing a redirect to {url}, which is less secure")
        raise UnavailableError("the brokers keep redirecting to each other: try again")

    def _exchange(
        self,
        method: str,
        url: str,
        data: bytes | None,
        timeout_s: float,
        on_line: LineHandler | None,
    ) -> Reply:
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        headers = _JSON_HEADERS | self._credentials.http_headers()
        with closing(self._connection(parts.scheme, parts.netloc)) as connection:
            try:
                connection.connect()
            except (OSError, UnicodeError) as error:
                raise UnreachableError(
                    f"cannot reach {origin}: {_cause(error)}; "
                    "check that it is running, or give --admin-url"
                ) from error
            with _awaiting(method, origin):
                connection.sock.settimeout(timeout_s)
                connection.request(method, url.removeprefix(origin), data, headers)
                response = connection.getresponse()
                if not on_line or response.status != 200:
                    return Reply(response.status, response.headers, response.read())
            for line in _lines(response, method, origin):
                on_line(line)
            return Reply(response.status, response.headers, b"")

    def _connection(self, scheme: str, host: str) -> HTTPConnection:
        if scheme == "http":
            return HTTPConnection(host, timeout=CONNECT_TIMEOUT_S)
        context = self._credentials.tls.client_context()
        return HTTPSConnection(host, timeout=CONNECT_TIMEOUT_S, context=context)


def segment(text: object) -> str:
    """One part of a path, whatever characters it holds."""
    return quote(str(text), safe="", errors="surrogateescape")


@contextmanager
def _awaiting(method: str, origin: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        outcome = "" if method == "GET" else ", and whether the change was made"
        raise UnavailableError(
            f"no whole HTTP answer from {origin}: {_cause(error)}; "
            f"check that this is the HTTP port of a running node, whether it speaks TLS{outcome}"
        ) from error


def _lines(response: HTTPResponse, method: str, origin: str) -> Iterator[bytes]:
    # Unlike `readline`, `read1` raises when a chunked body is cut short.
    rest = b""
    with _awaiting(method, origin):
        while piece := response.read1():
            *lines, rest = (rest + piece).split(b"\n")
            yield from (line + b"\n" for line in lines)
    if rest:
        yield rest


def _accepted(reply: Reply) -> Reply:
    if reply.status >= 300:
        try:
            reason = str(json.loads(reply.body)["reason"])
        except (ValueError, TypeError, KeyError):
            reason = reply.body[:200].decode(errors="replace").strip() or "refused"
        cure = "; see --token-file" if reply.status == HTTPStatus.UNAUTHORIZED else ""
        raise RefusedError(reply.status, reason + cure)
    for cluster, why in json.loads(reply.headers.get(PENDING_HEADER, "{}")).items():
        print(one_line(f"Done here; still pending in {cluster}: {why}"), file=sys.stderr)
    return reply


def _split_hosts(url: str) -> list[str]:
    """Pulsar's tools take several hosts in one URL: `http://a:8080,b:8080`."""
    scheme, _, rest = url.strip().rpartition("://")
    scheme = scheme.lower() or "http"
    hosts, slash, path = rest.partition("/")
    if "@" in hosts:
        raise InvalidError("the admin URL must not hold a user or password: use --token-file")
    urls = [f"{scheme}://{host.strip()}{slash}{path}".rstrip("/") for host in hosts.split(",")]
    if scheme not in ("http", "https") or not all(map(_is_usable, urls)):
        raise InvalidError(f"{url!r} is not an admin URL: write it like {DEFAULT_URL}")
    return urls


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and _is_one_word(url)
    except ValueError:
        return False


def _is_one_word(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)[:200].lower()
