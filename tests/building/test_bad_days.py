"""Interruptions and damage. Nothing finished is lost, nothing partial is reused, and no process is left behind."""

import hashlib
import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.projects import eventually, processes_using, text_of, unpacked
from support.web import serving


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_stopping_a_run_ends_every_child_and_keeps_finished_work(project, stop, code):
    project.recipe("quick")
    project.recipe("slow", "requirements: {host: [quick]}", script="echo partial; setsid sleep 600")
    with project.start("build") as run:
        eventually(lambda: ["sleep", "600"] in processes_using(project.env["PIPELINE_CACHE_DIR"]))
        run.send_signal(stop)
        assert "Traceback" not in run.communicate()[1] and run.returncode == code
    eventually(lambda: not processes_using(project.env["PIPELINE_CACHE_DIR"]))
    project.recipe("slow", "requirements: {host: [quick]}", script="echo whole")
    jobs = project.build()
    assert (jobs["quick"]["status"], jobs["slow"]["status"]) == ("cached", "built")
    assert text_of(jobs["slow"], "slow") == "whole"


@pytest.mark.parametrize("phase", ["lock", "fetch", "install", "build", "package", "audit", "test"])
def test_the_next_run_recovers_from_a_kill_in_any_phase(project, phase):
    project.channel.add("zed", "1.0")
    project.recipe("app", "requirements: {host: [zed]}\ntests: [{script: grep hello $PREFIX/share/app.txt}]")
    with project.start("build") as run:
        assert any(f"app-linux-64: {phase}" in line for line in run.stderr)
        run.kill()
    eventually(lambda: not processes_using(project.env["PIPELINE_CACHE_DIR"]))
    job = project.build()["app"]
    assert job["tests"]["host"] == "passed" and text_of(job, "app") == "hello"


def test_two_runs_at_once_build_each_job_once(project):
    project.recipe("app", script="sleep 1; echo $RANDOM")
    runs = [project.start("build", "--json") for _ in range(2)]
    jobs = [json.loads(run.communicate()[0])["jobs"][0] for run in runs]
    assert sorted(job["status"] for job in jobs) == ["built", "cached"]


def test_damaged_packages_and_records_are_not_reused(project):
    project.recipe("app")
    package = Path(project.build()["app"]["packages"][0])
    package.unlink()
    package.write_bytes(b"damaged")
    assert project.statuses() == {"app": "cached"}  # from the cache

    for patterns in (["*.conda"], ["*.conda.json", "record.json"]):
        for path in [path for pattern in patterns for path in project.root.parent.rglob(pattern)]:
            path.write_bytes(b"damaged")
        job = project.build()["app"]
        assert job["status"] == "built" and text_of(job, "app") == "hello"


def test_a_full_disk_is_an_error_and_not_a_traceback(project):
    project.recipe("app")
    (project.output / "logs").mkdir(parents=True)
    (log := project.output / "logs/app-linux-64.log").symlink_to("/dev/full")
    assert "No space left" in project.build(code=1)["app"]["reason"]
    log.unlink()
    assert project.statuses() == {"app": "built"}


def test_a_disk_that_fills_at_any_point_costs_one_run(project, tmp_path):
    """Output and caches share a real, small file system, which grows until the build fits."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine gives users no mount namespace")
    project.channel.add("zed", "1.0")
    tests = "tests: [{script: test $(wc -c < $PREFIX/share/app.txt) = 200000}]"
    project.recipe("app", "requirements: {host: [zed]}\n" + tests, script="head -c 200000 /dev/urandom")
    (disk := tmp_path / "disk").mkdir()
    project.output.symlink_to(disk / "output")
    project.env |= {"PIPELINE_CACHE_DIR": str(disk / "cache"), "RATTLER_CACHE_DIR": str(disk / "conda")}
    script = f"""
        mount -t tmpfs none {disk} && mkdir {disk}/output
        for size in 8 40 150 300 450 600 800 1000 1300 9000; do
            mount -o remount,size=${{size}}k none {disk}
            "$@" > /dev/null; echo $?
        done
        cp {disk}/output/linux-64/*.conda {tmp_path}
    """
    command = ["unshare", "-rm", "sh", "-c", script, "sh", *project.command("build")]
    done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert re.fullmatch("1{3,}0+", "".join(done.stdout.split())), done.stdout + done.stderr
    assert "is full: run `pipeline clean`" in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert len(unpacked(next(tmp_path.glob("*.conda")))["share/app.txt"]) == 200000


def test_warm_caches_need_no_network(project, tmp_path):
    project.channel.add("zed", "1.0")
    project.channel.add("checker", "1.0")
    (project.channel.root / "notes.txt").write_text("from the source")
    sha256 = hashlib.sha256(b"from the source").hexdigest()
    with serving(project.channel.root) as url:
        project.edit("pyproject.toml", "../upstream", url)
        rest = f"""
            source: {{url: {url}/notes.txt, sha256: "{sha256}"}}
            requirements: {{host: [zed], run: [zed]}}
            tests: [{{script: test -e $PREFIX/share/checker.version, requirements: {{run: [checker]}}}}]
        """
        project.recipe("app", rest)
        project.build()
    project.recipe("app", rest, script="cat notes.txt", version="1.1")
    job = project.build()["app"]
    assert (job["status"], job["tests"]["host"], text_of(job, "app")) == ("built", "passed", "from the source")
