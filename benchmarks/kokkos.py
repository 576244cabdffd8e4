"""Kokkos Kernels built cold, and again after an edit to the implementation of one BLAS kernel.

Kokkos itself is built beforehand and is not timed. `--variant h100` measures the full build, which takes hours.
"""

import argparse
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil

from benchmarks.harness import ROOT, Project, Table, seconds, verdict
from pipeline.base.events import silent
from pipeline.config.project import find_project
from pipeline.sources import remote

HEADER = "blas/impl/KokkosBlas1_iamax_impl.hpp"
BEFORE, AFTER = "if (val > maxval) lmaxloc = i;", "lmaxloc = val > maxval ? i : lmaxloc;"
TARGET = 3


def checkout(target: Path) -> Path:
    """A copy of the sources that the recipe builds."""
    mirrors = find_project(ROOT).settings.source_mirrors
    source = {"url": next(mirror.url for mirror in mirrors if mirror.folder == "kokkos-kernels")}
    return shutil.copytree(remote.fetch(source, remote.pin(source, ROOT, mirrors, silent), ROOT, silent), target)


@contextmanager
def sampling_memory() -> Iterator[list[float]]:
    """Yields a list that gains, twice a second, the gigabytes held by all the processes below this one."""
    samples, ended = [0.0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.5):
            total = 0
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total += child.memory_info().rss
            samples.append(total / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        ended.set()


def measure(project: Project, variant: str, sources: Path) -> tuple[float, list[str]]:
    """The seconds that the Kokkos Kernels job takes, with its audit and tests, and the rest of its row."""
    before = os.times()
    with sampling_memory() as gigabytes:
        timing = project.pipeline("build", "--json", "--variant", variant, "--source", f"kokkos-kernels={sources}")
    (job,) = (job for job in json.loads(timing.stdout)["jobs"] if job["recipe"] == "kokkos-kernels")
    if job["status"] != "built":
        raise RuntimeError(f"{job['id']} is {job['status']}, so it was not measured")
    sizes = " + ".join(f"{Path(package).stat().st_size / 1e6:.1f} MB" for package in job["packages"])
    compiles = "{hits} / {misses}".format(**job["compiles"])
    after = os.times()
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    return job["seconds"], [seconds(job["seconds"]), seconds(busy), f"{max(gigabytes):.1f} GB", compiles, sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variant", default="h100-blas", help="a name from variants/kokkos-kernels.yaml")
    parser.add_argument("--save", type=Path, help="also append the table to this file")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave the packages and logs there")
    options = parser.parse_args()

    with nullcontext(options.keep.absolute()) if options.keep else tempfile.TemporaryDirectory() as scratch:
        recipes = [ROOT / "recipes" / name for name in ("kokkos", "kokkos-kernels")]
        project = Project(Path(scratch), recipes, sorted(ROOT.glob("variants/kokkos*.yaml")))
        sources = checkout(Path(scratch, "checkout"))
        text = (sources / HEADER).read_text()
        if BEFORE not in text:
            raise RuntimeError(f"{HEADER} no longer holds the line to edit: {BEFORE}")
        cells = json.loads(project.pipeline("matrix", "--json", "--variant", options.variant).stdout)["cells"]
        values = next(cell["values"] for cell in cells if cell["recipe"] == "kokkos")
        project.build("--recipe", "kokkos", *(f"--only={key}={value}" for key, value in values.items()))

        columns = ("Time", "Processor time", "Peak memory", "Cache hits / misses", "Library + tests", "Speed-up")
        table = Table(f"`{options.variant}`", *columns, file=options.save)
        cold, row = measure(project, options.variant, sources)
        table.row("Cold", *row, "")
        (sources / HEADER).write_text(text.replace(BEFORE, AFTER))
        edited, row = measure(project, options.variant, sources)
        table.row(f"After an edit to `{HEADER}`", *row, verdict(cold / edited, TARGET))


if __name__ == "__main__":
    main()
