"""`geminga admin schemas`."""

import json
import sys
from pathlib import Path
from typing import Any

from geminga.cli.admin_commands import (
    Group,
    argument,
    path_of,
    print_json,
    switch,
    whole_number,
)
from geminga.cli.http import AdminClient
from geminga.errors import InvalidError
from geminga.wire.names import TopicName

FILE_BYTES_MAX = 1 << 20

group = Group()

TOPIC = argument("topic", "[persistent://]TENANT/NAMESPACE/TOPIC, or TOPIC", TopicName.parse)

FILE = argument(
    "-f --filename",
    'holds {"type": "AVRO", "schema": ..., "properties": {}}',
    Path,
    required=True,
)


def _path(topic: TopicName) -> str:
    """Pulsar's path does not say which kind of topic is meant."""
    return path_of("schemas" if topic.persistent else topic.domain, topic)


def _read_upload(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            upload = json.loads(file.read(FILE_BYTES_MAX))
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{path} is not JSON of at most 1 MiB: {error}") from error
    if not isinstance(upload, dict) or "fields" in upload:
        raise InvalidError(f'{path} must hold {{"type": "AVRO", "schema": THE SCHEMA}}')
    if isinstance(upload.get("schema"), dict | list):  # Pulsar wants it quoted, as one string.
        upload["schema"] = json.dumps(upload["schema"])
    return upload


@group.command(
    "get",
    "Show a topic's latest schema.",
    TOPIC,
    argument("-v --version", "this version instead", whole_number),
    switch("-a --all-version", "every version instead"),
)
def get(client: AdminClient, topic: TopicName, version: int | None, all_version: bool) -> None:
    if all_version and version is not None:
        raise InvalidError("give --version or --all-version, not both")
    if all_version:
        print_json(client.get(f"{_path(topic)}/schemas")["getSchemaResponses"])
    else:
        suffix = "" if version is None else f"/{version}"
        print_json(client.get(f"{_path(topic)}/schema{suffix}"))


@group.command("upload", "Add a version, if it is compatible.", TOPIC, FILE)
def upload(client: AdminClient, topic: TopicName, filename: Path) -> None:
    client.request("POST", f"{_path(topic)}/schema", _read_upload(filename))


@group.command("compatibility", "Test a schema; exits 1 if it would be refused.", TOPIC, FILE)
def compatibility(client: AdminClient, topic: TopicName, filename: Path) -> None:
    path = f"{_path(topic)}/compatibility"
    verdict = client.request("POST", path, _read_upload(filename)).json()
    print_json(verdict)
    if not verdict["compatibility"]:
        sys.exit(1)


@group.command(
    "delete",
    "Let any schema come next; stored messages stay readable.",
    TOPIC,
    switch("-f --force", "the same"),
)
def delete(client: AdminClient, topic: TopicName, force: bool) -> None:
    client.request("DELETE", f"{_path(topic)}/schema", query={"force": force})
