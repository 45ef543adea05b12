"""Runs the manual's commands as they are written, on the usual ports of a private network.

The pages on operating, geo-replication and migrating have tests of their own.
"""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from geminga.demo.nodes import environment
from geminga.demo.sandbox import BUG_PATTERN
from geminga.node.topology import PROGRAM
from tests.security.keys import issue, new_authority
from tests.support.namespaces import enclosure

ROOT = Path(__file__).parents[2]

# A server goes to the background, where a reader would open another terminal.
SHELL = f"""
ip link set lo up
printf '127.0.0.1 localhost east\\n127.0.0.2 west\\n' > hosts
mount --bind hosts /etc/hosts
geminga() {{
    case $1 in
    standalone | up)
        : > ready
        {shlex.join(PROGRAM)} "$@" > ready &
        until [ -s ready ]; do kill -0 $!; sleep 0.05; done ;;
    *) {shlex.join(PROGRAM)} "$@" ;;
    esac
}}
set -ex -o pipefail
"""

# Pages that follow one another, and what they take for granted.
READINGS = {
    "README.md": "",
    "docs/admin.md docs/policies.md docs/schemas.md": "geminga up --clusters us-west,us-east",
    "docs/links.md": """
        geminga standalone --cluster east --bind east --data-dir east
        geminga standalone --cluster west --bind west --data-dir west
    """,
    "docs/messaging.md": "geminga standalone",
    "docs/security.md": "",
    "docs/testing.md": "",
}


def commands_of(page):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S))
    assert "geminga " in script
    return re.sub(r"^make .*|\.venv/bin/", "", script, flags=re.M)


@pytest.mark.chaos
@pytest.mark.parametrize("pages", READINGS)
def test_the_commands_succeed(tmp_path, pages):
    issue(new_authority(tmp_path / "ca.pem"), tmp_path, "node")
    script = "\n".join([SHELL, READINGS[pages], *map(commands_of, pages.split())])
    outcome = subprocess.run(
        [*enclosure(), "bash", "-c", script],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert outcome.returncode == 0, outcome.stderr
    assert BUG_PATTERN.findall(outcome.stderr) == []
