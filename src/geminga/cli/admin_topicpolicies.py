"""`geminga admin topicPolicies`. `geminga admin topics` has the same commands, but for `delete`."""

from geminga.cli.admin_commands import TOPIC, Group, names, topic_path
from geminga.cli.admin_policies import APPLIED, TOPICS, topic_commands
from geminga.cli.http import AdminClient
from geminga.wire.names import TopicName

shared = topic_commands()


@shared.command(
    "set-replication-clusters",
    "Have these clusters serve the topic, instead of its namespace's.",
    TOPIC,
    names("-c --clusters", "the whole list", required=True),
    *TOPICS.always,
)
def set_clusters(client: AdminClient, topic: TopicName, clusters: list[str], **_: bool) -> None:
    client.request("POST", topic_path(topic, "replication"), clusters)


@shared.listing(
    "get-replication-clusters", "List the topic's own clusters.", TOPIC, APPLIED, *TOPICS.always
)
def get_clusters(client: AdminClient, topic: TopicName, applied: bool, **_: bool) -> object:
    return client.get(topic_path(topic, "replication"), {"applied": applied}) or []


@shared.command(
    "remove-replication-clusters", "Go back to the namespace's clusters.", TOPIC, *TOPICS.always
)
def remove_clusters(client: AdminClient, topic: TopicName, **_: bool) -> None:
    client.request("DELETE", topic_path(topic, "replication"))


group = Group(shared)
group.commands["get-backlog-quota"] = shared.commands["get-backlog-quotas"]  # As Pulsar has it.


@group.command("delete", "Remove all of a topic's own policies.", TOPIC, *TOPICS.always)
def delete(client: AdminClient, topic: TopicName, **_: bool) -> None:
    client.request("DELETE", topic_path(topic, "policies"))
