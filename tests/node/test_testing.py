"""The pytest plugin and the Python API, used as their manual shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from geminga import testing
from geminga.errors import InvalidError

MANUAL = Path(__file__).parents[2] / "docs/testing.md"


def test_the_manuals_examples_pass_in_another_project_and_leave_nothing(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
    (tmp_path / "test_application.py").write_text("\n".join(examples))
    (scratch := tmp_path / "scratch").mkdir()
    outcome = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    assert f"{len(examples)} passed" in outcome.stdout, outcome.stdout
    assert not list(scratch.glob("geminga*"))


def test_a_running_node_is_not_started_twice_and_a_frozen_one_can_be_stopped():
    with testing.standalone() as cluster:
        (node,) = cluster.brokers
        pid = node.pid
        node.start()
        assert node.pid == pid
        node.freeze()
        assert node.stop() == 0


def test_more_nodes_than_there_are_ports_for_are_refused():
    with pytest.raises(InvalidError, match="too many nodes"), testing.clusters("a", bookies=31):
        pass
