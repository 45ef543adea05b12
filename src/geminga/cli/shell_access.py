"""How `geminga shell` and `geminga node` reach a cluster: through a node, or its metadata store."""

import os
from argparse import SUPPRESS
from collections.abc import Callable
from pathlib import Path

from geminga.cli.admin_commands import Group
from geminga.cli.http import DEFAULT_URL, AdminClient
from geminga.cli.parser import Parser
from geminga.cli.progress import print_with_progress
from geminga.errors import InvalidError

SHELL_PATH = "/api/v1/shell"

Emit = Callable[[str], None]

_ACCESS_OPTIONS = ("admin_url", "token_file", "tls_ca", "client_conf", "metadata", "config")


class Access:
    def __init__(
        self,
        admin_url: str | None = None,
        token_file: Path | None = None,
        tls_ca: Path | None = None,
        client_conf: Path | None = None,
        metadata: str | None = None,
        config: Path | None = None,
    ) -> None:
        if admin_url is not None and (metadata is not None or config):
            raise InvalidError("give either --admin-url, or --metadata or --config")
        if metadata is not None and not metadata.strip():
            raise InvalidError("--metadata is empty: give it a URL, or leave it out")
        self.config = config
        self._tls_ca = tls_ca
        self._store_url = None
        through_node = admin_url is not None or os.environ.get("GEMINGA_ADMIN_URL")
        in_environment = os.environ.get("GEMINGA_METADATA") or os.environ.get("GEMINGA_CONFIG")
        if metadata or config or (in_environment and not through_node):
            from geminga.node.settings import metadata_url

            self._store_url = metadata_url(metadata, config)
        self.node = (
            None if self._store_url else AdminClient(admin_url, token_file, tls_ca, client_conf)
        )

    def show(self, operation: str, **fields: object) -> None:
        if fields.get("as_json"):
            print("[" + ",\n ".join(self.collect(operation, **fields)) + "]")
        else:
            self._run(operation, fields, print_with_progress)

    def collect(self, operation: str, **fields: object) -> list[str]:
        lines: list[str] = []
        self._run(operation, fields, lines.append)
        return lines

    def _run(self, operation: str, fields: dict[str, object], emit: Emit) -> None:
        fields = {name: value for name, value in fields.items() if value is not None}
        if self.node:
            self.node.stream(f"{SHELL_PATH}/{operation}", fields, emit)
        elif self._store_url:
            from geminga.cli.shell_direct import run_here  # Slow to import.

            run_here(self._store_url, self.config, self._tls_ca, operation, fields, emit)


def dispatch(group: Group, args: list[str], prog_name: str) -> None:
    """The options that name the cluster may come before the command or after it."""
    verb, args, given = _parser(prog_name).choose("command", group.summaries, args)
    command = group.commands[verb]
    parser = _parser(f"{prog_name} {verb}", command.summary)
    parser.conflict_handler = "resolve"  # To `listbookies`, -h means host names.
    options = parser.add_argument_group("command")
    for flags, settings in command.arguments:
        options.add_argument(*flags, **settings)
    given |= vars(parser.parse_args(args))
    access = Access(**{name: given.pop(name) for name in _ACCESS_OPTIONS if name in given})
    command.run(access, **given)


def _parser(prog_name: str, description: str = "") -> Parser:
    parser = Parser(prog_name, description)
    parser.add_connection("--admin-url", f"any node's HTTP port; default {DEFAULT_URL}")
    options = parser.add_argument_group("or, with no broker", argument_default=SUPPRESS)
    options.add_argument("--metadata", metavar="URL", help="the metadata store")
    options.add_argument("--config", "-conf", metavar="FILE", type=Path, help="a node's settings")
    return parser
