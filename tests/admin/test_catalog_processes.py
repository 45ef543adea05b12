"""`geminga admin` and schemas on real processes, with the official client."""

import json

import pulsar
import pytest
from pulsar.schema import AvroSchema, Integer, JsonSchema, Record, String, StringSchema

from geminga.demo.witness import connect, numbered, publish
from tests.catalog.examples import record

RECEIVE_TIMEOUT_MS = 60_000
PAYMENT = {"amount": 5, "account": 777}
# Each reads the other's bytes without complaint, and with the two values swapped.
AMOUNT_FIRST = record(amount="int", account="int")
ACCOUNT_FIRST = record(account="int", amount="int")


def avro(definition):
    return AvroSchema(None, schema_definition=definition)


def pay(url, topic, definition):
    with connect(url) as client:
        client.create_producer(topic, schema=avro(definition)).send(PAYMENT)


def payments(url, topic, count):
    with connect(url) as client:
        earliest = pulsar.InitialPosition.Earliest
        schema = avro(AMOUNT_FIRST)
        consumer = client.subscribe(topic, "s", schema=schema, initial_position=earliest)
        return [consumer.receive(RECEIVE_TIMEOUT_MS).value() for _ in range(count)]


def test_a_topic_and_its_subscriptions(standalone, topic):
    def topics(verb, flags="", **options):
        return standalone.run(f"admin topics {verb} {topic} {flags}", **options)

    def backlog():
        return json.loads(topics("stats", "-gpb").stdout)["subscriptions"]["a/b c"]["msgBacklog"]

    named = "-s 'a/b c'"
    topics("create")
    assert "409" in topics("create", ok=False).stderr
    assert topic in standalone.run("admin topics list public/default").stdout.split()
    assert topics("lookup").stdout.strip() == standalone.broker_url
    publish(standalone.broker_url, topic, numbered("p", 10))
    topics("create-subscription", f"{named} -m earliest")
    assert topics("subscriptions").stdout == "a/b c\n"
    assert topics("skip", f"{named} -n 3").stdout == "Skipped 3 entries\n"
    topics("unload")
    assert backlog() == 7
    last = json.loads(topics("last-message-id").stdout)
    to_last = f"{named} -m {last['ledgerId']}:{last['entryId']}"
    assert topics("reset-cursor", to_last).stdout == "Skipped 6 entries\n"
    assert topics("reset-cursor", f"{to_last} -e").stdout == "Skipped 1 entry\n"
    topics("reset-cursor", f"{named} -t 1d")
    assert topics("clear-backlog", named).stdout == "Skipped 10 entries\n"
    assert json.loads(topics("stats-internal", "-m").stdout)["numberOfEntries"] == 10
    assert topics("unsubscribe", named).stdout == "Dropped a backlog of 0 entries\n"
    assert topics("delete").stdout == "Deleted 10 entries\n"
    assert "404" in topics("stats", ok=False).stderr


def test_a_partitioned_topic_and_its_namespace(standalone):
    def admin(line, **options):
        return standalone.run(f"admin {line}", **options)

    topic = "persistent://public/parts/t"
    admin("namespaces create public/parts")
    admin(f"topics create-partitioned-topic {topic} -p 2")
    admin(f"topics update-partitioned-topic -p 3 {topic}")
    assert "422" in admin(f"topics update-partitioned-topic -p 2 {topic}", ok=False).stderr
    metadata = admin(f"topics get-partitioned-topic-metadata {topic}").stdout
    assert json.loads(metadata) == {"partitions": 3}
    assert admin("topics list-partitioned-topics public/parts").stdout == f"{topic}\n"
    publish(standalone.broker_url, topic, numbered("p", 6))
    stats = json.loads(admin(f"topics partitioned-stats {topic} --per-partition").stdout)
    assert stats["msgInCounter"] == 6
    assert list(stats["partitions"]) == admin("namespaces topics public/parts").stdout.split()
    admin("namespaces unload public/parts")
    assert "409" in admin("namespaces delete public/parts", ok=False).stderr
    assert admin(f"topics delete-partitioned-topic {topic} -f").stdout == "Deleted 6 entries\n"
    admin("namespaces delete public/parts")
    assert admin("brokers list standalone").stdout.split() == [standalone.brokers[0].id]
    assert admin("brokers healthcheck").stdout == "ok\n"


@pytest.mark.parametrize("door", ["broker_url", "http_url"])
def test_a_consumer_decodes_each_message_with_its_writer_s_schema(standalone, topic, door):
    url = getattr(standalone, door)
    for definition in (AMOUNT_FIRST, ACCOUNT_FIRST):
        pay(url, topic, definition)
    assert payments(url, topic, 2) == [PAYMENT] * 2


def test_clients_with_an_incompatible_schema_are_refused_at_once(client, topic):
    class Order(Record):
        count = Integer()

    class Worded(Record):
        count = String()

    consumer = client.subscribe(topic, "s", schema=JsonSchema(Order))
    for schema in (JsonSchema(Worded), AvroSchema(Order), StringSchema()):
        with pytest.raises(pulsar.IncompatibleSchema):
            client.create_producer(topic, schema=schema)
        with pytest.raises(pulsar.IncompatibleSchema):
            client.subscribe(topic, "other", schema=schema)
    client.create_producer(topic, schema=JsonSchema(Order)).send(Order(count=3))
    message = consumer.receive(RECEIVE_TIMEOUT_MS)
    assert (message.value().count, message.schema_version()) == (3, "\0" * 8)


def test_schemas_across_a_link(sandbox):
    up = sandbox.up("a,b", bookies=1)
    a, b = up["a"], up["b"]

    pay(a.broker_url, "early", ACCOUNT_FIRST)
    pay(a.broker_url, "clash", ACCOUNT_FIRST)
    pay(b.broker_url, "clash", AMOUNT_FIRST)
    a.run("admin namespaces set-clusters public/default -c a,b")

    pay(b.broker_url, "early", AMOUNT_FIRST)
    for cluster, order in [(a, 1), (b, -1)]:
        for definition in (AMOUNT_FIRST, ACCOUNT_FIRST)[::order]:
            pay(cluster.broker_url, "linked", definition)
    for cluster in (a, b):
        assert payments(cluster.broker_url, "early", 2) == [PAYMENT] * 2
        assert payments(cluster.broker_url, "linked", 4) == [PAYMENT] * 4
        assert payments(cluster.broker_url, "clash", 2) == [PAYMENT] * 2
