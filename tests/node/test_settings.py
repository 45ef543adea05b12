import re
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geminga.bookie.server import BookieConfig
from geminga.broker.config import BrokerConfig
from geminga.errors import GemingaError, InvalidError, UnsupportedError
from geminga.ledger.records import Quorums
from geminga.metadata.location import StoreAccess
from geminga.node import setting_table as table
from geminga.node.addresses import hosts, service_place
from geminga.node.foreign_keys import PROTECTIONS, plain
from geminga.node.layout import plan_layout
from geminga.node.quorums import default_quorums
from geminga.node.setting import Part
from geminga.node.settings import load_settings
from geminga.repair.config import RepairConfig
from geminga.runtime.network import Address
from geminga.security.config import SecurityConfig

MANUAL = Path(__file__).parents[2] / "docs/settings.md"
COMMANDS = sorted({command for setting in table.SETTINGS for command in setting.commands})


@pytest.fixture
def load(tmp_path):
    def load(command, file=None, environment=None, **flags):
        path = tmp_path / "node.conf"
        if file is not None:
            path.write_bytes(file if isinstance(file, bytes) else file.encode())
        flags = {flag.replace("_", "-"): text for flag, text in flags.items()}
        return load_settings(command, flags, None if file is None else path, environment or {})

    return load


def test_a_flag_beats_the_environment_which_beats_the_file(load):
    file, environment = "brokerServicePort=1", {"GEMINGA_PORT": "2"}
    assert load("broker").value(table.BROKER_PORT) == 6650
    assert load("broker", file).value(table.BROKER_PORT) == 1
    assert load("broker", file, environment).value(table.BROKER_PORT) == 2
    chosen = load("broker", file, environment, port="3")
    assert (chosen.value(table.BROKER_PORT), chosen.notes()) == (3, [])


@pytest.mark.parametrize("name", ["GEMINGA_PORT", "GEMINGA_BOOKIE_PORT", "GEMINGA_bookiePort"])
def test_the_environment_takes_a_flags_name_or_a_key(load, name):
    assert load("bookie", environment={name: " 77 "}).value(table.BOOKIE_PORT) == 77


def test_variables_that_are_not_a_nodes_own_are_passed_over(load):
    environment = {
        "GEMINGA_URL": "pulsar://localhost:6650",
        "GEMINGA_ADMIN_URL": "http://localhost:8080",
        "GEMINGA_PORT": "tcp://10.0.0.11:6650",
    }
    for command in ("init", "broker"):
        settings = load(command, environment=environment)
        assert (settings.given, settings.notes()) == ({}, [])
    url = "http://h:8080"
    assert load("init", environment={"GEMINGA_URL": url}).get(table.HTTP_URL) == url


@pytest.mark.parametrize(
    "file",
    [
        b"bookiePort=77\r\nautoRecoveryDaemonEnabled=false\r\n",
        b"\xef\xbb\xbfbookiePort=77\nautoRecoveryDaemonEnabled=FALSE",
        b"# caf\xe9\n  bookiePort = 77  \n\n! old\nautoRecoveryDaemonEnabled: no\t\n",
        b'bookieport="77"\nautorecovery=off\nadvertisedAddress=\n',
        b"bookiePort=1\nbookiePort=77\nautoRecoveryDaemonEnabled=fal\\\n  se\n",
    ],
)
def test_files_are_read_as_people_save_them(load, file):
    settings = load("bookie", file)
    assert settings.value(table.BOOKIE_PORT) == 77
    assert settings.value(table.AUTORECOVERY) is False
    assert settings.notes() == []


@pytest.mark.parametrize(
    ("file", "complaint"),
    [
        ("bookiePort=high", "bookiePort=high: it must be a whole number from 1 to 65535"),
        ("bookiePort=3181 # usual", "put the comment on another"),
        ("ledgerDirectories=/data\t# fast", "put the comment on another"),
        ("autoRecoveryDaemonEnabled=maybe", "true or false"),
        ("ledgerDirectories=/a,/b", "a bookie serves one disk"),
        (
            "metadataServiceUri=zk+hierarchical://localhost:2181/ledgers",
            "sqlite:///FILE or etcd://",
        ),
        ("bookiePort=1".encode("utf-16"), "not a file of key=value lines in UTF-8"),
        (r"ledgerDirectories=C:\users", "write a backslash as two"),
    ],
)
def test_a_bad_value_is_named_with_its_cure(load, file, complaint):
    with pytest.raises(InvalidError, match=re.escape(complaint)):
        load("bookie", file)


@pytest.mark.parametrize("url", ["etcd://root:hunter2@host:1/a", "zk://root:hunter2@host"])
def test_a_password_in_a_url_is_refused_and_not_repeated(load, url):
    with pytest.raises(InvalidError) as refusal:
        load("broker", metadata=url)
    assert "hunter2" not in str(refusal.value)


def test_unused_keys_are_listed_once_and_weakening_ones_are_named(load):
    notes = load("bookie", "gcWaitTime=1\njournalSyncData=false\nnumAddWorkerThreads=0").notes()
    assert len(notes) == 2
    assert "journalSyncData=false would weaken a promise" in notes[0]
    assert notes[1].endswith("node.conf: gcWaitTime, numAddWorkerThreads")


def test_values_that_pulsars_files_use_for_off_do_not_stop_the_start(load):
    settings = load(
        "broker",
        "maxUnackedMessagesPerConsumer=0\nmaxMessagePublishBufferSizeInMB=-1\n"
        "authenticationProviders=false\nallowAutoTopicCreationType=partitioned\n",
    )
    assert settings.given == {}
    unbounded, _, creation = settings.notes()
    assert "maxUnackedMessagesPerConsumer=0 would weaken a promise" in unbounded
    assert "run `geminga admin namespaces set-auto-topic-creation`" in creation


@pytest.mark.parametrize("key", [key for keys in PROTECTIONS.values() for key in keys])
def test_a_protection_that_is_lacking_stops_the_start(load, key):
    load("up", f"{key}=false")
    load("up", f"{key}=")
    with pytest.raises(UnsupportedError, match=key):
        load("up", f"{key}=true")


@given(st.sampled_from(table.SETTINGS), st.text(max_size=30))
def test_any_text_is_a_value_or_a_clear_refusal(setting, text):
    try:
        settings = load_settings(setting.commands[0], {setting.flag: text}, None, {})
    except GemingaError as error:
        assert str(error)
    else:
        assert setting in settings.given


@pytest.mark.parametrize("command", COMMANDS)
def test_no_name_means_two_settings(command):
    names = [
        name
        for setting in table.settings_of(command)
        for name in {plain(key) for key in (setting.flag, *setting.keys)}
    ]
    assert len(names) == len(set(names))


def test_every_setting_of_a_part_is_a_field_with_the_default_that_the_manual_gives():
    kinds = (StoreAccess, BrokerConfig, BookieConfig, RepairConfig, SecurityConfig)
    configs = dict(zip(Part, kinds, strict=True))
    printed = dict(re.findall(r"^\| `--([\w-]+)`[^|]*\|[^|]*\| (\S+) \|", MANUAL.read_text(), re.M))
    for setting in table.SETTINGS:
        if setting.part:
            defaults = {field.name: field.default for field in fields(configs[setting.part])}
            assert setting.field in defaults
            if setting.flag in printed:
                assert setting.parse(printed[setting.flag]) == defaults[setting.field], setting.flag


def test_the_manual_lists_every_setting_and_protection():
    page = MANUAL.read_text()
    names = [name for each in table.SETTINGS for name in (f"--{each.flag}", *each.keys)]
    names += [key for keys in PROTECTIONS.values() for key in keys]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("bind", ["0.0.0.0", "::", "192.0.2.7"])
def test_an_address_beyond_loopback_needs_insecure(load, bind):
    with pytest.raises(InvalidError, match="--insecure"):
        hosts(load("broker", bind=bind))
    assert hosts(load("broker", bind=bind, insecure="true", advertise="b1")) == (bind, "b1")


def test_ports_may_be_written_in_addresses(load):
    place = service_place(load("bookie", bind="127.0.0.2:5", advertise="b:6"), table.BOOKIE_PORT)
    assert place[:2] == (Address("127.0.0.2", 5), Address("b", 6))
    with pytest.raises(InvalidError, match="different ports"):
        service_place(load("bookie", bind="127.0.0.1:5", port="6"), table.BOOKIE_PORT)


def test_advertising_another_host_while_on_loopback_is_remarked_on(load):
    assert "--bind" in load("bookie", "advertisedAddress=192.0.2.7").notes()[0]
    assert load("bookie", "advertisedAddress=localhost").notes() == []


@pytest.mark.parametrize(
    ("flags", "bookies", "quorums"),
    [
        ({}, None, (3, 3, 2)),
        ({}, 4, (3, 3, 2)),
        ({}, 2, (2, 2, 2)),
        ({}, 1, (1, 1, 1)),
        ({"ensemble": "2"}, None, (2, 2, 2)),
        ({"ensemble": "5"}, None, (5, 3, 2)),
        ({"write_quorum": "1"}, 3, (1, 1, 1)),
        ({"ack_quorum": "4"}, None, (4, 4, 4)),
    ],
)
def test_quorums_that_are_not_given_fit_the_rest(load, flags, bookies, quorums):
    assert default_quorums(load("up", **flags), bookies) == Quorums(*quorums)


def test_impossible_quorums_are_refused(load):
    with pytest.raises(InvalidError, match="need --bookies 3"):
        default_quorums(load("up", write_quorum="3"), 2)
    with pytest.raises(InvalidError, match="impossible"):
        default_quorums(load("up", write_quorum="2", ack_quorum="3"))


def test_up_gives_the_first_cluster_the_usual_ports_and_each_its_own_store(load, tmp_path):
    layout, names = plan_layout(tmp_path, load("up", clusters="a, b", metadata="etcd://h:1/g"))
    assert names == ("a", "b")
    assert [layout.clusters[name].brokers for name in names] == [[(6650, 8080)], [(6651, 8081)]]
    assert [ports.service for ports in layout.clusters["a"].bookies] == [3181, 3182, 3183]
    assert [layout.store_url(name, tmp_path) for name in names] == [
        "etcd://h:1/g-a",
        "etcd://h:1/g-b",
    ]


def test_a_layout_from_a_newer_release_is_refused_by_name(load, tmp_path):
    (tmp_path / "layout.json").write_text('{"format": 2, "clusters": []}')
    with pytest.raises(InvalidError, match=r"layout\.json is in format 2"):
        plan_layout(tmp_path, load("up", clusters="a"))
