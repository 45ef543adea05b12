"""Drives a program of ours that is built on one of the official clients.

The scenarios are written once, in Python. Each program reads orders, one JSON object a line, with
the verb in `do` and its object in `name`, and answers `{"result": ...}` or `{"error": "..."}`.

    producer  url topic batching schema         with an Avro schema, texts are sent as payments
    send      messages[text key] clusters local does not wait for receipts
    flush                                       waits for them all, and fails if any send did
    consumer  url topic subscription type cumulative schema
    reader    url topic schema                  both take messages until closed, from the earliest
    received                                    the texts so far; a payment as "TEXT AMOUNT ACCOUNT"
    close
    log_in    ca token cert key                 files, for all that is made from now on

Java and Go also take Avro schemas, and orders for their admin libraries.
"""

import json
import select
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from geminga.demo.waiting import PATIENCE_S, CheckFailedError, check, wait_until

ORDER_PATIENCE_S = 2 * PATIENCE_S


class Driver:
    def __init__(self, argv: list[str], log: Path, *, full: bool) -> None:
        self.full = full  # Whether it has Avro and an admin library.
        self._numbers = count()
        with log.open("ab") as errors:
            self._process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def order(self, verb: str, name: str, **details: object) -> Any:
        orders, answers = self._process.stdin, self._process.stdout
        assert orders and answers
        with suppress(BrokenPipeError):  # Reported below.
            print(json.dumps({"do": verb, "name": name, **details}), file=orders, flush=True)
        answered, _, _ = select.select([answers], [], [], ORDER_PATIENCE_S)
        check(answered, f"the client did not finish `{verb} {name}` in {ORDER_PATIENCE_S:g} s")
        if not (line := answers.readline()):
            raise CheckFailedError(f"the client ended with status {self._process.wait()}")
        answer = json.loads(line)
        if "error" in answer:
            raise CheckFailedError(f"{verb} {name}: {answer['error']}")
        return answer["result"]

    def log_in(
        self, ca: Path, token: Path | None = None, cert: Path | None = None, key: Path | None = None
    ) -> None:
        files = {"ca": ca, "token": token, "cert": cert, "key": key}
        self.order("log_in", "", **{name: str(path or "") for name, path in files.items()})

    def producer(self, url: str, topic: str, batching: bool = False, schema: str = "") -> "Handle":
        return self._make("producer", url=url, topic=topic, batching=batching, schema=schema)

    def consumer(
        self,
        url: str,
        topic: str,
        subscription: str,
        kind: str = "Exclusive",
        cumulative: bool = False,
        schema: str = "",
    ) -> "Handle":
        return self._make(
            "consumer",
            url=url,
            topic=topic,
            subscription=subscription,
            type=kind,
            cumulative=cumulative,
            schema=schema,
        )

    def reader(self, url: str, topic: str, schema: str = "") -> "Handle":
        return self._make("reader", url=url, topic=topic, schema=schema)

    def publish(self, url: str, topic: str, texts: list[str], **options: Any) -> list[str]:
        # The Go client stamps a schema's version only on batches.
        schema = options.pop("schema", "")
        producer = self.producer(url, topic, bool(schema), schema)
        producer.send(texts, **options)
        producer.flush()
        producer.close()
        return texts

    def read(self, url: str, topic: str, expected: Iterable[str], schema: str = "") -> list[str]:
        """All that a new reader is given, up to the last of what is expected."""
        reader = self.reader(url, topic, schema)
        until_received([reader], expected, f"a reader of {topic} at {url}")
        reader.close()
        return reader.received()

    def _make(self, verb: str, **details: object) -> "Handle":
        name = f"{verb}-{next(self._numbers)}"
        self.order(verb, name, **details)
        return Handle(self, name)


class Handle:
    """A producer, consumer or reader."""

    def __init__(self, driver: Driver, name: str) -> None:
        self._driver = driver
        self._name = name

    def send(
        self,
        texts: Sequence[str],
        key: Callable[[str], str] = lambda _: "",
        clusters: Sequence[str] = (),
        local: bool = False,
    ) -> None:
        messages = [{"text": text, "key": key(text)} for text in texts]
        self._driver.order("send", self._name, messages=messages, clusters=clusters, local=local)

    def flush(self) -> None:
        self._driver.order("flush", self._name)

    def received(self) -> list[str]:
        return list(self._driver.order("received", self._name))

    def close(self) -> None:
        self._driver.order("close", self._name)


def refusal_of(call: Callable[[], object]) -> str:
    """Empty if the call succeeds."""
    try:
        call()
    except CheckFailedError as error:
        return str(error)
    return ""


def until_received(handles: Sequence[Handle], expected: Iterable[str], who: str) -> None:
    """Between them they must get all of it."""
    missing, last = set(expected), []

    def complete() -> bool:
        for handle in handles:
            missing.difference_update(received := handle.received())
            last[:] = received[-3:]
        return not missing

    try:
        wait_until(complete, who, ORDER_PATIENCE_S)
    except CheckFailedError as error:
        raise CheckFailedError(
            f"{who} lacks {len(missing)} messages, such as {sorted(missing)[:3]}; "
            f"its last were {last}"
        ) from error
