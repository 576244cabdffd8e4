"""`report`, `clean` and `schema`."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml

from pipeline.config.variants import KEYS
from support.projects import REPOSITORY, eventually


def test_the_report_gives_each_cell_its_state_and_keeps_text_as_text(project):
    project.channel.add("zed", "1")
    suite = "extra: {pipeline: {gpu: {device: metal, test: run-it}}}"
    script = "printf '<script>alert(1)</script>\\1' >&2; [ $kind != bad ] || exit 1; echo x"
    project.recipe("app", "requirements: {host: [zed]}\n" + suite, script=script)
    project.write("variants/v.yaml", "recipes: app\nmatrix: {kind: [good, bad], zed: [1, 2]}\noptional: {zed: 2}")
    project.recipe("edited")
    project.build(code=1)
    project.recipe("edited", script="echo other")
    project.recipe("new")

    page, results = map(Path, project.run("report").stdout.split())
    html = page.read_text()
    states = dict(re.findall(r'<h3>(\S+) <span class="state [^"]*">([^<]+)', html))
    assert {name.replace("-linux-64", ""): state for name, state in states.items()} == {
        "app-good-zed1": "built",
        "app-good-zed2": "unavailable",
        "app-bad-zed1": "failed",
        "app-bad-zed2": "unavailable",
        "edited": "out of date",
        "new": "not built",
    }
    assert "file build.sh changed" in html and "GPU pending" in html and 'class="phase build"' in html
    assert "&lt;script&gt;" in html and "<script" not in html

    cases = ElementTree.parse(results).iter("testcase")
    passed = [(case.get("classname"), case.get("name")) for case in cases if not len(case)]
    assert passed == [("app-linux-64-good-zed1", "build")]


def test_clean_frees_the_cache_but_not_under_a_running_build(project, tmp_path):
    project.recipe("app", script="mkfifo $SRC_DIR/waiting; timeout 120 cat $SRC_DIR/waiting")
    with project.start("build") as run:
        eventually(lambda: any((tmp_path / "cache/work").rglob("waiting")))
        assert "Nothing was freed" in project.run("clean", "--all").stderr
        next((tmp_path / "cache/work").rglob("waiting")).write_text("go on")
        run.communicate()
    assert run.returncode == 0

    builds = tmp_path / "cache/builds/pl-owned"
    project.run("clean")
    assert builds.exists()
    project.run("clean", "builds")
    assert not builds.exists() and project.statuses() == {"app": "cached"}


def test_the_schema_describes_the_shipped_files(project):
    schema = json.loads(project.run("schema").stdout)
    assert set(schema["properties"]) == set(KEYS)
    for file in (REPOSITORY / "variants").iterdir():
        jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"recipes": "app", "matrix": {"include": ["x"]}}, schema)
