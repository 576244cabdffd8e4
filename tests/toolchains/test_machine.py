"""A toolkit that is installed on the machine is keyed by its files."""

import json

import pytest

from pipeline.base.errors import PipelineError
from pipeline.base.platforms import this_platform
from pipeline.model.lock import Toolchain
from pipeline.toolchains import cuda, machine
from support.projects import text_of
from support.repositories import write_files

pytestmark = pytest.mark.skipif(this_platform() != "linux-64", reason="the recipe names Linux's compiler")


@pytest.fixture
def toolkit(tmp_path):
    """Its headers lie elsewhere, behind a link."""
    files = {"cuda/bin/nvcc": "#!/bin/sh\necho release 11.3, V11.3.58\n", "cuda/nvvm/a": "", "headers/cuda.h": "1"}
    write_files(tmp_path, files)
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    (tmp_path / "cuda/include").symlink_to("../headers")
    (tmp_path / "cuda/loop").symlink_to("..")
    return tmp_path / "cuda"


def test_a_patch_rebuilds_and_an_older_lock_still_passes(project, toolkit):
    (toolkit / "include").unlink()
    write_files(toolkit, {"include/cuda.h": "1"})
    project.env["CUDA_HOME"] = str(toolkit)
    project.channel.add("cudatoolkit", "11.3.1")
    project.recipe("app", "requirements: {build: [nvcc_linux-64 11.3.*]}", script="cat $CUDA_HOME/include/cuda.h")
    project.build()
    assert project.statuses("--locked") == {"app": "cached"}
    (toolkit / "include/cuda.h").write_text("2")
    assert text_of(project.build()["app"], "app") == "2"

    project.env["CUDA_HOME"] = str(toolkit / "absent")  # as on a machine that only publishes
    assert project.statuses("--locked") == {"app": "cached"}
    project.env["CUDA_HOME"] = str(toolkit)
    lock = json.loads((project.root / "pipeline.lock").read_text())
    del lock["jobs"]["app-linux-64"]["toolchains"]["11.3"]["files"]
    older = project.write("pipeline.lock", json.dumps(lock)).read_text()
    (toolkit / "include/cuda.h").write_text("3")
    assert text_of(project.build("--locked")["app"], "app") == "3"
    assert (project.root / "pipeline.lock").read_text() == older


def test_a_job_refuses_another_toolkit_than_it_was_planned_with(toolkit, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(toolkit))
    planned = machine.with_content(Toolchain("machine", "11.3.58"))
    assert cuda.provide(planned) == toolkit
    (toolkit / "include/cuda.h").write_text("2")
    with pytest.raises(PipelineError, match="not those that this job was planned with"):
        cuda.provide(planned)
