"""`geminga metadata` on real processes."""

import re
import stat
from pathlib import Path

import pytest

from geminga.demo.witness import account, numbered, publish, read_all
from tests.repair.command import geminga

TOPIC = "persistent://public/default/orders"


def remove_store(metadata_url):
    path = Path(metadata_url.removeprefix("sqlite://"))
    for part in path.parent.glob(f"{path.name}*"):
        part.unlink()
    return path


def test_a_standalone_comes_back_from_a_backup_after_its_store_is_lost(sandbox, tmp_path):
    cluster, file = sandbox.standalone(), tmp_path / "backup"
    where = ("--data-dir", cluster.brokers[0].data_dir)
    publish(cluster.broker_url, TOPIC, numbered("a", 5))
    assert "topics: 1" in geminga("metadata", "backup", file, *where).stdout
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    publish(cluster.broker_url, TOPIC, numbered("a", 5, first=5))
    cluster.run(f"admin topics create-subscription {TOPIC} -s made-later")
    publish(cluster.broker_url, "made-later", numbered("b", 3))
    assert "in use" in geminga("metadata", "restore", file, "-f", *where, ok=False).stderr
    cluster.kill()
    store_file = remove_store(cluster.metadata_url)

    rehearsal = geminga("metadata", *where, "restore", file, "--dry-run").stdout
    assert re.search(r"ledger \d+: 3 entries", rehearsal)
    refused = geminga("metadata", "restore", file, *where, typed="n\n", ok=False)
    assert "nothing was changed" in refused.stderr
    assert not store_file.exists()

    report = geminga("metadata", "restore", file, *where, typed=" Y\r\n").stdout
    unplaced = re.search(r"ledger (\d+): 3 entries", report)[1]
    cluster.start()
    publish(cluster.broker_url, TOPIC, numbered("a", 5, first=10))
    account(read_all(cluster.broker_url, TOPIC, 15), numbered("a", 15), TOPIC)
    assert "made-later" in cluster.run(f"admin topics subscriptions {TOPIC}").stdout
    assert cluster.run(f"shell readledger -l {unplaced}").stdout.count("Eid=") == 3


def test_a_cluster_comes_back_in_two_steps_when_its_bookies_are_down_too(sandbox, tmp_path):
    cluster, file = sandbox.up("a", bookies=4)["a"], tmp_path / "backup"
    restore = ("metadata", "restore", file, "--metadata", cluster.metadata_url, "--force")
    publish(cluster.broker_url, TOPIC, numbered("a", 5))
    geminga("metadata", "backup", file, settings={"GEMINGA_METADATA": cluster.metadata_url})
    gone, *kept = cluster.bookies
    gone.kill()
    publish(cluster.broker_url, TOPIC, numbered("a", 5, first=5))
    assert f"stop {cluster.brokers[0].id} first" in geminga(*restore, ok=False).stderr
    cluster.kill()
    remove_store(cluster.metadata_url)

    assert "Start every bookie" in geminga(*restore, ok=False).stderr
    for bookie in kept:
        bookie.launch()
    for bookie in kept:
        bookie.wait_until_ready()
    assert "not a missing bookie" in geminga(*restore, "--without", kept[0].id, ok=False).stderr
    assert "may lack entries: 0" in geminga(*restore, "--without", gone.id).stdout
    cluster.brokers[0].start()
    publish(cluster.broker_url, TOPIC, numbered("a", 5, first=10))
    account(read_all(cluster.broker_url, TOPIC, 15), numbered("a", 15), TOPIC)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("restore notes --metadata URL", "is not a file that `geminga metadata backup` wrote"),
        ("backup notes --metadata URL", "exists: give another name"),
        ("backup notes --force --metadata URL", "is not a file that"),
        ("backup new --metadata URL", "there is no metadata store"),
        ("backup new --data-dir missing", "there is no folder"),
    ],
)
def test_a_mistake_is_explained_on_one_line_and_changes_nothing(tmp_path, words, complaint):
    (tmp_path / "notes").write_text("precious")
    meanings = {name: tmp_path / name for name in ("notes", "new", "missing")}
    meanings["URL"] = f"sqlite://{tmp_path}/store.db"
    outcome = geminga("metadata", *(meanings.get(word, word) for word in words.split()), ok=False)
    assert complaint in outcome.stderr
    assert outcome.stderr.count("\n") == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes", "precious")]
