"""Makes a node's guard, certificates and credentials from its settings."""

import logging
import os
import ssl
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from geminga.errors import InvalidError
from geminga.node import security_table as table
from geminga.node.setting import Part, Setting
from geminga.node.setting_table import DIRECT_IO
from geminga.node.settings import Settings, gather
from geminga.runtime import Runtime
from geminga.runtime.real import real_runtime
from geminga.security.config import SecurityConfig
from geminga.security.credentials import BASIC, TLS, TOKEN, Credentials, from_plugin
from geminga.security.guard import Guard
from geminga.security.tls import TlsFiles

log = logging.getLogger(__name__)


class Protection(NamedTuple):
    runtime: Runtime
    guard: Guard
    tls: TlsFiles | None  # For the ports that clients and operators use.
    outbound: Credentials


def load_protection(settings: Settings) -> Protection:
    """Reads every key and certificate, so that a bad one stops the node before it starts."""
    config, own = security_config(settings), _own_files(settings)
    if not config.authentication and (
        config.token_secret_key or config.token_public_key or config.passwords
    ):
        log.warning("%s, so no token or password is checked", settings.given[table.AUTHENTICATION])
    required = settings.get(table.REQUIRE_CERTIFICATE)
    if (required or TLS in config.methods) and not (own.cert and own.ca):
        raise InvalidError("client certificates need --tls-cert, --tls-key and --tls-ca")
    # Shown unasked, a certificate that is only for servers would fail the handshake.
    calling = _instead(own if required else own.anonymous(), settings, *_OUTBOUND)
    outbound = from_plugin(
        settings.get(table.OUTBOUND_PLUGIN) or "",
        settings.get(table.OUTBOUND_PARAMETERS) or "",
        calling,
    )
    outbound.data()
    _check(outbound.tls)
    runtime = _runtime(settings, own)
    if TLS in config.methods and not required:
        own = own._replace(client_certificates=ssl.CERT_OPTIONAL)
    guard = Guard(config, runtime.wall_clock_ms)
    return Protection(runtime, guard, own if own.cert else None, outbound)


def tool_runtime(config: Path | None, tls_ca: Path | None = None) -> Runtime:
    """For a command that calls bookies itself, with a node's file or `GEMINGA_TLS_*`."""
    flags = {table.TLS_CA.flag: str(tls_ca)} if tls_ca else {}
    settings = gather(table.BOOKIE_ACCESS, flags, config, os.environ)
    return _runtime(settings, _own_files(settings))


def security_config(settings: Settings) -> SecurityConfig:
    fields = settings.fields(Part.SECURITY)
    config, asked = SecurityConfig(**fields), settings.get(table.AUTHENTICATION)
    keys = {TOKEN: config.token_secret_key or config.token_public_key, BASIC: config.passwords}
    methods = config.methods or tuple(method for method, key in keys.items() if key)
    if asked and not methods:
        if not settings.get(table.TLS_CA):
            raise InvalidError(
                f"{settings.given[table.AUTHENTICATION]} needs --token-secret-key, "
                "--token-public-key, --passwords, or --tls-ca for client certificates"
            )
        methods = (TLS,)
    if methods and asked is not False:
        return replace(config, authentication=True, methods=methods)
    if fields.get("authorization") or fields.get("metrics_protected"):
        raise InvalidError(
            "authorizationEnabled and authenticateMetricsEndpoint need authentication: "
            "turn that on, or them off"
        )
    return replace(config, methods=())


def lets_anyone_do_anything(settings: Settings) -> bool:
    config = security_config(settings)
    role = config.anonymous_role
    unlimited = role is not None and (role in config.superusers or not config.authorization)
    return unlimited or not config.authentication


_OUTBOUND = (table.OUTBOUND_CA, table.OUTBOUND_CERT, table.OUTBOUND_KEY)
_FOR_BOOKIES = (table.BOOKIE_TLS_CA, table.BOOKIE_TLS_CERT, table.BOOKIE_TLS_KEY)


def _own_files(settings: Settings) -> TlsFiles:
    required = settings.get(table.REQUIRE_CERTIFICATE)
    blank = TlsFiles(
        client_certificates=ssl.CERT_REQUIRED if required else ssl.CERT_NONE,
        oldest_version=settings.value(table.TLS_VERSIONS),
    )
    return _instead(blank, settings, table.TLS_CA, table.TLS_CERT, table.TLS_KEY)


def _instead(
    files: TlsFiles, settings: Settings, ca: Setting[Path], cert: Setting[Path], key: Setting[Path]
) -> TlsFiles:
    if settings.get(cert):
        files = files._replace(cert=settings.get(cert), key=settings.get(key))
    elif settings.get(key):
        raise InvalidError(f"{settings.given[key]} needs its certificate: give --{cert.flag}")
    return _check(files._replace(ca=settings.get(ca) or files.ca))


def _check(files: TlsFiles) -> TlsFiles:
    if files.cert or files.ca:
        files.client_context()  # Also, its first use may come while the files are being replaced.
    return files


def _runtime(settings: Settings, own: TlsFiles) -> Runtime:
    return replace(
        real_runtime(direct_io=settings.value(DIRECT_IO)),
        bookie_tls=_instead(own, settings, *_FOR_BOOKIES),
        bookie_tls_required=bool(settings.get(table.BOOKIE_TLS)),
    )
