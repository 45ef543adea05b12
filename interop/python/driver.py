"""Pulsar's Python client, old or new, under the orders that ../driver.py describes."""

import json
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path

import pulsar

POLL_MS = 200
TYPES = {"Key_Shared": "KeyShared"}

login = {}


@cache
def client(url):
    return pulsar.Client(url, **login)


def log_in(ca, token, cert, key):
    client.cache_clear()
    login.update(tls_trust_certs_file_path=ca, tls_validate_hostname=True, authentication=None)
    if token:
        login["authentication"] = pulsar.AuthenticationToken(Path(token).read_text)
    elif cert:
        login["authentication"] = pulsar.AuthenticationTLS(cert, key)


class Sender:
    def __init__(self, url, topic, batching, **_):
        self.pending = []
        self.producer = client(url).create_producer(
            topic,
            batching_enabled=batching,
            batching_type=pulsar.BatchingType.KeyBased,
            send_timeout_millis=0,
            max_pending_messages=0,
        )

    def send(self, messages, clusters, local):
        for message in messages:
            self.pending.append(answer := Future())
            self.producer.send_async(
                message["text"].encode(),
                lambda result, _, answer=answer: answer.set_result(result),
                partition_key=message["key"] or None,
                replication_clusters=clusters or None,
                disable_replication=local,
            )

    def flush(self):
        pending, self.pending = self.pending, []
        if failures := {str(it.result()) for it in pending if it.result() != pulsar.Result.Ok}:
            raise RuntimeError(failures)

    def close(self):
        self.producer.close()


class Follower:
    def __init__(self, source, receive, acknowledge):
        self.source, self.texts, self.open = source, [], True
        self.thread = threading.Thread(target=self.follow, args=(receive, acknowledge))
        self.thread.start()

    def follow(self, receive, acknowledge):
        while self.open:
            with suppress(pulsar.Timeout):
                message = receive(POLL_MS)
                self.texts.append(message.data().decode())
                acknowledge(message)

    def received(self):
        return list(self.texts)

    def close(self):
        self.open = False
        self.thread.join()
        self.source.close()


def consumer(url, topic, subscription, type, cumulative, **_):
    source = client(url).subscribe(
        topic,
        subscription,
        getattr(pulsar.ConsumerType, TYPES.get(type, type)),
        initial_position=pulsar.InitialPosition.Earliest,
        receiver_queue_size=20,
    )
    acknowledge = source.acknowledge_cumulative if cumulative else source.acknowledge
    return Follower(source, source.receive, acknowledge)


def reader(url, topic, **_):
    source = client(url).create_reader(topic, pulsar.MessageId.earliest)
    return Follower(source, source.read_next, lambda _: None)


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The client logs to standard output.
    makers, handles = {"producer": Sender, "consumer": consumer, "reader": reader}, {}
    for line in sys.stdin:
        order = json.loads(line)
        verb, name = order.pop("do"), order.pop("name")
        answer = {"result": None}
        try:
            if verb == "log_in":
                log_in(**order)
            elif verb in makers:
                handles[name] = makers[verb](**order)
            else:
                answer["result"] = getattr(handles[name], verb)(**order)
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)


main()
