"""`geminga geo verify` and `geminga geo reseed`."""

from functools import partial

from geminga.cli.admin_commands import GEO, NAMESPACE, Group, argument
from geminga.cli.http import AdminClient
from geminga.cli.progress import print_with_progress
from geminga.wire.names import NamespaceName, check_plain_name

group = Group()

_cluster = partial(
    argument, parse=partial(check_plain_name, "cluster"), required=True, metavar="CLUSTER"
)


@group.command("verify", "Compare the clusters' copies, and name what differs.", NAMESPACE)
def verify(client: AdminClient, namespace: NamespaceName) -> None:
    client.stream(f"{GEO}/namespaces/{namespace}/verify", {}, print_with_progress)


@group.command(
    "reseed",
    "Refill a rebuilt cluster with every origin's messages and acks. It is safe to repeat.",
    NAMESPACE,
    _cluster("--from", "the cluster that has them", dest="source"),
    _cluster("--into", "the cluster that lacks them", dest="target"),
)
def reseed(client: AdminClient, namespace: NamespaceName, source: str, target: str) -> None:
    body = {"source": source, "target": target}
    client.stream(f"{GEO}/namespaces/{namespace}/reseed", body, print_with_progress)
