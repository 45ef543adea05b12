"""Subscriptions after a restore, when the state ledger that the backup names has been replaced."""

import asyncio

import pytest
from msgspec.structs import replace

from geminga.ledger.backup import take_backup
from geminga.ledger.records import LedgerState, ledger_key
from geminga.metadata.values import encode
from geminga.topic.records import ChainLink, LedgerKind, link_key
from tests.broker.cluster import TOPIC, numbered, start_region
from tests.ledger.restoring import lose_store, restore
from tests.simulation.world import simulated


async def consume(region, subscription, ack_count=0):
    """Returns all that the subscription had not acked, and acks the first of that."""
    app = region.application()
    consumer = await app.consumer(subscription)
    received = await app.drain(consumer)
    if ack_count:
        await app.ack(consumer, received[:ack_count])
    await app.process.run(consumer.close())
    return [payload for _, payload in received]


async def come_back_from(region, backup, times=1):
    region.first.process.crash()
    await lose_store(region.world)
    for _ in range(times):
        findings = await restore(region.world, backup)
    await region.start_broker("a-broker1")
    return findings


@pytest.mark.parametrize(("bookies", "restores"), [(1, 1), (3, 2)])
@simulated
async def test_subscriptions_are_as_they_last_were(world, bookies, restores):
    region = await start_region(world, bookies=bookies)
    await region.publish(numbered(10))
    await consume(region, "old", ack_count=2)
    backup = await take_backup(region.storage.store, 0)
    replaced = region.served().topic.state.appender.ledger_id
    await region.restart(region.first)
    await region.publish(numbered(5, first=10))  # To a ledger that the backup does not know.
    await consume(region, "old", ack_count=4)
    await consume(region, "new", ack_count=12)
    await world.until(lambda: region.storage.stored(replaced) is None)
    await asyncio.sleep(5)

    findings = await come_back_from(region, backup, restores)
    assert [ledger.owner for ledger in findings.placed] == [str(TOPIC)]
    assert [ledger.last_entry for ledger in findings.unplaced] == [4]
    assert not findings.rewound
    after = numbered(3, prefix="after")
    await region.publish(after)
    assert await consume(region, "old") == numbered(4, first=6) + after
    assert await consume(region, "new") == after


@simulated
async def test_acks_made_after_another_restore_skip_nothing(world):
    region = await start_region(world)
    await region.publish(numbered(3))
    await consume(region, "s")
    monday = await take_backup(region.storage.store, 0)
    await region.restart(region.first)
    await region.publish(numbered(3, first=3))
    tuesday = await take_backup(region.storage.store, 0)

    await come_back_from(region, monday)
    await region.publish(numbered(3, prefix="at the same offsets"))
    assert len(await consume(region, "s", ack_count=6)) == 6

    assert (await come_back_from(region, tuesday)).rewound == [str(TOPIC)]
    assert await consume(region, "s", ack_count=2) == numbered(6)
    await region.restart(region.first)
    assert await consume(region, "s") == numbered(4, first=2)


@simulated
async def test_a_backup_taken_in_a_rollover_skips_nothing_when_the_old_ledger_is_gone(world):
    region = await start_region(world, ledger_entries_max=5)
    await region.publish(numbered(5))
    await world.until(lambda: region.served().topic.chain.spans[0].closed_ms)
    await region.publish(numbered(3, first=5))
    await consume(region, "s", ack_count=5)
    backup, topic = await take_backup(region.storage.store, 0), region.served().topic
    old = region.storage.stored(topic.chain.spans[0].ledger_id)
    backup.values[link_key(topic.instance, LedgerKind.LOG, old.ledger_id)] = encode(
        ChainLink(old.ledger_id)
    )
    backup.values[ledger_key(old.ledger_id)] = encode(
        replace(old, state=LedgerState.OPEN, last_entry=-1, length_bytes=0)
    )
    await (await region.storage.client("trimmer")).delete(old.ledger_id)
    await asyncio.sleep(5)

    await come_back_from(region, backup)
    assert await consume(region, "s") == numbered(3, first=5)
