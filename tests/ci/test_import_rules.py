"""`include` and `exclude` against a model of GitHub's documented rules, in variant files and through an import."""

import json
from collections import Counter

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pipeline.ci.importing import convert
from pipeline.config.project import find_project
from pipeline.config.variants import load_variant_file
from pipeline.matrix.expand import expand

VALUES = st.sampled_from(["3.1", "3.10", "on", "a b"])
KEYS = ("north", "east", "up", "colour", "shape")
QUICK = settings(
    derandomize=True, deadline=None, max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
# An added value is overwritten, an excluded combination comes back, and new combinations are never extended.
EVERY_RULE = (
    {"north": ["3.1", "3.10"], "east": ["on"]},
    [{"north": "3.1"}],
    [{"colour": "on"}, {"east": "on", "colour": "a b"}, {"north": "3.1"}, {"north": "3.1", "shape": "on"}],
)


def github(axes, exclude, include):
    """Each combination is held as its original values and its added ones."""
    originals = [{}] if axes else []
    for key, values in axes.items():
        originals = [{**combination, key: value} for combination in originals for value in values]
    # Exclusions come first, and one needs to match only in part.
    for rule in exclude:
        originals = [each for each in originals if any(each[key] != value for key, value in rule.items())]
    additions, created = [{} for _ in originals], []
    for entry in include:
        placed = False
        for original, added in zip(originals, additions, strict=True):
            if not any(key in original and original[key] != value for key, value in entry.items()):
                added.update(entry)
                placed = True
        if not placed:
            created.append(entry)
    return [added | original for original, added in zip(originals, additions, strict=True)] + created


@st.composite
def matrices(draw):
    axes = draw(st.dictionaries(st.sampled_from(KEYS[:3]), st.lists(VALUES, min_size=1, max_size=3, unique=True)))
    exclude = st.lists(st.dictionaries(st.sampled_from(list(axes)), VALUES, min_size=1), max_size=3) if axes else None
    entries = st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=3)
    return axes, draw(exclude) if axes else [], draw(st.lists(entries, min_size=0 if axes else 1, max_size=4))


def cells_of(project, text):
    file = load_variant_file(project.write("scratch.yaml", text), find_project(project.root), "linux-64")
    return [row.values for row in expand(file.matrix, file.exclude, file.include, "linux-64") if not row.excluded_by]


def counted(cells):
    return Counter(frozenset(cell.items()) for cell in cells)


def test_the_model_on_a_case_worked_out_beforehand():
    assert github(*EVERY_RULE) == [
        {"north": "3.10", "east": "on", "colour": "a b"},
        {"north": "3.1"},
        {"north": "3.1", "shape": "on"},
    ]


@QUICK
@given(matrices())
@example(EVERY_RULE)
def test_a_variant_file_gives_the_cells_that_github_would(project, matrix):
    project.recipe("app")
    document = {"recipes": ["app"], **dict(zip(("matrix", "exclude", "include"), matrix, strict=True))}
    assert cells_of(project, json.dumps(document)) == github(*matrix)


@QUICK
@given(matrices())
@example(EVERY_RULE)
def test_an_import_gives_them_too(project, matrix):
    project.recipe("app")
    axes, exclude, include = matrix
    if expected := [{"platform": "win-64"} | cell for cell in github(*matrix)]:
        job = {"runs-on": "windows-2022", "strategy": {"matrix": axes | {"exclude": exclude, "include": include}}}
        workflow = project.write("workflow.yml", json.dumps({"jobs": {"build": job}}))
        (file,) = convert(find_project(project.root), workflow, "app", "imported").files
        assert counted(cells_of(project, file.text)).keys() == counted(expected).keys()
        assert file.cells == len(counted(expected))
