"""How the commands of a group are declared, read their values and print."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable
from decimal import Decimal
from math import ceil
from typing import Any, NamedTuple

from geminga.cli.http import segment
from geminga.cli.parser import split_names
from geminga.errors import GemingaError, InvalidError
from geminga.node.failures import one_line
from geminga.wire.names import NamespaceName, TopicName, check_free_name, check_plain_name

ADMIN = "/admin/v2"
GEO = ADMIN + "/geo"

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000, "": 1}
_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "": 1}

Run = Callable[..., None]
Fetch = Callable[..., Any]


class Argument(NamedTuple):
    flags: tuple[str, ...]
    settings: dict[str, Any]


class Command(NamedTuple):
    summary: str
    arguments: tuple[Argument, ...]
    run: Run  # Called with the client, then each argument by name.

    def add_arguments(self, parser: ArgumentParser) -> None:
        for flags, settings in self.arguments:
            parser.add_argument(*flags, **settings)


class Group:
    def __init__(self, *parts: "Group") -> None:
        self.commands: dict[str, Command] = {}
        for part in parts:
            self.commands |= part.commands

    @property
    def summaries(self) -> dict[str, str]:
        return {name: command.summary for name, command in self.commands.items()}

    def command(self, name: str, summary: str, *arguments: Argument) -> Callable[[Run], Run]:
        def register(run: Run) -> Run:
            self.commands[name] = Command(summary, arguments, run)
            return run

        return register

    def listing(self, name: str, summary: str, *arguments: Argument) -> Callable[[Fetch], Fetch]:
        """For a command that returns a list: it is printed an item a line, or as JSON."""

        def register(fetch: Fetch) -> Fetch:
            def run(*connection: object, as_json: bool, **given: object) -> None:
                (print_json if as_json else print_lines)(fetch(*connection, **given))

            self.commands[name] = Command(summary, (*arguments, JSON), run)
            return fetch

        return register


def argument(
    flags: str, description: str, parse: Callable[[str], Any] = str, **more: Any
) -> Argument:
    def checked(text: str) -> Any:
        try:
            return parse(text.strip())
        except GemingaError as error:
            raise ArgumentTypeError(str(error)) from error

    return Argument(tuple(flags.split()), {"help": description, "type": checked, **more})


def optional(positional: Argument) -> Argument:
    return Argument(positional.flags, {**positional.settings, "nargs": "?"})


def switch(flags: str, description: str) -> Argument:
    return Argument(tuple(flags.split()), {"help": description, "action": "store_true"})


def names(flags: str, description: str, **more: Any) -> Argument:
    """Separated by commas. The flag may be repeated."""
    return argument(flags, description, split_names, action="extend", metavar="A,B", **more)


def whole_number(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if (number := whole_number(text)) < 1:
        raise ArgumentTypeError("it must be 1 or more")
    return number


def seconds(text: str) -> int:
    """-1 stays -1."""
    return _with_unit(text, _SECONDS, "", "a time: write it like 90s, 30m, 12h, 7d or 2w")


def size_bytes(text: str) -> int:
    """-1 stays -1."""
    return _with_unit(text, _BYTES, "(?:i?b)?", "a size: write it like 500M, 10G or 1T")


def _with_unit(text: str, units: dict[str, int], suffix: str, expected: str) -> int:
    match = re.fullmatch(
        f"(-1|[0-9]{{1,15}}(?:[.][0-9]{{1,3}})?) *([{''.join(units)}]?){suffix}", text.lower()
    )
    if not match:
        raise ArgumentTypeError(f"{text!r} is not {expected}")
    return -1 if match[1] == "-1" else ceil(Decimal(match[1]) * units[match[2]])


def path_of(collection: str, name: str | NamespaceName | TopicName) -> str:
    if isinstance(name, TopicName):
        return f"{ADMIN}/{collection}/{name.namespace}/{segment(name.short)}"
    return f"{ADMIN}/{collection}/{name}"


def topic_path(topic: TopicName, *parts: object) -> str:
    return "/".join([path_of(topic.domain, topic), *map(segment, parts)])


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, separators=(",", " : ")))


def print_lines(values: Iterable[object]) -> None:
    for value in values:
        print(one_line(str(value)))


def confirm(question: str) -> None:
    """Asks until the answer is yes or no. The end of input is no."""
    while True:
        try:
            answer = input(f"{one_line(question)} ").strip().lower()
        except (EOFError, UnicodeError):
            print()
            answer = "n"
        if answer in ("y", "yes"):
            return
        if answer in ("n", "no"):
            raise InvalidError("not confirmed, so nothing was changed: answer Y, or add -f")


JSON = Argument(("--json",), {"dest": "as_json", "action": "store_true", "help": "print JSON"})
CLUSTER = argument("cluster", "its name", lambda text: check_plain_name("cluster", text))
TENANT = argument("tenant", "its name", lambda text: check_plain_name("tenant", text))
NAMESPACE = argument("namespace", "TENANT/NAMESPACE", NamespaceName.parse)
TOPIC = argument("topic", "[persistent://]TENANT/NAMESPACE/TOPIC, or TOPIC", TopicName.parse)
SUBSCRIPTION = argument(
    "-s --subscription",
    "its name",
    lambda text: check_free_name("subscription", text),
    required=True,
)
