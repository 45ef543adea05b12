import json
import re
import subprocess
import sys
from importlib import import_module

import pytest

from geminga.cli.admin import GROUPS
from tests.admin.catalog_api import running_api
from tests.admin.commands import runner
from tests.catalog.examples import record


@pytest.fixture
def admin(monkeypatch, capsys):
    run = runner(monkeypatch, capsys, "admin")
    with running_api() as api:
        monkeypatch.setenv("GEMINGA_ADMIN_URL", api.url)
        run.url = api.url
        yield run


def test_a_refused_cluster_list_names_the_command_that_mends_it(admin):
    admin("tenants create customers --allowed-clusters us-west,us-east --admin-roles test-admin")
    admin("namespaces create customers/orders")
    set_clusters = "namespaces set-clusters customers/orders --clusters us-west,us-east,us-central"
    refusal = admin(set_clusters, status=1)
    assert "403" in refusal
    assert admin("namespaces get-clusters customers/orders") == "us-west\n"
    [cure] = re.findall("`geminga admin (.*?)`", refusal)
    assert cure == "tenants update customers --allowed-clusters us-west,us-east,us-central"
    admin(cure)
    admin(set_clusters)
    assert admin("namespaces get-clusters customers/orders") == "us-central\nus-east\nus-west\n"
    assert json.loads(admin("tenants get customers"))["adminRoles"] == ["test-admin"]


def test_lists_are_taken_as_people_type_them_and_flags_go_anywhere(admin, monkeypatch):
    monkeypatch.setenv("GEMINGA_ADMIN_URL", "not a URL")
    url = f"--admin-url {admin.url}/"
    admin(f"{url} tenants create -c 'us-west, us-east,' one -c us-west -r a")
    admin(f"tenants {url} create all")
    admin(f"tenants update one -r '' {url}")
    assert json.loads(admin(f"{url} tenants get 'one\r'")) == {
        "adminRoles": [],
        "allowedClusters": ["us-west", "us-east"],
    }
    assert len(json.loads(admin(f"{url} tenants get all"))["allowedClusters"]) == 3


def test_a_peer_that_cannot_take_a_change_is_named_and_the_command_succeeds(admin):
    admin("tenants create elsewhere -c us-east")
    assert admin.errors.startswith("Done here; still pending in us-east: a peer may create only")


def test_clusters(admin):
    admin("clusters create mars --url http://h:8080 --broker-url pulsar://h:6650")
    admin("clusters update mars --broker-url pulsar://i:6650")
    assert json.loads(admin("clusters get mars")) == {
        "serviceUrl": "http://h:8080",
        "brokerServiceUrl": "pulsar://i:6650",
    }
    admin("clusters delete mars")
    assert admin("clusters list").split() == ["us-central", "us-east", "us-west"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-t 3h -s 10G", [180, 10_240]),
        ("--time -1 --size -1", [-1, -1]),
        ("-t 0 -s 0", [0, 0]),
        ("-t 90 -s '1500 kb'", [2, 2]),
        ("--time=1W --size=1TiB", [10_080, 1 << 20]),
    ],
)
def test_retention_takes_units(admin, flags, expected):
    admin(f"namespaces set-retention public/default {flags}")
    assert list(json.loads(admin("namespaces get-retention public/default")).values()) == expected


def test_policies(admin):
    admin("namespaces create public/n -b 4 -c us-west")
    admin("namespaces set-persistence public/n -e 3 -w 2 -a 1 -r 0")
    admin("namespaces set-deduplication public/n --enable")
    admin("namespaces set-schema-compatibility-strategy public/n -c backward")
    policies = json.loads(admin("namespaces policies public/n"))
    assert list(policies["persistence"].values()) == [3, 2, 1, 0]
    assert policies["deduplicationEnabled"] is True
    assert admin("namespaces get-schema-compatibility-strategy public/n") == "BACKWARD\n"
    admin("namespaces remove-persistence public/n")
    assert admin("namespaces get-persistence public/n") == "null\n"
    admin("namespaces delete public/n")
    assert admin("namespaces list public") == "public/default\n"


def test_schemas(admin, tmp_path):
    file, topic = tmp_path / "schema.json", "'persistent://public/default/50% off?'"
    file.write_text(json.dumps({"type": "AVRO", "schema": record(a="int")}), "utf-8-sig")
    admin(f"schemas upload {topic} -f {file}")
    assert json.loads(json.loads(admin(f"schemas get {topic} -v 0"))["data"]) == record(a="int")
    file.write_text(json.dumps({"type": "STRING"}))
    assert "AVRO to STRING" in admin(f"schemas compatibility {topic} -f {file}", status=1)
    assert "409" in admin(f"schemas upload {topic} -f {file}", status=1)
    admin(f"schemas delete {topic}")
    assert json.loads(admin(f"schemas get {topic} -a")) == []
    for text, words in [("{", "is not JSON"), (json.dumps(record()), "must hold")]:
        file.write_text(text)
        assert words in admin(f"schemas upload {topic} -f {file}", status=1)
    assert "no such file" in admin(f"schemas upload t -f {tmp_path}/none", status=1)


def test_a_mistake_gets_one_line_that_names_it(admin):
    for line, status, words in [
        ("functions list", 2, "functions are not supported"),
        ("topics offload t", 2, "tiered storage is not supported"),
        ("widgets list", 2, "'widgets' is not a group"),
        ("namespaces set-backlog-quota public/default -p producer_exception", 1, "either --limit"),
        ("namespaces set-publish-rate public/default -m 5", 2, "not a command that Geminga supp"),
        ("namespaces create orders", 2, "write TENANT/NAMESPACE"),
        ("namespaces set-clusters public/default", 2, "-c/--clusters"),
        ("namespaces set-retention public/default -t soon -s 1G", 2, "like 90s"),
        ("namespaces set-retention public/default -t 7d -s 100", 1, "a unit"),
        ("namespaces set-persistence public/default -e 1 -w 2 -a 2", 1, "ensemble >= write"),
        ("namespaces set-persistence public/default -e 1 -w 1 -a 1 -r nan", 2, "not a rate"),
        ("namespaces set-deduplication public/default -e -d", 1, "either"),
        ("tenants create 'a\nb'", 2, "control characters"),
        ("tenants list '--all\nof'", 2, "unrecognized"),
        ("topics stats durable://a/b/c", 2, "Invalid topic name"),
        ("topics skip t -s s -n 0", 2, "1 or more"),
        ("topics reset-cursor t -s s", 1, "either --time"),
        ("topics create-subscription t -s s -m 7", 2, "LEDGER:ENTRY"),
    ]:
        [error] = admin(line, status).splitlines()
        assert words in error


def test_every_command_has_help(admin):
    assert "namespaces" in admin("", status=2)
    for group in GROUPS:
        for command in import_module(f"geminga.cli.admin_{group.lower()}").group.commands:
            assert command in admin(f"{group} --help")
            assert f"usage: geminga admin {group} {command}" in admin(f"{group} {command} -h")


def test_the_command_imports_nothing_slow():
    modules = ", ".join(f"geminga.cli.admin_{group.lower()}" for group in GROUPS)
    program = f"import sys, geminga.cli.main, geminga.cli.admin, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aiohttp", "asyncio", "typer", "msgspec", "google.protobuf"} & {*loaded}
