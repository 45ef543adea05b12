"""`geminga consume`: each message becomes a line of standard output."""

import asyncio
import sys
from argparse import ArgumentTypeError, Namespace
from contextlib import AsyncExitStack, suppress
from itertools import islice
from uuid import uuid4

import uvloop

from geminga.cli.messaging import open_pool, parser_for, wait_s
from geminga.client.consumer import Consumer
from geminga.client.payloads import EntryOpener
from geminga.errors import UnavailableError
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import ack_set_of

KINDS = {
    "exclusive": pb.Subscribe.Exclusive,
    "failover": pb.Subscribe.Failover,
    "shared": pb.Subscribe.Shared,
    "key_shared": pb.Subscribe.Key_Shared,
}
STARTS = {"earliest": pb.Subscribe.Earliest, "latest": pb.Subscribe.Latest}


def app(args: list[str], prog_name: str) -> None:
    parser = parser_for("consume", prog_name)
    parser.add_argument(
        "-s",
        "--subscription",
        metavar="NAME",
        help="acknowledge what is printed, and go on from there next time; without it, only read",
    )
    parser.add_argument("-t", "--type", type=str.lower, choices=KINDS, default="exclusive")
    parser.add_argument(
        "-p",
        "--position",
        type=str.lower,
        choices=STARTS,
        default="earliest",
        help="where a reader or a new subscription starts; default earliest",
    )
    parser.add_argument("-n", "--count", type=_count, metavar="N", help="stop after so many")
    parser.add_argument(
        "--idle", type=wait_s, metavar="SECONDS", help="stop when nothing comes for so long"
    )
    uvloop.run(_consume(parser.parse_args(args)))


def _count(text: str) -> int | None:
    if not text.strip().isdecimal():
        raise ArgumentTypeError("give a number from 1 up, or 0 for no limit")
    return int(text) or None


async def _consume(options: Namespace) -> None:
    async with AsyncExitStack() as stack:
        pool = open_pool(options)
        stack.push_async_callback(pool.close)
        consumers = []
        for topic in await pool.partitions(options.url, options.topic):
            consumer = Consumer(
                pool,
                options.url,
                topic,
                options.subscription or f"reader-{uuid4().hex[:12]}",
                kind=KINDS[options.type],
                start=STARTS[options.position],
                durable=bool(options.subscription),
            )
            stack.push_async_callback(consumer.close)
            await consumer.start()
            consumers.append(consumer)
        await _Printer(options).run(consumers)


class _Printer:
    def __init__(self, options: Namespace) -> None:
        self._left: int = options.count or sys.maxsize
        self._idle_s: float | None = options.idle
        self._printed = asyncio.Event()

    async def run(self, consumers: list[Consumer]) -> None:
        tasks = [asyncio.create_task(self._print_from(consumer)) for consumer in consumers]
        tasks.append(asyncio.create_task(self._until_idle(consumers)))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _until_idle(self, consumers: list[Consumer]) -> None:
        with suppress(TimeoutError):
            while True:
                await asyncio.wait_for(self._printed.wait(), self._idle_s)
                self._printed.clear()
        for consumer in consumers:
            if consumer.trouble:
                raise UnavailableError(f"cannot read {consumer.topic}: {consumer.trouble}")

    async def _print_from(self, consumer: Consumer) -> None:
        opener = EntryOpener()
        while self._left:
            finished: list[int] = []
            unfinished = None
            try:
                for message in await consumer.receive():
                    if self._left and (opened := opener.open(message)):
                        taken = list(islice(opened.payloads.values(), self._left))
                        sys.stdout.buffer.write(b"\n".join([*taken, b""]))
                        self._left -= len(taken)
                        if rest := list(opened.payloads)[len(taken) :]:
                            unfinished = (message.position, sum(1 << index for index in rest))
                        else:
                            finished += opened.positions
            finally:
                sys.stdout.buffer.flush()  # Nothing is acked before it is out.
                if finished:
                    consumer.ack(finished)
                if unfinished:
                    consumer.ack_part(unfinished[0], ack_set_of(unfinished[1]))
            self._printed.set()
