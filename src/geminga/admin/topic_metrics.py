"""A broker's topics at /metrics, under Pulsar's names, with a bound on the number of series."""

from collections.abc import Iterator

from geminga.admin.health import Labels, Reading
from geminga.admin.open_topics import open_topic_stats
from geminga.admin.topic_stats import Stats
from geminga.broker.broker import Broker

OTHER = "(other)"
NAMESPACES_MAX = 1000
SUBSCRIPTIONS_PER_TOPIC_MAX = 20

# Each metric's key in a topic's statistics, and its meaning.
_OF_TOPIC = {
    "pulsar_rate_in": ("msgRateIn", "Messages stored each second."),
    "pulsar_rate_out": ("msgRateOut", "Messages sent to consumers each second."),
    "pulsar_throughput_in": ("msgThroughputIn", "Bytes stored each second."),
    "pulsar_throughput_out": ("msgThroughputOut", "Bytes sent to consumers each second."),
    "pulsar_in_messages_total": ("msgInCounter", "Messages stored since it was opened."),
    "pulsar_in_bytes_total": ("bytesInCounter", "Bytes stored since it was opened."),
    "pulsar_out_messages_total": ("msgOutCounter", "Messages sent to consumers."),
    "pulsar_out_bytes_total": ("bytesOutCounter", "Bytes sent to consumers."),
    "pulsar_storage_size": ("storageSize", "The size of one copy of its messages."),
    "pulsar_storage_backlog_size": ("backlogSize", "Bytes from the slowest cursor on."),
}
_OF_SUBSCRIPTION = {
    "pulsar_subscription_back_log": ("msgBacklog", "Entries not yet acknowledged."),
    "pulsar_subscription_delayed": ("msgDelayed", "Entries that wait for their time."),
    "pulsar_subscription_unacked_messages": ("unackedMessages", "Entries that consumers hold."),
    "pulsar_subscription_msg_rate_out": ("msgRateOut", "Messages sent each second."),
    "pulsar_subscription_msg_throughput_out": ("msgThroughputOut", "Bytes sent each second."),
}
_DELAY = "pulsar_replication_delay_in_seconds"
_OF_LINK = {
    "pulsar_replication_backlog": ("replicationBacklog", "Entries that the cluster lacks."),
    "pulsar_replication_rate_in": ("msgRateIn", "Entries received each second."),
    "pulsar_replication_rate_out": ("msgRateOut", "Entries delivered each second."),
    "pulsar_replication_throughput_in": ("msgThroughputIn", "Bytes received each second."),
    "pulsar_replication_throughput_out": ("msgThroughputOut", "Bytes delivered each second."),
    _DELAY: ("replicationDelayInSeconds", "The age of the oldest entry that it lacks."),
}


async def topic_readings(broker: Broker, topics_max: int) -> list[Reading]:
    """What is past a bound is added to the series labelled `OTHER`, so that sums stay right."""
    totals: dict[tuple[str, Labels], Reading] = {}
    namespaces: set[str] = set()
    measured = 0
    async for served, stats in open_topic_stats(broker):
        measured += 1
        namespace = str(served.name.namespace)
        if len(namespaces) < max(NAMESPACES_MAX, topics_max):
            namespaces.add(namespace)
        named = measured <= topics_max
        labels = (
            ("namespace", namespace if namespace in namespaces else OTHER),
            ("topic", str(served.name) if named else OTHER),
        )
        for reading in _readings(stats, labels, SUBSCRIPTIONS_PER_TOPIC_MAX * named):
            key = (reading.name, reading.labels)
            if earlier := totals.get(key):
                merge = max if reading.name == _DELAY else sum
                reading = reading._replace(value=merge((earlier.value, reading.value)))
            totals[key] = reading
    left_out = max(0, len(broker.topics.open) - measured)
    return [
        *totals.values(),
        Reading(
            "geminga_broker_unmeasured_topics", "Open topics left out of this scrape.", left_out
        ),
    ]


def _readings(stats: Stats, labels: Labels, subscriptions_max: int) -> Iterator[Reading]:
    subscriptions, links = stats["subscriptions"], stats["replication"]
    backlog = sum(it["msgBacklog"] for it in subscriptions.values())
    backlog += sum(it.get("replicationBacklog", 0) for it in links.values())
    consumers = sum(len(it["consumers"]) for it in subscriptions.values())
    yield from _copied(_OF_TOPIC, stats, labels)
    for name, summary, value in (
        ("pulsar_topics_count", "Open topics.", 1),
        ("pulsar_producers_count", "Attached producers.", len(stats["publishers"])),
        ("pulsar_consumers_count", "Attached consumers.", consumers),
        ("pulsar_subscriptions_count", "Subscriptions and readers.", len(subscriptions)),
        ("pulsar_msg_backlog", "Entries that subscriptions and links have yet to pass.", backlog),
        ("geminga_topic_blocked", "1 while it takes no writes.", "blockedReason" in stats),
    ):
        yield Reading(name, summary, value, labels)
    # A reader's name is new each time, and would leave a trail of dead series.
    named = sorted(name for name, it in subscriptions.items() if it["durable"])[:subscriptions_max]
    for name, subscription in subscriptions.items():
        label = ("subscription", name if name in named else OTHER)
        yield from _copied(_OF_SUBSCRIPTION, subscription, (*labels, label))
    for cluster, link in links.items():
        yield from _link_readings(link, (*labels, ("remote_cluster", cluster)))


def _link_readings(link: Stats, labels: Labels) -> Iterator[Reading]:
    yield from _copied(_OF_LINK, link, labels)
    if "connected" in link:  # One that only receives has no such key.
        connected = link["connected"]
        for name, summary, value in (
            ("pulsar_replication_connected_count", "Links that are connected.", connected),
            (
                "pulsar_replication_disconnected_count",
                "Links that are not, or idle.",
                not connected,
            ),
            ("geminga_link_stalled", "1 while its backlog cannot move.", "stallReason" in link),
        ):
            yield Reading(name, summary, value, labels)


def _copied(table: dict[str, tuple[str, str]], stats: Stats, labels: Labels) -> Iterator[Reading]:
    for name, (key, summary) in table.items():
        if key in stats:
            yield Reading(name, summary, stats[key], labels)
