"""What a command shows to a cluster: from a flag, else `GEMINGA_*`, else `client.conf`."""

import os
from pathlib import Path

from geminga.errors import UnsupportedError
from geminga.security.credentials import TOKEN, Credentials, from_plugin
from geminga.security.files import user_path
from geminga.security.tls import TlsFiles


def read_client_conf(given: Path | None) -> dict[str, str]:
    """Keys are in lower case."""
    if not (path := given or os.environ.get("PULSAR_CLIENT_CONF")):
        return {}
    from geminga.node.settings import read_properties  # Slow to import, and seldom needed.

    return {key: entry.text for key, entry in read_properties(Path(path)).items()}


def credentials_of(
    token_file: Path | None, tls_ca: Path | None, conf: dict[str, str]
) -> Credentials:
    if conf.get("usekeystoretls", "").lower() == "true":
        raise UnsupportedError("useKeyStoreTls is not supported: give certificates in PEM files")
    tls = TlsFiles(
        _path(conf.get("tlscertificatefilepath")),
        _path(conf.get("tlskeyfilepath")),
        _path(tls_ca or os.environ.get("GEMINGA_TLS_CA") or conf.get("tlstrustcertsfilepath")),
    )
    if path := _path(token_file or os.environ.get("GEMINGA_TOKEN_FILE")):
        return with_token(Credentials(tls=tls), path)
    return from_plugin(conf.get("authplugin", ""), conf.get("authparams", ""), tls)


def with_token(credentials: Credentials, token_file: Path) -> Credentials:
    credentials = credentials._replace(method=TOKEN, secret="", token_file=token_file)
    credentials.data()  # A file that is missing or holds no token is reported before any call.
    return credentials


def _path(text: Path | str | None) -> Path | None:
    return user_path(str(text)) if text else None
