"""`pipeline import` on small workflows."""

import textwrap

import pytest

from pipeline.base.errors import ConfigError
from pipeline.ci import vocabulary
from pipeline.ci.expressions import may_hold, substitute
from pipeline.ci.importing import convert
from pipeline.config.project import find_project
from pipeline.model.cell import Selection
from pipeline.planning.catalog import Catalog
from pipeline.planning.selection import select

WHEELS = """
    env: {UPLOAD_TOKEN: hunter2hunter2}
    jobs:
      wheels:
        runs-on: ${{ matrix.os }}
        strategy:
          matrix:
            os: [ubuntu-22.04, windows-2022]
            python-version: [3.9, 3.10]
            cuda-version: [cu118, cpu]
            exclude:
              - {os: windows-2022, cuda-version: cpu}
            include:
              - {cuda-version: cu118, archs: "7.5;8.6+PTX", installer: 520}
        steps:
          - uses: some/installer@v1
            with: {driver: "${{ matrix.installer }}"}
          - run: python -m build
            env:
              MAX_JOBS: 2
              KEY_FILE: ${{ secrets.KEY }}
"""
CRATE = r"""
    jobs:
      style:
        runs-on: ubuntu-latest
        steps: [{run: sudo apt install -y cmake make && cargo fmt --check}]
      plain:
        needs: style
        strategy: {matrix: {runner: [ubuntu-latest, macos-14]}}
        runs-on: ${{ matrix.runner }}
        steps:
          - run: cargo build
          - run: cargo build --features metal
            if: runner.os == 'Windows'
      nvidia:
        needs: [plain]
        runs-on: [self-hosted, linux, cuda-12.4.1]
        steps:
          - env: {CUDA_COMPUTE_CAP: 89}
            run: |
              # cargo build --features old
              cargo build --release \
                --features "flash cublas"
      last:
        needs: nvidia
        runs-on: windows-latest
        steps: [{run: cargo build -F vulkan}]
"""


def imported(project, text, recipe=""):
    project.recipe("app", recipe)
    result = convert(find_project(project.root), project.write("ci.yml", text), "app", "ci")
    result.write()
    nodes = select(Catalog(find_project(project.root)), Selection(platform="all"))
    cells = [{"platform": node.entry.cell.platform} | node.entry.cell.values for node in nodes]
    return result, cells, "\n".join(map(str, result.notes))


def test_a_matrix_keeps_its_shape_and_nothing_is_overwritten(project):
    project.recipe("app", "requirements: {host: [python]}")
    workflow = project.write("wheels.yml", WHEELS)
    done = project.run("import", workflow, "--recipe", "app")
    assert done.stdout == "variants/wheels.yaml: 6 cells\n"
    written = project.root / "variants/wheels.yaml"
    assert written.read_text() == textwrap.dedent("""\
        # Imported from wheels.yml: wheels.
        recipes: [app]
        matrix:
          platform: [linux-64, win-64]
          python: [3.9, 3.10]
          cuda: [11.8, None]
        exclude:
          - {platform: win-64, cuda: None}
        include:
          - {cuda: 11.8, archs: "7.5;8.6+PTX"}
          - {MAX_JOBS: 2}
        """)
    assert "wheels.yml:2: the variable UPLOAD_TOKEN is left out: it may be a secret" in done.stderr
    assert all(word in done.stderr for word in ("KEY_FILE", "key installer is left out", "some/installer"))
    assert len(project.cells("--platform", "all")) == 6
    written.write_text(edited := written.read_text() + "# edited\n")
    assert "exists already" in project.run("import", workflow, "--recipe", "app", code=2).stderr
    assert written.read_text() == edited


def test_jobs_become_cells_and_keep_their_order(project):
    result, cells, notes = imported(project, CRATE)
    assert sorted(cells, key=str) == [
        {"platform": "linux-64", "feature": "cublas,flash", "cuda_arch_list": "8.9", "cuda": "12.4"},
        {"platform": "linux-64", "feature": "none"},
        {"platform": "osx-arm64", "feature": "none"},
        {"platform": "win-64", "feature": "vulkan"},
    ]
    assert "needs:\n  - {feature: none}\nnames:\n  plain: {feature: none}\n" in result.files[0].text
    assert "style: left out: it builds nothing" in notes
    assert "last: a variant file has one level of `needs`, so it waits for plain" in notes


def test_kokkos_options_and_a_container(project):
    text = """
        jobs:
          a100:
            runs-on: lab
            container: {image: "example/cuda:12.2.0-devel"}
            steps:
              - run: cmake -B b -DKokkos_ARCH_ZEN3=ON -D Kokkos_ARCH_AMPERE80:BOOL=ON -DKokkos_ARCH_VOLTA70=OFF -DX=1
    """
    _, cells, notes = imported(project, text)
    assert cells == [{"platform": "linux-64", "kokkos_arch": "AMPERE80", "cuda": "12.2"}]
    assert "X, Kokkos_ARCH_ZEN3" in notes and "linux-64 is assumed" in notes


def test_mappings_as_values_awkward_text_and_names_that_resemble_the_recipes(project):
    text = """
        jobs:
          one:
            runs-on: ${{ matrix.config.os }}
            strategy:
              matrix:
                config: [{os: macos-13, note: "a # [win]"}, {os: ubuntu-24.04-arm, note: "}: x"}, {os: windows-2022}]
                flavors: [mild]
                exclude: [{config: {os: windows-2022}}]
    """
    _, cells, _ = imported(project, text, "about: {summary: '${{ flavor | default(1) }}'}")
    assert sorted(cells, key=str) == [
        {"platform": "linux-aarch64", "note": "}: x", "from_the_workflow_flavors": "mild"},
        {"platform": "osx-64", "note": "a # [win]", "from_the_workflow_flavors": "mild"},
    ]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("recipes: [app]", "not a GitHub Actions workflow"),
        ("jobs: [a", "not valid YAML"),
        ("jobs: {a: {needs: b}}", "unknown job 'b'"),
        ("jobs: {a: {uses: ./other.yml}}", "import that file"),
        ("jobs: {a: {strategy: {matrix: '${{ fromJSON(x) }}'}}}", "computed during the run"),
        ("jobs: {a: {strategy: {matrix: {os: [x], exclude: [{so: x}]}}}}", "unknown key 'so'"),
        ("jobs: {a: {steps: [text]}}", "a step must be a mapping"),
    ],
)
def test_what_cannot_be_imported_writes_nothing(project, text, reason):
    with pytest.raises(ConfigError, match=reason):
        imported(project, text)
    assert not (project.root / "variants").exists()


@pytest.mark.parametrize(
    ("command", "builds"),
    [
        ("cd x && CC=gcc make -j4", True),
        ("cmake -S . -B build", True),
        ("python3 -m pip install -e .[dev]", True),
        ("python setup.py bdist_wheel", True),
        ("bash ci/build_all.sh", True),
        ("cargo +nightly test", True),
        ("make lint", False),
        ("cmake --version", False),
        ("cmake-format --check x", False),
        ("pip install ruff ninja && ruff check .", False),
        ("cargo install cargo-audit; cargo clippy", False),
    ],
)
def test_which_commands_build(command, builds):
    assert vocabulary.builds(command, "") == builds


def test_expressions():
    context = {"matrix.os": "Ubuntu-22.04", "matrix.gpu": "false"}
    assert substitute("${{ matrix.gpu && 'a' || 'it''s' }} ${{ github.sha }}", context) == "it's ${{ github.sha }}"
    assert may_hold("${{ !matrix.gpu && startsWith(matrix.os, 'ubuntu') }}", context)
    assert not may_hold("matrix.absent || (matrix.os != 'ubuntu-22.04')", context)
    assert may_hold("steps.cache.outputs.hit == 'true'", context)
