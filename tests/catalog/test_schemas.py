import asyncio
import json
from contextlib import suppress

import pytest

from geminga.catalog import namespaces
from geminga.catalog.records import SchemaStrategy
from geminga.catalog.schema_history import SchemaType, key_value_data
from geminga.errors import GemingaError, UnavailableError
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError
from tests.catalog.examples import avro, record
from tests.catalog.federation import ORDERS, TOPIC, shop
from tests.simulation.metadata import Fate
from tests.simulation.world import simulated

BASE = avro(amount="int")
WIDER = avro(amount="int", note=("string", ""))
SWAPPED = avro(account=("int", 0), amount="int")
OTHER = avro(amount="string")


def number(value):
    return value.to_bytes(8)


async def register(site, schema, topic=TOPIC):
    return await site.run(site.schemas.register(topic, schema))


async def meaning(site, version):
    return (await site.run(site.schemas.get(TOPIC, version)))[0].definition


async def ready(site, target, *known):
    return await site.run(site.sync.schemas_ready(TOPIC, target, *known))


async def refusal(attempt):
    """The protocol's code, or None if it is accepted."""
    try:
        await attempt
    except RefusalError as error:
        return error.code
    return None


async def unlinked(world, strategy=None):
    a = (await shop(world, "a", "a", "a"))["a"]
    await a.do(namespaces.set_policies, ORDERS, schema_strategy=strategy)
    return a


@simulated
async def test_versions_count_from_zero_and_partitions_share_them(world):
    a = await unlinked(world)
    assert await register(a, pb.Schema(name="", definition=b"", type=0)) == b""
    assert await refusal(meaning(a, None)) == pb.TopicNotFound
    assert await register(a, BASE, TOPIC.partition(0)) == number(0)
    assert await register(a, WIDER, TOPIC.partition(1)) == number(1)
    spaced = avro()
    spaced.definition = json.dumps(json.loads(BASE.definition), indent=1, sort_keys=True).encode()
    assert await register(a, spaced) == number(0)
    await a.run(a.schemas.delete(TOPIC.partition(0)))
    assert await meaning(a, number(0)) == BASE.definition
    assert await meaning(a, None) == WIDER.definition
    assert await refusal(meaning(a, number(2))) == pb.TopicNotFound
    assert await refusal(meaning(a, b"")) == pb.IncompatibleSchema


# After {a}, then {a, b with a default}.
CANDIDATES = {
    "same shape": avro(b=("int", 1), a="int"),
    "needs b": avro(a="int", b="int"),
    "widens a": avro(a="long", b=("int", 0)),
    "drops a": avro(b=("int", 0)),
    "as JSON": avro(SchemaType.JSON, a="int", b=("int", 0)),
}


@pytest.mark.parametrize(
    ("strategy", "accepted"),
    [
        ("ALWAYS_COMPATIBLE", list(CANDIDATES)),
        ("ALWAYS_INCOMPATIBLE", []),
        ("BACKWARD", ["same shape", "needs b", "widens a", "drops a"]),
        ("BACKWARD_TRANSITIVE", ["same shape", "widens a", "drops a"]),
        ("FORWARD", ["same shape", "needs b"]),
        ("FORWARD_TRANSITIVE", ["same shape", "needs b"]),
        ("FULL", ["same shape", "needs b"]),
        ("FULL_TRANSITIVE", ["same shape"]),
    ],
)
@simulated
async def test_strategies(world, strategy, accepted):
    a = await unlinked(world)
    topics = {name: TOPIC._replace(local=name) for name in CANDIDATES}
    for topic in topics.values():
        await register(a, avro(a="int"), topic)
        await register(a, avro(a="int", b=("int", 0)), topic)
    await a.do(namespaces.set_policies, ORDERS, schema_strategy=SchemaStrategy[strategy])
    for name, schema in CANDIDATES.items():
        expected = None if name in accepted else pb.IncompatibleSchema
        assert await refusal(register(a, schema, topics[name])) == expected, name
        assert await register(a, avro(a="int"), topics[name]) == number(0)


@simulated
async def test_a_consumer_need_only_read_and_registers_only_on_an_idle_topic(world):
    a = await unlinked(world)

    def admit(schema, idle):
        return refusal(a.run(a.schemas.admit_consumer(TOPIC, schema, idle)))

    assert await admit(BASE, idle=False) == pb.IncompatibleSchema
    assert await admit(avro(SchemaType.AUTO_CONSUME), idle=False) is None
    assert await admit(BASE, idle=True) is None
    assert await admit(avro(amount="long"), idle=True) is None
    assert await admit(OTHER, idle=True) == pb.IncompatibleSchema
    assert await meaning(a, None) == BASE.definition


def pair(value):
    types = {"key.schema.type": "STRING", "value.schema.type": "AVRO"}
    return pb.Schema(
        name="",
        type=SchemaType.KEY_VALUE,
        definition=key_value_data(b"", value.definition),
        properties=[pb.Property(key=key, value=name) for key, name in types.items()],
    )


@simulated
async def test_a_key_value_schema_is_compared_half_by_half(world):
    a = await unlinked(world)
    assert [await register(a, pair(schema)) for schema in (BASE, WIDER)] == [number(0), number(1)]
    assert await refusal(register(a, pair(OTHER))) == pb.IncompatibleSchema
    served, _ = await a.run(a.schemas.get(TOPIC, number(0)))
    assert served.properties == pair(BASE).properties


@simulated
async def test_other_types_are_stored_and_served(world):
    a = await unlinked(world)
    for version, data in enumerate([b"\xff\x00", b"other"]):
        schema = pb.Schema(name="", type=SchemaType.PROTOBUF_NATIVE, definition=data)
        assert await register(a, schema) == number(version)
        assert await meaning(a, number(version)) == data


@simulated
async def test_a_bad_schema_is_refused_and_changes_nothing(world):
    a = await unlinked(world)
    before = dict(world.metadata().records)
    for kind, data in [
        (4, b"{"),
        (2, b"\xff"),
        (99, b""),
        (15, b"\0\0\0\x09"),
        (3, b"x" * 300_000),
    ]:
        schema = pb.Schema(name="", type=kind, definition=data)
        assert await refusal(register(a, schema)) == pb.IncompatibleSchema
    assert world.metadata().records == before


@simulated
async def test_a_number_is_not_used_again_after_the_topic_is_deleted(world):
    a = await unlinked(world)
    await register(a, BASE)
    await a.run(a.schemas.delete(TOPIC))
    assert not [key for key in world.metadata().records if key.startswith("schemas/")]
    assert await register(a, OTHER) == number(1)
    assert await refusal(meaning(a, number(0))) == pb.TopicNotFound


@simulated
async def test_a_namespace_made_again_has_none_of_its_old_schemas(world):
    a = await unlinked(world)
    await register(a, BASE)
    await a.do(namespaces.delete_namespace, ORDERS)
    await a.do(namespaces.create_namespace, ORDERS)
    assert await refusal(meaning(a, None)) == pb.TopicNotFound


@simulated
async def test_deleting_the_schema_frees_the_next_and_keeps_old_messages_readable(world):
    a = await unlinked(world)
    await register(a, BASE)
    await a.run(a.schemas.retire(TOPIC))
    assert await refusal(meaning(a, None)) == pb.TopicNotFound
    assert await register(a, OTHER) == number(1)
    assert await meaning(a, number(0)) == BASE.definition
    assert await refusal(register(a, BASE)) == pb.IncompatibleSchema


@simulated
async def test_a_known_schema_needs_no_store_and_a_lost_reply_makes_no_second_version(world):
    a = await unlinked(world)
    a.process.store.faults.next_commit(Fate.LOSE_REPLY)
    with pytest.raises(UnavailableError):
        await register(a, BASE)
    assert await register(a, BASE) == number(0)
    world.metadata().faults.outage()
    assert await register(a, BASE) == number(0)
    await a.run(a.schemas.admit_consumer(TOPIC, BASE, False))


@simulated
async def test_schemas_registered_in_opposite_orders_get_the_same_names(world):
    a, b = federation = await shop(world, "ab")
    federation.cut_off = {"b"}
    in_a = [await register(a, schema) for schema in (WIDER, SWAPPED)]
    in_b = [await register(b, schema) for schema in (SWAPPED, WIDER)]
    assert in_a == in_b[::-1]
    assert all(byte < 0x80 for version in in_a for byte in version)
    await federation.settle()
    assert await meaning(a, None) == await meaning(b, None)


@simulated
async def test_a_peer_adopts_versions_numbered_before_the_link(world):
    a, b = await shop(world, "ab", serving="a")
    await register(a, BASE)
    await register(a, WIDER)
    await a.do(namespaces.set_clusters, ORDERS, "ab")
    assert await a.pending() == {}
    assert await register(b, WIDER) == number(1)
    assert await meaning(b, number(0)) == BASE.definition
    assert await meaning(a, await register(b, SWAPPED)) == SWAPPED.definition


@simulated
async def test_numbered_histories_that_clash_are_exchanged_under_their_hashes(world):
    a, b = federation = await shop(world, "ab", serving="a")
    await register(a, WIDER)
    await register(b, SWAPPED)
    await a.do(namespaces.set_clusters, ORDERS, "ab")
    await federation.settle()
    assert await a.pending() == await b.pending() == {}
    for site, other, target, schema in [(a, b, "b", WIDER), (b, a, "a", SWAPPED)]:
        [(old, new)] = (await ready(site, target)).renames.items()
        assert old == number(0)
        assert await meaning(site, old) == await meaning(other, new) == schema.definition
        assert await register(site, schema) == await register(other, schema) == new
    assert await meaning(a, None) == await meaning(b, None)


@simulated
async def test_an_incompatible_version_stalls_the_link_until_the_target_allows_it(world):
    a, b = await shop(world, "ab")
    await register(a, BASE)
    compatible = await register(a, WIDER)
    known = await ready(a, "b")
    await a.run(a.schemas.retire(TOPIC))
    incompatible = await register(a, OTHER)
    with pytest.raises(GemingaError, match=r"incompatible under FULL .* schemas delete"):
        await ready(a, "b", known)
    assert await meaning(b, None) == WIDER.definition
    await b.run(b.schemas.retire(TOPIC))
    await ready(a, "b", known)
    assert await meaning(b, incompatible) == await meaning(b, None) == OTHER.definition
    assert await meaning(b, compatible) == WIDER.definition


@simulated
async def test_a_link_asks_once_for_each_connection_and_each_new_version(world):
    a, _ = federation = await shop(world, "ab")
    version = await register(a, BASE)
    known = await ready(a, "b")
    federation.cut_off = {"b"}
    assert await ready(a, "b", known) == known
    await register(a, WIDER)
    with pytest.raises(UnavailableError):
        await ready(a, "b", known)
    await federation.settle()
    b = federation["b"]
    await b.run(b.schemas.delete(TOPIC))
    await ready(a, "b")
    assert await meaning(b, version) == BASE.definition
    assert await meaning(b, None) == WIDER.definition


@simulated
async def test_deleting_a_schema_does_not_spread_through_a_cluster_that_lacked_it(world):
    a, b, c = federation = await shop(world, allowed="abc", serving="abc")
    federation.cut_off = {"c"}
    await register(a, BASE)
    await ready(a, "b")
    await b.run(b.schemas.retire(TOPIC))
    federation.cut_off = {"a"}
    await ready(b, "c")
    await federation.settle()
    assert await meaning(a, None) == await meaning(c, None) == BASE.definition
    assert await refusal(meaning(b, None)) == pb.TopicNotFound


@simulated
async def test_a_topic_deleted_in_each_cluster_in_turn_takes_any_schema(world):
    a, b = federation = await shop(world, "ab")
    await register(a, BASE)
    for site in (a, b):
        await federation.settle()
        await site.run(site.schemas.delete(TOPIC))
        await site.do(namespaces.set_clusters, ORDERS, "ab")  # Everything is offered again.
    await federation.settle()
    version = await register(b, OTHER)
    await ready(b, "a")
    assert await meaning(a, version) == OTHER.definition


@simulated
async def test_a_version_that_a_peer_may_have_is_waited_for_and_never_denied(world):
    a, b = federation = await shop(world, "ab")
    federation.cut_off = {"b"}
    version = await register(a, BASE)
    with pytest.raises(UnavailableError):
        await meaning(b, version)
    asking = asyncio.create_task(meaning(b, version))
    await asyncio.sleep(3)
    federation.cut_off = set()
    assert await asking == BASE.definition


@simulated
async def test_a_long_history_of_large_schemas_reaches_a_rebuilt_peer(world):
    a, _ = federation = await shop(world, "ab")
    schemas = []
    for index in range(80):
        doc = str(index).ljust(250_000 if index < 6 else 1)
        text = json.dumps({**record(amount="int"), "doc": doc})
        schemas.append(pb.Schema(name="", type=SchemaType.AVRO, definition=text.encode()))
    versions = [await register(a, schema) for schema in schemas]
    b = await federation.rebuild("b")
    await a.pending()
    await world.until(lambda: b.catalog.policies(ORDERS))
    await ready(a, "b")
    assert [await meaning(b, version) for version in versions] == [it.definition for it in schemas]


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.chaos) for seed in range(10, 300))]
)
@simulated
async def test_once_a_target_is_ready_every_version_means_the_same_there(world, seed):
    federation = await shop(world, allowed="abc", serving="abc" if seed % 2 else "a")
    federation.loss_rate = 0.1
    random, stamped, checks = world.random, {name: {} for name in "abc"}, 0
    for _ in range(80):
        site, target = random.sample(list(federation), 2)
        with suppress(GemingaError):
            match random.randrange(10):
                case 0:
                    await site.do(
                        namespaces.set_clusters, ORDERS, random.choice(["abc", "ab", "c"])
                    )
                case 1:
                    await site.run(site.schemas.retire(TOPIC))
                case 2:
                    stamped[site.name] = {}
                    await site.run(site.schemas.delete(TOPIC))
                case 3 | 4 | 5:
                    schema = random.choice([BASE, WIDER, SWAPPED, OTHER])
                    stamped[site.name][await register(site, schema)] = schema.definition
                case _:
                    renames = (await ready(site, target.name)).renames
                    for version, definition in stamped[site.name].items():  # Messages follow.
                        stamped[target.name][renames.get(version, version)] = definition
        for holder in federation:
            for version, definition in stamped[holder.name].items():
                assert await meaning(holder, version) == definition
                checks += 1
    assert checks
