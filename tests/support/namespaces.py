"""A private network of hosts, each a Linux network namespace.

It is built inside user, network and process namespaces of its own. So it needs no privilege, has
no route to anything real, and vanishes with all its processes when the scenario ends.
"""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

SUBNET = "10.77.0"
PROGRAMS = ("unshare", "nsenter", "ip", "nft", "etcd")
ENCLOSE = "unshare --user --map-root-user --net --pid --fork --mount-proc --kill-child".split()  # noqa: SIM905


def enclosure():
    """What goes before a command to run it in those namespaces."""
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"not installed: {', '.join(missing)}")
    if refusal := subprocess.run([*ENCLOSE, "true"], capture_output=True, text=True).stderr:
        pytest.skip(f"this system does not let users make namespaces: {refusal.strip()}")
    return ENCLOSE


def run_enclosed(module, *arguments, timeout_s):
    """Runs a module that makes a `Network`."""
    command = [*enclosure(), sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=timeout_s)


@dataclass(frozen=True)
class Host:
    ip: str
    pid: int

    @property
    def prefix(self):
        """Runs the command after it on this host, under the same pid."""
        return ["nsenter", "--target", str(self.pid), "--net"]


class Network:
    """The caller is on the switch, and reaches every host through any partition."""

    def __init__(self):
        links = subprocess.check_output(["ip", "-oneline", "link", "show", "up"])
        assert not links, "this must run in a network namespace of its own: use run_enclosed"
        self._hosts = []
        _ip(
            [],
            "link set lo up",
            "link add switch type bridge",
            f"address add {SUBNET}.1/24 dev switch",
            "link set switch up",
        )

    def add_host(self):
        number = len(self._hosts) + 2
        keeper = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE
        )
        keeper.stdout.readline()
        host = Host(f"{SUBNET}.{number}", keeper.pid)
        _ip(
            [],
            f"link add port{number} type veth peer name eth0 netns {host.pid}",
            f"link set port{number} master switch up",
        )
        _ip(host.prefix, "link set lo up", f"address add {host.ip}/24 dev eth0", "link set eth0 up")
        self._hosts.append(host)
        return host

    def cut(self, side, other_side=None):
        """Drops, without a word, every packet between the two sides: by default, all the rest."""
        other_side = other_side or [host for host in self._hosts if host not in side]
        for hosts, unheard in ((side, other_side), (other_side, side)):
            addresses = ", ".join(host.ip for host in unheard)
            rule = f"type filter hook input priority 0; ip saddr {{ {addresses} }} drop;"
            for host in hosts:
                _nft(host, f"table ip cut {{ chain input {{ {rule} }}; }}")

    def heal(self):
        for host in self._hosts:
            _nft(host, "flush ruleset")


def _ip(prefix, *commands):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _nft(host, script):
    subprocess.run([*host.prefix, "nft", script], check=True)
