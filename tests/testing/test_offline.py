"""A real Vulkan package, from its build to a user's machine, by way of a node with no network."""

import shutil
import subprocess

import pytest
from msgspec.structs import replace

from pipeline.base.files import write_json
from pipeline.environments.installing import tool
from pipeline.model.record import Receipt
from pipeline.records.output import Output
from pipeline.records.receipts import passes
from pipeline.records.store import read_record
from support.projects import REPOSITORY

pytestmark = pytest.mark.slow


def test_build_stage_bundle_run_offline_promote_install(project, tmp_path):
    project.use_conda_forge()
    shutil.copytree(REPOSITORY / "recipes/rust-backend", project.root / "recipes/rust-backend")
    project.write("variants/vulkan.yaml", "recipes: [rust-backend]\nmatrix: {feature: [vulkan]}")
    project.edit("recipes/rust-backend/recipe.yaml", "      min_tests:", "      allow_software: true\n      min_tests:")
    (job,) = project.build().values()
    assert job["tests"] == {"host": "passed", "gpu": "passed", "software": True, "ptx": False}

    # Without the build host's own receipt, only the node's can open the gate.
    (file,) = project.output.glob("evidence/*/*.json")
    record = read_record(file)
    write_json(file, replace(record, statements=tuple(s for s in record.statements if not isinstance(s, Receipt))))
    project.run("clean", "builds")
    channel = tmp_path / "channel"
    project.run("publish", channel, "--label", "staging")
    assert "pending" in project.run("promote", channel, code=3).stderr

    project.run("test", "--channel", channel, "--bundle", tmp_path / "vulkan.tar")
    subprocess.run(["tar", "xf", "vulkan.tar"], cwd=tmp_path, check=True)
    offline = ["unshare", "--map-root-user", "--net", "env", "-i", "PATH=/usr/bin:/bin"]
    routes = subprocess.check_output([*offline, "cat", "/proc/net/route"], text=True)
    assert routes.splitlines()[1:] == []
    assert "(software device)" in subprocess.check_output([*offline, tmp_path / "vulkan/run"], text=True)
    project.run("test", "--channel", channel, "--receipts", tmp_path / "vulkan/receipts.json", "--require-gpu")
    project.run("promote", channel)
    (receipt,) = Output(channel).find(record.artifact.platform, record.artifact.filename).of(Receipt)
    assert (receipt.passed, receipt.sha256, passes(receipt.control)) == (True, record.artifact.sha256, 0)

    prefix = tmp_path / "user"
    channels = ["--override-channels", "-c", channel.as_uri(), "-c", "conda-forge"]
    conda = [tool(["conda"]) / "bin/conda", "create", "--yes", "--prefix", prefix, *channels]
    subprocess.run([*conda, "rust-backend-vulkan", "mesa-lavapipe"], check=True)
    matrix = project.write("matrix.txt", "1 2\n3 4\n")
    product = subprocess.check_output([prefix / "bin/rust-backend", "multiply", matrix, matrix], text=True)
    assert list(map(float, product.split())) == [7, 10, 15, 22]
