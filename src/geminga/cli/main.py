"""The `geminga` program. It imports only the command that was typed: start-up time is a feature."""

import os
import sys
from importlib import import_module
from typing import NamedTuple

from geminga import __version__
from geminga.cli.examples import examples_for
from geminga.cli.parser import EXIT_USAGE
from geminga.errors import GemingaError
from geminga.node.failures import describe

EXIT_INTERRUPTED = 130


class Command(NamedTuple):
    module: str
    attribute: str  # Called with `args` and `prog_name`.
    summary: str


COMMANDS = {
    "standalone": Command("processes", "standalone", "Run a broker and a bookie in one process."),
    "up": Command("processes", "up", "Run whole clusters on this host, one process per node."),
    "init": Command("processes", "init", "Make a cluster in a metadata store."),
    "broker": Command("processes", "broker", "Run one broker."),
    "bookie": Command("processes", "bookie", "Run one bookie."),
    "autorecovery": Command("processes", "autorecovery", "Run AutoRecovery without a bookie."),
    "demo": Command("demo", "demo", "Watch geo-replication and recovery on real processes."),
    "produce": Command("produce", "app", "Publish lines to a topic."),
    "consume": Command("consume", "app", "Print a topic's messages."),
    "status": Command("status", "app", "Say whether the cluster is healthy, and if not why."),
    "admin": Command("admin", "app", "Manage clusters, tenants and topics, like pulsar-admin."),
    "geo": Command("geo", "app", "Join regions, shape their links, and see how they are doing."),
    "shell": Command("shell", "app", "Inspect and repair ledgers, like bookkeeper shell."),
    "metadata": Command("metadata", "app", "Back up and restore the metadata store."),
    "node": Command("node", "app", "Prepare a node for maintenance."),
    "tokens": Command("tokens", "app", "Make keys and tokens, like `pulsar tokens`."),
    "dev": Command("dev", "app", "Rehearse a failure under `geminga up`."),
    "completion": Command("completion", "app", "Print the completion script for a shell."),
}


def main() -> None:
    try:
        _run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (GemingaError, OSError) as error:
        sys.exit(f"geminga: {describe(error)}")
    except Exception as error:
        sys.exit(f"geminga: internal error: {describe(error)}")


def _run(arguments: list[str]) -> None:
    if not arguments or arguments[0] == "help":
        arguments = [*arguments[1:], "--help"]
    name = arguments[0]
    if name in ("--help", "-h"):
        print(_usage())
    elif name == "--version":
        print(_version())
    elif name in COMMANDS:
        try:
            run_command(name, arguments[1:])
        except SystemExit as ending:
            if not ending.code and arguments[-1] in ("--help", "-h"):
                print(examples_for(arguments), end="")
            raise
    else:
        print(f"geminga: {name!r} is not a command\n\n{_usage()}", file=sys.stderr)
        sys.exit(EXIT_USAGE)


def run_command(name: str, arguments: list[str]) -> None:
    command = COMMANDS[name]
    app = getattr(import_module(f"geminga.cli.{command.module}"), command.attribute)
    app(args=arguments, prog_name=f"geminga {name}")


def _usage() -> str:
    return "\n".join(
        [
            "Usage: geminga COMMAND [ARGUMENTS]",
            "",
            *(f"  {name:<14}{command.summary}" for name, command in COMMANDS.items()),
            "",
            "To begin: `geminga standalone`, then `echo hello | geminga produce greetings`.",
            "`geminga COMMAND --help` describes a command; `geminga --version` prints the version.",
        ]
    )


def _version() -> str:
    from geminga.wire import run

    return (
        f"geminga {__version__} ({'interpreted' if run.__file__.endswith('.py') else 'compiled'})"
    )
