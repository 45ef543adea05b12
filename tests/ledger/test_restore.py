import asyncio
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geminga.bookie.client import PullRange
from geminga.bookie.drop_orders import DROPS_PREFIX, drop_order
from geminga.bookie.identity import BookieId
from geminga.bookie.registry import KNOWN_PREFIX, LEDGER_COUNTER_KEY
from geminga.errors import ConflictError, InvalidError, UnavailableError
from geminga.ledger import rebuild
from geminga.ledger.backup import Backup, read_backup, take_backup, write_backup
from geminga.ledger.errors import LedgerFencedError, LostEntriesError, RolledBackError
from geminga.ledger.records import (
    LEDGERS_PREFIX,
    Fragment,
    LedgerMetadata,
    LedgerState,
    Quorums,
    ledger_key,
)
from geminga.metadata.identity import IDENTITY_KEY, ClusterIdentity, initialise
from geminga.metadata.store import Transaction
from geminga.metadata.values import encode
from geminga.wire.bookie_messages import Holding
from tests.ledger.cluster import start_cluster, start_writer
from tests.ledger.restoring import EMPTY_STORE, lose_store, restore
from tests.simulation.metadata import Fate
from tests.simulation.world import simulated


def ids(ledgers):
    return [ledger.ledger_id for ledger in ledgers]


@pytest.mark.parametrize("quorums", [(1, 1, 1), (2, 2, 2), (3, 3, 2)])
@simulated
async def test_a_ledger_that_left_all_its_bookies_after_the_backup_is_whole(world, quorums):
    cluster, client, log = await start_writer(world, 2 * quorums[1], quorums)
    await log.write(5)
    backup = await take_backup(cluster.store, 0)
    original = log.ensemble
    for member in original:
        cluster.process(member).crash()
        await log.write(5)
        await world.until(lambda member=member: member not in log.ensemble)
    await log.write(5)
    length_bytes = (await log.close()).length_bytes
    client.process.crash()
    for member in original:
        await cluster.start_bookie(member)
    await lose_store(world)
    findings = await restore(world, backup)
    assert ids(findings.closed) == ids(findings.moved) == [log.id]
    restored = cluster.stored(log.id)
    assert (restored.last_entry, restored.length_bytes) == (log.last_confirmed, length_bytes)
    assert len(restored.holders()) == len(cluster.bookies)
    await (await cluster.client("reader")).verify(log.id, log.last_confirmed)


@simulated
async def test_a_copy_that_was_moved_is_found_and_an_old_drop_order_never_runs(world):
    cluster, client, log = await start_writer(world, 2, (1, 1, 1))
    await log.write(5)
    ledger = await log.close()
    (source,) = ledger.members()
    (target,) = (it.id for it in cluster.bookies.values() if it.id != source)
    backup = await take_backup(cluster.store, 0)
    backup.values.update(drop_order(target, log.id, 0, 4).write)  # From a repair that gave up.
    await client.process.run(
        client.ledgers.pool.client(target).pull([PullRange(log.id, 0, 4, [source])])
    )
    moved = Transaction(write={ledger_key(log.id): encode(ledger.with_swap(0, source, target))})
    await cluster.store.commit(moved | drop_order(source, log.id, 0, 4))
    await asyncio.sleep(5)
    assert await client.held(source, log.id) == []
    await lose_store(world)
    assert ids((await restore(world, backup)).moved) == [log.id]
    assert not [key for key in world.metadata().records if key.startswith(DROPS_PREFIX)]
    await asyncio.sleep(30)
    assert cluster.stored(log.id).members() == [target]
    await (await cluster.client("reader")).verify(log.id, 4)


@pytest.mark.parametrize("store", ["lost", "rolled back", "current"])
@simulated
async def test_later_ledgers_are_listed_and_kept_and_no_id_is_used_again(world, store):
    cluster, client, deleted = await start_writer(world)
    await deleted.write(3)
    await deleted.close()
    backup, snapshot = await take_backup(cluster.store, 0), world.metadata().snapshot()
    await client.delete(deleted.id)
    later = await client.create()
    await later.write(7)
    empty = await client.create()
    await cluster.store.commit(Transaction(write={"topics/later": b""}))
    await asyncio.sleep(3)
    client.process.crash()
    if store != "current":
        world.metadata().roll_back(snapshot if store == "rolled back" else EMPTY_STORE)
        await asyncio.sleep(3)
    findings = await restore(world, backup)
    assert ids(findings.unplaced) == ([later.id, empty.id] if store == "current" else [later.id])
    assert ids(findings.deleted) == [deleted.id]
    assert await cluster.store.get("topics/later") is None
    reader = await cluster.client("reader")
    assert (await reader.create()).id == findings.next_ledger_id > empty.id
    await reader.verify(later.id, 6)
    with pytest.raises(LostEntriesError):
        await reader.read(deleted.id, 2)
    await reader.delete(later.id)
    await asyncio.sleep(5)
    assert [await reader.held(name, later.id) for name in cluster.bookies] == [[], [], []]


@simulated
async def test_a_ledger_on_bookies_that_are_away_is_not_written_off(world):
    cluster, _, log = await start_writer(world, 2, (1, 1, 1))
    await log.write(3)
    ledger = await log.close()
    backup = await take_backup(cluster.store, 0)
    cluster.process(log.ensemble[0]).crash()
    await lose_store(world)
    findings = await restore(world, backup)
    assert findings.incomplete == [(ledger, 0)]
    await cluster.start_bookie(log.ensemble[0])
    await (await cluster.client("reader")).verify(log.id, 2)


@pytest.mark.parametrize("fate", ["deleted", "away"])
@simulated
async def test_an_open_ledger_of_which_nothing_is_found_is_listed(world, fate):
    cluster, client, log = await start_writer(world, 2, (1, 1, 1))
    await log.write(3)
    backup = await take_backup(cluster.store, 0)
    await log.close()
    if fate == "deleted":
        await client.delete(log.id)
        await asyncio.sleep(3)
    else:
        cluster.process(log.ensemble[0]).crash()
    await lose_store(world)
    findings = await restore(world, backup)
    assert ids(findings.deleted) == [log.id] * (fate == "deleted")
    assert findings.incomplete == [(cluster.stored(log.id), 0)] * (fate == "away")


@simulated
async def test_a_writer_that_slept_through_a_restore_gets_nothing_confirmed(world):
    cluster, client, old = await start_writer(world)
    backup = await take_backup(cluster.store, 0)
    new = await client.create()
    await new.write()
    client.process.freeze()
    await lose_store(world)
    await restore(world, backup)
    client.process.thaw()
    for log in (old, new):
        with pytest.raises(LedgerFencedError):
            await log.write()


@pytest.mark.parametrize("commits_allowed", range(1, 4))
@simulated
async def test_a_restore_that_is_cut_short_blocks_changes_until_it_is_repeated(
    world, commits_allowed
):
    cluster, client, log = await start_writer(world)
    backup = await take_backup(cluster.store, 0)
    await log.write(3)
    client.process.crash()
    await lose_store(world)
    operator, commits = world.process("operator"), iter(range(9))
    operator.store.faults.on_commit = lambda _: (
        Fate.REFUSE if next(commits) >= commits_allowed else None
    )
    with pytest.raises(UnavailableError, match="run the restore again"):
        await restore(world, backup, process=operator)
    early = await cluster.client("early")
    with pytest.raises(RolledBackError, match="unfinished"):
        await early.create()
    with pytest.raises(UnavailableError, match="unfinished"):
        await take_backup(cluster.store, 0)
    await restore(world, backup)
    await world.until(lambda: not early.ledgers.rolled_back)
    assert (await early.recover(log.id)).last_entry == 2
    await (await early.create()).write()


@pytest.mark.parametrize("prefix", [LEDGERS_PREFIX, LEDGER_COUNTER_KEY, KNOWN_PREFIX])
@simulated
async def test_a_damaged_record_is_replaced_by_the_backups(world, prefix):
    cluster, client, log = await start_writer(world)
    await log.write(5)
    closed = await log.close()
    backup = await take_backup(cluster.store, 0)
    key = next(key for key in backup.values if key.startswith(prefix))
    await cluster.store.commit(Transaction(write={key: b"1 {"}))
    await restore(world, backup)
    assert (await cluster.store.get(key)).value != b"1 {"
    assert cluster.stored(log.id) == closed
    await client.verify(log.id, 4)
    await (await client.create()).write()


@simulated
async def test_a_ledger_written_off_without_a_newer_bookie_is_found_by_the_next_restore(world):
    cluster, client, log = await start_writer(world, 1, (1, 1, 1))
    await log.write(5)
    await log.close()
    backup, (source,) = await take_backup(cluster.store, 0), log.ensemble
    target = await cluster.start_bookie("b2")
    await asyncio.sleep(1)
    pull = client.ledgers.pool.client(target.id).pull([PullRange(log.id, 0, 4, [source])])
    await client.process.run(pull)
    await cluster.store.commit(drop_order(source, log.id))
    await asyncio.sleep(5)
    cluster.process("b2").crash()
    await lose_store(world)
    assert ids((await restore(world, backup)).deleted) == [log.id]
    await cluster.start_bookie("b2")
    assert ids((await restore(world, backup)).moved) == [log.id]
    await (await cluster.client("reader")).verify(log.id, 4)


@pytest.mark.parametrize("key", [ledger_key(99), "topics/a/b/c", "chains/1/log/1"])
@simulated
async def test_a_record_that_was_backed_up_damaged_holds_up_no_other(world, key):
    cluster, _, log = await start_writer(world)
    await log.write(5)
    await cluster.store.commit(Transaction(write={key: b"1 {"}))
    await restore(world, await take_backup(cluster.store, 0))
    assert cluster.stored(log.id).last_entry == 4


@simulated
async def test_a_preview_changes_nothing(world):
    cluster, client, log = await start_writer(world)
    backup = await take_backup(cluster.store, 0)
    await (await client.create()).write()
    before = world.metadata().snapshot()[1]
    findings = await restore(world, backup, steps=["preview"])
    assert (ids(findings.closed), ids(findings.unplaced)) == ([0], [1])
    assert world.metadata().snapshot()[1] == before
    await log.write()


@simulated
async def test_another_clusters_store_is_refused_unless_it_was_never_used(world):
    cluster = await start_cluster(world, 1)
    backup = await take_backup(cluster.store, 0)
    cluster.process("b1").crash()
    world.metadata().roll_back(EMPTY_STORE)
    await start_cluster(world, 1, prefix="new")
    with pytest.raises(ConflictError, match="restore into an empty store"):
        await restore(world, backup)
    world.processes["new1"].crash()
    world.metadata().roll_back(EMPTY_STORE)
    await initialise(cluster.store, "a", world.random)
    await restore(world, backup, steps=["write_records"])
    await cluster.start_bookie("b1")


@st.composite
def spans(draw):
    edges = sorted(draw(st.sets(st.integers(0, 30), max_size=6)))
    return [(first, end - 1) for first, end in zip(edges[::2], edges[1::2], strict=False)]


@given(st.lists(spans(), min_size=5, max_size=5), st.integers(1, 3), st.integers(1, 30))
def test_every_entry_that_any_bookie_has_is_on_a_member_after_relocation(held, copies, second):
    bookies = [BookieId(f"b{number}", 0) for number in range(5)]
    holdings = {b: Holding(0, it, [], -1, False, 0) for b, it in zip(bookies, held, strict=True)}
    fragments = (Fragment(0, tuple(bookies[:copies])), Fragment(second, tuple(bookies[-copies:])))
    old = LedgerMetadata(0, Quorums(copies, copies, 1), LedgerState.OPEN, fragments).closed_at(
        29, 0
    )
    new = rebuild.relocated(old, holdings)
    assert all(len({*fragment.ensemble}) == copies for fragment in new.fragments)
    assert rebuild.relocated(new, holdings).holders() == new.holders() == bookies
    missing = []
    for entry in range(30):
        holders = {b for b, it in holdings.items() if any(lo <= entry <= hi for lo, hi in it.held)}
        if holders:
            assert holders & {*new.fragments[new.fragment_index(entry)].ensemble}
        else:
            missing.append(entry)
    assert rebuild.first_missing(new, holdings) == min(missing, default=None)


def backup_bytes(values):
    backup = Backup(ClusterIdentity("a", 1), 5, {IDENTITY_KEY: b"1 {}", **values})
    write_backup(backup, file := io.BytesIO())
    return backup, file.getvalue()


@given(st.dictionaries(st.text(), st.binary(), max_size=5))
def test_a_backup_file_keeps_any_key_and_value(values):
    backup, data = backup_bytes(values)
    assert read_backup(io.BytesIO(data), "file") == backup


def test_a_backup_file_that_is_cut_or_changed_is_refused_or_unharmed():
    backup, data = backup_bytes({f"key {number}": b"value" for number in range(5)})
    fewer_lines = gzip.compress(b"".join(gzip.decompress(data).splitlines(keepends=True)[:-1]))
    for bad in (*(data[:cut] for cut in range(len(data))), fewer_lines, b"text\n"):
        with pytest.raises(InvalidError):
            read_backup(io.BytesIO(bad), "file")
    for at in range(10, len(data)):  # Before that is gzip's own heading.
        try:
            changed = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
            assert read_backup(io.BytesIO(changed), "file") == backup
        except InvalidError:
            continue
