from contextlib import suppress
from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geminga.errors import ProtocolError
from geminga.wire import bookie_messages as m
from geminga.wire.bookie_codec import FRAME_BYTES_MAX, encode_frame, reply_decoder, request_decoder
from geminga.wire.buffers import VIEW_BYTES_MIN, Outbox

ids = st.integers(0, m.LAST_POSSIBLE_ENTRY)
runs = st.lists(st.binary(max_size=300), max_size=3)
spans = st.lists(st.tuples(ids, ids), max_size=3)
refusals = st.builds(m.Refusal, st.sampled_from(m.RefusalKind), st.text())
wanted = st.builds(m.Wanted, ids, ids, ids, st.lists(st.tuples(st.text(), ids), max_size=3))
holdings = st.builds(m.Holding, ids, spans, spans, ids, st.booleans(), ids)

requests = st.one_of(
    st.builds(m.Hello, ids, ids, ids),
    st.builds(m.Add, runs, st.booleans()),
    st.builds(m.Read, ids, ids, ids, ids, st.booleans()),
    st.builds(m.AskTail, ids, st.booleans(), ids),
    st.builds(m.AskHoldings, st.lists(ids)),
    st.builds(m.Pull, st.lists(wanted, max_size=3), ids),
    st.builds(m.AskStatus),
)
replies = st.one_of(
    refusals,
    st.builds(m.Added, st.dictionaries(ids, refusals, max_size=3)),
    st.builds(m.Found, st.sampled_from(m.Answer), runs, st.none() | ids),
    st.builds(m.Holdings, st.lists(holdings, max_size=3), st.booleans()),
    st.builds(
        m.Pulled, st.lists(st.builds(m.Progress, ids, spans, st.text()), max_size=3), ids, ids
    ),
    st.builds(m.Status),
)


def encoded(frames):
    data = Outbox()
    for frame in frames:
        encode_frame(*frame, data)
    return b"".join(data.take())


def decoded(decoder, data, piece_bytes=1 << 30):
    frames = []
    for at in range(0, len(data), piece_bytes):
        decoder.feed(data[at : at + piece_bytes])
        frames += decoder.frames()
    return frames


@given(st.lists(st.tuples(ids, requests), max_size=4), st.integers(1, 200))
def test_requests_survive_any_split(frames, piece_bytes):
    assert decoded(request_decoder(), encoded(frames), piece_bytes) == frames


@given(st.lists(st.tuples(ids, replies), max_size=4), st.integers(1, 200))
def test_replies_survive_any_split(frames, piece_bytes):
    assert decoded(reply_decoder(), encoded(frames), piece_bytes) == frames


@pytest.mark.parametrize("piece_bytes", [997, VIEW_BYTES_MIN + 1, 1 << 30])
def test_large_runs_survive_any_split(piece_bytes):
    random = Random(piece_bytes)
    sizes = (0, 50, VIEW_BYTES_MIN - 1, VIEW_BYTES_MIN, 100_000)
    lists = [[random.randbytes(size) for size in random.sample(sizes, 3)] for _ in range(10)]
    frames = [(0, m.Status()), *enumerate(m.Found(m.Answer.FOUND, runs) for runs in lists)]
    assert decoded(reply_decoder(), encoded(frames), piece_bytes) == frames


def test_a_large_run_crosses_a_process_without_a_copy():
    run, decoder = bytes(VIEW_BYTES_MIN), request_decoder()
    encode_frame(1, m.Hello(1, 2, 3), out := Outbox())
    encode_frame(2, m.Add([run], False), out)
    for piece in out.take():
        decoder.feed(piece)
    assert list(decoder.frames())[1][1].runs[0] is run


@pytest.mark.parametrize(
    ("message", "sizes"),
    [(m.Add([], False), [1 << 14]), (m.Add([], False), [-1]), (m.AskStatus(), [1])],
)
def test_runs_that_may_not_follow_are_refused_before_they_come(message, sizes):
    body = msgspec.msgpack.encode([1, message, sizes])
    with pytest.raises(ProtocolError):
        decoded(request_decoder(), len(body).to_bytes(4, "big") + body)


@given(requests, st.integers(0, 1000), st.integers(1, 255))
def test_a_changed_byte_raises_nothing_but_a_protocol_error(request, place, change):
    data = bytearray(encoded([(1, request)]))
    data[place % len(data)] ^= change
    with suppress(ProtocolError):
        assert all(isinstance(got, m.Request) for _, got in decoded(request_decoder(), bytes(data)))


def test_a_size_is_refused_before_its_bytes_come():
    with pytest.raises(ProtocolError):
        decoded(request_decoder(), (1 << 20).to_bytes(4, "big"))
    opening = encoded([(1, m.Hello(1, 2, 3))])
    assert len(decoded(request_decoder(), opening + FRAME_BYTES_MAX.to_bytes(4, "big"))) == 1
    with pytest.raises(ProtocolError):
        decoded(request_decoder(), opening + (FRAME_BYTES_MAX + 1).to_bytes(4, "big"))


@pytest.mark.parametrize(
    "request_", [m.AskTail(-1, True), m.AskTail(1 << 63, True), m.Tail(1, 1, True)]
)
def test_impossible_requests_are_refused(request_):
    with pytest.raises(ProtocolError):
        decoded(request_decoder(), encoded([(1, request_)]))


def test_the_hello_of_every_version_starts_alike():
    assert encoded([(1, m.Hello(1, 2, 3))]).hex() == "0000000992019501010203c400"
    later = bytes.fromhex("0000000a92019601020203c40004")
    assert decoded(request_decoder(), later) == [(1, m.Hello(2, 2, 3))]
