"""What the parsers of all commands share."""

from argparse import REMAINDER, SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from geminga.node.failures import one_line

EXIT_USAGE = 2


class Parser(ArgumentParser):
    """It reports a mistake in one line."""

    def __init__(self, prog: str, description: str = "", **more: Any) -> None:
        super().__init__(
            prog,
            description=description,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
            **more,
        )

    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_USAGE, f"{self.prog}: {one_line(message)}; see `{self.prog} --help`\n")

    def add_connection(self, url_flag: str, url_summary: str) -> None:
        """These options are among the results only if they were given."""
        group = self.add_argument_group("connection", argument_default=SUPPRESS)
        group.add_argument(url_flag, metavar="URL", help=url_summary)
        group.add_argument("--token-file", metavar="FILE", type=Path, help="holds a bearer token")
        group.add_argument("--tls-ca", metavar="FILE", type=Path, help="certificates to trust")
        group.add_argument("--client-conf", metavar="FILE", type=Path, help="Pulsar's client.conf")

    def choose(
        self,
        kind: str,
        summaries: Mapping[str, str],
        args: list[str],
        lacking: Mapping[str, str] | None = None,
    ) -> tuple[str, list[str], dict[str, Any]]:
        """Gives the group or command that was named, the words after it and the options before.

        `lacking` has the reason to give for an unknown name, by a word in that name.
        """
        self.usage = f"{self.prog} [OPTIONS] {kind.upper()} ..."
        self.description = listing(kind, summaries)
        self.add_argument("words", nargs=REMAINDER, help=SUPPRESS)
        given = vars(self.parse_args(args))
        if not (words := given.pop("words")):
            self.exit(EXIT_USAGE, self.format_help())
        if words[0] == "help":
            words = [*words[1:], "--help"]
        if words[0] == "--help":
            self.print_help()
            self.exit()
        name = next((it for it in summaries if it.lower() == words[0].lower()), None)
        if name is None:
            reasons = (reason for word, reason in (lacking or {}).items() if word in words[0])
            self.error(next(reasons, f"{words[0]!r} is not a {kind} that Geminga supports"))
        return name, words[1:], given


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def listing(kind: str, summaries: Mapping[str, str]) -> str:
    """Shell completion reads this."""
    width = max(map(len, summaries)) + 2
    return f"{kind}s:" + "".join(f"\n  {name:<{width}}{text}" for name, text in summaries.items())
