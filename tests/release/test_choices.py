"""Which build a user gets: the solves before a release, `which`, and the build numbers that `bump` writes."""

import pytest
from msgspec.structs import replace

from pipeline.authoring.bump import raised
from pipeline.base.errors import ConfigError, PipelineError, RefusedError
from pipeline.channels.contents import Contents
from pipeline.model.package import Device, GpuSuite
from pipeline.release.releasing import promote, release
from pipeline.release.requests import Promotion
from pipeline.release.which import choose
from support.channel_kit import A100, CUDA, PLATFORM, connect, listed, make, publication, publish


@pytest.fixture
def channel(tmp_path):
    return connect(str(tmp_path / "channel"))


@pytest.fixture
def released(channel, tmp_path):
    upstream = connect(str(tmp_path / "upstream"))
    publish(upstream, make(tmp_path, "python", "3.9.1"), make(tmp_path, "python", "3.10.1"))
    channels = {"upstream": (tmp_path / "upstream").as_uri()}
    return lambda *packages, **options: release(channel, *publication(*packages, channels=channels, **options))


@pytest.fixture
def build(tmp_path):
    def made(number, cuda=None, python="3.9", driver=True, depends=(), **options):
        depends = [f"python {python}.*", *([f"__cuda >={cuda}"] if cuda and driver else []), *depends]
        string = f"{f'cuda{cuda}' if cuda else 'cpu'}_py{python}".replace(".", "")
        values = {"python": python, "cuda": cuda or "None"}
        package = make(
            tmp_path, build=string, number=number, depends=depends, values=values, gpu=cuda and CUDA, **options
        )
        return package.tested("passed") if cuda else package

    return made


def test_ranked_builds_are_released(channel, released, build):
    released(build(0), build(0, python="3.10"), build(100, "11.6"), build(100, "12.4"))
    assert len(listed(channel)) == 4


def test_a_release_that_cannot_be_installed_is_refused(channel, released, build):
    with pytest.raises(RefusedError, match=r"(?s)cpu_py310_0.* cannot be installed with Python 3.10.*libmissing"):
        released(build(0), build(0, python="3.10", depends=["libmissing"]))
    assert listed(channel) == []


def test_a_package_with_no_cpu_build_need_not_depend_on_the_driver(channel, released, build):
    released(build(0, "11.6", driver=False))
    assert len(listed(channel)) == 1


def test_a_cuda_build_must_not_reach_a_machine_with_no_driver(released, build):
    with pytest.raises(RefusedError, match="no CUDA driver would get this CUDA build"):
        released(build(0), build(100, "11.6", driver=False))


@pytest.mark.parametrize("built_last", ["cpu", "cuda"])
def test_equal_build_numbers_are_refused_whichever_was_built_last(released, build, built_last):
    times = {kind: {"timestamp": 1_700_000_000_000 + 9000 * (kind == built_last)} for kind in ("cpu", "cuda")}
    with pytest.raises(RefusedError, match=r"CUDA 11.6 driver could get this CPU build, though tool-1.0-cuda116"):
        released(build(0, index=times["cpu"]), build(0, "11.6", index=times["cuda"]))


def test_track_features_rank_a_cpu_build_too(channel, released, build):
    released(build(0, index={"track_features": "cpu"}), build(0, "11.6"))
    assert len(listed(channel)) == 2


def test_a_cpu_build_may_not_outrank_a_published_cuda_build_of_its_version(released, build):
    released(build(100, "11.6"))
    with pytest.raises(RefusedError, match="could get this CPU build"):
        released(build(101))
    released(build(0, version="2.0"))


def test_promotion_solves_against_main_as_it_is_by_then(channel, released, build):
    released(build(101), label="staging")
    released(build(100, "11.6"))
    with pytest.raises(RefusedError, match="could get this CPU build"):
        promote(channel, Promotion())


def test_which_checks_the_card(channel, tmp_path):
    def for_gpu(name, string, number, suite, *archs, **options):
        device = replace(A100, arch="9.0") if suite.device == "cuda" else Device(suite.device, "any")
        package = make(tmp_path, name, build=string, number=number, gpu=suite, archs=archs, recipe="tool", **options)
        return package.tested("passed", device=device)

    driver = {"depends": ["__cuda >=12"]}
    publish(
        channel,
        *(make(tmp_path, build=f"cpu_py3{minor}", values={"python": f"3.{minor}"}) for minor in (9, 10)),
        for_gpu("tool", "cuda124_py39", 100, CUDA, "sm_80", "sm_90", values={"cuda": "12.4"}, **driver),
        for_gpu("tool-hopper90", "cuda124", 0, CUDA, "sm_90", **driver),
        for_gpu("tool-hopper90-tests", "cuda124", 1, CUDA, "sm_90", depends=["tool-hopper90 ==1.0"]),
        for_gpu("tool-vulkan", "h0", 0, GpuSuite("vulkan", test="t"), "spirv"),
        make(tmp_path, "tool-kernels", "9.0", gpu=CUDA, archs=("sm_90",)).tested(
            "passed", device=replace(A100, arch="9.0")
        ),
    )

    def which(*devices, name="tool"):
        return choose(Contents(channel.files), name, lambda kind: [d for d in devices if d.kind == kind]).spec

    radeon = Device("vulkan", "Radeon")
    assert which() == which(replace(radeon, software=True)) == which(A100, radeon) == "tool"
    assert which(replace(A100, arch="9.0")) == "tool-hopper90"
    assert which(replace(A100, arch="7.5")) == "tool=1.0=cpu_*"
    assert which(radeon) == "tool-vulkan"
    with pytest.raises(PipelineError, match=r"compute capability 8.0, and the package holds sm_90"):
        which(A100, name="tool-kernels")
    with pytest.raises(ConfigError, match=f"unknown {PLATFORM} package 'tol'; did you mean 'tool'"):
        which(name="tol")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("build:\r\n  number: 9  # number: 3\r\n", "build:\r\n  number: 10  # number: 3\r\n"),
        ("build: {number: '0'}", "build: {number: '1'}"),
        ("build:\n  number: 0  # [osx]\n  number: 2  # [win]", "build:\n  number: 1  # [osx]\n  number: 3  # [win]"),
        (
            "context:\n  offset: 100\n  build: 0\nbuild:\n  number: ${{ offset + build if cuda else build }}",
            "context:\n  offset: 100\n  build: 1\nbuild:\n  number: ${{ offset + build if cuda else build }}",
        ),
        (
            "context:\n  build_number: 7\nbuild:\n  number: ${{ build_number }}",
            "context:\n  build_number: 8\nbuild:\n  number: ${{ build_number }}",
        ),
        (
            "context:\n  number: 7\nbuild:\n  number: ${{ number }}",
            "context:\n  number: 8\nbuild:\n  number: ${{ number }}",
        ),
        (
            "{% set build = 1 %}\n{% set build = build + 200 %}\nbuild:\n  number: {{ build }}",
            "{% set build = 2 %}\n{% set build = build + 200 %}\nbuild:\n  number: {{ build }}",
        ),
        ("build:\n  number: ${{ 100 if cuda else 0 }}", "build:\n  number: ${{ (100 if cuda else 0) + 1 }}"),
        ("build:\n  number: ${{ (100 if cuda else 0) + 1 }}", "build:\n  number: ${{ (100 if cuda else 0) + 2 }}"),
        ("build:\n    script: make\n", "build:\n    number: 1\n    script: make\n"),
        ("build: {script: make}\n", "build: {number: 1, script: make}\n"),
        ("requirements:\n  build:\n    - make\n", "requirements:\n  build:\n    - make\n\nbuild:\n  number: 1\n"),
    ],
)
def test_bump_edits_only_the_number(before, after):
    assert raised(before) == after
