"""The commands that run nodes. Their flags are the setting table's."""

import os
from argparse import SUPPRESS
from functools import partial
from pathlib import Path

from geminga.cli.main import COMMANDS
from geminga.cli.parser import Parser
from geminga.node import setting_table as table
from geminga.node import setting_values as values
from geminga.node.logs import start_logging
from geminga.node.settings import Settings, load_settings
from geminga.node.signals import hold_stop_signals


def _settings(command: str, args: list[str], prog_name: str) -> Settings:
    parser = Parser(
        prog_name,
        usage="%(prog)s [OPTIONS]",
        description=COMMANDS[command].summary,
        epilog="A setting comes from its flag, else from GEMINGA_ and the flag's name in the\n"
        "environment, else from the --config file, under the key in brackets or the\nflag's name.",
        argument_default=SUPPRESS,
    )
    parser.add_argument(
        "--config", "-c", metavar="FILE", help="a file like broker.conf or bookkeeper.conf"
    )
    for setting in table.settings_of(command):
        switch = setting.parse is values.boolean
        parser.add_argument(
            f"--{setting.flag}",
            dest=setting.flag,
            metavar=setting.placeholder,
            nargs="?" if switch else None,
            const="true" if switch else None,
            help=setting.summary
            + (f"; default {setting.default}" if setting.default else "")
            + (f" [{setting.keys[0]}]" if setting.keys else ""),
        )
    flags = vars(parser.parse_args(args))
    config = flags.pop("config", None)
    return load_settings(command, flags, Path(config) if config else None, os.environ)


def _node(role: str, args: list[str], prog_name: str) -> None:
    hold_stop_signals()
    settings = _settings(role, args, prog_name)
    start_logging(role, settings)
    from geminga.node.process import run_node

    if role in ("standalone", "broker"):
        from geminga.node import broker_nodes

        wiring = broker_nodes.broker if role == "broker" else broker_nodes.standalone
    else:
        from geminga.node import storage_nodes

        wiring = storage_nodes.bookie if role == "bookie" else storage_nodes.autorecovery
    run_node(partial(wiring, settings), settings.notes())


standalone = partial(_node, "standalone")
broker = partial(_node, "broker")
bookie = partial(_node, "bookie")
autorecovery = partial(_node, "autorecovery")


def up(args: list[str], prog_name: str) -> None:
    hold_stop_signals()
    settings = _settings("up", args, prog_name)
    start_logging("up", settings)
    from geminga.node.up import run_clusters

    run_clusters(settings)


def init(args: list[str], prog_name: str) -> None:
    settings = _settings("init", args, prog_name)
    name, store_url = settings.value(table.CLUSTER), settings.value(table.METADATA)
    import uvloop

    from geminga.catalog.records import Cluster
    from geminga.node.founding import found_cluster

    urls = Cluster(settings.get(table.BROKER_URL) or "", settings.get(table.HTTP_URL) or "")
    uvloop.run(found_cluster(settings, store_url, name, {name: urls}))
    print(f"Cluster {name} is initialised in {store_url}")
