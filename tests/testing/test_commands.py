"""`pipeline test`, bundles and `doctor`, on packages that the real engine builds. The CUDA driver is a fake."""

import copy
import json
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from pipeline.base.cache import cache_dir
from pipeline.base.files import remove
from pipeline.records.output import Output
from pipeline.records.state import State
from support.projects import Project, eventually
from support.small_packages import fake_cuda_driver, fatbin, junit, needing_the_device, reporting

RECIPE = """
    package: {name: kernels, version: "1.0"}
    build:
      script:
        - mkdir -p $PREFIX/bin $PREFIX/share
        - cp $RECIPE_DIR/kernels.fatbin $PREFIX/share/
        - sed "s|@PREFIX@|$PREFIX|" $RECIPE_DIR/suite > $PREFIX/bin/suite
        - chmod +x $PREFIX/bin/suite
    requirements: {run: [vendor, __cuda >=12]}
    tests:
      - script: ["test -e $PREFIX/share/helper.version"]
        requirements: {run: [helper]}
    extra:
      pipeline:
        gpu: {device: cuda, archs: "${{ arch }}", test: suite, min_tests: 2, requirements: [helper]}
"""
SUITE = f"""#!/bin/bash
    set -e
    test -e @PREFIX@/share/helper.version
    echo "device $PIPELINE_DEVICE"
    [ $PIPELINE_DEVICE = cpu ] || [ -n "$CUDA_VISIBLE_DEVICES" ]
    if [ -n "$CUDA_HANG" ]; then touch "$CUDA_HANG"; sleep 600; fi
    if [ -n "$CUDA_PLANTED_BUG" ]; then {reporting(junit(passed=1, failed=1))}; else {reporting(junit(passed=2))}; fi
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two cells, for compute capabilities 8.6 and 9.0, built with no device present."""
    folder = tmp_path_factory.mktemp("built")
    project = Project(folder)
    project.env |= {
        "LD_LIBRARY_PATH": str(fake_cuda_driver(folder / "driver")),
        "CUDA_FAKE_VERSION": "12020",
        "CUDA_FAKE_CARDS": "",
    }
    project.channel.add("vendor", "1")
    project.channel.add("helper", "1")
    project.write("recipes/kernels/recipe.yaml", RECIPE)
    project.write("recipes/kernels/suite", SUITE)
    (project.root / "recipes/kernels/kernels.fatbin").write_bytes(fatbin("sm_86", "sm_90"))
    project.write(
        "variants/cards.yaml",
        "recipes: [kernels]\nmatrix: {arch: [8.6, 9.0], cuda: [12.2]}\nnames: {ampere: {arch: 8.6}}",
    )
    assert {job["tests"]["gpu"] for job in project.build().values()} == {"pending"}
    return project


def with_tools(cache):
    cache.mkdir()
    (cache / "tools").symlink_to(cache_dir("tools").parent.resolve())
    return cache


@pytest.fixture
def project(built, tmp_path):
    project = copy.copy(built)
    project.root, project.output, project.env = tmp_path / "project", tmp_path / "project/output", dict(built.env)
    shutil.copytree(built.root, project.root)
    project.env["PIPELINE_CACHE_DIR"] = str(with_tools(tmp_path / "cache"))  # or one test's results count in the next
    (tmp_path / "upstream").symlink_to(built.channel.root)
    return project


def jobs(project, *arguments, code=0, **variables):
    """The jobs of `pipeline test --json`, by architecture."""
    project = copy.copy(project)
    project.env = project.env | variables
    found = json.loads(project.run("test", "--json", *arguments, code=code).stdout)["jobs"]
    return {job["values"]["arch"]: job for job in found}


def states(found):
    return {arch: (job["status"], job["tests"]["host"], job["tests"]["gpu"]) for arch, job in found.items()}


def stored(project):
    return {r.declaration.built.values["arch"]: State(r) for r in Output(project.output).records()}


def test_each_package_runs_only_on_a_card_that_fits(project):
    found = jobs(project, CUDA_FAKE_CARDS="86")
    assert states(found) == {"8.6": ("cached", "passed", "passed"), "9.0": ("cached", "passed", "pending")}
    assert "Fake 86 has compute capability 8.6, and the package holds sm_90" in found["9.0"]["reason"]
    (receipt,) = stored(project)["8.6"].history
    assert (receipt.log, len(receipt.cases), len(receipt.environment)) == ("device cuda", 2, 3)
    assert [job["tests"]["gpu"] for job in project.build().values()] == ["passed", "pending"]


def test_require_gpu_fails_what_stays_pending(project):
    found = jobs(project, "--require-gpu", CUDA_FAKE_CARDS="86", code=1)
    assert {arch: job["status"] for arch, job in found.items()} == {"8.6": "cached", "9.0": "failed"}


def test_a_failed_suite_takes_the_package_out_of_the_index_until_it_passes(project):
    def indexed():
        return len(json.loads((project.output / "linux-64/repodata.json").read_text())["packages.conda"])

    found = jobs(project, "--variant", "ampere", CUDA_FAKE_CARDS="86", CUDA_PLANTED_BUG="1", code=1)
    assert states(found) == {"8.6": ("failed", "passed", "failed")}
    assert "/broken/" in found["8.6"]["packages"][0]
    assert indexed() == 1
    assert jobs(project, "--only", "arch=8.6", CUDA_FAKE_CARDS="86")["8.6"]["tests"]["gpu"] == "passed"
    assert indexed() == 2


def test_a_rehearsal_finds_a_planted_bug_and_earns_no_receipt(project):
    (job,) = jobs(project, "--variant", "ampere", "--rehearse", CUDA_FAKE_CARDS="86").values()
    assert "device cpu" in Path(job["log"]).read_text()
    (job,) = jobs(project, "--variant", "ampere", "--rehearse", CUDA_PLANTED_BUG="1", code=1).values()
    assert "1 of 2 tests failed" in job["reason"]
    assert (stored(project)["8.6"].history, job["tests"]["gpu"]) == ([], "pending")


def test_package_files_alone_are_enough(project, tmp_path):
    shutil.copytree(project.output / "linux-64", tmp_path / "copied/linux-64")
    for path in ("output", "recipes/kernels", "variants", "pipeline.lock"):
        remove(project.root / path)
    found = jobs(project, "--only", "arch=9.0", "--from", tmp_path / "copied", CUDA_FAKE_CARDS="90")
    assert states(found) == {"9.0": ("cached", "passed", "passed")}


def test_a_selected_cell_that_was_never_built_is_reported(project):
    Output(project.output).path(stored(project)["9.0"].record.artifact).unlink()
    next(project.output.glob(f"evidence/*/{stored(project)['9.0'].record.artifact.filename}.json")).unlink()
    assert jobs(project, "--variant", "cards", code=1)["9.0"]["status"] == "blocked"


def test_changed_bytes_get_no_receipt(project):
    evidence, other = stored(project).values()
    shutil.copyfile(*(Output(project.output).path(each.record.artifact) for each in (other, evidence)))
    found = jobs(
        project, "--from", project.output, "--id", evidence.declaration.built.job, CUDA_FAKE_CARDS="86,90", code=1
    )
    assert all("has changed since it was built" in job["reason"] for job in found.values())
    assert not any(evidence.history for evidence in stored(project).values())


def test_ctrl_c_is_no_failure_of_the_package(project, tmp_path):
    with project.start(
        "test", "--variant", "ampere", CUDA_FAKE_CARDS="86", CUDA_HANG=str(tmp_path / "started")
    ) as child:
        eventually((tmp_path / "started").exists)
        child.send_signal(signal.SIGINT)
        child.communicate()
    assert (child.returncode, stored(project)["8.6"].gpu) == (130, "pending")


def test_receipts_go_to_a_staged_package_and_let_it_be_promoted(project, tmp_path):
    channel = tmp_path / "channel"
    project.run("publish", channel, "--label", "staging")
    shutil.rmtree(project.output)
    project.run("promote", channel, code=3)
    found = jobs(project, "--channel", channel, "--require-gpu", CUDA_FAKE_CARDS="86,90")
    assert set(states(found).values()) == {("cached", "passed", "passed")}
    project.run("promote", channel)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--bundle", "b.zip"], "end the name with .tar.xz"),
        (["--bundle", "b.tar", "--from-node", "vendr"], "did you mean 'vendor'"),
        (["--rehearse", "--require-gpu"], "do not go together"),
        (["--receipts", "pyproject.toml"], "give the receipts.json"),
        (["--channel", "nowhere"], "holds no packages"),
    ],
)
def test_bad_usage(project, arguments, message):
    assert message in json.loads(project.run("test", "--json", *arguments, code=2).stdout)["error"]
    assert not list(project.root.glob("b.*"))


def test_a_bundle_runs_anywhere_and_its_receipts_come_back(project, tmp_path):
    project.env.pop("RATTLER_CACHE_DIR")  # the bundle's Python comes from conda-forge
    project.run("test", "--bundle", tmp_path / "suites.tar", "--from-node", "vend*")
    with tarfile.open(tmp_path / "suites.tar") as archive:
        for member in archive:
            target = os.path.join(os.path.dirname(member.name) if member.issym() else "", member.linkname)  # noqa: PTH118, PTH120
            assert os.path.normpath(target if member.linkname else member.name).startswith("suites/")
            assert "vendor.version" not in member.name
    subprocess.run(["tar", "xf", "suites.tar"], cwd=tmp_path, check=True)

    def run(folder, cards):
        node = {
            "PATH": "/usr/bin:/bin",
            "LD_LIBRARY_PATH": project.env["LD_LIBRARY_PATH"],
            "CUDA_FAKE_VERSION": "12020",
        }
        return subprocess.run([folder / "run"], env=node | {"CUDA_FAKE_CARDS": cards}, capture_output=True, text=True)

    done = run(tmp_path / "suites", "86")
    assert (done.returncode, sorted(line.split()[0] for line in done.stdout.splitlines())) == (1, ["passed", "pending"])
    assert "no spaces" in run((tmp_path / "suites").rename(tmp_path / "a b"), "90").stderr
    run(moved := (tmp_path / "a b").rename(tmp_path / "second-node"), "90")

    genuine = json.loads((moved / "receipts.json").read_text())
    for field, value, message in [
        ("sha256", "0" * 64, "may have been rebuilt"),
        ("cases", [], "claims a pass, but its results hold no tests"),
        ("control", genuine["receipts"][1]["cases"], "no test needed the device"),
        ("device", genuine["receipts"][0]["device"], "cannot run it"),
    ]:
        first, second = genuine["receipts"]
        project.write("edited.json", json.dumps({"schema": 2, "receipts": [first, second | {field: value}]}))
        assert message in project.run("test", "--receipts", "edited.json", code=3).stderr
    assert not any(evidence.history for evidence in stored(project).values())

    for _ in range(2):
        found = jobs(project, "--receipts", moved / "receipts.json", "--require-gpu")
    assert set(states(found).values()) == {("cached", "passed", "passed")}
    (receipt,) = stored(project)["9.0"].history
    assert (receipt.device.name, [name.split("-")[0] for name in receipt.from_node]) == ("Fake 90", ["vendor"])
    project.write(f"recipes/{next(iter(found.values()))['recipe']}/notes.txt", "an edit")
    assert "stale" in project.run("test", "--receipts", moved / "receipts.json", code=1).stdout


def test_doctor_shows_devices_and_remedies(project):
    project.env["CUDA_FAKE_CARDS"] = "90"
    assert "Fake 90, 9.0, " in project.run("doctor").stdout
    project.env |= {"CUDA_FAKE_CARDS": "", "PIPELINE_CACHE_DIR": str(project.root / "pyproject.toml/cache")}
    checks = {check["subject"]: check for check in json.loads(project.run("doctor", "--json", code=1).stdout)["checks"]}
    assert (checks["cache"]["state"], checks["cuda"]["state"]) == ("broken", "limited")
    assert "PIPELINE_CACHE_DIR" in checks["cache"]["remedy"]


def test_outputs_that_share_a_suite_share_one_run(project, tmp_path):
    project.write(
        "recipes/pair/recipe.yaml",
        """
        recipe: {name: pair, version: "1"}
        outputs:
          - package: {name: library}
            build: {script: cp $RECIPE_DIR/kernels.fatbin $PREFIX/}
            requirements: {run: [__cuda >=12]}
          - package: {name: library-tests}
            build: {script: cp $RECIPE_DIR/suite $PREFIX/}
            requirements: {run: ["${{ pin_subpackage('library', exact=True) }}"]}
        extra:
          pipeline:
            gpu: {device: cuda, test: bash $PREFIX/suite, requirements: [library-tests]}
            waive: {"device-code-missing:library-tests": it is only a script}
        """,
    )
    project.write(
        "recipes/pair/suite", f"echo $CUDA_VISIBLE_DEVICES. >> {tmp_path}/runs; {needing_the_device(junit(passed=1))}"
    )
    shutil.copy(project.root / "recipes/kernels/kernels.fatbin", project.root / "recipes/pair")
    project.write("variants/pair.yaml", "recipes: [pair]\nmatrix: {arch: [9.0], cuda: [12.2]}")
    project.build("--recipe", "pair")
    project.run("publish", tmp_path / "channel", "--label", "staging", "--recipe", "pair")
    (job,) = jobs(project, "--channel", tmp_path / "channel", CUDA_FAKE_CARDS="90").values()
    assert (len(job["packages"]), job["tests"]["gpu"], (tmp_path / "runs").read_text()) == (2, "passed", "0.\n.\n")
