"""`pipeline.lock`, keys that travel, unavailable cells, and credentials."""

import json
import re
import shutil
import threading
from pathlib import Path

import pytest

from support.projects import Project, text_of, unpacked
from support.web import serving


@pytest.fixture
def app(project):
    for name in ("zed", "checker"):
        project.channel.add(name, "1.0")
    rest = """\
    requirements: {host: [zed]}
    tests: [{script: cat $PREFIX/share/checker.version, requirements: {run: [checker]}}]
    """
    project.recipe("app", rest, script="cat $PREFIX/share/zed.version")
    return project


def lock_of(project):
    return json.loads((project.root / "pipeline.lock").read_text())


def test_the_lock_holds_until_it_is_updated(app):
    app.run("lock")
    app.channel.add("zed", "2.0")
    assert text_of(app.build("--locked")["app"], "app") == "1.0"
    app.run("lock", "--update")
    assert "host package zed: 1.0" in app.build("--dry-run")["app"]["reason"]
    assert text_of(app.build()["app"], "app") == "2.0"


def test_a_moved_test_pin_checks_again_and_does_not_rebuild(app):
    app.build()
    app.channel.add("checker", "2.0")
    app.run("lock", "--update")
    job = app.build()["app"]
    assert job["status"] == "cached" and "test" in job["phases"] and "build" not in job["phases"]
    assert "\n2.0" in Path(job["log"]).read_text()


def test_a_changed_requirement_solves_only_its_entry(app):
    app.recipe("other", "requirements: {host: [zed]}")
    app.run("lock")
    before = lock_of(app)
    app.channel.add("zed", "2.0")
    app.edit("recipes/app/recipe.yaml", "[zed]", "[zed >=2]")
    assert "out of date" in app.run("build", "--locked", code=2).stderr
    app.build("--dry-run")
    assert lock_of(app) == before
    app.run("lock")
    after = lock_of(app)["jobs"]
    assert after["other-linux-64"] == before["jobs"]["other-linux-64"]
    assert "zed-2.0" in after["app-linux-64"]["environments"]["app/host"]["packages"][0]


def test_each_environment_gets_its_own_pins(project):
    project.channel.add("zed", "1.0")
    script = "cat $BUILD_PREFIX/share/zed.version $PREFIX/share/zed.version"
    project.recipe("app", "requirements: {build: [zed], host: [zed]}", script=script)
    project.run("lock")
    project.channel.add("zed", "2.0")
    project.edit("recipes/app/recipe.yaml", "host: [zed]", "host: [zed >=2]")
    assert text_of(project.build()["app"], "app") == "1.02.0"


def test_a_second_checkout_gets_the_same_keys_with_no_network(app, tmp_path):
    app.recipe("top", "source: {path: ../../src}\nrequirements: {host: [app]}")
    app.write("src/file", "text")
    keys = {name: job["key"] for name, job in app.build().items()}
    assert str(tmp_path) not in (app.root / "pipeline.lock").read_text()

    clone = Project(tmp_path / "elsewhere")
    shutil.copytree(app.root, clone.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("output"))
    assert {name: job["key"] for name, job in clone.build("--locked", "--dry-run").items()} == keys

    clone.edit("recipes/app/recipe.yaml", '"1.0"', '"1.1"')  # own packages are locked by job, not by version
    assert set(clone.statuses("--locked", "--dry-run").values()) == {"planned"}


def test_the_projects_package_hides_a_channels(project):
    project.channel.add("lib", "9.0")
    project.recipe("lib", script="echo ours")
    project.recipe("app", "requirements: {host: [lib]}", script="cat $PREFIX/share/lib.txt")
    assert text_of(project.build()["app"], "app") == "ours"


def test_only_an_optional_cell_is_unavailable(app):
    app.write("variants/v.yaml", "recipes: app\nmatrix: {zed: [1.0, 3.0]}\noptional: [{zed: 3.0}]")
    jobs = app.build()
    assert jobs["app-zed3.0"]["status"] == "unavailable" and "zed 3.0" in jobs["app-zed3.0"]["reason"]
    assert app.statuses("--locked", "--only", "zed=3.0", code=1) == {"app-zed3.0": "unavailable"}
    app.edit("variants/v.yaml", "optional: [{zed: 3.0}]", "")
    assert app.statuses(code=1) == {"app-zed1.0": "cached", "app-zed3.0": "failed"}


def test_a_network_error_is_never_unavailable(app):
    app.write("variants/v.yaml", "recipes: app\nmatrix: {zed: [1.0]}\noptional: [{zed: 1.0}]")
    with serving(app.channel.root.parent, password="only-with-this") as url:
        app.write("pyproject.toml", f'[tool.pipeline]\nchannels = ["{url}/upstream"]')
        job = app.build(code=1)["app-zed1.0"]
    assert job["status"] == "failed" and "cannot read the index" in job["reason"]


@pytest.mark.parametrize("form", ["http://user:{secret}@{host}/upstream", "http://{host}/t/{secret}/upstream"])
def test_credentials_reach_no_package_lock_or_log(app, form):
    secret = "s3cr3t-of-the-channel"
    app.env |= {"CHANNEL_KEY": secret, "PIP_INDEX_URL": "http://user:s3cr3t-of-the-index@127.0.0.1:9/simple"}
    app.edit("recipes/app/build.sh", "cat ", 'echo "$PIP_INDEX_URL" >&2; [[ $PIP_INDEX_URL == *:9/simple ]]; cat ')
    app.edit("recipes/app/recipe.yaml", "tests:", "extra: {pipeline: {network: true}}\ntests:")
    with serving(app.channel.root.parent, password=secret) as url:
        channel = form.format(secret="${CHANNEL_KEY}", host=url.removeprefix("http://"))
        app.write("pyproject.toml", f'[tool.pipeline]\nchannels = ["{channel}"]')
        done = app.run("build")
    kept = [path.read_bytes() for path in app.root.rglob("*") if path.is_file()]
    kept += unpacked(next(app.output.glob("linux-64/*.conda"))).values()
    assert not any(b"s3cr3t" in content for content in (*kept, done.stdout.encode(), done.stderr.encode()))
    assert "127.0.0.1" not in (app.root / "pipeline.lock").read_text()


@pytest.mark.parametrize(
    ("text", "message"), [("<<<<<<< HEAD\n", "is damaged"), ('{"schema": 2}', "upgrade the pipeline")]
)
def test_a_lock_that_cannot_be_read_is_left_alone(app, text, message):
    app.write("pipeline.lock", text)
    assert message in app.run("build", code=2).stderr
    assert (app.root / "pipeline.lock").read_text() == text


def test_jobs_download_side_by_side_and_each_package_once(project):
    project.channel.add("common", "1.0")
    for name in ("one", "two"):
        project.channel.add(f"big-{name}", "1.0", depends=["common"])
        project.recipe(name, f"requirements: {{host: [big-{name}]}}")
    both, fetched = threading.Barrier(2, timeout=20), []

    def on_request(path):
        fetched.extend(re.findall(r"/([\w-]+)-1.0-", path))
        if "big-" in path:
            both.wait()

    with serving(project.channel.root, on_request=on_request) as url:
        project.edit("pyproject.toml", "../upstream", url)
        assert set(project.statuses().values()) == {"built"}
    assert sorted(fetched) == ["big-one", "big-two", "common"]
