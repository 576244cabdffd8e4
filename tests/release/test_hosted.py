"""The hosted services, against stand-ins on loopback."""

import json

import pytest

from pipeline.base.errors import ConfigError, NetworkError, RefusedError
from pipeline.formats.conda import read_info
from pipeline.release.opening import open_channel
from support.channel_kit import CUDA, WAIVER, connect, listed, make, publish
from support.channel_stand_in import SERVICES, TOKEN, hosting
from support.web import Reply, answering


@pytest.fixture(params=SERVICES)
def service(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_TOKEN", TOKEN)
    with hosting(request.param, tmp_path / "hosted") as running:
        yield running


@pytest.fixture
def channel(service):
    return connect(service.address)


def only(kind):
    return pytest.mark.parametrize("service", [kind], indirect=True)


def test_the_cuda_build_goes_first_and_a_failed_run_is_finished_by_the_next(service, channel, tmp_path):
    cpu, cuda = make(tmp_path, build="cpu"), make(tmp_path, build="cuda", number=100, gpu=CUDA).tested("passed")
    service.rejected.add(cpu.filename)
    with pytest.raises(NetworkError, match="again to finish"):
        publish(channel, cpu, cuda)
    service.rejected.clear()
    publish(channel, cpu, cuda)
    assert [path.read_bytes() for path in service.received] == [cuda.path.read_bytes(), cpu.path.read_bytes()]


def test_a_published_name_is_never_sent_again(service, channel, tmp_path):
    publish(channel, make(tmp_path))
    assert not publish(channel, make(tmp_path, text="rebuilt")).packages[0].new
    with pytest.raises(RefusedError, match="changed: source"):
        publish(channel, make(tmp_path, source="b"))
    assert len(service.received) == 1


def test_the_gate_holds_and_a_waiver_is_published_first(service, channel, tmp_path):
    with pytest.raises(RefusedError, match="pending"):
        publish(channel, pending := make(tmp_path, gpu=CUDA))
    publish(channel, pending, waiver=WAIVER)
    assert listed(channel) == [pending.filename, "tool-waiver-1.0-h0_0.tar.bz2"]
    assert WAIVER.reason.encode() in read_info(service.received[0], ["about.json"])["about.json"]


def test_what_they_cannot_do_is_said(service, channel, tmp_path):
    for attempt in (lambda: publish(channel, make(tmp_path), label="staging"), lambda: open_channel(service.address)):
        with pytest.raises(ConfigError, match="a folder"):
            attempt()


@pytest.mark.parametrize("way", ["password", "path", "netrc", "BearerToken", "CondaToken"])
def test_every_kind_of_credential_uploads_and_reads_back(service, way, tmp_path, monkeypatch):
    monkeypatch.delenv("PIPELINE_TOKEN")
    address, file = service.address, tmp_path / "credentials"
    if way == "password":
        address = address.replace("://", f"://me:{TOKEN}@")
    elif way == "path":
        address = address.replace(service.url, f"{service.url}/t/{TOKEN}")
    else:
        entry = f"machine 127.0.0.1 login me password {TOKEN}"
        file.write_text(entry if way == "netrc" else json.dumps({"127.0.0.1": {way: TOKEN}}))
        monkeypatch.setenv("NETRC" if way == "netrc" else "RATTLER_AUTH_FILE", str(file))
    publish(channel := connect(address), package := make(tmp_path))
    assert listed(channel) == [package.filename] and TOKEN not in channel.address


@only("quetz")
def test_the_key_does_not_follow_a_redirect_to_another_server(service, tmp_path):
    seen = []
    with (
        answering(lambda request: seen.append(request) or Reply(404 if request.method == "GET" else 201)) as other,
        answering(lambda request: Reply(307, headers={"Location": other + request.path})) as url,
    ):
        publish(connect(f"quetz+{url}/team"), package := make(tmp_path))
    assert seen[-1].body == package.path.read_bytes() and TOKEN not in "".join(str(each.headers) for each in seen)


@only("anaconda")
@pytest.mark.parametrize(("option", "public"), [("", False), ("?public", True)])
def test_anaconda_packages_are_public_only_on_request(service, option, public, tmp_path):
    publish(connect(service.address + option), make(tmp_path))
    assert service.records["team/tool"]["public"] is public and len(service.received) == 1


@only("anaconda")
@pytest.mark.parametrize("account", ["refused", "made public", "has it in public"])
def test_nothing_is_sent_to_anaconda_that_would_not_be_private(service, channel, account, tmp_path):
    service.private_packages = account
    if account == "has it in public":
        service.records["team/tool"] = {"public": True}
    with pytest.raises((RefusedError, NetworkError), match=r"end the address with `\?public`"):
        publish(channel, make(tmp_path))
    assert service.staged is None
