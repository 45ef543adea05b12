"""What a link frames is what its target's decoder takes."""

from random import Random

import pytest

from geminga.errors import ProtocolError
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.buffers import Outbox
from geminga.wire.decoder import FrameDecoder
from geminga.wire.encoder import write_send
from geminga.wire.entry import CHECKED_START, NO_POSITION, build_entry, position_of, with_checksum
from geminga.wire.events import RefusedSend
from geminga.wire.link_framer import LinkFramer
from geminga.wire.run import build_run

LEDGER, ORIGIN, MARK = 7, 99, 5


def entry_of(payload, replicate_to=()):
    metadata = pb.EntryMetadata(
        producer_name="p", sequence_id=0, publish_time=1, replicate_to=replicate_to
    )
    return build_entry(metadata.SerializeToString(), payload)


def framed(entries):
    run = build_run(LEDGER, 0, -1, 0, entries)
    return b"".join(LinkFramer(1, "a", "b", ORIGIN, MARK).frames(run, 0, run.count))


@pytest.mark.parametrize("seed", range(10))
def test_entries_of_any_size_arrive_whole_and_without_a_gap(seed):
    random = Random(seed)
    sizes = random.choices((0, 100, 3000, 8120, 8200, 40_000), (9, 9, 3, 1, 1, 1), k=100)
    payloads = [random.randbytes(size) for size in sizes]
    travelling = sorted(random.sample(range(100), 80))
    entries = [entry_of(it, () if n in travelling else ["c"]) for n, it in enumerate(payloads)]
    [sends] = FrameDecoder(40_000).feed(framed(entries))
    assert (sends.origin_instance, sends.previous_position) == (ORIGIN, MARK)
    assert sends.origin_positions == [position_of(LEDGER, number) for number in travelling]
    for number, entry in zip(travelling, sends.entries, strict=True):
        assert entry.endswith(payloads[number])
        assert entry == with_checksum(entry[CHECKED_START:])


def test_small_entries_fit_the_frames_of_a_target_with_the_least_message_size():
    [sends] = FrameDecoder(1).feed(framed([entry_of(b"x")] * 2000))
    assert len(sends.entries) == 2000


def test_none_of_a_damaged_send_is_taken():
    [refused] = FrameDecoder(1000).feed(framed([entry_of(b"x")] * 3)[:-1] + b"y")
    assert isinstance(refused, RefusedSend)
    assert refused.bad_checksum


@pytest.mark.parametrize(("cut", "reason"), [(None, "only a link"), (-1, "longer"), (3, "longer")])
def test_an_application_cannot_send_several_entries_as_one(cut, reason):
    entry = entry_of(b"unchecked")
    data = with_checksum((len(entry).to_bytes(4) + entry)[:cut])
    write_send(out := Outbox(), 1, 0, NO_POSITION, data, holds_several=True)
    with pytest.raises(ProtocolError, match=reason):
        FrameDecoder(1000).feed(b"".join(out.take()))
