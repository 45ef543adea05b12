"""Completion, examples, JSON listings and progress bars."""

import json
import shlex
import subprocess
import sys

import pytest

from geminga.cli.completion import SCRIPTS, candidates
from geminga.cli.examples import EXAMPLES
from geminga.cli.main import COMMANDS, run_command
from geminga.cli.progress import print_with_progress
from geminga.demo.sandbox import geminga
from geminga.demo.witness import publish
from geminga.node.topology import PROGRAM


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("b", ["broker", "bookie"]),
        ("admin --admin-url http://h:1 te", ["tenants"]),
        ("admin tenants cr", ["create"]),
        ("admin tenants create shop --al", ["--allowed-clusters"]),
        ("shell listbookies -read", ["-readwrite", "-readonly"]),
        ("metadata ", ["backup", "restore"]),
        ("metadata restore --dr", ["--dry-run"]),
        ("dev st", ["stop", "start"]),
        ("dev kill ", []),
        ("up --clu", ["--clusters"]),
        ("broker --config ", []),
        ("nonsense --h", ["--help"]),
    ],
)
def test_completion_offers_what_may_come_next(typed, offered):
    assert candidates(typed.split(" ")) == offered


def test_bash_completes_with_the_script():
    script = f"""
        geminga() {{ {shlex.join(PROGRAM)} "$@"; }}
        {SCRIPTS["bash"]}
        COMP_WORDS=(geminga node "" later); COMP_CWORD=2; _geminga; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True) == "ok-to-stop drain\n"


def test_every_command_has_examples_whose_options_exist():
    assert {line.split()[0] for line in EXAMPLES} == set(COMMANDS)
    for words in map(str.split, EXAMPLES):
        for index, word in enumerate(words):
            if word.startswith("-"):
                assert word in candidates(words[: index + 1]), words


def test_help_ends_with_the_examples_of_that_command():
    shown = geminga("node", "drain", "--help").stdout
    assert shown.endswith("\nexamples:\n  geminga node drain 127.0.0.1:3181 --for 30m\n")


@pytest.mark.parametrize(
    ("typed", "usage"),
    [
        ("help node", "node"),
        ("shell help recover", "shell recover"),
        ("admin TENANTS help", "admin tenants"),
    ],
)
def test_help_is_also_a_word_and_names_may_be_in_any_case(typed, usage):
    assert geminga(*typed.split()).stdout.startswith(f"usage: geminga {usage} ")


def test_no_command_loads_a_server_just_to_read_its_arguments():
    program = f"""
import sys
from geminga.cli.completion import candidates
assert all(candidates([name, "-"]) for name in {[*COMMANDS]})
print([name for name in ("aiohttp", "geminga.broker.broker", "pulsar") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_server_loads_no_library_before_it_has_a_use_for_it():
    program = "import sys, geminga.cli.processes, geminga.node.broker_nodes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    seldom_used = {"cramjam", "javaproperties", "jwt", "passlib", "prometheus_client", "rich"}
    assert seldom_used.isdisjoint(loaded)


def test_listings_come_as_json(standalone, topic, capsys):
    def listed(line):
        name, *rest = line.split()
        run_command(name, ["--admin-url", standalone.http_url, *rest, "--json"])
        return json.loads(capsys.readouterr().out)

    publish(standalone.broker_url, topic, ["one"])
    assert "public" in listed("admin tenants list")
    assert topic in listed("admin topics list public/default")
    assert listed(f"admin topics subscriptions {topic}") == []
    standalone.run(f"admin topics grant-permission {topic} --role r --actions consume")
    assert listed(f"admin topics permissions {topic}") == {"r": ["consume"]}
    (bookie,) = listed("shell listbookies -rw")
    assert bookie["id"] in str(listed("admin bookies list-bookies"))
    ledger = next(it for it in listed("shell listledgers") if it["topic"] == topic)
    assert ledger["fragments"] == [{"first_entry": 0, "bookies": [bookie["id"]]}]
    assert listed("shell listbookies -ro") == listed("shell listunderreplicated") == []


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(capsys, monkeypatch):
    line = "Progress: 1 of 4 ledger(s), 1MB of 4MB"
    print_with_progress(line)
    assert capsys.readouterr().out == f"{line}\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_with_progress(line)
    shown = capsys.readouterr().out
    assert "[######------------------] 1 of 4 ledger(s)" in shown
    assert "\n" not in shown
