"""`geminga node`: prepares a bookie or a broker for maintenance."""

from argparse import ArgumentTypeError
from http import HTTPStatus

from geminga.cli.admin_commands import ADMIN, Group, argument, print_lines, seconds
from geminga.cli.http import AdminClient, RefusedError
from geminga.cli.shell_access import Access, dispatch
from geminga.errors import UnavailableError

DRAIN_S_MAX = 366 * 24 * 3600

group = Group()

NODE = argument("node", "its HOST:PORT")


def app(args: list[str], prog_name: str) -> None:
    dispatch(group, args, prog_name)


def _duration(text: str) -> int:
    if not 0 <= (duration_s := seconds(text)) <= DRAIN_S_MAX:
        raise ArgumentTypeError("a drain lasts from 0 to 366d")
    return duration_s


@group.command("ok-to-stop", "Exit 0 only if every ledger keeps its quorum without it.", NODE)
def ok_to_stop(access: Access, node: str) -> None:
    brokers = _brokers(access.node)
    if access.node is None or (broker := _among(node, brokers)) is None:
        access.show("OkToStop", bookie=node)
    elif _get(access.node, "/api/v1/bookie/info"):
        raise UnavailableError(f"not safe to stop {broker}: a standalone holds the only copies")
    else:
        alone = "; it is the only broker, so topics wait for it" * (len(brokers) == 1)
        print_lines([f"{broker} is ok to stop: a broker holds no copies{alone}"])


@group.command(
    "drain",
    "Move topics and writers off it, and put off the repair that its absence would start.",
    NODE,
    argument("--for", "such as 30m; 0 ends a drain", _duration, dest="duration_s", required=True),
)
def drain(access: Access, node: str, duration_s: int) -> None:
    if access.node is None or (broker := _among(node, _brokers(access.node))) is None:
        access.show("DrainBookie", bookie=node, seconds=duration_s)
    else:
        query = {"broker": broker, "seconds": duration_s}
        access.node.request("POST", f"{ADMIN}/brokers/drain", query=query)
        print_lines([f"{broker} is drained" if duration_s else f"{broker} is no longer drained"])


def _among(node: str, brokers: list[str]) -> str | None:
    spellings = (node.lower(), node.lower().replace("localhost:", "127.0.0.1:"))
    return next((broker for broker in brokers if broker.lower() in spellings), None)


def _brokers(client: AdminClient | None) -> list[str]:
    """Only a broker lists them."""
    listed = _get(client, f"{ADMIN}/brokers") if client else None
    return [str(broker) for broker in listed] if isinstance(listed, list) else []


def _get(client: AdminClient, path: str) -> object:
    try:
        return client.get(path)
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None
