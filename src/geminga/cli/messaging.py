"""What `produce` and `consume` share."""

import os
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress

from geminga.cli.client_settings import credentials_of, read_client_conf
from geminga.cli.main import COMMANDS
from geminga.cli.parser import Parser
from geminga.client.pool import BrokerPool
from geminga.runtime.network import TcpNetwork
from geminga.wire.names import TopicName

DEFAULT_URL = "pulsar://localhost:6650"


def parser_for(command: str, prog_name: str) -> Parser:
    parser = Parser(prog_name, COMMANDS[command].summary)
    parser.add_argument("topic", type=lambda text: TopicName.parse(text.strip()), metavar="TOPIC")
    parser.add_connection("--url", f"the brokers; default $GEMINGA_URL, else {DEFAULT_URL}")
    parser.set_defaults(url=None, token_file=None, tls_ca=None, client_conf=None)
    return parser


def open_pool(options: Namespace) -> BrokerPool:
    """Also settles `options.url`."""
    conf = read_client_conf(options.client_conf)
    if options.url is None:
        options.url = os.environ.get("GEMINGA_URL") or conf.get("brokerserviceurl", DEFAULT_URL)
    return BrokerPool(TcpNetwork(), credentials_of(options.token_file, options.tls_ca, conf))


def wait_s(text: str) -> float:
    with suppress(ValueError):
        if 0 < (number := float(text.strip().removesuffix("s"))) < float("inf"):
            return number
    raise ArgumentTypeError(f"{text!r} is not a number of seconds above zero")
