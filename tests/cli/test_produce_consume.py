import os

import pulsar
import pytest

from geminga.demo.sandbox import geminga
from geminga.demo.witness import read_all


def run(cluster, line, **options):
    return geminga(*line.split(), settings={"GEMINGA_URL": cluster.broker_url}, **options)


def test_lines_go_in_and_come_out_as_people_type_them(standalone, topic):
    published = run(standalone, f"produce {topic}", typed="\ufeffone\r\n\ntwo words \nünï\nno end")
    assert published.stderr == "Published 5 messages\n"
    assert run(standalone, f"consume {topic} -n 5").stdout == "one\n\ntwo words \nünï\nno end\n"


def test_a_subscription_goes_on_where_it_stopped_even_inside_a_batch(standalone, client, topic):
    producer = client.create_producer(topic, batching_enabled=True, batching_max_messages=4)
    for number in range(10):
        producer.send_async(b"%d" % number, lambda *_: None)
    producer.flush()
    printed = [run(standalone, f"consume {topic} -s s -n {n}").stdout.split() for n in (3, 3, 4)]
    assert printed == [["0", "1", "2"], ["3", "4", "5"], ["6", "7", "8", "9"]]
    assert run(standalone, f"consume {topic} -s s --idle 0.2").stdout == ""


def test_a_message_in_chunks_is_printed_whole(standalone, client, topic):
    large = os.urandom(4 << 20).hex()
    client.create_producer(topic, chunking_enabled=True).send(large.encode())
    assert run(standalone, f"consume {topic} -n 1").stdout == large + "\n"


def test_every_partition_is_written_and_read(standalone, topic):
    standalone.run(f"admin topics create-partitioned-topic {topic} -p 3")
    lines = [f"line {number}" for number in range(30_000)]
    run(standalone, f"produce {topic}", typed="\n".join(lines))
    assert sorted(run(standalone, f"consume {topic} -n 30000").stdout.splitlines()) == sorted(lines)


def test_a_line_over_the_limit_is_named_and_those_before_it_are_stored(standalone, client, topic):
    failure = run(standalone, f"produce {topic}", typed="a\nb\n" + "x" * (6 << 20), ok=False)
    assert "line 3" in failure.stderr
    reader = client.create_reader(topic, pulsar.MessageId.earliest)
    assert [reader.read_next().data() for _ in range(2)] == [b"a", b"b"]
    assert not reader.has_message_available()


def test_the_line_named_is_the_long_one_even_if_one_read_holds_several(sandbox):
    cluster = sandbox.standalone("--max-message-size", 1024)
    failure = run(cluster, "produce t", typed=f"a\n{'x' * 1024}\r\n{'x' * 1025}\nd\n", ok=False)
    assert "line 3" in failure.stderr
    assert read_all(cluster.broker_url, "t") == ["a", "x" * 1024]


def test_the_keys_of_client_conf_may_be_in_any_case(standalone, topic, tmp_path):
    (conf := tmp_path / "client.conf").write_text(f"BrokerServiceURL = {standalone.broker_url}\r\n")
    geminga("produce", topic, "--client-conf", conf, typed="a")
    assert read_all(standalone.broker_url, topic) == ["a"]


@pytest.mark.parametrize("command", ["produce", "consume"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("no/such/topic", "Namespace does not exist"),
        ("t --nonsense", "--help"),
        ("a/b", "Invalid topic name"),
        ("t --url http://localhost", "pulsar://HOST:PORT"),
    ],
)
def test_mistakes_get_one_clear_line(standalone, command, arguments, words):
    [line] = run(standalone, f"{command} {arguments}", ok=False).stderr.splitlines()
    assert words in line
