"""Brings a standby level with one broker's topics, for a planned promotion."""

import asyncio

from msgspec import Struct

from geminga.broker.registry import TopicRegistry
from geminga.broker.served import ServedTopic
from geminga.errors import GemingaError, NotFoundError, UnavailableError
from geminga.geo.outbound import OutboundLink
from geminga.geo.reports import Exchange
from geminga.geo.sharing import TopicSharing
from geminga.runtime.tasks import Backoff
from geminga.topic.origins import offset_within, stretches
from geminga.topic.progress import Marks
from geminga.topic.topic import Topic
from geminga.wire.entry import NO_POSITION
from geminga.wire.names import TopicName

OPENING_AT_ONCE_MAX = 64
TOPICS_PER_TURN = 32  # Most are level and end at once. Begun together, they would stall the broker.
POLL_S = 0.005
POLL_S_MAX = 0.2  # Or thousands of topics that wait would starve the links that they wait for.
# Clients gather their acks for a tenth of a second, and lose those that they hold at a close.
ACKS_QUIET_S = 0.25
ACKS_WAIT_S_MAX = 1.0


class DrainOrder(Struct):
    target: str
    topics: list[str]
    first: bool  # The target may have been rebuilt since it last answered.
    final: bool  # Clients are being held, so it can reach the very end.
    timeout_s: float


class Drained(Struct):
    lacking: int = 0  # Unacknowledged entries that the target lacks and no link will bring.
    unfinished: dict[str, str] = {}  # By topic, why not.
    behind: set[str] = set()  # The topics that had entries to send, and may soon have more.


async def drain(registry: TopicRegistry, order: DrainOrder) -> Drained:
    drained, slots = Drained(), asyncio.Semaphore(OPENING_AT_ONCE_MAX)
    deadline = asyncio.get_running_loop().time() + order.timeout_s

    async def drain_one(path: str) -> None:
        name, backoff, trouble = TopicName.from_path(path), Backoff(), ""
        try:
            async with asyncio.timeout_at(deadline):
                while True:
                    try:
                        async with slots:
                            served = await registry.get(name)
                        link = served.links.get(order.target)
                        if isinstance(link, OutboundLink) and link.backlog:
                            drained.behind.add(path)
                        lacking = await _drain(served, order)
                        drained.lacking += lacking
                        return
                    except NotFoundError as error:
                        if name not in registry.open:
                            return
                        trouble = str(error)
                    except GemingaError as error:
                        trouble = str(error)
                    await backoff.wait()
        except TimeoutError:
            drained.unfinished[path] = trouble or _why_behind(registry.open.get(name), order.target)

    async with asyncio.TaskGroup() as tasks:
        for count, path in enumerate(order.topics, 1):
            tasks.create_task(drain_one(path))
            if count % TOPICS_PER_TURN == 0:
                await asyncio.sleep(0)
    return drained


async def _drain(served: ServedTopic, order: DrainOrder) -> int:
    topic, link, sharing = served.topic, served.links.get(order.target), served.sharing
    if not (isinstance(link, OutboundLink) and isinstance(sharing, TopicSharing)):
        return 0  # Its own list of clusters leaves the target out.
    if order.final:
        if not served.policies.draining:
            raise UnavailableError("its broker is still serving it")
        await served.inflow.drained()
        await _until_acks_stop(served)
    cursor, end = topic.link_cursors[order.target], topic.chain.end
    while True:
        backoff = Backoff(POLL_S, POLL_S_MAX)
        while cursor.mark < end:
            served.check_open()
            await backoff.wait()
        await sharing.translated()
        if order.target not in sharing.links:
            raise UnavailableError("it is being unloaded")
        sent = cursor.link_position
        acks = sharing.links[order.target]
        if order.first or not acks.at_rest or not _is_level(topic, acks.answer, sent):
            await acks.flush()
        marks = acks.answer.marks if acks.answer else {}
        if marks.get(topic.instance, NO_POSITION) >= sent:
            return await _count_lacking(topic, order.target, marks)
        link.start_over()  # The target has been rebuilt.


def _is_level(topic: Topic, answer: Exchange | None, sent: int) -> bool:
    """Whether the target's last answer already showed all that we hold."""
    ours = topic.state.progress.link_marks | {topic.instance: sent}
    marks = answer.marks if answer else None
    return marks is not None and all(marks.get(it, NO_POSITION) >= at for it, at in ours.items())


async def _until_acks_stop(served: ServedTopic) -> None:
    loop = asyncio.get_running_loop()
    changed_at = started = loop.time()
    earlier = None
    while loop.time() < min(changed_at + ACKS_QUIET_S, started + ACKS_WAIT_S_MAX):
        durable = [each for each in served.subscriptions.values() if each.durable]
        unacked = sum(each.unacked_entries(it) for each in durable for it in each.consumers)
        if not unacked:
            return
        if unacked != earlier:
            earlier, changed_at = unacked, loop.time()
        await asyncio.sleep(POLL_S)


async def _count_lacking(topic: Topic, target: str, marks: Marks) -> int:
    """Of other origins' entries, which a link does not carry."""
    progress, end, lacking = topic.state.progress, topic.chain.end, 0
    if all(marks.get(origin, NO_POSITION) >= at for origin, at in progress.link_marks.items()):
        return 0
    cursors = [cursor for cursor in topic.state.cursors.values() if cursor.share]
    marks = marks | {topic.instance: progress.own_position}
    start = max(offset_within(topic, marks), min((it.mark for it in cursors), default=0))
    async for stretch in stretches(topic, start, min(end, progress.replicas_end)):
        if stretch.reaches(target.encode()):
            held = max(marks.get(stretch.origin, NO_POSITION) + 1 - stretch.position, 0)
            offsets = range(stretch.offset + held, stretch.end)
            lacking += sum(
                not (cursors and all(cursor.is_acked(at) for cursor in cursors)) for at in offsets
            )
    return lacking


def _why_behind(served: ServedTopic | None, target: str) -> str:
    link = served.links.get(target) if served else None
    if not isinstance(link, OutboundLink):
        return "it could not be opened in time"
    return f"{link.backlog} entries behind" + (f": {link.trouble}" if link.trouble else "")
