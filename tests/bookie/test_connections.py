"""Slow, frozen and ill-mannered peers."""

import asyncio

import pytest

from geminga.bookie.channel import CALL_TIMEOUT_S
from geminga.bookie.client import QUEUED_BYTES_MAX
from geminga.bookie.errors import BookieBusyError
from geminga.bookie.identity import BookieId
from geminga.errors import UnavailableError
from geminga.security.internal import bookie_proof
from geminga.wire import bookie_messages as messages
from geminga.wire.bookie_codec import encode_frame, reply_decoder
from geminga.wire.buffers import Outbox
from tests.bookie.adding import add_outcomes
from tests.bookie.rig import one_bookie, run_of, runs_of
from tests.simulation.world import simulated


class Peer(asyncio.Protocol):
    def __init__(self):
        self.decoder = reply_decoder()
        self.replies = []
        self.closed = False

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.decoder.feed(data)
        self.replies += [reply for _, reply in self.decoder.frames()]

    def connection_lost(self, error):
        self.closed = True

    def send(self, *requests):
        data = Outbox()
        for call_id, request in enumerate(requests):
            encode_frame(call_id, request, data)
        self.transport.writelines(data.take())


async def peer_of(node):
    network = node.rig.world.process("peer").runtime.network
    return await network.connect(node.bookie.address, Peer)


def hello(node, version=messages.PROTOCOL_VERSION):
    proof = bookie_proof(node.rig.cluster, node.id.incarnation)
    return messages.Hello(version, node.rig.cluster.instance, node.id.incarnation, proof)


@pytest.mark.parametrize("proof_for", [None, "another bookie", "another secret"])
@simulated
async def test_a_caller_that_lacks_the_clusters_secret_is_served_nothing(world, proof_for):
    node = await one_bookie(world)
    greeting, cluster = hello(node), node.rig.cluster
    greeting.proof = {
        None: b"",
        "another bookie": bookie_proof(cluster, node.id.incarnation + 1),
        "another secret": bookie_proof(cluster.public(), node.id.incarnation),
    }[proof_for]
    peer, frames = await peer_of(node), Outbox()
    encode_frame(1, greeting, frames)
    encode_frame(2, messages.ListHoldings(-1), frames)
    peer.transport.writelines(frames.take())
    await world.until(lambda: peer.closed)
    (refusal,) = peer.replies
    assert "secret" in refusal.reason


@simulated
async def test_calls_to_a_frozen_bookie_time_out_and_it_is_noticed_when_it_thaws(world):
    node = await one_bookie(world)
    await node.add(run_of(1, 0))
    changes = []
    node.rig.pool.subscribe(lambda: changes.append(node.client.trouble))
    node.process.freeze()
    began_s = world.now_s
    calls = asyncio.gather(node.refusal(run_of(1, 1)), node.client.tail(1), return_exceptions=True)
    await asyncio.sleep(1)
    assert node.client.silent_s == pytest.approx(1, abs=0.01)
    assert all("no answer" in str(error) for error in await calls)
    assert world.now_s - began_s < CALL_TIMEOUT_S + 1
    await world.until(lambda: any(changes))
    node.process.thaw()
    await world.until(lambda: changes[-1] is None, timeout_s=2)
    assert (node.client.silent_s, node.client.queued_bytes) == (0, 0)


@simulated
async def test_bytes_queued_for_a_frozen_bookie_are_bounded(world):
    node = await one_bookie(world)
    node.process.freeze()
    run = run_of(1, 0, entry_bytes=1 << 20)
    outcomes = asyncio.ensure_future(add_outcomes(node.client, [run] * 40))
    await asyncio.sleep(1)
    assert QUEUED_BYTES_MAX <= node.client.queued_bytes < QUEUED_BYTES_MAX + 2 * len(run.data)
    assert [type(error) for error in await outcomes] == [UnavailableError] * 32 + [
        BookieBusyError
    ] * 8
    assert node.client.has_room


@simulated
async def test_a_dead_or_unknown_bookie_fails_calls_quickly_and_never_inline(world):
    node = await one_bookie(world)
    node.process.kill()
    for client in (node.client, node.rig.pool.client(BookieId("nobody", 1))):
        outcomes = []
        client.add(run_of(1, 0), lambda *outcome, outcomes=outcomes: outcomes.append(outcome))
        assert outcomes == []
        await asyncio.sleep(0.2)
        assert [type(error) for *_, error in outcomes] == [UnavailableError]


@simulated
async def test_a_bookie_whose_lease_has_ended_is_still_reached(world):
    node = await one_bookie(world)
    node.process.store.faults.outage()
    await world.until(lambda: not node.rig.pool.live)
    await node.add(run_of(1, 0))
    world.heal()
    await world.until(lambda: node.rig.pool.highest_ledger_id == 1)


@simulated
async def test_a_closed_pool_fails_its_calls(world):
    node = await one_bookie(world)
    node.disk.stall()
    fence = asyncio.ensure_future(node.client.fence(1))
    await asyncio.sleep(0.1)
    await node.rig.pool.close()
    for call in (fence, node.client.status()):
        with pytest.raises(UnavailableError, match="closed"):
            await call


@simulated
async def test_thousands_of_calls_at_once_are_all_answered(world):
    node = await one_bookie(world)
    tails = await asyncio.gather(*(node.client.fence(ledger_id) for ledger_id in range(1500)))
    assert all(tail.fenced for tail in tails)
    assert node.bookie.counters.commits < 50


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2\xc1\xc1", b"\0\0\0\0", b""])
@simulated
async def test_a_stranger_loses_only_its_own_connection(world, data):
    node = await one_bookie(world)
    peer = await peer_of(node)
    peer.transport.write(data)
    await world.until(lambda: peer.closed, timeout_s=11)
    await node.add(run_of(1, 0))


@pytest.mark.parametrize("opening", ["none", "another version"])
@simulated
async def test_nothing_is_done_without_an_accepted_hello(world, opening):
    node = await one_bookie(world)
    peer = await peer_of(node)
    hellos = [] if opening == "none" else [hello(node, version=99)]
    peer.send(*hellos, messages.AskTail(1, fence=True), messages.Add([run_of(1, 0).data], False))
    await world.until(lambda: peer.closed, timeout_s=1)
    assert ["same release" in reply.reason for reply in peer.replies] == [True] * len(hellos)
    assert await node.client.tail(1) == messages.Tail(-1, -1, fenced=False)


@simulated
async def test_a_client_that_takes_no_replies_is_not_read_for(world):
    node = await one_bookie(world)
    await node.add(*runs_of(1, 1, entry_bytes=100_000))
    peer = await peer_of(node)
    peer.transport.pause_reading()
    peer.send(hello(node), *[messages.Read(1, 0, 0, 1, fence=False)] * 600)
    await asyncio.sleep(5)
    assert node.bookie.counters.read_bytes < 3 << 20
    await node.add(run_of(1, 1))
    peer.transport.resume_reading()
    await world.until(lambda: len(peer.replies) == 601)


@pytest.mark.parametrize("fault", ["stalled", "crawling"])
@simulated
async def test_a_client_that_keeps_coming_back_cannot_fill_the_memory_of_a_slow_bookie(
    world, fault
):
    node = await one_bookie(world, segment_bytes=64 << 20)
    await node.add(run_of(1, 0))
    if fault == "stalled":
        node.disk.stall()
    else:
        node.disk.delay_s = 1000
    run = run_of(1, 1, entry_bytes=100_000)
    for _ in range(20):
        refusal = await node.refusal(run)
    assert len(node.bookie._storage._writes) <= 2
    assert "disk stalled" in str(refusal)
    with pytest.raises(UnavailableError, match="disk stalled"):
        await node.client.fence(2)
    await world.until(lambda: "disk stalled" in node.registration.read_only_reason, timeout_s=2)

    node.disk.heal()
    await world.until(lambda: not node.registration.read_only, timeout_s=1000)
    await node.add(run)
