"""`geminga admin`: pulsar-admin's commands, over Pulsar's REST API.

It loads only the group that was typed, because scripts run it many times over.
"""

from importlib import import_module
from typing import Any

from geminga.cli.admin_commands import Group
from geminga.cli.http import DEFAULT_URL, AdminClient
from geminga.cli.parser import Parser

GROUPS = {
    "clusters": "The clusters that this one knows, and how it reaches them.",
    "tenants": "Tenants, and the clusters that each may use.",
    "namespaces": "Namespaces, their clusters and their policies.",
    "topics": "Topics, partitions and subscriptions.",
    "topicPolicies": "The policies that a topic has instead of its namespace's.",
    "schemas": "The schemas of topics.",
    "brokers": "The brokers of this cluster.",
    "bookies": "The bookies of this cluster, and their racks.",
}

# By a word in the name of one of pulsar-admin's groups or commands.
_LACKING = {
    "function": "functions are not supported",
    "sink": "sources and sinks are not supported",
    "sources": "sources and sinks are not supported",
    "transaction": "transactions are not supported",
    "migration": "clients are moved with `geminga geo standby`, then `geminga geo promote`",
    "offload": "tiered storage is not supported",
    "replicator-dispatch-rate": "a link's rate is set with `geminga geo limit`",
}


def app(args: list[str], prog_name: str) -> None:
    name, args, connection = admin_parser(prog_name).choose("group", GROUPS, args, _LACKING)
    group: Group = import_module(f"geminga.cli.admin_{name.lower()}").group
    run_group(group, args, f"{prog_name} {name}", connection)


def run_group(group: Group, args: list[str], prog_name: str, connection: dict[str, Any]) -> None:
    """The options for the connection may come before or after each word."""
    verb, args, before = admin_parser(prog_name).choose("command", group.summaries, args, _LACKING)
    command = group.commands[verb]
    parser = admin_parser(f"{prog_name} {verb}", command.summary)
    command.add_arguments(parser)
    given = connection | before | vars(parser.parse_args(args))
    client = client_of(given)
    command.run(client, **given)


def client_of(given: dict[str, Any]) -> AdminClient:
    """Takes the options for the connection out of those given."""
    keys = ("admin_url", "token_file", "tls_ca", "client_conf")
    return AdminClient(*(given.pop(key, None) for key in keys))


def admin_parser(prog_name: str, description: str = "") -> Parser:
    parser = Parser(prog_name, description)
    parser.add_connection("--admin-url", f"default $GEMINGA_ADMIN_URL, else {DEFAULT_URL}")
    return parser
