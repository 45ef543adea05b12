"""`geminga geo join` and `geminga geo forget`."""

import time
from http import HTTPStatus
from pathlib import Path
from random import SystemRandom
from typing import Any

from geminga.cli.admin_commands import (
    CLUSTER,
    GEO,
    Group,
    argument,
    confirm,
    counted,
    print_lines,
    switch,
)
from geminga.cli.http import AdminClient, RefusedError, segment
from geminga.errors import InvalidError, UnavailableError, UnsupportedError
from geminga.security.internal import digest_of, new_link_token
from geminga.wire.names import TopicName

SPREAD_S = 0.5  # For a new token to reach every broker of the cluster that accepts it.

group = Group()


@group.command(
    "join",
    "Register this cluster and another with each other, and check the way between them.",
    argument("--peer", "the other cluster's admin URL", required=True, metavar="URL"),
    argument("--peer-token-file", "holds a token that the peer accepts", Path, metavar="FILE"),
    switch("--dial-out-only", "this cluster opens every connection, and takes no policy"),
)
def join(client: AdminClient, peer: str, peer_token_file: Path | None, dial_out_only: bool) -> None:
    peer_client = client.elsewhere(peer, peer_token_file)
    ours, theirs = _identity(client, "--admin-url"), _identity(peer_client, "--peer")
    here, there = ours["cluster"], theirs["cluster"]
    if here == there:
        raise InvalidError(
            f"both URLs lead to a cluster named {here}: "
            "give --peer another cluster, made with a --cluster name of its own"
        )
    dialler = {"dialler": here if dial_out_only else ""}
    # Neither cluster is given an operator's token: each gets one that speaks only for itself.
    outward = new_link_token(SystemRandom())
    inward = "" if dial_out_only else new_link_token(SystemRandom())
    peer_client.request("PUT", _path(here), ours | dialler | _tokens(inward, outward))
    client.request("PUT", _path(there), theirs | dialler | _tokens(outward, inward))
    print_lines([f"Registered {here} and {there} with each other"])
    _check(client, here, there)
    _check(peer_client, there, here)
    if dial_out_only:
        print_lines([f"{here} opens every connection, and takes no policy from {there}"])


def _tokens(shown: str, accepted: str) -> dict[str, str]:
    return {"link_token": shown, "link_token_digest": accepted and digest_of(accepted)}


def _path(cluster: str) -> str:
    return f"{GEO}/clusters/{segment(cluster)}"


def _identity(client: AdminClient, flag: str) -> dict[str, Any]:
    try:
        identity = client.get(f"{GEO}/identity")
    except UnavailableError as error:
        raise UnavailableError(str(error).replace("--admin-url", flag)) from error
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise InvalidError(f"the cluster at {flag} refuses: {error}") from error
        identity = None
    if not (isinstance(identity, dict) and isinstance(identity.get("cluster"), str)):
        raise UnsupportedError(
            f"{flag} does not name a Geminga broker's HTTP port. "
            "A Pulsar cluster is registered with `geminga admin clusters create`"
        )
    return identity


def _check(client: AdminClient, source: str, target: str) -> None:
    path = f"{_path(target)}/check"
    try:
        try:
            round_trip_s = client.request("POST", path).json()["round_trip_s"]
        except RefusedError:
            time.sleep(SPREAD_S)
            round_trip_s = client.request("POST", path).json()["round_trip_s"]
    except RefusedError as error:
        raise UnavailableError(
            f"{source} does not reach {target}: {error.reason}. Mend that, and join again"
        ) from error
    took = round(round_trip_s * 1000) or "under 1"
    print_lines([f"{source} reaches {target}: {took} ms there and back"])


@group.command(
    "forget",
    "Give up a lost cluster, and release the backlog that waits for it.",
    CLUSTER,
    switch("--dry-run", "only say what would happen"),
    switch("-f --force", "do not ask"),
)
def forget(client: AdminClient, cluster: str, dry_run: bool, force: bool) -> None:
    if dry_run or not force:
        plan = client.request("DELETE", _path(cluster), query={"dryRun": True}).json()
        _report(plan, cluster, "Would take", "Would release")
        if dry_run:
            return
        confirm(f"{cluster} will never be sent them. Forget it? (Y or N)")
    _report(client.request("DELETE", _path(cluster)).json(), cluster, "Took", "Released")


def _report(plan: dict[str, Any], cluster: str, take: str, release: str) -> None:
    mentions = plan["mentions"]
    places = [
        *(f"namespace {name}" for name in mentions["namespaces"]),
        *(f"topic {TopicName.from_path(path)}" for path in mentions["topics"]),
        *(f"tenant {name}" for name in mentions["tenants"]),
        "the list of clusters",
    ]
    print_lines(f"{take} {cluster} out of {place}" for place in places)
    released = f"{release} {counted(plan['released_entries'], 'entry', 'entries')}"
    if unmeasured := plan["unmeasured_topics"]:
        released += f", and the backlog of {counted(unmeasured, 'topic')} that no broker has open"
    print_lines([released])
