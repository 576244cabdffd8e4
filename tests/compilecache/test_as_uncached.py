"""Builds that can tell that the cache is there, unless it takes care. Each must do what it does without it."""

# ruff: noqa: F401, F811 - fixtures are imported

import pytest

from pipeline.base import secrets
from pipeline.environments import installing
from support.compile_jobs import GCC, BuildJob, endpoint, job, private_cache, toolbox

TOOLS = GCC
PRINT = "#include <stdio.h>\n#include <string.h>\nconst char* after(const char* s, int n) { return s + n; }\n"
PRINT += "int main(void) { puts(%s); }\n"
RUN = "-c $PWD/a.c; $CC a.o; ./a.out"
LENGTH = "$((${#PWD} + 1))"


@pytest.fixture(scope="module")
def clang():
    return installing.tool(["clang 19.*"])


@pytest.mark.parametrize(
    ("expression", "command"),
    [
        ("__FILE__ + N", f"$CC -DN={LENGTH}"),
        ("&__FILE__[n]", f'echo "enum {{ n = {LENGTH} }};" > n.h; $CC -include n.h'),
        ("after(__builtin_FILE(), N)", f"$CC -D N={LENGTH}"),
        ("after(__FILE__, ROOT_SIZE)", f'echo "#define ROOT_SIZE {LENGTH}" > n.h; $CC -include n.h'),
        ("strstr(__FILE__, ROOT) + sizeof ROOT", '$CC -DROOT=\\"$PWD\\"'),
    ],
)
def test_code_that_relies_on_its_folder_gets_the_real_one(endpoint, job, expression, command):
    cell = job("a", {"a.c": PRINT % expression}).run(endpoint, f"{command} {RUN}")
    assert cell.output == "a.c\n"
    assert "__FILE__" in cell.stats.notes[0]


@pytest.mark.parametrize("option", ["-fmacro-prefix-map=$PWD=.", "-ffile-prefix-map=$PWD=. -g"])
def test_a_projects_own_prefix_map_holds_and_is_shared(endpoint, job, option):
    for name, counts in (("a", (0, 1)), ("longer", (1, 0))):
        cell = job(name, {"a.c": PRINT % "__FILE__"}).run(endpoint, f"$CC {option} {RUN}")
        assert (cell.output, cell.counts) == ("./a.c\n", counts)


@pytest.mark.slow
def test_clang_keeps_its_own_maps_and_targets(clang, endpoint, tmp_path):
    script = "clang -ffile-prefix-map=$PWD=own -Wp,-MMD,a.d -c $PWD/a.c -o other.o; cut -d: -f1 -s a.d; "
    script += "grep -aoF own/a.c other.o"
    for name, counts in (("a", (0, 1)), ("b", (1, 0))):
        cell = BuildJob(tmp_path / name, clang, {"a.c": "const char* name = __FILE__;"}).run(endpoint, script)
        assert (cell.output, cell.counts) == ("other.o\nown/a.c\n", counts)


@pytest.mark.parametrize(
    "script",
    [
        "$CC -include <(echo 'typedef int T;') -DTYPE=T -c a.c",
        "mkfifo p; echo 'typedef int T;' > p & timeout 60 $CC -include p -DTYPE=T -c a.c",
        "$CC -DTYPE=int -c a.c -MMD -MF /dev/stdout",
        "$CC -DTYPE=int -c a.c -MMD -Wp,-MMD,v.d -o y.o",
        "$CC -DTYPE=int -c a.c; ln -s real.o s.o; $CC -DTYPE=int -c a.c -o s.o",
        "echo old > a.o; $CC -DTYPE=+ -c a.c 2> /dev/null || cat a.o",
    ],
)
def test_pipes_links_and_failures_leave_the_same_files(endpoint, job, script):
    cached, plain = (
        job(name, {"a.c": "TYPE a;"}).run(cache, f"{script}; ls -F") for name, cache in (("a", endpoint), ("b", None))
    )
    assert cached.output == plain.output


@pytest.mark.parametrize(
    "command", ['$CC -flto -DKEY=\\"$KEY\\"', 'echo "#define KEY \\"$KEY\\"" > k; $CC -O2 -include k']
)
def test_a_secret_that_the_object_disguises_is_not_stored(endpoint, job, monkeypatch, tmp_path, command):
    monkeypatch.setenv("KEY", value := "made-up-disguised-1")
    secrets.remember(value)
    files = {"a.c": "void copy(char* to) { __builtin_strcpy(to, KEY); }"}
    assert "a secret" in job("a", files).run(endpoint, f"export KEY={value}; {command} -c a.c").stats.notes[0]
    assert not list(tmp_path.glob("cache/compiles/*/??/*"))
