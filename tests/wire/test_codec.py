"""The direct codec against the protobuf runtime."""

import struct

import pytest
from crc32c import crc32c
from hypothesis import given
from hypothesis import strategies as st

from geminga.errors import ProtocolError
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.buffers import Outbox
from geminga.wire.commands import ack_set_of, command_frame, parse_command, unacked_bits
from geminga.wire.decoder import FRAME_PADDING_BYTES, FrameDecoder
from geminga.wire.encoder import ack_frame, flow_frame, receipt_frames, write_message, write_send
from geminga.wire.entry import NO_POSITION, EntryFacts, build_entry, position_of
from geminga.wire.events import Acks, Flow, Message, RawCommand, Receipts, RefusedSend, Sends

LIMIT = 4096

numbers = st.integers(-(2**63), 2**63 - 1)
naturals = st.integers(0, 2**63 - 1)
ids = st.tuples(st.integers(0, 2**31 - 1), st.integers(0, 2**32 - 1000))
texts = st.text(max_size=12)
metadatas = st.builds(
    pb.EntryMetadata,
    producer_name=texts,
    sequence_id=numbers,
    publish_time=naturals,
    properties=st.lists(st.builds(pb.Property, key=texts, value=texts), max_size=2),
    partition_key=st.none() | texts,
    ordering_key=st.none() | st.binary(max_size=8),
    replicate_to=st.lists(texts, max_size=2),
    num_messages_in_batch=st.none() | st.integers(1, 5000),
    deliver_at_time=st.none() | numbers,
    highest_sequence_id=st.none() | numbers,
)
entries = st.builds(
    lambda m, data: build_entry(m.SerializeToString(), data), metadatas, st.binary()
)
ENTRY = build_entry(
    pb.EntryMetadata(producer_name="p", sequence_id=1, publish_time=2).SerializeToString(), b"hello"
)


def frame(body, entry=b""):
    command = command_frame(body)[4:]
    return struct.pack(">I", len(command) + len(entry)) + command + entry


def split_frames(data):
    frames = []
    while data:
        size, command_size = struct.unpack_from(">II", data)
        frames.append(
            (parse_command(data[8 : 8 + command_size]), data[8 + command_size : 4 + size])
        )
        data = data[4 + size :]
    return frames


def decode(data):
    return FrameDecoder(LIMIT).feed(data)


@given(numbers, numbers, numbers, entries)
def test_send_is_read_as_protobuf_wrote_it(producer_id, sequence_id, highest, entry):
    send = pb.Send(producer_id=producer_id, sequence_id=sequence_id, highest_sequence_id=highest)
    [sends] = decode(frame(send, entry))
    assert (sends.producer_id, sends.sequence_ids, sends.highest_sequence_ids, sends.entries) == (
        producer_id,
        [sequence_id],
        [highest],
        [entry],
    )


@given(numbers, numbers, st.booleans(), st.just(NO_POSITION) | naturals, entries)
def test_send_is_written_as_protobuf_reads_it(producer_id, sequence_id, several, previous, entry):
    write_send(out := Outbox(), producer_id, sequence_id, previous, entry, holds_several=several)
    [(send, payload)] = split_frames(b"".join(out.take()))
    found = (send.producer_id, send.sequence_id, send.holds_several, send.previous_position)
    assert (*found, payload) == (producer_id, sequence_id, several, previous, entry)


@given(numbers, st.lists(st.tuples(numbers, numbers), min_size=1, max_size=5), st.none() | ids)
def test_receipts_echo_their_sends(producer_id, pairs, first):
    sends = Sends(producer_id)
    sends.sequence_ids, sends.highest_sequence_ids = map(list, zip(*pairs, strict=True))
    frames = receipt_frames(sends, 0, len(pairs), 0, position_of(*first) if first else NO_POSITION)
    stored = [(first[0], first[1] + index) if first else (-1, -1) for index in range(len(pairs))]
    assert [body for body, _ in split_frames(frames)] == [
        pb.SendReceipt(
            producer_id=producer_id,
            sequence_id=sequence_id,
            highest_sequence_id=highest,
            message_id=pb.MessageId(ledger_id=ledger_id, entry_id=entry_id),
        )
        for (sequence_id, highest), (ledger_id, entry_id) in zip(pairs, stored, strict=True)
    ]
    [receipts] = decode(frames)
    assert isinstance(receipts, Receipts)
    assert receipts.positions == [position_of(*each) for each in stored]


@given(
    numbers,
    ids,
    st.integers(-1, 10_000),
    st.integers(-1, 2**62),
    st.integers(0, 2**31),
    st.lists(numbers, max_size=40),
    entries,
)
def test_message_round_trip(consumer_id, id_, partition, epoch, redeliveries, ack_set, entry):
    out, position = Outbox(), position_of(*id_)
    write_message(out, consumer_id, 0, position, partition, epoch, redeliveries, ack_set, entry)
    [(body, payload)] = split_frames(b"".join(out.take()))
    assert (body.message_id.ledger_id, body.message_id.entry_id) == id_
    assert (body.consumer_id, body.message_id.partition, body.consumer_epoch) == (
        consumer_id,
        partition,
        epoch,
    )
    assert (body.redelivery_count, list(body.ack_set), payload) == (redeliveries, ack_set, entry)
    [message] = decode(frame(body, entry))
    assert isinstance(message, Message)
    assert (message.position, message.ack_set, message.entry) == (position, ack_set, entry)


@given(numbers, st.booleans(), st.lists(st.tuples(ids, st.lists(numbers, max_size=3)), max_size=5))
def test_ack_is_read_as_protobuf_wrote_it(consumer_id, cumulative, acked):
    message_ids = [
        pb.MessageId(ledger_id=at[0], entry_id=at[1], ack_set=bits) for at, bits in acked
    ]
    [acks] = decode(
        frame(pb.Ack(consumer_id=consumer_id, type=+cumulative, message_ids=message_ids))
    )
    assert isinstance(acks, Acks)
    assert (acks.consumer_id, acks.cumulative) == (consumer_id, cumulative)
    assert acks.positions == [position_of(*at) for at, bits in acked if not bits]
    assert acks.partial == [(position_of(*at), bits) for at, bits in acked if bits]


@given(numbers, st.lists(ids, max_size=20), st.booleans(), naturals)
def test_ack_is_written_as_protobuf_reads_it(consumer_id, acked, cumulative, request_id):
    data = ack_frame(consumer_id, [position_of(*at) for at in acked], cumulative, request_id)
    assert split_frames(data)[0][0] == pb.Ack(
        consumer_id=consumer_id,
        type=+cumulative,
        message_ids=[pb.MessageId(ledger_id=ledger, entry_id=entry) for ledger, entry in acked],
        request_id=request_id,
    )


@given(numbers, st.integers(0, 2**32 - 1))
def test_flow_round_trip(consumer_id, permits):
    data = flow_frame(consumer_id, permits)
    assert data == frame(pb.Flow(consumer_id=consumer_id, permits=permits))
    [flow] = decode(data)
    assert isinstance(flow, Flow)
    assert (flow.consumer_id, flow.permits) == (consumer_id, permits)


@given(metadatas)
def test_entry_facts_agree_with_protobuf(metadata):
    entry, facts = build_entry(metadata.SerializeToString(), b"payload"), EntryFacts()
    facts.read(entry, 0, len(entry))

    def given_field(name):
        return getattr(metadata, name) if metadata.HasField(name) else None

    assert facts.producer_name == metadata.producer_name.encode()
    assert facts.last_sequence_id() == max(metadata.sequence_id, metadata.highest_sequence_id)
    assert (facts.publish_time_ms, facts.deliver_at_ms) == (
        metadata.publish_time,
        metadata.deliver_at_time,
    )
    assert facts.is_batch == metadata.HasField("num_messages_in_batch")
    assert facts.message_count == metadata.num_messages_in_batch
    assert (facts.replicate_to or []) == [name.encode() for name in metadata.replicate_to]
    assert facts.ordering_key() == given_field("ordering_key")
    key = given_field("partition_key")
    assert facts.partition_key() == (None if key is None else key.encode())
    assert entry[facts.metadata_end :] == b"payload"


def test_frames_survive_any_split():
    data = frame(pb.Send(producer_id=1, sequence_id=7), ENTRY) + frame(pb.Ping())
    for first in range(len(data)):
        for second in range(first, len(data)):
            decoder = FrameDecoder(LIMIT)
            pieces = (data[:first], data[first:second], data[second:])
            sends, ping = [event for piece in pieces for event in decoder.feed(piece)]
            assert sends.entries == [ENTRY]
            assert isinstance(ping, RawCommand)


def test_a_wrong_checksum_refuses_that_send_only():
    send = pb.Send(producer_id=1, sequence_id=7)
    refused, sends = decode(frame(send, ENTRY[:-1] + b"!") + frame(send, ENTRY))
    assert isinstance(refused, RefusedSend)
    assert refused.bad_checksum
    assert sends.entries == [ENTRY]


def test_a_missing_checksum_is_added():
    [sends] = decode(frame(pb.Send(producer_id=1, sequence_id=7), ENTRY[6:]))
    assert sends.entries == [b"\x0e\x01" + struct.pack(">I", crc32c(ENTRY[6:])) + ENTRY[6:]]


def test_an_oversized_frame_is_refused_from_its_first_four_bytes():
    assert decode(struct.pack(">I", LIMIT + FRAME_PADDING_BYTES)) == []
    with pytest.raises(ProtocolError, match="over the limit"):
        decode(struct.pack(">I", LIMIT + FRAME_PADDING_BYTES + 1))


@given(st.data())
def test_damaged_frames_raise_nothing_but_protocol_errors(data):
    message_id = pb.MessageId(ledger_id=3, entry_id=4, ack_set=[5])
    wire = bytearray(
        frame(pb.Send(producer_id=1, sequence_id=7), ENTRY[6:])
        + frame(pb.Ack(consumer_id=1, type=0, message_ids=[message_id]))
        + frame(pb.Lookup(topic="t", request_id=1))
    )
    for _ in range(data.draw(st.integers(1, 4))):
        wire[data.draw(st.integers(0, len(wire) - 1))] = data.draw(st.integers(0, 255))
    try:
        for event in decode(bytes(wire)):
            if isinstance(event, RawCommand):
                parse_command(event.data)
            for entry in event.entries if isinstance(event, Sends) else ():
                assert entry[2:6] == struct.pack(">I", crc32c(entry[6:]))
    except ProtocolError as error:
        assert str(error)


@given(st.integers(1, 2**300))
def test_ack_sets_round_trip(bits):
    assert unacked_bits(ack_set_of(bits)) == bits
