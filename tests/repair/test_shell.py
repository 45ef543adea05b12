"""`geminga shell`, `geminga node` and BookKeeper's HTTP API, against one cluster of real processes.

Each test leaves it as it found it: three bookies that take writes, and AutoRecovery on.
"""

import json
import re
import shlex
import sqlite3
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from geminga.demo.ledgers import parse_ledgers
from geminga.demo.sandbox import Sandbox
from geminga.demo.waiting import wait_until
from geminga.demo.witness import numbered, publish
from tests.repair.command import geminga

NO_LEDGER = 987654


class Operator:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.up = sandbox.up("a", "--lost-bookie-delay", 600)
        self.cluster = self.up["a"]
        self.bookies = self.cluster.bookies
        self.ids = sorted(bookie.id for bookie in self.bookies)

    def run(self, group, line, *, direct=False, **options):
        cluster = self.cluster
        way = ("--metadata", cluster.metadata_url) if direct else ("--admin-url", cluster.http_url)
        return geminga(group, *way, *shlex.split(line), **options)

    def shell(self, line, **options):
        return self.run("shell", line, **options).stdout.splitlines()

    def refusal(self, line, **options):
        return self.run("shell", line, ok=False, **options).stderr

    def http(self, request, body=None, status=200, node=None):
        method, path = request.split()
        address = (node or self.bookies[0]).http_url.removeprefix("http://")
        with closing(HTTPConnection(address, timeout=60)) as connection:
            path = path if path.startswith("/") else f"/api/v1/{path}"
            connection.request(method, path, body and json.dumps(body))
            response = connection.getresponse()
            text = response.read().decode()
        assert status in (None, response.status), text
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def new_ledger(self, options="-n 5"):
        return int(self.shell(f"simpletest {options}")[0].removeprefix("Ledger ID: "))

    def members(self, ledger_id):
        (ledger,) = parse_ledgers("\n".join(self.shell(f"ledgermetadata -l {ledger_id}")))
        return ledger.ensembles[0]

    def listed(self, option):
        return re.findall(r"BookieID:(\S+),", "\n".join(self.shell(f"listbookies {option}")))

    def fourth_bookie(self, count=1, entries=5):
        """Returns it with so many closed 2/2/2 ledgers that it holds."""
        flags = ("--metadata", self.cluster.metadata_url, "--autorecovery", "false")
        bookie, held = self.sandbox.node("bookie", *flags), []
        wait_until(lambda: bookie.id in self.listed("-rw"), "the broker to see it")
        while len(held) < count:
            if bookie.id in self.members(ledger_id := self.new_ledger(f"-n {entries}")):
                held.append(ledger_id)
        return bookie, held

    def kill(self, bookie):
        bookie.kill()
        wait_until(lambda: bookie.id not in self.listed("-rw"), "its lease to end")

    def until_forgotten(self):
        wait_until(lambda: self.listed("-a") == self.ids, "the fourth bookie to be forgotten")
        none = ["Repairs: 0 ready, 0 waiting, 0 stuck"]
        wait_until(lambda: self.shell("listrepairs") == none, "the list of work to empty")

    def expect_whole(self, ledger_id, entries=5):
        for member in self.members(ledger_id):
            assert member in self.ids
            assert len(self.shell(f"readledger -l {ledger_id} -b {member}")) == entries


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Sandbox(tmp_path_factory.mktemp("shell"))) as sandbox:
        yield Operator(sandbox)


@pytest.fixture
def operator(shared):
    wait_until(lambda: shared.shell("whoisauditor") != ["No auditor elected"], "an auditor")
    yield shared
    assert not shared.sandbox.bugs()


@pytest.mark.parametrize("direct", [False, True])
def test_the_commands_that_describe_bookies(operator, direct):
    def shell(line):
        return operator.shell(line, direct=direct)

    rows = [
        f"BookieID:{it}, IP:127.0.0.1, Port:{it.partition(':')[2]}, Hostname:127.0.0.1"
        for it in operator.ids
    ]
    assert shell("listbookies -rw") == ["ReadWrite Bookies :", *rows]
    assert shell("listbookies --all") == ["All Bookies :", *rows]
    assert shell("listbookies -ro") == ["No bookie exists!"]
    assert shell("listbookies -rw -h")[1].endswith("Hostname:localhost")

    heading, *each, free, total = shell("bookieinfo")
    assert heading == "Free disk space info:"
    totals = [int(re.search(r"\tFree: \d+\(.*\tTotal: (\d+)", line)[1]) for line in each]
    assert len(totals) == 3
    assert [it["total_bytes"] for it in json.loads("".join(shell("bookieinfo --json")))] == totals
    assert free.startswith("Total free disk space in the cluster:\t")
    assert total.startswith(f"Total disk capacity in the cluster:\t{sum(totals)}(")

    first = operator.ids[0]
    endpoint = shell(f"endpointinfo -b {first}")
    assert endpoint[:2] == [f"BookiedId: {first}", "Properties"]
    assert f"Address: {first.replace(':', ' : ')}" in endpoint

    (auditor,) = shell("whoisauditor")
    assert auditor.removeprefix("Auditor: ") in operator.ids
    assert json.loads("".join(shell("clusterinfo"))) == operator.http("GET bookie/cluster_info")
    assert operator.http("GET bookie/cluster_info") == {
        "auditorElected": True,
        "auditorId": auditor.removeprefix("Auditor: "),
        "clusterUnderReplicated": False,
        "ledgerReplicationEnabled": True,
        "totalBookiesCount": 3,
        "writableBookiesCount": 3,
        "readonlyBookiesCount": 0,
        "unavailableBookiesCount": 0,
    }

    ledgers = shell("listledgers")
    assert shell(f"bookiesanity -b {first} -e 3 -t 30") == [
        f"Wrote and read 3 entries on {first}",
        "Bookie sanity test succeeded",
    ]
    assert shell("listledgers") == ledgers


@pytest.mark.parametrize("direct", [False, True])
def test_a_ledger_is_written_shown_read_saved_and_deleted(operator, direct, tmp_path):
    def shell(line, **options):
        return operator.shell(line, direct=direct, **options)

    made, written = shell("simpletest -e 3 -w 2 -a 1 -numEntries 12")
    ledger = int(made.removeprefix("Ledger ID: "))
    assert written == f"12 entries written to ledger {ledger}. Last entry Id 11"
    one, two = operator.members(ledger)
    (outsider,) = {*operator.ids} - {one, two}
    shown = shell(f"ledgermetadata --ledgerid {ledger}")
    assert shown == [
        f"ledgerID: {ledger}",
        "LedgerMetadata{formatVersion=3, ensembleSize=3, writeQuorumSize=2, ackQuorumSize=1, "
        "state=CLOSED, length=1200, lastEntryId=11, digestType=CRC32C, password=base64:, "
        f"ensembles={{0=[{one}, {two}]}}, customMetadata={{application=base64:c2ltcGxldGVzdA==}}}}",
    ]
    assert shell("listledgers -m")[-2:] == shown
    assert shown[0] in shell(f"listledgers -bookieid {one}")
    assert shown[0] not in shell(f"listledgers -bookieid {outsider}")

    assert shell(f"readledger -l {ledger} -fe 10") == [
        f"--------- Lid={ledger}, Eid={entry}, EntrySize=100 ---------" for entry in (10, 11)
    ]
    assert "|00000000| 37 2e 2e" in shell(f"readledger -l {ledger} -fe 7 -le 7 -m")[1]
    assert "absent" in operator.refusal(f"readledger -l {ledger} -b {outsider}", direct=direct)

    shell(f"ledgermetadata -l {ledger} -dumptofile {tmp_path}/dump")
    restore = f"ledgermetadata -l {ledger} -restorefromfile {tmp_path}/dump"
    assert "add -update" in operator.refusal(restore, direct=direct)
    assert shell(f"{restore} -update")[0].startswith(f"Restored the metadata of ledger {ledger}")

    assert "nothing was changed" in operator.refusal(f"deleteledger -l {ledger}", typed="n\n")
    assert shown[0] in shell("listledgers")
    shell(f"deleteledger -l {ledger}", typed="what?\ny\r\n")
    assert shown[0] not in shell("listledgers")


def test_a_topics_open_ledger_is_named_and_can_be_closed_by_force(operator):
    publish(operator.cluster.broker_url, "public/default/forced", numbered("a", 3))
    listing = "\n".join(operator.shell("listledgers -m"))
    name = "public/default/persistent/forced"
    assert f"pulsar/managed-ledger=base64:{b64encode(name.encode()).decode()}" in listing
    (ledger,) = [it for it in parse_ledgers(listing) if it.managed_ledger == name]
    assert ledger.state == "OPEN"
    assert len(operator.shell(f"readledger -l {ledger.id} -r")) == 3
    assert "state=CLOSED" in operator.shell(f"ledgermetadata -l {ledger.id}")[1]
    operator.run("admin", "topics delete public/default/forced")


def test_every_value_in_the_store_states_its_format(operator):
    publish(operator.cluster.broker_url, "public/default/formats", numbered("a", 1))
    path = operator.cluster.metadata_url.removeprefix("sqlite://")
    with closing(sqlite3.connect(path)) as database:
        records = dict(database.execute("SELECT key, value FROM records"))
    assert b"repair/auditor" in records
    assert [key for key, value in records.items() if not value.startswith(b"1 ")] == []
    operator.run("admin", "topics delete public/default/formats")


def test_autorecovery_is_steered_from_the_shell_and_over_http(operator):
    shell, http = operator.shell, operator.http
    assert shell("autorecovery") == ["Autorecovery is enabled."]
    assert shell("autorecovery -e") == ["Autorecovery already enabled. Doing nothing"]
    assert shell("autorecovery -disable") == ["Disabling autorecovery"]
    assert shell("autorecovery", direct=True) == ["Autorecovery is disabled."]
    assert http("GET autorecovery/status") == {"enabled": False}
    assert http("PUT autorecovery/status?enabled=false") == {"enabled": False}
    assert shell("autorecovery --enable") == ["Enabling autorecovery"]
    assert http("PUT autorecovery/status/?enabled=true") == {"enabled": True}

    delay = "autorecovery/lost_bookie_recovery_delay"
    assert shell("lostbookierecoverydelay -g") == ["LostBookieRecoveryDelay value in ZK: 600"]
    assert shell("lostbookierecoverydelay -set 77") == [
        "Successfully set LostBookieRecoveryDelay value in ZK: 77"
    ]
    assert http(f"GET {delay}") == "lostBookieRecoveryDelay value: 77"
    assert http(f"PUT {delay}", {"delay_seconds": 600}).startswith("Success set")
    assert shell("lostbookierecoverydelay -get")[0].endswith(": 600")

    assert shell("triggeraudit") == shell("forceauditchecks -ppc -rc") == []
    assert len(shell("forceauditchecks -calc")) == 3
    assert http("PUT autorecovery/trigger_audit") == "Success trigger audit."
    assert [http("GET autorecovery/who_is_auditor")] == shell("whoisauditor")
    assert shell("listunderreplicated") == ["Under replicated ledger count: 0"]
    nothing = http("GET autorecovery/list_under_replicated_ledger", status=404)
    assert nothing == "No under replicated ledgers found"
    assert shell("queryautorecoverystatus")[0] == "CurrentRecoverLedgerInfo:"
    assert json.loads("".join(shell("queryautorecoverystatus --json"))) == []


def test_ledgers_over_http(operator):
    http, ledger = operator.http, operator.new_ledger()
    assert http("GET ledger/list")[str(ledger)] is None
    assert "lastEntryId=4" in http("GET ledger/list?print_metadata=true")[str(ledger)]
    assert http("GET ledger/list?page=1000") == {}
    described = http(f"GET ledger/metadata?ledger_id={ledger}")[str(ledger)]
    assert (described["state"], described["lastEntryId"], described["length"]) == ("CLOSED", 4, 500)
    assert [it["id"] for it in described["allEnsembles"]["0"]] == operator.members(ledger)
    read = http(f"GET ledger/read?ledger_id={ledger}&start_entry_id=1&end_entry_id=2")
    assert read == {entry: entry.ljust(100, ".") for entry in "12"}
    assert http(f"DELETE ledger/delete?ledger_id={ledger}") == f"Deleted ledger: {ledger}"
    http(f"GET ledger/metadata?ledger_id={ledger}", status=404)


def test_a_bookie_over_http(operator):
    http, bookie = operator.http, operator.bookies[0]
    assert http("GET /heartbeat") == "OK\n"
    assert "bookie_SERVER_STATUS" in http("GET /metrics")
    assert http("GET bookie/is_ready") == "OK"
    info = http("GET bookie/info")
    assert 0 < info["freeSpace"] < info["totalSpace"]
    assert [*http("GET bookie/list_bookie_info")] == [*operator.ids, "ClusterInfo: "]
    assert http("GET bookie/list_bookies") == dict.fromkeys(operator.ids)
    assert http("GET bookie/list_bookies?print_hostnames=true")[bookie.id] == "localhost"
    assert http("GET bookie/sanity") == {"passed": True, "readOnly": False}

    assert http("PUT bookie/gc") == f"Triggered GC on BookieServer: {bookie.id}"
    assert http("GET bookie/gc") == {"is_in_force_gc": "false"}
    assert http("GET bookie/gc_details")[0]["majorCompactionCounter"] == 1

    assert http("PUT bookie/state/readonly", {"readOnly": True}) == {"readOnly": True}
    assert http("GET bookie/state") == {
        "running": True,
        "readOnly": True,
        "shuttingDown": False,
        "availableForHighPriorityWrites": True,
    }
    wait_until(lambda: operator.listed("-ro") == [bookie.id], "it to be listed")
    wait_until(lambda: [*http("GET bookie/list_bookies?type=ro")] == [bookie.id], "it to be listed")
    http("PUT bookie/state/readonly", {"readOnly": False})
    assert http("GET bookie/state/readonly") == {"readOnly": False}
    wait_until(lambda: operator.listed("-rw") == operator.ids, "it to take writes")
    wait_until(lambda: len(http("GET bookie/list_bookies")) == 3, "it to take writes")

    broker = operator.cluster.brokers[0]
    assert "no bookie" in http("GET bookie/state", status=404, node=broker)["reason"]
    for path in ("last_log_mark", "list_disk_file", "expand_storage"):
        assert path in http(f"GET bookie/{path}", status=501)["reason"]
    http("GET config/server_config", status=501)


@pytest.mark.parametrize(
    ("request_", "body", "status"),
    [
        ("PUT autorecovery/status", None, 400),
        ("PUT autorecovery/bookie", {"bookie_src": []}, 412),
        ("PUT autorecovery/bookie", {"bookie_src": ["nobody:1"]}, 404),
        ("PUT autorecovery/decommission", {"bookie_src": 5}, 400),
        ("PUT autorecovery/lost_bookie_recovery_delay", {"delay_seconds": -1}, 400),
        ("GET ledger/metadata?ledger_id=x", None, 400),
        (f"GET ledger/read?ledger_id={NO_LEDGER}", None, 404),
        (f"DELETE ledger/delete?ledger_id={NO_LEDGER}", None, 404),
        ("GET bookie/list_bookies?type=all", None, 400),
        ("PUT bookie/state/readonly", {"readOnly": "maybe"}, 400),
    ],
)
def test_a_bad_request_is_refused_with_its_reason(operator, request_, body, status):
    assert operator.http(request_, body, status)["reason"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("listbookies", "exactly one of"),
        ("listbookies -rw -ro", "exactly one of"),
        ("autorecovery -e -d", "not both"),
        ("lostbookierecoverydelay -s soon", "not a whole number"),
        ("forceauditchecks", "at least one"),
        ("decommissionbookie", "give -bookieid"),
        ("recover nobody:1 -f", "has no bookie 'nobody:1'"),
        (f"readledger -l {NO_LEDGER}", "does not exist"),
        (f"acceptloss -l {NO_LEDGER} -f", "does not exist"),
        ("simpletest -e 1 -w 2", "impossible"),
        ("simpletest -e 9 -w 9", "need 9 bookies"),
        ("bookieformat", "not a command that Geminga supports"),
    ],
)
def test_a_mistake_in_the_shell_is_explained(operator, line, complaint):
    assert complaint in operator.refusal(line)


def test_ok_to_stop_and_drain(operator):
    def node(line, **options):
        return operator.run("node", line, **options)

    for line in operator.shell("listledgers"):
        operator.shell(f"deleteledger -f -l {line.split()[1]}")
    operator.new_ledger("-w 3 -n 5")
    bookie, broker = operator.ids[0], operator.cluster.brokers[0].id
    assert "is ok to stop" in node(f"ok-to-stop {bookie}").stdout
    assert "the only broker" in node(f"ok-to-stop {broker}").stdout
    ledger = operator.new_ledger()
    needed = operator.members(ledger)[0]
    refused = node(f"ok-to-stop {needed}", ok=False, direct=True)
    assert re.match(f"ledger {ledger} .* would have 1 of the 2 copies", refused.stdout)
    assert "not safe to stop" in refused.stderr

    assert "for 30m" in node(f"drain {bookie} --for 30m").stdout
    assert all(bookie not in operator.members(operator.new_ledger()) for _ in range(8))
    assert "no longer drained" in node(f"drain {bookie} --for 0").stdout
    wait_until(lambda: bookie in operator.members(operator.new_ledger()), "it to be used again")
    assert "is the only broker" in node(f"drain {broker} --for 1m", ok=False).stderr


def expect_progress(lines):
    pattern = r"Progress: \d+ of \d+ ledger\(s\), \S+B of \S+B, about \d+s left"
    assert any(re.fullmatch(pattern, line) for line in lines), lines


@pytest.mark.parametrize("running", [True, False])
def test_a_bookie_is_decommissioned_with_progress_and_an_estimate(operator, running):
    bookie, held = operator.fourth_bookie(count=4, entries=100)
    if not running:
        bookie.kill()
    operator.shell("autorecovery -disable")  # Or it would help, at full speed.
    command = f"decommissionbookie -bookieid {bookie.id}"
    assert operator.shell(f"{command} --dry-run")[-1].startswith("Dry run: 4 ledger(s)")
    with ThreadPoolExecutor(1) as other_terminal:
        moving = other_terminal.submit(operator.cluster.run, f"shell {command} -rate 10000")
        row = f"\tLedgerId:{held[0]}\tBookieId:an operator's command\tLedgerSize:10000"
        wait_until(lambda: row in operator.shell("queryautorecoverystatus"), "the copy to begin")
    *progress, replicated, deleted = moving.result().stdout.splitlines()
    operator.shell("autorecovery -enable")
    expect_progress(progress)
    assert replicated == (
        f"The ledgers stored in the given decommissioning bookie: {bookie.id} "
        "are properly replicated"
    )
    assert deleted == f"Cookie of the decommissioned bookie: {bookie.id} is deleted successfully"
    if running:
        assert operator.http("GET bookie/gc_details", node=bookie)[0]["storedBytes"] == 0
        assert bookie.stop() == 0
    for ledger in held:
        operator.expect_whole(ledger, entries=100)
    operator.until_forgotten()


def test_a_dead_bookie_is_listed_and_recovered_by_hand(operator):
    shell, http = operator.shell, operator.http
    bookie, (first, second) = operator.fourth_bookie(count=2)
    while bookie.id not in operator.members(alone := operator.new_ledger("-e 1 -w 1 -a 1 -n 5")):
        pass
    operator.kill(bookie)
    listing = "autorecovery/list_under_replicated_ledger"
    wait_until(lambda: http(f"GET {listing}", status=None) == [first, second, alone], "the audit")
    assert http(f"GET {listing}?printmissingreplica=true")[str(first)] == [bookie.id]
    http(f"GET {listing}?excludingmissingreplica={bookie.id}", status=404)
    listed = shell(f"listunderreplicated -pmr -prw -mr {bookie.id}")
    assert re.fullmatch(
        rf"{first}\n\tCtime : \d+\n\tMissingReplica : {bookie.id}", "\n".join(listed[:3])
    )
    assert shell("listunderreplicated -c") == ["Under replicated ledger count: 3"]
    assert shell(f"listunderreplicated -emr {bookie.id}") == ["Under replicated ledger count: 0"]
    wait_until(lambda: "is away, and may yet come back" in shell("listrepairs")[0], "the reason")
    assert http("GET bookie/cluster_info")["unavailableBookiesCount"] == 1

    recover = f"recover {bookie.id}"
    assert f"{bookie.id}*" in shell(f"{recover} -q")[2]
    assert shell(f"{recover} -dr")[-1].startswith("Dry run: 3 ledger(s)")
    asked = operator.run("shell", recover, typed="N\n", ok=False)
    assert "Are you sure to recover them : (Y/N)" in asked.stdout
    assert shell(f"{recover} --ledger {first}", typed="Y\n")[-1] == "Moved 1 of 1 ledger(s)"
    assert bookie.id in operator.members(second)
    assert "1 ledger(s) could not be moved" in operator.refusal(f"{recover} -f -sk", direct=True)
    assert f"acceptloss -l {alone}" in shell(f"{recover} -f -sku")[-2]
    for ledger in (first, second):
        operator.expect_whole(ledger)

    assert shell(f"acceptloss -l {alone} --dry-run")[0].endswith("entries 0-4")
    assert shell(f"acceptloss -l {alone} -f")[-1].startswith(f"Gave up ledger {alone}")
    assert shell(f"readledger -l {alone}") == []
    assert shell(f"{recover} -f -d")[-1].endswith("is deleted successfully")
    operator.until_forgotten()


@pytest.mark.parametrize("operation", ["bookie", "decommission"])
def test_a_bookie_is_emptied_over_http(operator, operation):
    bookie, (ledger,) = operator.fourth_bookie()
    if operation == "bookie":
        bookie.kill()
        body = {"bookie_src": [bookie.id], "delete_cookie": True}
        answer = "Success send recovery request command."
    else:
        body = {"bookie_src": bookie.id}
        answer = f"Success send decommission Bookie command {bookie.id}"
    assert operator.http(f"PUT autorecovery/{operation}", body) == answer
    done, log = f"{bookie.id} is deleted successfully", operator.up.process.log_text
    wait_until(lambda: done in log(), "the work to end")
    bookie.stop()
    operator.expect_whole(ledger)
    operator.until_forgotten()
