"""The commands and REST paths that need a broker, on a real one, with the official client."""

import json
import re
from datetime import datetime
from urllib.request import urlopen

import pulsar
import pytest

from geminga.admin.topic_stats import mark_under_replicated
from geminga.cli.http import AdminClient, RefusedError
from geminga.demo.witness import connect, numbered, publish, read_all
from geminga.metadata.store import Transaction
from geminga.metadata.values import encode
from geminga.repair.records import State, Work, work_key
from tests.admin.commands import runner
from tests.simulation.metadata import MemoryStore

RECEIVE_TIMEOUT_MS = 60_000


@pytest.fixture
def admin(standalone, monkeypatch, capsys):
    monkeypatch.setenv("GEMINGA_ADMIN_URL", standalone.http_url)
    return runner(monkeypatch, capsys, "admin")


@pytest.fixture
def rest(standalone):
    return AdminClient(standalone.http_url).request


@pytest.fixture
def namespace(admin, topic):
    admin(f"namespaces create {(name := 'public/' + topic.rpartition('/')[2])}")
    return name


def path(topic):
    return "/admin/v2/" + topic.replace("://", "/")


def subscription(admin, topic):
    return json.loads(admin(f"topics stats {topic}"))["subscriptions"]["s"]


def internal_stats(admin, topic):
    return json.loads(admin(f"topics stats-internal {topic}"))


@pytest.mark.parametrize(
    ("policy", "on_namespace", "inherited", "on_topic", "own"),
    [
        ("message-ttl", "-ttl 2m", 120, "-t 0", 0),
        ("deduplication", "-e", True, "-d", False),
        ("compaction-threshold", "-t 1.5K", 1536, "--threshold 1M -g", 1 << 20),
        ("max-unacked-messages-per-consumer", "-c 5", 5, "-m 0", 0),
        ("max-unacked-messages-per-subscription", "-c 7", 7, "-m 8", 8),
    ],
)
def test_a_topic_s_policy_overrides_its_namespace_s_until_the_topic_goes(
    admin, namespace, policy, on_namespace, inherited, on_topic, own
):
    topic = f"{namespace}/t"

    def shown(flags=""):
        return json.loads(admin(f"topicPolicies get-{policy} {topic} {flags}"))

    assert "404" in admin(f"topics set-{policy} {topic} {on_topic}", status=1)
    admin(f"topics create-partitioned-topic {topic} -p 2")
    admin(f"namespaces set-{policy} {namespace} {on_namespace}")
    assert (shown(), shown("-ap")) == (None, inherited)
    for undo in (f"topics remove-{policy}", "topicPolicies delete"):
        admin(f"topics set-{policy} {topic} {on_topic}")
        assert (shown(), shown("-ap")) == (own, own)
        admin(f"{undo} {topic}")
        assert (shown(), shown("-ap")) == (None, inherited)
    admin(f"topics set-{policy} {topic} {on_topic}")
    admin(f"topics delete-partitioned-topic {topic}")
    admin(f"topics create {topic}")
    assert shown() is None


def test_each_kind_of_quota_is_set_and_removed_by_itself(admin, namespace):
    admin(f"topics create {(topic := f'{namespace}/t')}")
    admin(f"namespaces set-backlog-quota {namespace} -l 1K -p producer_exception")
    admin(f"topics set-backlog-quota {topic} -lt 1h -p consumer_backlog_eviction")
    quotas = json.loads(admin(f"topics get-backlog-quotas {topic} --applied"))
    assert {kind: (it["limitSize"], it["limitTime"]) for kind, it in quotas.items()} == {
        "destination_storage": (1024, -1),
        "message_age": (-1, 3600),
    }
    admin(f"topics remove-backlog-quota {topic}")
    assert list(json.loads(admin(f"topics get-backlog-quotas {topic}"))) == ["message_age"]
    admin(f"topics remove-backlog-quota {topic} -t message_age")
    assert admin(f"topicPolicies get-backlog-quota {topic}") == "{}\n"


def test_policies_set_by_command_bind_clients(admin, client, standalone, namespace):
    admin(f"namespaces set-auto-topic-creation {namespace} -e -t partitioned -n 3")
    assert len(client.get_topic_partitions(f"{namespace}/t")) == 3
    with connect(standalone.http_url) as over_http:
        assert len(over_http.get_topic_partitions(f"{namespace}/h")) == 3
        over_http.create_producer(f"{namespace}/h").send(b"x")
    admin(f"topics create-subscription {namespace}/by-hand -s s")
    assert admin(f"topics subscriptions {namespace}/by-hand-partition-2") == "s\n"
    admin(f"namespaces set-auto-topic-creation {namespace} --disable")
    assert "404" in admin(f"topics create-subscription {namespace}/other -s s", status=1)
    with pytest.raises(pulsar.TopicNotFound):
        client.create_producer(f"{namespace}/other")
    admin(f"namespaces set-encryption-required {namespace} -e")
    with pytest.raises(pulsar.PulsarException):
        client.create_producer(f"{namespace}/t")


def test_new_partitions_have_the_subscriptions_of_the_old(admin, standalone, topic):
    admin(f"topics create-partitioned-topic {topic} -p 1")
    admin(f"topics create-subscription {topic} -s s")
    admin(f"topics update-partitioned-topic {topic} -p 3")
    publish(standalone.broker_url, f"{topic}-partition-2", numbered("m", 4))
    assert subscription(admin, f"{topic}-partition-2")["msgBacklog"] == 4


def test_peeking_skips_acked_entries_unpacks_batches_and_acks_nothing(admin, client, rest, topic):
    consumer = client.subscribe(topic, "s", pulsar.ConsumerType.Shared)
    single = client.create_producer(topic, compression_type=pulsar.CompressionType.ZSTD)
    first = single.send(b"first", properties={"é\r\n": "\x1b[2J"}, partition_key="ключ")
    single.send(b"acked")
    batching = client.create_producer(
        topic,
        batching_enabled=True,
        batching_max_publish_delay_ms=60_000,
        compression_type=pulsar.CompressionType.LZ4,
    )
    for data in (b"b0", b"\xff\n"):
        batching.send_async(data, None, properties={"in": "batch"})
    batching.flush()
    consumer.acknowledge([consumer.receive(RECEIVE_TIMEOUT_MS) for _ in range(2)][1])
    consumer.close()
    shown = admin(f"topics peek-messages {topic} -s s -n 9")
    payloads = [line for line in shown.splitlines() if line.startswith("Payload")]
    assert payloads == ["Payload: first", "Payload: b0", r"Payload: b'\xff\n'"]
    assert (shown.count('{"in": "batch"}'), "\x1b" in shown) == (2, False)
    assert admin(f"topics peek-messages {topic} -s s -n 2").count("Payload") == 2
    assert subscription(admin, topic)["msgBacklog"] == 2
    by_id = f"topics get-message-by-id {topic} -l {first.ledger_id()} -e"
    assert "Payload: acked" in admin(f"{by_id} 1")
    assert "404" in admin(f"{by_id} 3", status=1)
    assert "Subscription not found" in admin(f"topics peek-messages {topic} -s no", status=1)

    _, headers, body = rest("GET", f"{path(topic)}/subscription/s/position/1")
    assert (body, headers["X-Pulsar-Message-ID"]) == (b"first", f"{first.ledger_id()}:0")
    assert json.loads(headers["X-Pulsar-PROPERTY"]) == {"é\r\n": "\x1b[2J"}
    assert datetime.fromisoformat(headers["X-Pulsar-publish-time"]).tzinfo
    _, headers, body = rest("GET", f"{path(topic)}/subscription/s/position/2")
    assert (headers["X-Pulsar-num-batch-message"], body[-2:]) == ("2", b"\xff\n")


def test_a_cursor_is_reset_to_a_message_inside_a_batch(admin, client, topic):
    admin(f"topics create {topic}")
    admin(f"topics create-subscription {topic} -s s")
    producer = client.create_producer(
        topic, batching_enabled=True, batching_max_publish_delay_ms=60_000
    )
    for data in (b"0", b"1", b"2"):
        producer.send_async(data, None)
    producer.flush()
    ids = re.findall("Message ID: (.*)", admin(f"topics peek-messages {topic} -s s -n 3"))
    for flags, first in ((f"{ids[1]}", b"1"), (f"{ids[1]} -e", b"2"), (f"{ids[0]}", b"0")):
        admin(f"topics reset-cursor {topic} -s s -m {flags}")
        consumer = client.subscribe(topic, "s")
        assert consumer.receive(RECEIVE_TIMEOUT_MS).data() == first
        consumer.close()
    assert admin(f"topics reset-cursor {topic} -s s -m {ids[2]} -e") == "Skipped 1 entry\n"


def test_expiry_takes_only_what_is_old_enough_or_named(admin, standalone, topic):
    for name in ("s", "other"):
        admin(f"topics create-subscription {topic} -s {name}")
    publish(standalone.broker_url, topic, numbered("m", 10))
    assert admin(f"topics expire-messages {topic} -s s -t 1h") == "Expired 0 entries\n"
    ledger = json.loads(admin(f"topics last-message-id {topic}"))["ledgerId"]
    assert admin(f"topics expire-messages {topic} -s s -p {ledger}:2") == "Expired 3 entries\n"
    assert admin(f"topics expire-messages {topic} -s s -p {ledger}:4 -e") == "Expired 1 entry\n"
    assert admin(f"topics expire-messages-all-subscriptions {topic} -t 0") == "Expired 16 entries\n"
    stats = subscription(admin, topic)
    assert (stats["totalMsgExpired"], stats["msgRateExpired"] > 0) == (6, True)
    admin(f"topics unload {topic}")
    assert subscription(admin, topic)["msgBacklog"] == 0


def test_a_compacted_topic_is_read_by_key_and_a_terminated_one_takes_no_more(admin, client, topic):
    producer = client.create_producer(topic)
    last = [producer.send(data, partition_key="k") for data in (b"old", b"new")][-1]
    assert "not been run" in admin(f"topics compaction-status {topic}")
    admin(f"topics compact {topic}")
    assert "success" in admin(f"topics compaction-status {topic} -w")
    reader = client.create_reader(topic, pulsar.MessageId.earliest, is_read_compacted=True)
    assert reader.read_next(RECEIVE_TIMEOUT_MS).data() == b"new"
    assert "only compaction" in admin(f"topics clear-backlog {topic} -s __compaction", status=1)
    ended = json.loads(admin(f"topics terminate {topic}"))
    assert (ended["ledgerId"], ended["entryId"]) == (last.ledger_id(), last.entry_id())
    with pytest.raises(pulsar.TopicTerminated):
        client.create_producer(topic)


def test_a_partitioned_topic_is_terminated_only_by_its_own_command(admin, topic):
    admin(f"topics create-partitioned-topic {topic} -p 2")
    assert "405" in admin(f"topics terminate {topic}", status=1)
    assert list(json.loads(admin(f"topics partitioned-terminate {topic}"))) == ["0", "1"]


def test_a_subscription_is_made_replicated_and_back(admin, topic):
    def status():
        return json.loads(admin(f"topics get-replicated-subscription-status {topic} -s s"))

    admin(f"topics create-partitioned-topic {topic} -p 2")
    admin(f"topics create-subscription {topic} -s s -r")
    assert status() == {f"{topic}-partition-{index}": True for index in range(2)}
    admin(f"topics set-replicated-subscription-status {topic} -s s -d")
    admin(f"topics unload {topic}")
    assert list(status().values()) == [False, False]
    assert subscription(admin, f"{topic}-partition-0")["isReplicated"] is False


def test_internal_stats_show_holes_and_ledger_metadata(admin, client, standalone, topic):
    consumer = client.subscribe(topic, "s", pulsar.ConsumerType.Shared)
    publish(standalone.broker_url, topic, numbered("m", 6))
    messages = [consumer.receive(RECEIVE_TIMEOUT_MS) for _ in range(6)]
    for index in (0, 2, 3, 5):
        consumer.acknowledge(messages[index])
    consumer.close()
    stats = json.loads(admin(f"topics stats-internal {topic} -m"))
    [ledger] = stats["ledgers"]
    assert "ensembleSize=1" in ledger["metadata"]
    cursor, it = stats["cursors"]["s"], ledger["ledgerId"]
    assert (cursor["markDeletePosition"], cursor["individuallyDeletedMessages"]) == (
        f"{it}:0",
        f"[({it}:1..{it}:3],({it}:4..{it}:5]]",
    )
    assert (cursor["readPosition"], ledger["underReplicated"]) == (f"{it}:1", False)
    consumer = client.subscribe(topic, "s", pulsar.ConsumerType.Shared)
    assert [consumer.receive(RECEIVE_TIMEOUT_MS).data() for _ in range(2)] == [b"m#1", b"m#4"]
    assert internal_stats(admin, topic)["cursors"]["s"]["readPosition"] == f"{it}:6"
    admin(f"topics unload {topic}")
    publish(standalone.broker_url, topic, ["one more"])
    reopened = internal_stats(admin, topic)
    assert [each["entriesAddedCounter"] for each in (stats, reopened)] == [6, 1]
    assert "metadata" not in reopened["ledgers"][0]


def test_non_persistent_topics_are_listed_and_found_apart(admin, client, rest, namespace):
    fleeting, lasting = (f"{domain}://{namespace}/t" for domain in ("non-persistent", "persistent"))
    admin(f"topics create {lasting}")
    admin(f"topics create-partitioned-topic {fleeting}p -p 1")
    client.subscribe(fleeting, "s")
    assert len(subscription(admin, fleeting)["consumers"]) == 1
    assert admin(f"topics subscriptions {lasting}") == ""
    everything = [lasting, fleeting, f"{fleeting}p-partition-0"]
    assert admin(f"topics list {namespace}").split() == everything
    assert admin(f"topics list-partitioned-topics {namespace}") == f"{fleeting}p\n"
    listing = f"/admin/v2/namespaces/{namespace}/topics"
    assert rest("GET", listing).json() == [lasting]
    assert sorted(rest("GET", f"{listing}?mode=ALL").json()) == sorted(everything)
    assert admin(f"topics lookup {fleeting}") == admin(f"topics lookup {lasting}")


def test_a_non_persistent_topic_has_schemas_of_its_own(
    admin, client, standalone, namespace, tmp_path
):
    fleeting, lasting = (f"{domain}://{namespace}/t" for domain in ("non-persistent", "persistent"))

    def type_at_pulsar_s_path():
        with urlopen(f"{standalone.http_url}/admin/v2/schemas/{namespace}/t/schema") as answer:
            return json.load(answer)["type"]

    client.create_producer(fleeting, schema=pulsar.schema.StringSchema())
    assert type_at_pulsar_s_path() == "STRING"
    admin(f"topics create {lasting}")
    (file := tmp_path / "schema.json").write_text('{"type": "INT32"}')
    admin(f"topics set-schema-compatibility-strategy {lasting} -s FORWARD")
    assert '"FORWARD"' in admin(f"schemas compatibility {lasting} -f {file}")
    admin(f"schemas upload {lasting} -f {file}")
    assert type_at_pulsar_s_path() == "INT32"
    assert json.loads(admin(f"schemas get {fleeting}"))["type"] == "STRING"
    admin(f"schemas delete {fleeting}")
    assert "404" in admin(f"schemas get {fleeting}", status=1)
    assert json.loads(admin(f"schemas get {lasting}"))["type"] == "INT32"


def test_subscriptions_are_cleared_and_deleted_throughout_a_namespace(
    admin, rest, standalone, namespace
):
    def removed(suffix):
        answer = rest("POST", f"/admin/v2/namespaces/{namespace}/{suffix}")
        return int(answer.headers["X-Geminga-Removed"])

    for topic, names in (("t", ("s", "a/b")), ("u", ("s",)), ("v", ())):
        for name in names:
            admin(f"topics create-subscription {namespace}/{topic} -s {name}")
        publish(standalone.broker_url, f"{namespace}/{topic}", numbered("m", 3))
    assert removed("0x00000000_0xffffffff/clearBacklog/a%2Fb") == 3
    assert [removed("clearBacklog") for _ in range(2)] == [6, 0]
    removed("unsubscribe/s")
    assert [admin(f"topics subscriptions {namespace}/{it}") for it in "tu"] == ["a/b\n", ""]


async def test_a_ledger_is_under_replicated_while_repair_lists_a_missing_copy():
    store, ledgers = MemoryStore(), [{"ledgerId": number} for number in range(3)]
    for number, missing in enumerate([("b1",), ()]):
        work = Work(number, "", 0, missing, 1, 0, State.READY)
        await store.commit(Transaction(write={work_key(number): encode(work)}))
    await mark_under_replicated(store, ledgers)
    assert [ledger["underReplicated"] for ledger in ledgers] == [True, False, False]


def test_an_entry_is_found_by_its_place_or_time(rest, standalone, topic):
    publish(standalone.broker_url, topic, numbered("m", 3))
    examine = f"{path(topic)}/examinemessage"
    assert rest("GET", examine).body == b"m#2"
    assert rest("GET", f"{examine}?initialPosition=earliest&messagePosition=2").body == b"m#1"
    assert rest("GET", f"{path(topic)}/messageid/5").json()["entryId"] == 0
    for target in (f"{examine}?messagePosition=4", f"{path(topic)}/messageid/{1 << 50}"):
        with pytest.raises(RefusedError, match="Message not found"):
            rest("GET", target)


def test_a_namespace_is_one_bundle(admin, rest, standalone, namespace):
    publish(standalone.broker_url, f"{namespace}/t", ["kept"])
    bundle = rest("GET", f"/lookup/v2/topic/persistent/{namespace}/t/bundle").body.decode()
    assert json.loads(admin(f"namespaces bundles {namespace}"))["boundaries"] == bundle.split("_")
    assert "one bundle" in admin(f"namespaces unload {namespace} -b 0x0_0x4", status=1)
    admin(f"namespaces unload {namespace} -b {bundle}")
    assert json.loads(admin(f"topics stats {namespace}/t"))["msgInCounter"] == 0
    assert read_all(standalone.broker_url, f"{namespace}/t") == ["kept"]


def test_brokers_and_racks(admin, standalone):
    assert json.loads(admin("brokers leader-broker"))["serviceUrl"] == standalone.http_url
    assert json.loads(admin("brokers get-runtime-config"))["clusterName"] == "standalone"
    [listed] = json.loads(admin("bookies list-bookies"))["bookies"]
    bookie = f"-b {listed['bookieId']}"
    assert "404" in admin(f"bookies get-bookie-rack {bookie}", status=1)
    assert "412" in admin(f"bookies set-bookie-rack {bookie} -r /a/b", status=1)
    admin(f"bookies set-bookie-rack {bookie} -r r1 --hostname h")
    placed = {"default": {listed["bookieId"]: {"rack": "/r1", "hostname": "h"}}}
    assert json.loads(admin("bookies racks-placement")) == placed
    admin(f"bookies delete-bookie-rack {bookie}")
    assert admin("bookies racks-placement") == "{}\n"


def test_what_is_not_supported_is_refused_by_name(admin, rest, topic):
    admin(f"topics create {topic}")
    for method, target, words in [
        ("GET", "/admin/v3/functions/public/default", "Functions"),
        ("POST", "/admin/v3/sinks/public/default/s", "Sources and sinks"),
        ("GET", "/admin/v3/transactions/coordinatorStats", "Transactions"),
        ("PUT", f"{path(topic)}/offload", "Tiered storage"),
        ("POST", f"{path(topic)}/maxProducers", "maxProducers"),
        ("POST", "/admin/v2/brokers/configuration/maxMessageSize/5", "restart"),
        ("DELETE", f"{path(topic)}/truncate", "clear-backlog"),
        ("PUT", f"{path(topic)}2", "properties"),
        ("PUT", f"{path(topic)}2/partitions", "properties"),
        ("PUT", f"{path(topic)}/subscription/s", "properties"),
    ]:
        with pytest.raises(RefusedError, match=words) as refusal:
            rest(method, target, {"partitions": 2, "properties": {"team": "a"}})
        assert refusal.value.status == 405
