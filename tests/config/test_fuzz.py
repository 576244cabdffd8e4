"""Seeded fuzzing: a sound file with one part replaced is read, or refused with a message. Nothing else is raised."""

import copy
import json

import tomli_w
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.authoring.bump import raised
from pipeline.base.errors import ConfigError
from pipeline.base.process import Completed
from pipeline.ci import expressions
from pipeline.ci.importing import convert
from pipeline.config.project import find_project
from pipeline.gpu.judging import judge
from pipeline.model.archs import declared_archs
from pipeline.model.cell import Selection
from pipeline.model.package import GpuSuite
from pipeline.planning.lockfile import read_lock
from pipeline.planning.plan import make_plan

seeded = settings(derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))
words = st.sampled_from(["", "a", "1", "true", "if", "then", "name", "python", "${{ a }}", "${{", "a >=", "../x", "é"])
oddities = st.recursive(words, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2))

OUTPUT = {
    "package": {"name": "app", "version": "${{ version }}"},
    "source": [{"path": "."}],
    "build": {"number": 0, "skip": ["win"], "script": {"content": ["true"]}, "variant": {"use_keys": ["python"]}},
    "requirements": {"host": [{"if": "win", "then": "zlib"}], "run": []},
    "tests": [{"script": ["true"], "requirements": {"run": []}}],
}
TOP = {"context": {"version": "1"}, "extra": {"pipeline": {"gpu": {"device": "cuda", "archs": "8.6"}}}}
RECIPES = [TOP | OUTPUT, TOP | {"recipe": {"name": "app"}, "outputs": [{"staging": {"name": "all"}}, OUTPUT]}]
WORKFLOW = {
    "env": {"CUDA": "11.8"},
    "jobs": {
        "check": {"runs-on": "ubuntu-24.04", "steps": [{"run": "cargo build"}]},
        "build": {
            "needs": ["check"],
            "runs-on": "${{ matrix.os }}",
            "container": {"image": "cuda:12.9"},
            "strategy": {
                "matrix": {"os": ["linux"], "py": ["3.9"], "include": [{"os": "win"}], "exclude": [{"py": "3.9"}]}
            },
            "steps": [{"if": "matrix.py", "uses": "a/b", "with": {"c": "d"}, "env": {"E": "f"}}, {"run": "make"}],
        },
    },
}
SETTINGS = {"tool": {"pipeline": {"channels": ["a"], "compile-cache": {"size": "1G"}, "ci": {"runners": {"a": "b"}}}}}
LOCK = {
    "schema": 1,
    "jobs": {"app": {"environments": {"app/host": {"request": "1", "packages": ["c/noarch/a-1-0.conda"]}}}},
    "packages": {"c/noarch/a-1-0.conda": {"channel": "c", "subdir": "noarch", "filename": "a-1-0.conda", "sha256": ""}},
}


def places(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(item, (*path, key))


@st.composite
def damaged(draw, document):
    holder = document = copy.deepcopy(document)
    *way, last = draw(st.sampled_from(list(places(document))))
    for key in way:
        holder = holder[key]
    if draw(st.integers(0, 4)):
        holder[last] = draw(oddities)
    else:
        del holder[last]
    return document


@seeded
@given(st.sampled_from(RECIPES).flatmap(damaged))
def test_recipes(project, recipe):
    project.write("recipes/app/recipe.yaml", text := yaml.safe_dump(recipe))
    try:
        assert make_plan(find_project(project.root), Selection(), "frozen").jobs
    except ConfigError as error:
        assert all(problem.message for problem in error.problems)
    assert raised(text) != text


@seeded
@given(damaged(WORKFLOW))
def test_workflows(project, workflow):
    project.recipe("app")
    file = project.write("workflow.yml", yaml.safe_dump(workflow))
    try:
        assert convert(find_project(project.root), file, "app", "new").files
    except ConfigError as error:
        assert all(problem.file == file for problem in error.problems)


@seeded
@given(damaged(SETTINGS), damaged(LOCK))
def test_settings_and_locks(project, table, lock):
    project.write("pyproject.toml", tomli_w.dumps(table))
    file = project.write("pipeline.lock", json.dumps(lock))
    for name, read in (("pyproject.toml", lambda: find_project(project.root)), (file.name, lambda: read_lock(file))):
        try:
            read()
        except ConfigError as error:
            assert name in str(error)


@seeded
@given(st.lists(st.sampled_from([*"()!,'1 .", "&&", "||", "==", "matrix.a", "format", "contains", "'{0}'", "\0"])))
def test_expressions_give_text_or_stay_as_they_are(parts):
    assert isinstance(expressions.substitute("${{" + "".join(parts) + "}}", {"matrix.a": "b"}), str)


@seeded
@given(
    st.lists(st.tuples(st.integers(3, 12), st.integers(0, 9), st.booleans()), min_size=1, unique_by=lambda a: a[:2]),
    st.sampled_from([" ", ";", ", "]),
)
def test_torchs_and_cmakes_spellings_give_the_same_architectures(archs, separator):
    torch = separator.join(f"{major}.{minor}{'+PTX' if ptx else ''}" for major, minor, ptx in archs)
    cmake = ";".join(f"{a}{b}-real;{a}{b}-virtual" if ptx else f"{a}{b}-real" for a, b, ptx in archs)
    expected = [f"{kind}_{a}{b}" for a, b, ptx in archs for kind in ("sm", "compute")[: 1 + ptx]]
    assert declared_archs("cuda", torch) == declared_archs("cuda", cmake) == expected


@seeded
@given(st.integers(0, 200), st.binary(max_size=6))
def test_damaged_results_never_hide_a_failure(tmp_path, at, junk):
    xml = b'<testsuite failures="1"><testcase name="a" time="1"/><testcase name="b"><failure/></testcase></testsuite>'
    (junit := tmp_path / "junit.xml").write_bytes(xml[: at % len(xml)] + junk + xml[at % len(xml) + 1 :])
    assert judge(GpuSuite("cuda"), Completed(0, "", False), junit)[1]
