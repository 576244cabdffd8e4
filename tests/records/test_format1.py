"""What version 0.1.0 stored opens whole: a project, its lock and output, a channel, tokens and a bundle's receipts."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.audit import RULES_VERSION
from pipeline.base.errors import RefusedError
from pipeline.channels.contents import Contents
from pipeline.channels.manifest import File
from pipeline.model.record import Audited, Receipt
from pipeline.records.output import Output
from pipeline.records.state import State
from pipeline.release.requests import NewChecks, Promotion
from pipeline.release.stored import StoredChannel
from pipeline.server.tokens import Tokens
from pipeline.storage.folder import Folder
from support.channel_kit import PLATFORM, WAIVER, assert_sound, connect, make, publish
from support.small_packages import fake_cuda_driver

STORED = Path(__file__).with_name("format1")
ON_CHANNEL = {
    "bundled": (["staging"], "passed", "pending", 0, None),
    "plain": (["main"], "passed", "none", 0, None),
    "tested": (["staging"], "passed", "pending", 1, None),
    "waived": (["main"], "passed", "waived", 0, "no card until March"),
    "withdrawn": ([], "passed", "none", 0, None),
}


@pytest.fixture
def old(project, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    return project


def on_channel(root):
    contents = Contents(Folder(root))
    states = (State(contents.record(PLATFORM, file.stem)) for file in sorted(STORED.glob("channel/evidence/*/*")))
    return {
        s.record.artifact.name: (s.labels, s.host, s.release_status, len(s.history), s.waiver and s.waiver.reason)
        for s in states
    }


def test_the_channel_and_its_tokens_open_whole(old, tmp_path):
    assert on_channel(tmp_path / "channel") == ON_CHANNEL
    assert Tokens(tmp_path / "channel").find("pl-" + "0" * 40).name == "team"
    assert old.run("which", tmp_path / "channel", "plain").stdout.endswith(" plain\n")


def test_the_lock_holds_and_no_old_package_is_reused(old, tmp_path):
    assert "pipeline changed" in old.run("publish", tmp_path / "other", code=3).stderr
    assert "out of date" in Path(old.run("report").stdout.split()[0]).read_text()
    (tested,) = (record for record in Output(old.output).records() if record.artifact.name == "tested")
    assert set(old.statuses("--locked").values()) == {"built"}
    assert (old.root / "pipeline.lock").read_bytes() == (STORED / "project/pipeline.lock").read_bytes()
    kept = next(tmp_path.glob(f"cache/builds/**/{tested.artifact.sha256}/record.json"))
    assert tested.of(Receipt)[0].id in kept.read_text()


def test_old_receipts_are_kept_and_the_gate_waits_for_a_control_run(old, tmp_path):
    channel = tmp_path / "channel"
    for place in (["--channel", channel], ["--channel", channel], ["--from", old.output]):
        assert "its receipt has no control run" in old.run("test", *place, "--receipts", "../receipts.json").stdout
    assert on_channel(channel)["bundled"] == ON_CHANNEL["tested"]
    assert old.run("promote", channel, code=3).stderr.count("its receipt has no control run") == 2

    old.env |= {"LD_LIBRARY_PATH": str(fake_cuda_driver(tmp_path / "driver"))}
    old.env |= {"CUDA_FAKE_CARDS": "86", "CUDA_FAKE_VERSION": "12020"}
    old.run("test", "--channel", channel, "--require-gpu")
    old.run("promote", channel)
    assert on_channel(channel)["tested"][:3] == on_channel(channel)["bundled"][:3] == (["main"], "passed", "passed")
    record = json.loads(next(channel.glob("evidence/*/tested-*")).read_text())
    assert [statement["kind"] for statement in record["statements"]].count("gpu-tested") == 2


def test_promote_audits_what_only_the_old_rules_have_seen(old, tmp_path):
    channel = tmp_path / "channel"
    assert "only older rules" in old.run("promote", channel, "--dry-run", "--waive-gpu", "no card", code=3).stderr
    old.run("promote", channel, "--waive-gpu", "no card")
    assert on_channel(channel)["bundled"] == (["main"], "passed", "waived", 0, "no card")


def test_a_lost_index_of_format_1_is_made_again_from_its_folder(old, tmp_path):
    (tmp_path / "channel" / PLATFORM / "repodata.json").unlink()
    old.run("promote", tmp_path / "channel", "--waive-gpu", "no card")
    assert on_channel(tmp_path / "channel")["plain"] == ON_CHANNEL["plain"]


class Killed(BaseException):
    pass


class Dying(Folder):
    """Dies after some writes, as a process may."""

    def __init__(self, root, writes):
        super().__init__(root)
        self.writes = writes

    def write(self, name, data):
        if (writes := self.writes) == 0:
            raise Killed
        self.writes = writes - 1
        super().write(name, data)


def test_a_migration_that_is_killed_at_any_write_loses_nothing(tmp_path):
    promoted = {
        name: (["main"], "passed", "waived", runs, WAIVER.reason) for name, runs in (("bundled", 0), ("tested", 1))
    }

    def audit_and_promote(channel):
        for package in Contents(channel.files).packages("staging"):
            record = Contents(channel.files).record(package.subdir, package.filename)
            audited = Audited(id="today", rules=RULES_VERSION, report=State(record).audit)
            channel.add_checks(NewChecks(File.of(record.artifact), (audited,)))
        channel.promote(Promotion(waiver=WAIVER))

    for writes in range(100):
        root = shutil.copytree(STORED / "channel", tmp_path / str(writes))
        try:
            audit_and_promote(StoredChannel("dying", Dying(root, writes)))
            break
        except Killed:
            assert all(now in (ON_CHANNEL[name], promoted.get(name)) for name, now in on_channel(root).items())
        audit_and_promote(channel := connect(str(root)))
        assert on_channel(root) == ON_CHANNEL | promoted
        assert_sound(channel)
    assert 8 < writes < 99

    (root / PLATFORM / "repodata.json").unlink()
    publish(channel := connect(str(root)), make(tmp_path))
    assert on_channel(root) == ON_CHANNEL | promoted
    withdrawn = next(STORED.glob("channel/linux-64/withdrawn-*")).name
    with pytest.raises(RefusedError, match="yanked"):
        publish(channel, make(tmp_path).named(withdrawn))
