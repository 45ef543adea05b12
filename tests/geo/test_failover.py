"""Failovers as applications meet them: Pulsar's own client, real processes and `kill -9`."""

import json
import random
import time

import pulsar
import pytest
from pulsar import ConsumerType, MessageId
from pulsar.schema import AvroSchema, Integer, Record

from geminga.demo.waiting import wait_until
from geminga.demo.witness import connect
from tests.support.applications import PATIENCE_MS, data, numbers, send_all, subscribe, take

NAMESPACE = "public/default"


@pytest.fixture
def pair(sandbox):
    up = sandbox.up("a,b", bookies=1)
    up["a"].run(f"geo standby {NAMESPACE} --active a --standby b")
    return up


def stats(cluster, topic):
    reply = cluster.brokers[0].get(f"/admin/v2/persistent/{NAMESPACE}/{topic}/stats")
    return json.loads(reply.text) if reply.status == 200 else {}


def subscriptions(cluster, topic):
    return stats(cluster, topic).get("subscriptions", {})


def backlog(cluster, topic):
    return subscriptions(cluster, topic).get("s", {}).get("msgBacklog")


def consumer_count(cluster, topic):
    return sum(len(each["consumers"]) for each in subscriptions(cluster, topic).values())


def says_it_is_active(cluster):
    return cluster.brokers[0].get(f"/geo/active/{NAMESPACE}").status == 200


def until_the_end_mark(consumer):
    return list(iter(lambda: consumer.receive(PATIENCE_MS).data(), b"end"))


def until_acks_have_crossed(pair, client, consumers, unacked):
    """Acks travel in order, so once a later one has reached the standby, all the others have."""
    for topic, consumer in consumers.items():
        send_all(client, topic, [b"last"])
        (last,) = take(consumer, 1)
        consumer.acknowledge(last)
        size = 10 if topic == "batched" else 1
        entries = len({int(it) // size for it in unacked})
        for cluster in (pair["a"], pair["b"]):
            wait_until(lambda c=cluster, t=topic, n=entries: backlog(c, t) == n, "acks")


def one_second(*_):
    """Enough only on a machine that is not busy with other tests."""
    time.sleep(1)


@pytest.mark.parametrize(
    "quiet", [until_acks_have_crossed, pytest.param(one_second, marks=pytest.mark.chaos)]
)
def test_after_a_forced_promotion_consumers_get_exactly_what_was_not_acked(pair, quiet):
    batching = {
        "batching_enabled": True,
        "batching_max_messages": 10,
        "batching_max_publish_delay_ms": 60_000,
    }
    payloads = numbers(10_000)
    acked = set(random.Random(7).sample(payloads, 7000))
    with connect(pair.broker_url) as client:
        consumers = {}
        for topic, options in {"single": {}, "batched": batching}.items():
            consumers[topic] = consumer = subscribe(
                client, topic, ConsumerType.Shared, batch_index_ack_enabled=True
            )
            send_all(client, topic, payloads, **options)
            for message in take(consumer, len(payloads)):
                if message.data() in acked:
                    consumer.acknowledge(message)
        quiet(pair, client, consumers, {*payloads} - acked)
        pair["a"].kill()
        said = pair["b"].run(f"geo promote {NAMESPACE} --to b --force").stdout
        assert "a was last heard" in said
        for topic, consumer in consumers.items():
            send_all(client, topic, [b"end"])
            assert until_the_end_mark(consumer) == [it for it in payloads if it not in acked]
    pair["a"].start()
    assert (says_it_is_active(pair["a"]), says_it_is_active(pair["b"])) == (False, True)


class Payment(Record):
    amount = Integer(required=True, default=0, required_default=True)
    account = Integer(required=True, default=0, required_default=True)


Reordered = type(
    "Payment",
    (Record,),
    {
        name: Integer(required=True, default=0, required_default=True)
        for name in ("account", "amount")
    },
)


def test_cumulative_consumers_readers_and_schemas_survive_a_switch_and_a_switch_back(pair):
    schema = AvroSchema(Payment)
    with connect(pair.broker_url) as client:
        producers = {
            kind: client.create_producer("payments", schema=AvroSchema(kind), batching_enabled=True)
            for kind in (Payment, Reordered)
        }
        consumer = subscribe(client, "payments", schema=schema)
        reader = client.create_reader("payments", MessageId.earliest, schema=schema)
        sent, consumed, read = [], [], []
        for asked, to in (("a", "b"), ("a", "a"), ("b", "b"), (None, None)):
            for kind, producer in producers.items():
                for _ in range(10):
                    sent.append((len(sent), 777))
                    producer.send_async(kind(amount=len(sent) - 1, account=777), lambda *_: None)
                producer.flush()
            # Both leave a backlog behind, and the reader stops inside a batch.
            consumed += take(consumer, 10 if to else len(sent) - len(consumed))
            consumer.acknowledge_cumulative(consumed[-1])
            read += [
                reader.read_next(PATIENCE_MS) for _ in range(13 if to else len(sent) - len(read))
            ]
            if to:
                pair[asked].run(f"geo promote --all --to {to}")
                wait_until(lambda to=to: consumer_count(pair[to], "payments") == 2, "both to move")
        for messages in (consumed, read):
            assert [(it.value().amount, it.value().account) for it in messages] == sent
        assert not reader.has_message_available()
        pair["b"].run(f"geo promote {NAMESPACE} --to a")
        wait_until(lambda: consumer_count(pair["a"], "payments") == 2, "both to move")
        assert not reader.has_message_available()


def test_a_client_that_fails_over_by_itself_in_a_mesh_skips_and_repeats_nothing(sandbox):
    up = sandbox.up("a,b", bookies=1)
    up["a"].run(f"geo mesh {NAMESPACE} --clusters a,b")
    failover = pulsar.AutoClusterFailover(
        pulsar.ServiceInfo(up["a"].broker_url),
        [pulsar.ServiceInfo(up["b"].broker_url)],
        check_interval_ms=100,
    )
    with connect(failover) as client:
        consumer = subscribe(client, "orders", replicate_subscription_state_enabled=True)
        received = []
        for first, cluster in ((0, "a"), (20, "b"), (40, "a")):
            wait_until(
                lambda c=cluster: client.get_service_info().service_url == up[c].broker_url, "it"
            )
            send_all(client, "orders", numbers(20, first))
            received += take(consumer, 20)
            consumer.acknowledge_cumulative(received[-1])
            wait_until(lambda c=cluster: backlog(up[c], "orders") == 0, "the ack")
            if first == 0:
                # The backlog there is empty before the messages come, too.
                wait_until(lambda: stats(up["b"], "orders").get("msgInCounter") == 20, "copies")
                wait_until(lambda: backlog(up["b"], "orders") == 0, "the ack in b")
                up["a"].kill()
            elif first == 20:
                up["a"].start()
        assert data(received) == numbers(60)
