"""Places a reader that comes with another cluster's id. Where unsure, it starts earlier."""

import asyncio
from contextlib import suppress

from geminga.broker.ids import Place
from geminga.errors import GemingaError
from geminga.geo.peers import Peers, pack, unpack
from geminga.geo.reports import PLACE_SERVICE, Placed, Unplaced
from geminga.topic.origins import first_beyond, has_trimmed_beyond, marks_at, stretches
from geminga.topic.progress import thin
from geminga.topic.standing import Holdings
from geminga.topic.topic import Topic
from geminga.wire.ids import is_label_of, ledger_and_entry

ASK_TIMEOUT_S = 2.0
HOLDINGS_MAX = 32
COPIES_MAX = 16


async def place_reader(
    peers: Peers, topic: Topic, clusters: list[str], label: int, position: int
) -> Place:
    async def ask(cluster: str) -> Placed | None:
        with suppress(GemingaError, TimeoutError):
            async with asyncio.timeout(ASK_TIMEOUT_S):
                question = pack(Unplaced(label, position))
                answer = await peers.call(cluster, PLACE_SERVICE, question, topic=topic.name)
                return unpack(answer, Placed) if answer else None
        return None

    answers = await asyncio.gather(*map(ask, clusters))
    placed = next(filter(None, answers), None) or _from_memory(topic, label, position)
    offset, identity = await first_beyond(topic, placed.marks)
    passes_trimmed = await has_trimmed_beyond(topic, placed.marks)
    if passes_trimmed and topic.earliest < topic.chain.start:
        return Place(topic.earliest, label, position)  # The compacted view has no identities.
    exact = identity is not None and identity == placed.identity
    return Place(offset, label, position, exact, passes_trimmed)


async def describe_place(topic: Topic, unplaced: Unplaced) -> Placed | None:
    """None unless this copy gave out the id."""
    if not is_label_of(unplaced.label, topic.instance):
        return None
    chain, position = topic.chain, unplaced.position
    offset = chain.offset_from(*ledger_and_entry(position))
    exact = chain.position_at(offset) == position
    if offset == chain.start and not exact:  # What came after it may be trimmed here.
        return Placed({topic.instance: position - 1}, (topic.instance, position))
    there = [it async for it in stretches(topic, offset, offset + exact)]
    identity = (there[0].origin, there[0].position) if there else None
    return Placed(await marks_at(topic, offset), identity)


def current_holdings(topic: Topic) -> Holdings:
    progress, chain = topic.state.progress, topic.chain
    last = max(progress.replicas_end - 1, chain.start)
    return Holdings(max(chain.position_at(last), 0), dict(progress.link_marks))


def remember_holdings(topic: Topic, instance: int, holdings: Holdings) -> None:
    known = topic.state.standing.holdings
    samples = known[instance] = known.pop(instance, [])
    if not samples or samples[-1].position < holdings.position:
        samples.append(holdings)
        thin(samples, HOLDINGS_MAX, lambda sample: sample.position)
    if len(known) > COPIES_MAX:
        del known[next(iter(known))]
    topic.state.standing_changed()


def _from_memory(topic: Topic, label: int, position: int) -> Placed:
    holdings = topic.state.standing.holdings
    for instance in (*topic.state.progress.link_marks, *holdings):
        if is_label_of(label, instance):
            before = [it.link_marks for it in holdings.get(instance, ()) if it.position < position]
            marks = (before[-1] if before else {}) | {instance: position - 1}
            return Placed(marks, (instance, position))
    return Placed({}, None)
