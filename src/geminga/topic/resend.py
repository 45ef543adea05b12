"""Finds what a producer that has reconnected is about to send again.

A client resends, byte for byte, all that it has no receipt for. Some of that may be stored already.
Sequence ids cannot tell, since applications may set them; the bytes can.
An application that retries under the same sequence id changes only the publish time.
"""

from collections import deque
from hashlib import blake2b

from geminga.topic.progress import Watermark
from geminga.topic.reader import LogReader
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.entry import EntryFacts, position_of

# Threads that share a producer stamp their messages before they queue them.
PUBLISH_TIME_SLACK_MS = 1000
SEARCH_BYTES_MAX = 256 << 20
WINDOW_ENTRIES_MAX = 4096


def fingerprint(entry: bytes, retried: bool = False) -> bytes:
    """The same for a replica, since a client may resend to another cluster than it sent to."""
    facts = EntryFacts()
    facts.read(entry, 0, len(entry))
    content = facts.as_published(entry, 0, len(entry))
    if retried:
        stamp = pb.EntryMetadata(publish_time=facts.publish_time_ms).SerializePartialToString()
        content = content.replace(stamp, b"", 1)
    return blake2b(content, digest_size=16).digest()


async def stored_from(
    reader: LogReader, watermark: Watermark, first_sent: bytes, retried: bool = False
) -> deque[tuple[bytes, int]]:
    """If this entry is stored: its fingerprint and position, and those of its producer's later."""
    sent, facts = EntryFacts(), EntryFacts()
    sent.read(first_sent, 0, len(first_sent))
    found: deque[tuple[bytes, int]] = deque()
    # Going back, these fall among this cluster's entries and among replicas, but not across them.
    if retried:
        oldest = sent.sequence_id
        reached = {False: watermark.completed_sequence_id, True: watermark.replica_sequence_id}
    else:
        oldest = sent.publish_time_ms - PUBLISH_TIME_SLACK_MS
        reached = {False: watermark.own_time_ms, True: watermark.replica_time_ms}
    if max(reached.values()) < oldest:
        return found
    wanted = fingerprint(first_sent, retried)
    end, window, searched_bytes = watermark.offset + 1, 1, 0
    while end > reader.start and searched_bytes < SEARCH_BYTES_MAX:
        start = max(reader.start, end - window)
        own = []
        async for run, first_offset in reader.pieces(start, end):
            for index in range(max(start - first_offset, 0), min(end - first_offset, run.count)):
                facts.read_stored(run, index)
                searched_bytes += run.start_of(index + 1) - run.start_of(index)
                if facts.producer_name == sent.producer_name:
                    position = position_of(run.ledger_id, run.first_entry + index)
                    mark = fingerprint(run.entry(index), retried)
                    when = facts.sequence_id if retried else facts.publish_time_ms
                    own.append((mark, position, facts.is_replica, when))
        for mark, position, is_replica, when in reversed(own):
            found.appendleft((mark, position))
            if mark == wanted:
                return found
            reached[is_replica] = when
            if max(reached.values()) < oldest:
                return deque()
        end, window = start, min(2 * window, WINDOW_ENTRIES_MAX)
    return deque()
