"""The hosted services, through the real uploaders, against a stand-in on loopback."""

import subprocess
import sys

import pytest

from pipeline.base.errors import ConfigError, NetworkError, RefusedError
from pipeline.channels.manifest import Promotion, Yank
from pipeline.formats.conda import read_info
from support import channel_stand_in
from support.channel_kit import CUDA, WAIVER, connect, listed, make, publish
from support.channel_stand_in import SERVICES, TOKEN, received


@pytest.fixture(params=SERVICES)
def channel(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_TOKEN", TOKEN)
    argv = [sys.executable, channel_stand_in.__file__, request.param, tmp_path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        yield connect(server.stdout.readline().strip())
        server.kill()


def test_the_cuda_build_goes_first_and_a_failed_run_is_finished_by_the_next(channel, tmp_path):
    cpu, cuda = make(tmp_path, build="cpu"), make(tmp_path, build="cuda", number=100, gpu=CUDA).tested("passed")
    (rejection := tmp_path / f"reject {cpu.filename}").touch()
    with pytest.raises(NetworkError, match="again to finish"):
        publish(channel, cpu, cuda)
    rejection.unlink()
    publish(channel, cpu, cuda)
    assert [path.read_bytes() for path in received(tmp_path)] == [cuda.path.read_bytes(), cpu.path.read_bytes()]


def test_a_published_name_is_never_sent_again(channel, tmp_path):
    publish(channel, make(tmp_path))
    assert not publish(channel, make(tmp_path, text="rebuilt")).packages[0].new
    with pytest.raises(RefusedError, match="changed: source"):
        publish(channel, make(tmp_path, source="b"))
    assert len(received(tmp_path)) == 1


def test_the_gate_holds_and_a_waiver_is_published_first(channel, tmp_path):
    with pytest.raises(RefusedError, match="pending"):
        publish(channel, pending := make(tmp_path, gpu=CUDA))
    publish(channel, pending, waiver=WAIVER)
    assert listed(channel) == [pending.filename, "tool-waiver-1.0-h0_0.tar.bz2"]
    assert WAIVER.reason.encode() in read_info(received(tmp_path)[0], ["about.json"])["about.json"]


def test_what_they_cannot_do_is_said(channel, tmp_path):
    for attempt in (
        lambda: publish(channel, make(tmp_path), label="staging"),
        lambda: channel.promote(Promotion()),
        lambda: channel.yank(Yank("a-1-0.conda")),
    ):
        with pytest.raises(ConfigError, match="use a folder"):
            attempt()
