"""The commands of `geminga admin topics` that show, compact and end a topic's messages."""

import json
import re
import time
from argparse import ArgumentTypeError
from base64 import b64decode
from http import HTTPStatus
from typing import Any

from geminga.cli.admin_commands import (
    SUBSCRIPTION,
    TOPIC,
    Group,
    argument,
    positive,
    print_json,
    print_lines,
    switch,
    topic_path,
)
from geminga.cli.http import AdminClient, RefusedError
from geminga.errors import UnavailableError
from geminga.wire.names import TopicName

POLL_S = 0.2
UNPACKED = {"format": "json"}

_COMPACTION = {
    "NOT_RUN": "Compaction has not been run for {} since it was loaded",
    "RUNNING": "Compaction of {} is currently running",
    "SUCCESS": "Compaction of {} was a success",
}

group = Group()


def _id_part(text: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", text):
        raise ArgumentTypeError(f"{text!r} is not a part of an id: give a number, 0 or more")
    return int(text)


@group.command(
    "peek-messages",
    "Show the oldest messages of a subscription's backlog, and leave them there.",
    TOPIC,
    SUBSCRIPTION,
    argument("-n --count", "how many; by default, one", positive, default=1),
)
def peek(client: AdminClient, topic: TopicName, subscription: str, count: int) -> None:
    path = topic_path(topic, "subscription", subscription, "position")
    left = count
    for place in range(1, count + 1):
        try:
            messages = client.get(f"{path}/{place}", UNPACKED)[:left]
        except RefusedError as error:
            if error.status == HTTPStatus.NOT_FOUND and error.reason.startswith(
                "Message not found"
            ):
                return
            raise
        _print_messages(messages)
        if not (left := left - len(messages)):
            return


@group.command(
    "get-message-by-id",
    "Show the messages of one entry.",
    TOPIC,
    argument("-l --ledgerId", "the id's first part", _id_part, required=True, dest="ledger"),
    argument("-e --entryId", "its second part", _id_part, required=True, dest="entry"),
)
def get_by_id(client: AdminClient, topic: TopicName, ledger: int, entry: int) -> None:
    _print_messages(client.get(topic_path(topic, "ledger", ledger, "entry", entry), UNPACKED))


def _print_messages(messages: list[dict[str, Any]]) -> None:
    """JSON keeps a producer's control characters off the terminal."""
    for message in messages:
        print_lines([f"Message ID: {message['id']}", f"Publish time: {message['publishTime']}"])
        for label, key in (("Key", "key"), ("Properties", "properties")):
            if message[key]:
                print(f"{label}: {json.dumps(message[key])}")
        data = b64decode(message["payload"])
        text = data.decode(errors="replace")
        readable = text.isprintable() and text.encode() == data
        print(f"Payload: {text if readable else repr(data)}\n")


@group.command("terminate", "Let a topic take no more messages, for good.", TOPIC)
def terminate(client: AdminClient, topic: TopicName) -> None:
    print_json(client.request("POST", topic_path(topic, "terminate")).json())


@group.command("partitioned-terminate", "The same for every partition.", TOPIC)
def terminate_partitions(client: AdminClient, topic: TopicName) -> None:
    print_json(client.request("POST", topic_path(topic, "terminate", "partitions")).json())


@group.command("compact", "Start to keep, for each key, only the latest message.", TOPIC)
def compact(client: AdminClient, topic: TopicName) -> None:
    client.request("PUT", topic_path(topic, "compaction"))
    print_lines([f"Topic compaction requested for {topic}"])


@group.command(
    "compaction-status",
    "Show how the last compaction went; exits 1 if it failed.",
    TOPIC,
    switch("-w --wait-complete", "wait while it runs"),
)
def compaction_status(client: AdminClient, topic: TopicName, wait_complete: bool) -> None:
    path = topic_path(topic, "compaction")
    while (found := client.get(path))["status"] == "RUNNING" and wait_complete:
        time.sleep(POLL_S)
    if found["status"] not in _COMPACTION:
        raise UnavailableError(f"the compaction of {topic} failed: {found['lastError']}")
    print_lines([_COMPACTION[found["status"]].format(topic)])
