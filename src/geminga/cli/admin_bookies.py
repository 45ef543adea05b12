"""`geminga admin bookies`."""

from geminga.cli.admin_commands import ADMIN, JSON, Group, argument, print_json
from geminga.cli.http import AdminClient, segment
from geminga.wire.names import check_free_name

RACKS = f"{ADMIN}/bookies/racks-info"

group = Group()

BOOKIE = argument(
    "-b --bookie", "its HOST:PORT", lambda text: check_free_name("bookie", text), required=True
)


@group.command("list-bookies", "Show every bookie, running or not, always as JSON.", JSON)
def list_all(client: AdminClient, as_json: bool) -> None:
    print_json(client.get(f"{ADMIN}/bookies/all"))


@group.command("racks-placement", "Show the bookies that have a rack.")
def racks(client: AdminClient) -> None:
    print_json(client.get(RACKS))


@group.command("get-bookie-rack", "Show a bookie's rack.", BOOKIE)
def get_rack(client: AdminClient, bookie: str) -> None:
    print_json(client.get(f"{RACKS}/{segment(bookie)}"))


@group.command(
    "set-bookie-rack",
    "Give a bookie a rack, instead of the one it was started with.",
    BOOKIE,
    argument("-r --rack", "such as rack-1", required=True),
    argument("-g --group", "only a label", default="default"),
    argument("-hn --hostname", "only a label"),
)
def set_rack(client: AdminClient, bookie: str, rack: str, group: str, hostname: str | None) -> None:
    body = {"rack": rack, "hostname": hostname}
    client.request("POST", f"{RACKS}/{segment(bookie)}", body, {"group": group})


@group.command("delete-bookie-rack", "Go back to the rack that it was started with.", BOOKIE)
def delete_rack(client: AdminClient, bookie: str) -> None:
    client.request("DELETE", f"{RACKS}/{segment(bookie)}")
