"""One contract for all engines: the same recipe, in either format, gives the same packages."""

import hashlib
import io
import json
import tarfile

import pytest

from pipeline.engines.choice import ENGINES
from support.engine_kit import SIMPLE, format_of, info, with_engines, write_app
from support.projects import Project, text_of, unpacked

AWKWARD = "a $b `c` \"d\" 'e'"

LIBRARY = {
    "recipe.yaml": """
        recipe: {name: pair, version: "1.10"}
        source:
          url: URL
          sha256: SHA256
          patches: [fix.patch]
        build:
          skip: flavour == "skipped"
        outputs:
          - staging: {name: pair}
            requirements:
              build: [toolbox]
              host: [dep]
            build: {script: {file: build.sh}}
          - package: {name: tools}
            inherit: {from: pair, run_exports: false}
            build: {files: [bin/*]}
            requirements:
              run: ["${{ pin_subpackage('lib', exact=True) }}"]
            tests:
              - script: [greet | grep patched]
          - package: {name: lib}
            inherit: {from: pair, run_exports: false}
            build: {files: [share/lib.txt]}
            requirements:
              build: [toolbox]
              host: [dep, noisy, headers]
              run: ["${{ pin_compatible('headers', upper_bound='x.x') }}"]
              run_exports: ["${{ pin_subpackage('lib') }}"]
              ignore_run_exports: {from_package: [noisy]}
            tests:
              - script: [test -f $PREFIX/share/checker.version]
                requirements: {run: [checker]}
        extra:
          pipeline: {test_timeout: 77}
        """,
    "meta.yaml": """
        {% set version = "1.10" %}
        package:
          name: pair
          version: {{ version }}
        source:
          url: URL
          sha256: SHA256
          patches:
            - fix.patch
        build:
          skip: true  # [flavour == "skipped"]
        requirements:
          build:
            - toolbox
          host:
            - dep
        outputs:
          - name: tools
            version: {{ version }}
            files:
              - bin/*
            requirements:
              run:
                - {{ pin_subpackage('lib', exact=True) }}
            test:
              commands:
                - greet | grep patched
          - name: lib
            files:
              - share/lib.txt
            build:
              run_exports:
                - {{ pin_subpackage('lib') }}
              ignore_run_exports_from:
                - noisy
            requirements:
              build:
                - toolbox
              host:
                - dep
                - noisy
                - headers
                - absent  # [win]
              run:
                - {{ pin_compatible('headers', max_pin='x.x') }}
            test:
              requires:
                - checker
              commands:
                - test -f $PREFIX/share/checker.version
        extra:
          pipeline:
            test_timeout: 77
        """,
}
LIBRARY_SCRIPT = """
    mkdir -p $PREFIX/bin $PREFIX/share
    install greet $PREFIX/bin/greet
    printf '%s\\n' "$(cat $PREFIX/share/dep.version)" "$flavour" "$note" "$own_pin" > $PREFIX/share/lib.txt
    test -f $BUILD_PREFIX/share/toolbox.version
    """
PATCH = """\
--- a/greet
+++ b/greet
@@ -1,2 +1,2 @@
 #!/bin/sh
-echo original
+echo patched
"""


def write_archive(path):
    with tarfile.open(path, "w:gz") as archive:
        member = tarfile.TarInfo("pair-1.10/greet")
        member.size = len(text := b"#!/bin/sh\necho original\n")
        archive.addfile(member, io.BytesIO(text))
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Built:
    """Two outputs from one script, and a recipe in the other format that builds against one of them."""

    def __init__(self, folder, engine):
        self.engine, file = engine, format_of(engine)
        self.project = project = with_engines(Project(folder), engine, "conda-build")
        project.channel.add("dep", "1.0", run_exports={"weak": ["dep >=1.0,<2"]})
        project.channel.add("toolbox", "1.0", run_exports={"strong": ["runtime >=1"]})
        project.channel.add("noisy", "1.0", run_exports={"weak": ["noisy"]})
        for name, version in (("runtime", "1.0"), ("headers", "2.3.4"), ("checker", "1.0")):
            project.channel.add(name, version)
        sha256 = write_archive(archive := folder / "pair-1.10.tar.gz")
        project.write(f"recipes/pair/{file}", LIBRARY[file].replace("URL", archive.as_uri()).replace("SHA256", sha256))
        project.write("recipes/pair/build.sh", LIBRARY_SCRIPT)
        project.write("recipes/pair/fix.patch", PATCH)
        project.write("recipes/pair/conda_build_config.yaml", 'own_pin: ["010"]\n')
        matrix = {"matrix": {"flavour": ["3.10", "skipped"]}, "include": [{"flavour": "3.10", "note": AWKWARD}]}
        project.write("variants/pair.yaml", json.dumps({"recipes": ["pair"], **matrix}))
        write_app(project, next(other for other in SIMPLE if other != file), host="lib")
        project.run("lock", "--engine", engine)
        project.channel.add("dep", "1.5", run_exports={"weak": ["dep >=1.5,<2"]})
        self.jobs = project.build("--engine", engine, "--locked")
        self.packages = {info(file, "index")["name"]: file for job in self.jobs.values() for file in job["packages"]}

    def depends(self, name):
        return sorted(info(self.packages[name], "index")["depends"])


@pytest.fixture(scope="module", params=ENGINES)
def built(request, tmp_path_factory):
    return Built(tmp_path_factory.mktemp("engine"), request.param)


def test_builds_and_tests_every_cell_that_is_not_skipped(built):
    assert {name: (job["status"], job["tests"]["host"]) for name, job in built.jobs.items()} == {
        "pair-flavour3.10": ("built", "passed"),
        "app": ("built", "passed"),
    }


def test_outputs_share_one_patched_source(built):
    files = {name: [path for path in unpacked(file) if path[:5] != "info/"] for name, file in built.packages.items()}
    assert files == {"lib": ["share/lib.txt"], "tools": ["bin/greet"], "app": ["share/app.txt"]}
    assert b"patched" in unpacked(built.packages["tools"])["bin/greet"]


def test_the_script_gets_the_locked_packages_and_values_as_text(built):
    assert unpacked(built.packages["lib"])["share/lib.txt"].decode().splitlines() == ["1.0", "3.10", AWKWARD, "010"]


def test_pins_and_run_exports(built):
    assert built.depends("lib") == ["dep >=1.0,<2", "headers >=2.3.4,<2.4.0a0", "runtime >=1"]
    (exact,) = built.depends("tools")
    assert exact.replace("==", "") == f"lib 1.10 {info(built.packages['lib'], 'index')['build']}"
    assert built.depends("app") == ["lib >=1.10,<2.0a0"]


def test_a_package_carries_its_declaration_and_no_path(built):
    about = info(built.packages["tools"], "about")
    declared = about["extra"]["pipeline"]
    assert declared["test_timeout"] == 77
    assert declared["built"]["values"] == {"flavour": "3.10", "note": AWKWARD}
    assert declared["built"]["inputs"]["engine"].startswith(built.engine)
    assert str(built.project.root) not in json.dumps(about)


def test_nothing_is_built_twice(built):
    assert set(built.project.statuses("--engine", built.engine).values()) == {"cached"}


def test_debug_opens_the_build_environment(built):
    command = 'cat greet $PREFIX/share/dep.version; echo " $flavour"'
    (cell,) = built.project.cells("--recipe", "pair")
    shown = built.project.run("debug", cell["id"], "--engine", built.engine, "--command", command).stdout
    assert shown.endswith("echo patched\n1.0 3.10\n")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_failed_script_or_test_fails_the_job(project, engine):
    with_engines(project, engine).channel.add("dep", "1.0")
    write_app(project, format_of(engine), script="echo 'kernel.cu(3): error: no such kernel'; false; echo hello")
    job = project.build("--engine", engine, code=1)["app"]
    assert (job["status"], job["packages"]) == ("failed", [])
    assert "no such kernel" in job["reason"]

    write_app(project, format_of(engine), script="echo goodbye")
    job = project.build("--engine", engine, code=1)["app"]
    assert (job["status"], job["tests"]["host"]) == ("failed", "failed")


@pytest.mark.parametrize("engine", ["rattler-build", "conda-build"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_and_its_script_may_be_saved_on_windows(project, engine, encoding):
    with_engines(project, engine).channel.add("dep", "1.0")
    write_app(project, format_of(engine), script="echo hello é")
    for file in (project.root / "recipes/app").iterdir():
        file.write_text(file.read_text(), encoding, newline="\r\n")
    job = project.build()["app"]
    assert job["tests"]["host"] == "passed" and text_of(job, "app") == "hello é"
