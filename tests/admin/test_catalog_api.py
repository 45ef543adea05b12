import socket
from http.client import HTTPConnection

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from geminga.admin.policies import UNSUPPORTED
from geminga.admin.server import HttpServer
from geminga.errors import ConflictError
from geminga.runtime.network import Address
from tests.admin.catalog_api import running_api, upload
from tests.catalog.examples import record

ORDERS = "namespaces/customers/orders"
SCHEMAS = "schemas/customers/orders/t"
URLS = {"serviceUrl": "http://h:8080", "brokerServiceUrl": "pulsar://h:6650,[::1]:6650/"}
EVICT = {"policy": "consumer_backlog_eviction"}
AUTO = {"allowAutoTopicCreation": True}
UNSET = {
    "replication_clusters": ["us-west"],
    "bundles": {"boundaries": ["0x00000000", "0xffffffff"], "numBundles": 1},
    "auth_policies": {"namespace_auth": {}, "destination_auth": {}, "subscription_auth_roles": {}},
}


def retention(minutes, megabytes):
    return {"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes}


def persistence(ensemble, write, ack, rate=0.0):
    return {
        "bookkeeperEnsemble": ensemble,
        "bookkeeperWriteQuorum": write,
        "bookkeeperAckQuorum": ack,
        "managedLedgerMaxMarkDeleteRate": rate,
    }


def allowing(*clusters):
    return {"allowedClusters": clusters}


def populate(api):
    assert api("PUT", "tenants/customers", allowing("us-west", "us-east")) == (204, None)
    assert api("PUT", ORDERS, {"replication_clusters": ["us-west", "us-east"]}) == (204, None)
    return api


@pytest.fixture
def api():
    with running_api() as api:
        yield populate(api)


@pytest.fixture(scope="module")
def unchanging_api():
    with running_api() as api:
        yield populate(api)


REFUSALS = [
    ("GET", "clusters/mars", None, 404, "Cluster does not exist"),
    ("POST", "clusters/mars", URLS, 404, "clusters create mars"),
    ("PUT", "clusters/us-east", URLS, 409, "Cluster already exists"),
    ("PUT", "clusters/a%20b", URLS, 412, "Invalid cluster name"),
    ("PUT", "clusters/global", URLS, 412, "choose another"),
    ("PUT", "clusters/mars", {"serviceUrl": "http://h"}, 412, "--broker-url"),
    ("PUT", "clusters/mars", {"brokerServiceUrl": "pulsar://h:99999"}, 412, "--broker-url"),
    ("PUT", "clusters/mars", {**URLS, "serviceUrl": "http://me:pw@h"}, 412, "--url"),
    ("PUT", "clusters/mars", {**URLS, "authenticationPlugin": "x"}, 405, "not supported"),
    ("PUT", "clusters/mars", {**URLS, "authenticationPlugin": "tls"}, 412, "lack tlsCertFile"),
    ("PUT", "clusters/mars", {**URLS, "brokerClientTlsEnabled": True}, 412, "--broker-url-secure"),
    ("PUT", "clusters/mars", [], 400, "Expected `object`"),
    ("POST", "clusters/us-west/peers", ["us-west"], 412, "itself"),
    ("POST", "clusters/us-west/peers", ["mars"], 412, "does not exist"),
    ("POST", "clusters/us-west/migrate", {}, 405, "geo promote"),
    ("DELETE", "clusters/us-east", None, 412, "Cluster not empty"),
    ("DELETE", "clusters/us-west", None, 412, "this cluster"),
    ("GET", "tenants/none", None, 404, "Tenant does not exist"),
    ("PUT", "tenants/customers", allowing("us-west"), 409, "Tenant already exists"),
    ("PUT", "tenants/new", None, 412, "Clusters can not be empty"),
    ("PUT", "tenants/new", allowing(" "), 412, "Clusters can not be empty"),
    ("PUT", "tenants/new", allowing("mars"), 412, "Clusters do not exist"),
    ("PUT", "tenants/new", {**allowing("us-west"), "adminRoles": ["a\nb"]}, 412, "role name"),
    ("PUT", "tenants/a%2Fb", allowing("us-west"), 412, "Invalid tenant name"),
    ("PUT", "tenants/%FF", allowing("us-west"), 412, "Invalid tenant name"),
    ("POST", "tenants/none", allowing("us-west"), 404, "Tenant does not exist"),
    ("POST", "tenants/customers", allowing("us-west"), 409, "--clusters us-west`"),
    ("DELETE", "tenants/customers", None, 409, "namespaces delete customers/orders"),
    ("DELETE", "tenants/customers?force=true", None, 405, "by force"),
    ("DELETE", "tenants/customers?force=maybe", None, 400, "true or false"),
    ("GET", "namespaces/none", None, 404, "Tenant does not exist"),
    ("GET", "namespaces/customers/none", None, 404, "Namespace does not exist"),
    ("PUT", "namespaces/none/orders", None, 404, "Tenant does not exist"),
    ("PUT", ORDERS, None, 409, "Namespace already exists"),
    ("PUT", f"{ORDERS}2", {"replication_clusters": ["us-central"]}, 403, "tenant [customers]"),
    ("PUT", f"{ORDERS}2", {"message_ttl_in_seconds": -5}, 412, "messageTTL"),
    ("PUT", f"{ORDERS}2", {"max_producers_per_topic": 5}, 405, "max_producers_per_topic"),
    ("PUT", f"{ORDERS}2", {"backlog_quota_map": {"size": {}}}, 400, "destination_storage"),
    ("POST", f"{ORDERS}/messageTTL", -1, 412, "from 0 to"),
    ("POST", f"{ORDERS}/messageTTL", 1 << 31, 412, "from 0 to"),
    ("POST", f"{ORDERS}/messageTTL", "5", 400, "Expected `int`"),
    ("POST", f"{ORDERS}/backlogQuota", {"limitSize": 5, "policy": "x"}, 400, "producer_exception"),
    ("POST", f"{ORDERS}/backlogQuota", {"limitTime": 5, **EVICT}, 400, "needs limitSize"),
    ("POST", f"{ORDERS}/backlogQuota", {"limitSize": 0, "limitTime": 5, **EVICT}, 412, "from 1"),
    ("POST", f"{ORDERS}/autoTopicCreation", {**AUTO, "topicType": "partitioned"}, 412, "from 1"),
    ("POST", f"{ORDERS}/autoTopicCreation", {**AUTO, "defaultNumPartitions": 2}, 412, "topicType"),
    ("POST", f"{ORDERS}/offloadPolicies", {}, 405, "Tiered storage"),
    ("POST", f"{ORDERS}/replicatorDispatchRate", {}, 405, "geo limit"),
    ("PUT", f"{ORDERS}/0x00000000_0xffffffff/split", None, 405, "one by one"),
    ("PUT", f"{ORDERS}2", {"auth_policies": {"namespace_auth": {"r": ["fly"]}}}, 412, "action"),
    ("PUT", f"{ORDERS}2", {"auth_policies": {"destination_auth": {"t": {}}}}, 412, "is not in"),
    ("PUT", f"{ORDERS}2", {"auth_policies": {"subscription_auth_roles": {"s": []}}}, 405, "not"),
    ("PUT", f"{ORDERS}2", {"retention_policies": retention(0, 5)}, 412, "set both to 0"),
    ("DELETE", ORDERS, None, 412, "set-clusters customers/orders --clusters us-west"),
    ("POST", f"{ORDERS}/replication", [], 412, "ClusterIds should not be null or empty"),
    ("POST", f"{ORDERS}/replication", None, 412, "ClusterIds should not be null or empty"),
    ("POST", f"{ORDERS}/replication", ["global"], 412, "global"),
    ("POST", f"{ORDERS}/replication", ["us-west", "mars"], 403, "Invalid cluster id: mars"),
    ("POST", f"{ORDERS}/replication", "us-west", 400, "Expected `array"),
    ("POST", f"{ORDERS}2/replication", ["us-west"], 404, "Namespace does not exist"),
    ("POST", f"{ORDERS}/retention", retention(-2, 1), 412, "out of range"),
    ("POST", f"{ORDERS}/retention", retention(1, 1 << 62), 412, "out of range"),
    ("POST", f"{ORDERS}/retention", {}, 400, "retentionTimeInMinutes"),
    ("POST", f"{ORDERS}/persistence", persistence(1, 2, 2), 400, "ensemble >= write"),
    ("POST", f"{ORDERS}/persistence", persistence(2, 2, 0), 400, "ensemble >= write"),
    ("POST", f"{ORDERS}/persistence", persistence(2, 2, 2, 1.5), 405, "-r 0"),
    ("POST", f"{ORDERS}/deduplication", None, 400, "Expected `bool`"),
    ("PUT", f"{ORDERS}/schemaCompatibilityStrategy", "SOME", 400, "FULL_TRANSITIVE"),
    ("PUT", f"{ORDERS}/schemaAutoUpdateCompatibilityStrategy", "x", 400, "FullTransitive"),
    ("POST", f"{ORDERS}/permissions/role", [], 400, "Give the actions"),
    ("POST", f"{ORDERS}/permissions/a%0Ab", ["produce"], 412, "control characters"),
    ("POST", f"{ORDERS}2/permissions/role", ["produce"], 404, "Namespace does not exist"),
    ("GET", f"{ORDERS}/nonsense", None, 404, "Geminga has no GET"),
    ("GET", f"{SCHEMAS}/schema", None, 404, "Schema not found"),
    ("GET", f"{SCHEMAS}/schema/-1", None, 400, "whole number"),
    ("DELETE", f"{SCHEMAS}/schema", None, 404, "Schema not found"),
    ("POST", f"{SCHEMAS}/schema", upload({"type": "record"}), 422, "not valid Avro"),
    ("POST", f"{SCHEMAS}/schema", upload("int", "XML"), 422, "one of STRING"),
    ("POST", f"{SCHEMAS}/schema", upload([], "KEY_VALUE"), 422, '"key"'),
    ("POST", "schemas/customers/none/t/schema", upload("int"), 404, "Namespace does not"),
]


@pytest.mark.parametrize(("method", "path", "body", "status", "words"), REFUSALS)
def test_a_refusal_has_its_status_and_cure_and_changes_nothing(
    unchanging_api, method, path, body, status, words
):
    before = unchanging_api.stored()
    answer, reason = unchanging_api(method, path, body)
    assert answer == status
    assert words in reason
    assert unchanging_api.stored() == before


def test_no_policy_without_effect_is_accepted(unchanging_api):
    for policy in UNSUPPORTED:
        assert unchanging_api("POST", f"{ORDERS}/{policy}", 1)[0] == 405


def test_clusters(api):
    assert api("PUT", "clusters/mars", {**URLS, "peerClusterNames": None, "new": 1})[0] == 204
    assert api("GET", "clusters") == (200, ["mars", "us-central", "us-east", "us-west"])
    moved = {**URLS, "brokerServiceUrl": "pulsar://i:1"}
    assert api("POST", "clusters/mars", moved)[0] == 204
    assert api("GET", "clusters/mars") == (200, moved)
    assert api("DELETE", "clusters/mars")[0] == 204
    assert api("GET", "clusters/mars")[0] == 404


def test_tenants_and_namespaces_come_and_go(api):
    info = {"adminRoles": ["ops"], "allowedClusters": ["us-west"]}
    for _ in range(2):
        assert api("PUT", "tenants/new", info)[0] == 204
        assert api("PUT", "namespaces/new/one")[0] == 204
        assert api("GET", "tenants/new") == (200, info)
        assert api("GET", "tenants") == (200, ["customers", "new", "public"])
        assert api("GET", "namespaces/new") == (200, ["new/one"])
        assert api("GET", "namespaces/new/one") == (200, UNSET)
        assert api("DELETE", "namespaces/new/one")[0] == 204
        assert api("DELETE", "tenants/new?force=false")[0] == 204
        assert api("GET", "tenants") == (200, ["customers", "public"])


@pytest.mark.parametrize(
    ("method", "path", "key", "value"),
    [
        ("POST", "retention", "retention_policies", retention(-1, 100)),
        ("POST", "persistence", "persistence", persistence(3, 2, 2)),
        ("POST", "deduplication", "deduplicationEnabled", False),
        ("PUT", "schemaCompatibilityStrategy", "schema_compatibility_strategy", "FORWARD"),
        ("POST", "messageTTL", "message_ttl_in_seconds", 60),
        ("PUT", "compactionThreshold", "compaction_threshold", 1 << 40),
        ("POST", "maxUnackedMessagesPerConsumer", "max_unacked_messages_per_consumer", 7),
        ("POST", "maxUnackedMessagesPerSubscription", "max_unacked_messages_per_subscription", 9),
        ("POST", "encryptionRequired", "encryption_required", True),
        (
            "POST",
            "autoTopicCreation",
            "autoTopicCreationOverride",
            {**AUTO, "topicType": "partitioned", "defaultNumPartitions": 3},
        ),
    ],
)
def test_a_policy_is_set_read_and_removed(api, method, path, key, value):
    # pulsar-admin fails on an empty answer for these two.
    unset = {"schemaCompatibilityStrategy": (200, "UNDEFINED"), "encryptionRequired": (200, False)}
    assert api("GET", f"{ORDERS}/{path}") == unset.get(path, (204, None))
    assert api(method, f"{ORDERS}/{path}", value) == (204, None)
    assert api("GET", f"{ORDERS}/{path}") == (200, value)
    assert api("GET", ORDERS)[1][key] == value
    assert api("DELETE", f"{ORDERS}/{path}") == (204, None)
    assert key not in api("GET", ORDERS)[1]
    assert api("PUT", f"{ORDERS}2", {key: value})[0] == 204
    assert api("GET", f"{ORDERS}2/{path}") == (200, value)


def test_the_older_spelling_of_the_strategy_is_the_same_policy(api):
    old, new = (f"{ORDERS}/schema{it}CompatibilityStrategy" for it in ("AutoUpdate", ""))
    assert api("GET", old) == (200, "Full")
    for name, strategy in (
        ("BackwardTransitive", "BACKWARD_TRANSITIVE"),
        ("AutoUpdateDisabled", "ALWAYS_INCOMPATIBLE"),
    ):
        assert api("PUT", old, name)[0] == 204
        assert [api("GET", it)[1] for it in (old, new)] == [name, strategy]


def test_the_defaults_that_admin_libraries_send_ask_for_nothing(api):
    body = {
        "auth_policies": {"namespace_auth": {}, "destination_auth": {}},
        "replication_clusters": [],
        "bundles": {"numBundles": 4},
        "backlog_quota_map": {},
        "retention_policies": None,
        "max_producers_per_topic": 0,
        "offload_threshold": -1,
        "message_ttl_in_seconds": 0,
        "max_unacked_messages_per_consumer": -1,
        "encryption_required": False,
        "subscription_auth_mode": "None",
        "schema_compatibility_strategy": "UNDEFINED",
    }
    assert api("PUT", f"{ORDERS}2", body)[0] == 204
    assert api("GET", f"{ORDERS}2") == (200, UNSET)


def test_schemas(api):
    path = "schemas/public/default/t"
    first, second = upload(record(a="int")), upload(record(a="int", b=("int", 0)), "avro")
    assert api("POST", f"{path}/schema", first) == (202, {"version": {"version": 0}})
    assert api("POST", f"{path}/version", second) == (202, {"version": -1})
    assert api("POST", f"{path}/compatibility", second)[1]["compatibility"] is True
    assert api("POST", f"{path}-partition-3/schema", second)[1] == {"version": {"version": 1}}
    assert api("POST", f"{path}/version", second) == (202, {"version": 1})
    bad = upload(record(a="string"))
    assert api("POST", f"{path}/compatibility", bad)[1]["compatibility"] is False
    assert api("POST", f"{path}/schema", bad)[0] == 409
    versions = api("GET", f"{path}/schemas")[1]["getSchemaResponses"]
    assert [api("GET", f"{path}/{end}")[1] for end in ("schema/0", "schema")] == versions
    assert [(it["type"], it["data"], it["properties"]) for it in versions] == [
        ("AVRO", it["schema"], {"owner": "me"}) for it in (first, second)
    ]
    assert api("DELETE", f"{path}/schema") == (200, {"version": 1})
    assert api("POST", f"{path}/schema", bad) == (202, {"version": {"version": 2}})


def test_a_key_value_schema_comes_back_as_it_was_given(api):
    pair = upload({"key": "", "value": record(a="int")}, "KEY_VALUE")
    assert api("POST", f"{SCHEMAS}/schema", pair)[0] == 202
    assert api("GET", f"{SCHEMAS}/schema")[1]["data"] == pair["schema"]


KEYS = st.sampled_from(
    [
        *("allowedClusters", "adminRoles", "replication_clusters", "retention_policies"),
        *("persistence", "auth_policies", "type", "schema", "properties"),
        *URLS,
        *retention(0, 0),
        *persistence(0, 0, 0),
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(request_line=st.sampled_from(sorted({row[:2] for row in REFUSALS if row[2]})), body=JSON)
def test_no_body_makes_an_internal_error(api, request_line, body):
    assert api(*request_line, body)[0] < 500


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"{", {}, 400),
        (b'["\xff"]', {}, 400),
        (b"[" * 100_000, {}, 400),
        (b"[]", {"Content-Encoding": "gzip"}, 400),
        (b" " * (1 << 20) + b"[]", {}, 413),
    ],
    ids=["cut", "not UTF-8", "deep", "not gzip", "huge"],
)
def test_a_body_that_is_not_json_is_refused(unchanging_api, caplog, body, headers, status):
    connection = HTTPConnection(unchanging_api.url.removeprefix("http://"))
    connection.request("POST", f"/admin/v2/{ORDERS}/replication", body, headers)
    assert connection.getresponse().status == status
    connection.close()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_bytes_that_are_not_http_are_not_logged_as_a_bug(unchanging_api, caplog):
    with socket.create_connection(Address.parse(unchanging_api.url[7:])) as connection:
        connection.sendall(b"\0\0\0\x20pulsar\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_port_in_use_is_named(unchanging_api):
    with pytest.raises(ConflictError, match=r"cannot listen on .* already in use"):
        await HttpServer(Address.parse(unchanging_api.url[7:]), []).start()
