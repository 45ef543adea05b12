"""`geminga produce`: each line of standard input becomes a message."""

import asyncio
import os
import sys
import threading
from argparse import Namespace
from codecs import BOM_UTF8
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AsyncExitStack
from itertools import cycle, takewhile

import uvloop

from geminga.cli.messaging import open_pool, parser_for, wait_s
from geminga.client.producer import Producer
from geminga.errors import GemingaError, InvalidError, UnavailableError
from geminga.runtime.real import real_runtime

READ_BYTES = 64 << 10
READS_IN_FLIGHT_MAX = 16
NO_CLUSTER = "__local__"


def app(args: list[str], prog_name: str) -> None:
    parser = parser_for("produce", prog_name)
    routing = parser.add_mutually_exclusive_group()
    routing.add_argument(
        "--replicate-to",
        type=lambda text: [name.strip() for name in text.split(",")],
        default=[],
        metavar="A,B",
        help="send these messages on to these clusters only",
    )
    routing.add_argument(
        "--disable-replication",
        dest="replicate_to",
        action="store_const",
        const=[NO_CLUSTER],
        help="keep these messages in this cluster",
    )
    parser.add_argument(
        "--timeout",
        type=wait_s,
        default=30.0,
        metavar="SECONDS",
        help="for a receipt; default 30",
    )
    uvloop.run(_produce(parser.parse_args(args)))


async def _produce(options: Namespace) -> None:
    runtime = real_runtime()
    async with AsyncExitStack() as stack:
        pool = open_pool(options)
        stack.push_async_callback(pool.close)
        producers = []
        for topic in await pool.partitions(options.url, options.topic):
            producers.append(producer := Producer(runtime, pool, options.url, topic))
            stack.callback(producer.drop)
            await producer.start()
        published = await _publish(producers, options)
        for producer in producers:
            await producer.close()
    print(f"Published {published} message{'s' * (published != 1)}", file=sys.stderr)


async def _publish(producers: list[Producer], options: Namespace) -> int:
    in_flight: deque[tuple[Producer, asyncio.Future[list[int]]]] = deque()
    published = 0

    async def settle(down_to: int) -> None:
        nonlocal published
        while len(in_flight) > down_to:
            producer, stored = in_flight.popleft()
            if not (await asyncio.wait([stored], timeout=options.timeout))[0]:
                raise UnavailableError(
                    f"no receipt in {options.timeout:g} s ({producer.trouble or 'no answer'}); "
                    f"the first {published} lines are stored, and later ones may be"
                )
            published += len(stored.result())

    turns = cycle(producers)
    try:
        async for lines in _lines(producers[0].message_bytes_max):
            producer = next(turns)
            in_flight.append((producer, producer.send(lines, options.replicate_to)))
            await settle(READS_IN_FLIGHT_MAX)
    except InvalidError as error:
        await settle(0)
        raise GemingaError(f"line {published + 1}: {error}; those before it are stored") from error
    await settle(0)
    return published


async def _lines(line_bytes_max: int) -> AsyncIterator[list[bytes]]:
    rest, data = b"", await _read()
    data = await _read() if data == BOM_UTF8 else data.removeprefix(BOM_UTF8)
    while True:
        *lines, rest = (rest + data if data or not rest else rest + b"\n").split(b"\n")
        lines = [line.removesuffix(b"\r") for line in lines]
        fitting = list(takewhile(lambda line: len(line) <= line_bytes_max, lines))
        if fitting:
            yield fitting
        if len(fitting) < len(lines) or len(rest.removesuffix(b"\r")) > line_bytes_max:
            raise InvalidError(f"it is over the broker's limit of {line_bytes_max} bytes")
        if not data:
            return
        data = await _read()


def _read() -> asyncio.Future[bytes]:
    """In a thread that does not hold up the exit, since a terminal may never answer."""
    read: Future[bytes] = Future()

    def work() -> None:
        try:
            read.set_result(os.read(0, READ_BYTES))
        except OSError as error:
            read.set_exception(error)

    read.set_running_or_notify_cancel()
    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(read)
