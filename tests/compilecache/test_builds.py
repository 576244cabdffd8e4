"""The compile cache in whole builds of a setuptools project, and with clang."""

# ruff: noqa: F401, F811 - fixtures are imported

import pytest

from support.compile_jobs import endpoint, job, private_cache, toolbox

TOOLS = ["clangxx 19.*"]
RECIPE = """\
package: {name: located, version: "1.0"}
source: {path: src}
build:
  script: $PYTHON setup.py build_ext --build-lib $SP_DIR
requirements:
  build: ["${{ compiler('c') }}", "${{ stdlib('c') }}"]
  host: [python, setuptools]
  run: [python]
tests:  # they run in a prefix of their own, so they pass only if the path in the library was replaced
  - script: python -c "import ctypes, importlib.util as u, sys; library = ctypes.CDLL(u.find_spec('located').origin);
      assert library.answer() == 42; assert ctypes.c_char_p.in_dll(library, 'prefix').value.decode() == sys.prefix"
"""
SETUP = """\
import sys
from setuptools import Extension, setup
macros = [("PREFIX", f'"{sys.prefix}"')]
setup(name="located", ext_modules=[Extension("located", ["answer.c", "prefix.c"], define_macros=macros)])
"""


def test_pythons_and_versions_share_objects_and_packages_stay_relocatable(project):
    project.use_conda_forge()
    project.write("recipes/located/recipe.yaml", RECIPE)
    project.write("recipes/located/src/setup.py", SETUP)
    project.write("recipes/located/src/answer.c", "int answer(void) { return 42; }")
    project.write("recipes/located/src/prefix.c", "const char* prefix = PREFIX;")
    project.write("variants/all.yaml", "recipes: [located]\nmatrix: {python: [3.12, 3.13]}")

    def compiles(*arguments):
        jobs = project.build(*arguments).values()
        assert {job["tests"]["host"] for job in jobs} == {"passed"}
        return sorted((job["compiles"]["hits"], job["compiles"]["misses"], job["compiles"]["notes"]) for job in jobs)

    assert compiles() == [(0, 2, []), (1, 1, [])]
    project.edit("recipes/located/recipe.yaml", '"1.0"', '"1.1"')
    assert compiles("--only", "python=3.13") == [(2, 0, [])]
    assert compiles("--only", "python=3.13", "--rebuild") == [(0, 2, [])]


@pytest.mark.slow
def test_clang_is_cached_under_each_of_its_names(endpoint, job):
    files = {"a.c": "int main(void) { return sizeof('a'); }"}
    script = "{0} -g -MD -Wno-deprecated -Werror -c $SRC_DIR/a.c; grep -q ^a.o: a.d; {0} a.o; ./a.out"
    for name, counts in (("a", (0, 2)), ("b", (2, 0))):
        cell = job(name, files)
        cell.run(endpoint, f"{script.format('clang')} || c=$?; {script.format('clang++')} || echo $c $?")
        assert (cell.counts, cell.output) == (counts, "4 1\n")
