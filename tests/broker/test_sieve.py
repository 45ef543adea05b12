"""Which messages a compaction keeps, against a plain model."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from geminga.broker.sieve import Sieve
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import build_entry
from geminga.wire.run import build_run

NULL = b"null"  # Flagged as no value, although it has bytes.
messages = st.tuples(st.sampled_from(["", "a", "b", "c" * 40]), st.sampled_from([b"", b"v", NULL]))


def entry(payload, **fields):
    metadata = pb.EntryMetadata(producer_name="p", sequence_id=0, publish_time=1, **fields)
    return build_entry(metadata.SerializeToString(), payload)


def entry_of(members):
    if len(members) == 1:
        [(key, value)] = members
        return entry(value, partition_key=key, null_value=value == NULL)
    payload = b""
    for key, value in members:
        head = pb.BatchedMetadata(
            partition_key=key, payload_size=len(value), null_value=value == NULL
        ).SerializeToString()
        payload += len(head).to_bytes(4) + head + value
    return entry(payload, num_messages_in_batch=len(members))


def sift(entries, offsets, earlier=None):
    view = earlier and SimpleNamespace(kept_bits=lambda offset: earlier.partial.get(offset, -1))
    sieve = Sieve(view)
    for offset in offsets:
        sieve.add(offset, build_run(0, 0, -1, 0, [entries[offset]]), 0)
    return sieve


@given(st.lists(st.lists(messages, min_size=1, max_size=3), max_size=8), st.integers(0, 8))
def test_two_compactions_keep_each_keys_latest_and_all_without_a_key(log, horizon):
    entries, offsets = [*map(entry_of, log)], range(len(log))
    first = sift(entries, offsets[:horizon])
    sieve = sift(entries, [*first.kept, *offsets[horizon:]], first)
    every = {(at, place): it for at in offsets for place, it in enumerate(log[at])}
    latest = {key: name for name, (key, _) in every.items()}
    kept = [
        (at, place)
        for at in sieve.kept
        for place in range(len(log[at]))
        if sieve.partial.get(at, -1) >> place & 1
    ]
    assert kept == [
        name
        for name, (key, value) in every.items()
        if not key or (latest[key] == name and value == b"v")
    ]


def test_chunks_stay_or_go_together_though_some_are_doubled_missing_or_share_a_uuid():
    chunks = [
        *[("a", "1", 0), ("a", "1", 1)],
        *[("b", "1", 0), ("b", "1", 1), ("b", "1", 1)],
        *[("a", "2", 0), ("a", "2", 1)],
        ("a", "3", 0),
    ]
    entries = [
        entry(b"v", partition_key=key, uuid=uuid, chunk_id=number, num_chunks_from_msg=2)
        for key, uuid, number in chunks
    ]
    assert list(sift(entries, range(8)).kept) == [2, 3, 4, 5, 6, 7]
