"""A Dask cluster on this machine: two one-core workers against one, the cost of a job, and the client's memory."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, Project, Table, Timing, seconds, verdict

sys.path.insert(0, str(ROOT / "tests"))
from pipeline.environments.solving import package_cache
from support.cluster import Cluster

_COMPILING = """\
package: {name: compiling, version: "1"}
build:
  script:
    - mkdir -p $PREFIX/bin
    - for part in 1 2; do $CXX $CXXFLAGS -DSEED=$level$part -c $RECIPE_DIR/main.cpp -o $part.o; done
    - $CXX $LDFLAGS 1.o -o $PREFIX/bin/compiling
requirements: {build: ["${{ compiler('cxx') }}", "${{ stdlib('c') }}"]}
"""
_SOURCE = '#include <regex>\nint main(int, char **v) { return std::regex_match(v[0], std::regex("a+")) + SEED; }\n'
_TRIVIAL = 'package: {name: trivial, version: "1"}\nbuild: {script: echo $level > $PREFIX/trivial}\n'


def project_of(folder: Path, recipe: str, cells: int) -> Project:
    project = Project(folder, [])
    (project.root / "recipes/job").mkdir(parents=True)
    (project.root / "recipes/job/recipe.yaml").write_text(recipe)
    (project.root / "recipes/job/main.cpp").write_text(_SOURCE)
    (project.root / "variants/job.yaml").write_text(f"recipes: job\nmatrix: {{level: {list(range(1, cells + 1))}}}")
    project.pipeline("lock")
    return project


def on_cluster(project: Project, folder: Path, workers: int) -> Timing:
    """A cold build on new workers, each held to one core. They share only the downloads."""
    project.forget()
    shutil.rmtree(folder, ignore_errors=True)
    with Cluster(folder) as cluster:
        for core in range(workers):
            cluster.add_worker(f"w{core}", ["taskset", "-c", str(core)], RATTLER_CACHE_DIR=str(package_cache().parent))
        cluster.wait()
        return project.build("--scheduler", cluster.address)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["speedup", "overhead", "many"])
    cases = parser.parse_args().cases
    table = Table("Case", "Measured", "Result")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "speedup" in cases:
            project = project_of(folder / "speedup", _COMPILING, 4)
            project.build("--only=level=1")  # downloads the compiler
            one, two = (on_cluster(project, folder / "cluster", workers).seconds for workers in (1, 2))
            table.row(
                "4 independent compiles", f"one worker {seconds(one)}, two {seconds(two)}", verdict(one / two, 1.6)
            )
        if "overhead" in cases:
            project = project_of(folder / "overhead", _TRIVIAL, 20)
            here, there = project.build("-j1").seconds, on_cluster(project, folder / "cluster", 1).seconds
            result = f"{(there - here) / 20:.2f} s a job (target: under 1 s)"
            table.row("20 trivial jobs, one at a time", f"local {seconds(here)}, on a worker {seconds(there)}", result)
        if "many" in cases:
            timing = on_cluster(project_of(folder / "many", _TRIVIAL, 1000), folder / "cluster", 2)
            result = f"client {timing.peak_mb:.0f} MB (target: under 500 MB)"
            table.row("1,000 trivial jobs, two workers", seconds(timing.seconds), result)


if __name__ == "__main__":
    main()
