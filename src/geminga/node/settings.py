"""Gathers a command's settings: each from a flag, else `GEMINGA_*`, else the `--config` file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from geminga.errors import InvalidError, UnsupportedError
from geminga.metadata.location import StoreAccess
from geminga.node import setting_table as table
from geminga.node.foreign_keys import (
    TLS,
    command_instead,
    means_nothing,
    plain,
    promise_kept_despite,
    protection_asked,
)
from geminga.node.security_table import TLS_CERT
from geminga.node.setting import SERVERS, Part, Setting
from geminga.security.files import Source

T = TypeVar("T")

ENVIRONMENT_PREFIX = "GEMINGA_"
CONFIG_VARIABLE = "GEMINGA_CONFIG"
ENVIRONMENT = "the environment"
COMMAND_LINE = "the command line"
FILE_BYTES_MAX = 1 << 20

_OTHER_VARIABLES = (CONFIG_VARIABLE, "GEMINGA_ADMIN_URL", "GEMINGA_TOKEN_FILE")


class Given(NamedTuple):
    """A value as the user wrote it, and where."""

    source: str
    key: str
    text: str

    def __str__(self) -> str:
        where = (
            self.key if self.source in (COMMAND_LINE, ENVIRONMENT) else f"{self.source}: {self.key}"
        )
        # A URL can hold a password, and this text ends up in logs.
        return f"{where}={re.sub(r'(?<=//).*@', '...@', self.text)}"


@dataclass(frozen=True, slots=True)
class Settings:
    given: dict[Setting[Any], Given]
    unused: list[Given]

    def get(self, setting: Setting[T]) -> T | None:
        if (given := self.given.get(setting)) is None:
            return None
        try:
            # In this format it would be part of the value, and name a folder or a role by mistake.
            if given.source not in (COMMAND_LINE, ENVIRONMENT) and re.search(r"\s#", given.text):
                raise ValueError("alone on its line: put the comment on another")
            return setting.parse(given.text)
        except ValueError as error:
            given = given._replace(text="...") if setting.secret else given
            raise InvalidError(f"{given}: it must be {error}") from None

    def value(self, setting: Setting[T]) -> T:
        """The value given, else the table's default; without one, the setting is required."""
        if (value := self.get(setting)) is not None:
            return value
        if setting.default is None:
            in_file = f", or {setting.keys[0]} in the --config file" if setting.keys else ""
            raise InvalidError(f"give --{setting.flag} {setting.placeholder}{in_file}")
        return setting.parse(setting.default)

    def fields(self, part: Part) -> dict[str, Any]:
        """Arguments for one part's config class, whose own defaults fill the rest."""
        return {s.field: self.get(s) for s in self.given if s.part is part}

    def flags_for(self, command: str) -> dict[str, str]:
        """The given settings that another command takes too, to be used from any folder."""
        return {
            setting.flag: str(path) if (path := self._path(setting)) else given.text
            for setting, given in self.given.items()
            if command in setting.commands and (self._path(setting) or not setting.secret)
        }

    def secrets(self) -> dict[str, str]:
        """Those that `flags_for` leaves out, since anyone can read a command line."""
        given = self.given.items()
        return {s.flag: it.text for s, it in given if s.secret and not self._path(s)}

    def _path(self, setting: Setting[Any]) -> Path | None:
        value = self.get(setting)
        path = value.path if isinstance(value, Source) else value
        return path if isinstance(path, Path) else None

    def notes(self) -> list[str]:
        """What a node says once, at start, of settings that may not do what was meant."""
        notes = []
        told = None if table.BIND in self.given else self.get(table.ADVERTISE)
        if told and told.host not in ("localhost", table.BIND.default):
            notes.append(
                f"{self.given[table.ADVERTISE]}, but only {table.BIND.default} is listened on: "
                "add --bind, unless a proxy forwards that address"
            )
        ignored: dict[str, list[str]] = {}
        for given in self.unused:
            if promise := promise_kept_despite(given.key, given.text):
                notes.append(f"{given} would weaken a promise, and is ignored: {promise}")
            elif command := command_instead(given.key, given.text):
                notes.append(f"{given} is ignored: run `{command}` for each namespace")
            else:
                ignored.setdefault(given.source, []).append(given.key)
        return notes + [f"not used from {at}: {', '.join(keys)}" for at, keys in ignored.items()]


def load_settings(
    command: str, flags: Mapping[str, str], config: Path | None, environment: Mapping[str, str]
) -> Settings:
    """Checks every value, so that a bad one stops the command before it changes anything."""
    settings = gather(table.settings_of(command), flags, config, environment)
    for given in settings.unused:
        protection = protection_asked(given.key, given.text)
        if protection == TLS:
            if command in SERVERS and TLS_CERT not in settings.given:
                raise UnsupportedError(f"{given} asks for TLS: give --tls-cert and --tls-key")
        elif protection:
            raise UnsupportedError(
                f"{given} asks for {protection}, which Geminga does not have; "
                "remove the setting to run without it"
            )
    for setting in settings.given:
        settings.get(setting)
    return settings


def metadata_url(metadata: str | None, config: Path | None) -> str | None:
    """The store that `--metadata`, `GEMINGA_METADATA` or a node's `--config` file names.

    None only when nothing names one and no file was given.
    """
    flags = {table.METADATA.flag: metadata} if metadata else {}
    settings = gather([table.METADATA], flags, config, os.environ)
    return settings.value(table.METADATA) if config else settings.get(table.METADATA)


def metadata_access(config: Path | None) -> StoreAccess:
    """The credentials for that store, from `GEMINGA_METADATA_*` or the same file."""
    return store_access(gather(table.STORE_ACCESS, {}, config, os.environ))


def store_access(settings: Settings) -> StoreAccess:
    return StoreAccess(**settings.fields(Part.STORE))


def gather(
    wanted: list[Setting[Any]],
    flags: Mapping[str, str],
    config: Path | None,
    environment: Mapping[str, str],
) -> Settings:
    if config is None and environment.get(CONFIG_VARIABLE):
        config = Path(environment[CONFIG_VARIABLE])
    for flag, text in flags.items():
        if not text.strip():
            raise InvalidError(f"--{flag} is empty: give it a value, or leave it out")
    from_flags = {
        plain(flag): Given(COMMAND_LINE, f"--{flag}", text) for flag, text in flags.items()
    }
    from_environment = {
        plain(key): Given(ENVIRONMENT, key, text.strip())
        for key, text in sorted(environment.items())
        if _is_setting(key, text.strip())
    }
    layers = [from_flags, from_environment, read_properties(config) if config else {}]
    given: dict[Setting[Any], Given] = {}
    for setting in wanted:
        for layer in layers:
            for key in map(plain, (setting.flag, *setting.keys)):
                if key in layer and not promise_kept_despite(key, layer[key].text):
                    given.setdefault(setting, layer.pop(key))
                    break
    unused = layers[2] | layers[1] | layers[0]
    return Settings(given, list(unused.values()))


def _is_setting(variable: str, text: str) -> bool:
    if not text or not variable.startswith(ENVIRONMENT_PREFIX) or variable in _OTHER_VARIABLES:
        return False
    # To `init` this is an HTTP URL, and to `produce` and `consume` that of the brokers.
    if variable == "GEMINGA_URL" and text.lower().startswith("pulsar"):
        return False
    return not text.startswith("tcp://")  # Kubernetes sets GEMINGA_PORT for a Service of that name.


def read_properties(path: Path) -> dict[str, Given]:
    import javaproperties  # It brings urllib and xml with it.

    try:
        # Java reads these files as Latin-1, so a comment may hold any bytes.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(FILE_BYTES_MAX + 1)
        if "\0" in text or len(text) > FILE_BYTES_MAX:
            raise InvalidError(f"{path} is not a file of key=value lines in UTF-8")
        pairs = javaproperties.loads(text)
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {str(error.strerror).lower()}") from error
    except javaproperties.InvalidUEscapeError as error:
        raise InvalidError(f"{path}: {error}; write a backslash as two") from error
    entries = {
        plain(key): Given(str(path), key.strip(), _unquoted(value.strip()))
        for key, value in pairs.items()
    }
    return {key: given for key, given in entries.items() if not means_nothing(key, given.text)}


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
