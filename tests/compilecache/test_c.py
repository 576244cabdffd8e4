"""C and C++ through the compile cache, with a real gcc."""

# ruff: noqa: F401, F811 - fixtures are imported

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pipeline.base import secrets
from pipeline.compilecache.shim.preprocessed import stabilise
from pipeline.compilecache.store import Store
from support.channel_kit import S3_KEYS, minio, new_bucket
from support.compile_jobs import GCC, endpoint, job, private_cache, serving, toolbox

TOOLS = GCC
MAIN = '#include <stdio.h>\n#include <value.h>\nint main(void) { printf("%s\\n", VALUE); }\n'
FILES = {"main.c": MAIN, "$PREFIX/include/value.h": '#define VALUE "one"\n'}
BUILD = "$CC $CFLAGS -g -c $SRC_DIR/main.c -o main.o; $CC main.o -o main; ./main"


def test_another_job_and_version_hit_and_get_the_same_object(endpoint, job):
    first = job("py38", FILES).run(endpoint, BUILD)
    second = job("another-cell", FILES, version="2.0").run(endpoint, BUILD)
    assert (first.counts, second.counts, second.output, second.stats.notes) == ((0, 1), (1, 0), "one\n", ())
    assert b"/py38/" not in (second.work / "main.o").read_bytes()


def test_site_packages_of_two_pythons_are_one_place(endpoint, job):
    for python, counts in (("3.9", (0, 1)), ("3.10", (1, 0))):
        folder = f"$PREFIX/lib/python{python}/site-packages/include"
        cell = job(python, {"main.c": MAIN, f"{folder}/value.h": "#define VALUE __FILE__\n"})
        assert cell.run(endpoint, f"$CC -I{folder} -c main.c").counts == counts


def test_c_from_a_cargo_build_script_is_shared_between_features(endpoint, job):
    for feature, counts in (("cpu", (0, 1)), ("gpu", (1, 0))):
        cell = job(feature, {f"sys-{feature}/out/a.c": "const char* name = __FILE__;"})
        script = f"export NUM_JOBS=2 OUT_DIR=$PWD/sys-{feature}/out; $CC -c $OUT_DIR/a.c"
        assert cell.run(endpoint, script).counts == counts


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        ({"$PREFIX/include/value.h": '#define VALUE "two"\n'}, ""),
        ({"earlier/value.h": '#define VALUE "two"\n'}, ""),
        ({}, "-O0"),
    ],
    ids=["header under the same path", "new header earlier on the search path", "flag"],
)
def test_what_the_compiler_reads_decides(endpoint, job, change, flags):
    script = BUILD.replace("-g", "-Iearlier {}")
    job("a", FILES).run(endpoint, script.format(""))
    changed = job("b", FILES | change).run(endpoint, script.format(flags))
    assert (changed.counts, changed.output) == ((0, 1), "two\n" if change else "one\n")


def test_a_moved_line_misses(endpoint, job):
    files = {"main.c": "int main(void) { return __builtin_LINE(); }\n"}
    job("a", files).run(endpoint, BUILD, status=1)
    job("b", {"main.c": "\n" + files["main.c"]}).run(endpoint, BUILD, status=2)


def test_another_build_of_a_part_of_the_compiler_misses(endpoint, job):
    job("a", FILES).run(endpoint, BUILD)
    for package, counts in (("cmake", (1, 0)), ("binutils_impl", (0, 1))):
        other = job(package, FILES)
        other.pins = [replace(pin, sha256="0" * 64) if pin.name.startswith(package) else pin for pin in other.pins]
        assert other.run(endpoint, BUILD).counts == counts


def test_an_object_that_holds_the_prefix_is_never_shared(endpoint, job):
    script = BUILD.replace("-g", '-DHOME=\\"$PREFIX\\"')
    files = FILES | {"$PREFIX/include/value.h": "#define VALUE HOME\n"}
    for name in "ab":
        cell = job(name, files).run(endpoint, script)
        assert (cell.counts, cell.output) == ((0, 1), f"{cell.host}\n")
    assert cell.run(endpoint, script).counts == (1, 0)


def test_a_new_value_that_no_code_uses_hits(endpoint, job):
    for version, counts in (("1.0", (0, 1)), ("1.1", (1, 0))):
        header = f'#define VALUE "one"\n#define VERSION "{version}"\n'
        assert job(version, FILES | {"$PREFIX/include/value.h": header}).run(endpoint, BUILD).counts == counts


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("$CC -fstack-usage", "the option -fstack-usage is not understood"),
        ("$CC -Wa,--noexecstack,-al=listing", "-al=listing is not understood"),
        ("$CC -Wp,-DA,-MD,a.d", "-Wp,-DA,-MD,a.d is not understood"),
        ("DEPENDENCIES_OUTPUT=a.d $CC", "the variable DEPENDENCIES_OUTPUT is not understood"),
        ("mkdir b; echo > b/specs; $CC -Bb/", "specs is not as a compiler among the build requirements installed it"),
    ],
)
def test_what_is_not_understood_is_compiled_and_named(endpoint, job, command, named):
    cell = job("a", {"a.c": "int a;"}).run(endpoint, f"{command} -c a.c; test -s a.o")
    assert cell.counts == (0, 0)
    assert named in cell.stats.notes[0]


def test_a_result_that_holds_a_secret_is_not_stored(endpoint, job, monkeypatch):
    monkeypatch.setenv("LICENCE", value := "made-up-for-the-compile-cache")
    secrets.remember(value)
    script = f'export LICENCE={value}; $CC -DKEY=\\"$LICENCE\\" -c a.c'
    cell = job("a", {"a.c": "const char* key = KEY;"}).run(endpoint, script)
    assert (cell.counts, cell.stats.notes) == (
        (0, 0),
        ("1 compile did not reach the cache: its options, source or result hold a secret",),
    )


def test_options_in_a_file_count(endpoint, job):
    for name, level, counts in (("a", 0, (0, 1)), ("b", 0, (1, 0)), ("c", 2, (0, 1))):
        cell = job(name, FILES | {"options": f"-O{level} -c 'main.c'"})
        assert cell.run(endpoint, "$CC -I$PREFIX/include @options").counts == counts


def test_warnings_come_back_with_a_hit_and_errors_fail(endpoint, job):
    for name in "ab":
        cell = job(name, {"a.c": "static int idle;\n"}).run(endpoint, "$CC -Wall -c a.c")
        assert cell.output.count("defined but not used") == 1
    for source, message in (("int x = ;", "expected expression"), ('#include "absent.h"', "absent.h: No such file")):
        cell.write({"a.c": source})
        assert cell.run(endpoint, "$CC -c a.c", status=1).output.count(message) == 1


def test_compiles_that_pass_the_cache_by_are_reported(endpoint, job):
    cell = job("a", FILES)
    assert "compiles and links" in cell.run(endpoint, "$CC $CFLAGS main.c -o main").stats.notes[0]
    assert "-march=native" in cell.run(endpoint, "$CC $CFLAGS -march=native -c main.c").stats.notes[0]
    assert "no compile reached the cache" in cell.run(endpoint, "$CC --version").stats.notes[0]


CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(sample C)\nadd_executable(main main.c)\n"
MAKE = "CFLAGS += -MMD\nmain: main.o\n-include main.d\n"


@pytest.mark.parametrize(
    ("files", "configure", "make"),
    [({"Makefile": MAKE}, "", "make"), ({"CMakeLists.txt": CMAKE}, "cmake -G Ninja . &&", "ninja")],
    ids=["make", "cmake"],
)
def test_build_systems_hit_and_still_track_headers(endpoint, job, files, configure, make):
    files = files | {"main.c": MAIN.replace("<value.h>", '"value.h"'), "value.h": '#define VALUE "one"\n'}
    job("a", files).run(endpoint, f"{configure} {make}")
    cell = job("b", files).run(endpoint, f"{configure} {make}")
    assert (cell.counts, cell.stats.notes) == ((1, 0), ())
    cell.write({"value.h": '#define VALUE "two"\n'})
    assert cell.run(endpoint, f"{make}; ./main").output.endswith("two\n")


def test_jobs_that_start_together_compile_a_file_once(endpoint, job):
    cells = [job(name, {"a.cpp": "#include <map>\nstd::map<int, int> table{{1, 2}};"}) for name in "abc"]
    started = [cell.start(endpoint, "$CXX $CXXFLAGS -c a.cpp") for cell in cells]
    assert sorted(cell.finish(process).counts for cell, process in zip(cells, started, strict=True)) == [
        (0, 1),
        (1, 0),
        (1, 0),
    ]


def test_memory_limits_how_many_compiles_run_at_once(endpoint, job, tmp_path):
    # This assembler fails if another is running.
    assembler = f'#!/bin/sh\nmkdir {tmp_path}/busy || exit 1\nsleep 0.2\n$AS "$@"\nrmdir {tmp_path}/busy\n'
    cells = [job(name, {"a.c": f"int {name};", "tools/as": assembler}) for name in "abc"]
    started = [cell.start(endpoint, "chmod +x tools/as; $CC -B tools/ -c a.c", memory_gb=6) for cell in cells]
    assert [cell.finish(process).status for cell, process in zip(cells, started, strict=True)] == [0] * 3


def test_the_package_cache_is_not_written_through_its_hard_links(endpoint, job, toolbox):
    job("a", FILES).run(endpoint, BUILD).run(endpoint, BUILD)
    assert next(toolbox.glob("bin/*-gnu-gcc")).read_bytes().startswith(b"\x7fELF")


def test_a_dead_server_costs_only_the_hits(endpoint, job):
    Path(endpoint.folder, "socket").unlink()
    cell = job("a", FILES).run(endpoint, BUILD)
    assert cell.output == "one\n"
    assert "stopped answering" in cell.stats.notes[0]


def test_a_killed_pipeline_leaves_no_folder(private_cache, tmp_path):
    long = tmp_path / ("x" * 120)
    long.mkdir()
    code = "from support.compile_jobs import serving\n"
    code += "with serving() as e: print(e.folder, flush=True); input()"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(long)}
    with subprocess.Popen(
        [sys.executable, "-c", code], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        folder = Path(owner.stdout.readline().decode().strip())
        assert (folder / "socket").is_socket()
        owner.send_signal(signal.SIGKILL)
    for _ in range(3000):
        if not folder.exists():
            break
        time.sleep(0.01)
    assert not folder.exists()


def test_overlapping_runs_share_results_at_once(endpoint, job):
    with serving() as other:
        assert job("a", FILES).run(endpoint, BUILD).counts == (0, 1)
        assert job("b", FILES).run(other, BUILD).counts == (1, 0)


def test_a_rebuild_replaces_a_wrong_result_here_and_in_the_shared_cache(private_cache, job, tmp_path, monkeypatch):
    team, other = tmp_path / "team", FILES | {"$PREFIX/include/value.h": '#define VALUE "wrong"\n'}
    with serving(team) as running:
        job("right", FILES).run(running, BUILD)
        (right,) = (path.name for path in team.glob("*/*/??/*"))
        job("other", other).run(running, BUILD)
        (wrong,) = {path.name for path in team.glob("*/*/??/*")} - {right}
        store = Store("1G", str(team))
        store.put(right, store.get(wrong))
        assert job("misled", FILES).run(running, BUILD).output == "wrong\n"
        rebuilt = job("rebuilt", FILES).run(replace(running, rebuild=True), BUILD)
        assert (rebuilt.counts, rebuilt.output) == ((0, 1), "one\n")
    for machine, shared in (("cache", ""), ("another machine", team)):
        monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / machine))
        with serving(shared) as running:
            cell = job(f"on-{machine[:5]}", FILES).run(running, BUILD)
        assert (cell.counts, cell.output) == ((1, 0), "one\n")


def test_the_size_cap_evicts(private_cache, job, tmp_path):
    sources = {f"{n}.c": f'char noise[] = "{os.urandom(20_000).hex()}";' for n in range(4)}
    with serving(tmp_path / "team", size="60K") as small:
        job("a", sources).run(small, "for f in *.c; do $CC -c $f; done")
    for folder in ("cache/compiles", "team"):
        assert 20_000 < sum(p.stat().st_size for p in (tmp_path / folder).rglob("*") if p.is_file()) <= 60 << 10


def test_a_shared_folder_serves_another_machine_and_survives_damage(private_cache, job, tmp_path, monkeypatch):
    for machine, counts in (("a", (0, 1)), ("b", (1, 0)), ("after damage", (0, 1))):
        monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / f"cache {machine}"))
        with serving(tmp_path / "team") as running:
            assert job(machine[:5], FILES).run(running, BUILD).counts == counts
        if machine == "b":
            (entry,) = (tmp_path / "team").glob("*/*/??/*")
            entry.write_bytes(entry.read_bytes()[:-9])


def test_s3_serves_another_machine(toolbox, job, tmp_path, monkeypatch):
    with minio(tmp_path) as address:
        for name, value in (S3_KEYS | {"aws_endpoint_url_s3": address, "aws_ec2_metadata_disabled": "true"}).items():
            monkeypatch.setenv(name.upper(), value)
        bucket = new_bucket(address)
        for machine, shared, counts in (("a", bucket, (0, 1)), ("b", bucket, (1, 0)), ("c", "s3://absent", (0, 1))):
            monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / f"cache-{machine}"))
            with serving(shared) as running:
                cell = job(machine, FILES).run(running, BUILD)
            assert cell.counts == counts
    assert "s3://absent was not used" in cell.stats.notes[0]


def test_a_shared_cache_that_cannot_be_used_is_named(private_cache, job, tmp_path):
    (tmp_path / "file").touch()
    with serving(tmp_path / "file") as running:
        cell = job("a", FILES).run(running, BUILD)
    assert cell.counts == (0, 1)
    assert "was not used" in cell.stats.notes[0]


PATHS = st.sampled_from(["/job/work/a.h", "/job/host/include/b.h", "/usr/include/c.h"])
LINES = st.tuples(st.sampled_from(['# 7 "{}" 2', 'puts("{}");', '#pragma message "{}"', 'x = 1 # 7 "{}"']), PATHS)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(LINES, max_size=8))
def test_only_line_markers_lose_the_jobs_paths(lines):
    cell = SimpleNamespace(stable_bytes=lambda text: text.replace(b"/job", b"/stable"))
    text = "\n".join(form.format(path) for form, path in lines)
    expected = "\n".join(
        form.format(path.replace("/job", "/stable") if form.startswith("# ") else path) for form, path in lines
    )
    assert stabilise(cell, text.encode()).text.decode() == expected
