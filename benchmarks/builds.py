"""Whole builds, with their tests, against rattler-build and conda-build. Downloads come before the clock starts.

A cold run of the pipeline starts with no lock, no finished build and an empty compile cache.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median_low

from benchmarks.harness import ROOT, Project, Table, Timing, seconds, verdict
from benchmarks.peers import Peers, planned
from pipeline.base import yamltext
from pipeline.base.cache import cache_dir
from pipeline.engines import v1

RECIPES = Path(__file__).parent / "recipes"
PYTHONS = ["3.11", "3.12", "3.13"]
MEMORY_TARGET_MB = 300
ROUNDS = 5
"""For the tiny recipe, whose single runs differ by more than the builders do."""

# The two ways that rattler-build's manual gives. Neither covers nvcc.
PREFIXED = 'export CC="$SCCACHE $CC" CXX="$SCCACHE ${CXX:-}"'
LAUNCHERS = "export CMAKE_C_COMPILER_LAUNCHER=$SCCACHE CMAKE_CXX_COMPILER_LAUNCHER=$SCCACHE"
# torch needs $CXX to be one program, and hands $CC to nvcc, which refuses a wrapper.
WRAPPED = """printf '#!/bin/sh\\nexec %s %s "$@"\\n' "$SCCACHE" "$CXX" > "$BUILD_PREFIX/bin/cached-g++"
chmod +x "$BUILD_PREFIX/bin/cached-g++"
export CXX="$BUILD_PREFIX/bin/cached-g++"
"""


class Bench:
    """One recipe in a scratch project, and the table that its rows go to."""

    def __init__(self, folder: Path, table: Table, options: argparse.Namespace) -> None:
        self.folder, self.table, self.options = folder, table, options
        self.peers = Peers(folder)
        self.peak_mb = 0.0

    def prepare(self, recipe: Path, matrix: dict[str, list[str]]) -> None:
        self.project, self.name, self.matrix = Project(self.folder, [recipe]), recipe.name, matrix
        if self.options.smoke:
            matrix["python"] = matrix["python"][-1:]
            if "cuda_arch_list" in matrix:
                matrix["cuda_arch_list"] = ["8.6"]
        self.write_matrix()
        self.jobs = planned(self.project)
        self.peers.warm(self.jobs)

    def write_matrix(self) -> None:
        document = {"recipes": [self.name], "matrix": self.matrix}
        (self.project.root / "variants/benchmark.yaml").write_text(v1.dump(document), encoding="utf-8")

    def build(self, *arguments: str) -> Timing:
        timing = self.project.build(*arguments)
        self.peak_mb = max(self.peak_mb, timing.peak_mb)
        return timing

    def cold(self, *arguments: str) -> Timing:
        self.project.forget()
        (self.project.root / "pipeline.lock").unlink()
        return self.build(*arguments)

    def with_sccache(self, set_up: str) -> float | None:
        return (
            self.peers.rattler_build_with_sccache(self.jobs, set_up)
            if self.name not in self.options.no_sccache
            else None
        )

    def row(
        self,
        work: str,
        target: float | None,
        ours: Timing,
        stock: float,
        sccache: float | None = None,
        conda: float | None = None,
    ) -> None:
        compiles = [job["compiles"] for job in json.loads(ours.stdout)["jobs"]]
        counts = "/".join(str(sum(each[kind] for each in compiles)) for kind in ("hits", "misses"))
        ratio = min(stock, sccache or stock) / ours.seconds
        times = map(seconds, (ours.seconds, stock, sccache, conda))
        self.table.row(work, *times, verdict(ratio, target) if target else f"{ratio:.1f}x", counts)


def shipped_matrix(name: str) -> dict[str, list[str]]:
    """The cells of a variant file whose `include` adds the same values to all."""
    variant = yamltext.load(ROOT / f"variants/{name}.yaml").plain()
    return variant["matrix"] | {key: [value] for added in variant.get("include", ()) for key, value in added.items()}


def tiny(bench: Bench) -> None:
    bench.prepare(RECIPES / "tiny", {"python": PYTHONS})
    rounds = [
        (bench.cold(), bench.peers.rattler_build(bench.jobs), bench.with_sccache(PREFIXED)) for _ in range(ROUNDS)
    ]
    ours, stock, sccache = (median_low(times) if all(times) else None for times in zip(*rounds, strict=True))
    conda = None if bench.options.no_conda_build else bench.peers.conda_build(bench.jobs, RECIPES / "tiny-meta")
    bench.row("Tiny C extension, three Pythons", 1, ours, stock, sccache, conda)


def cmake_cuda(bench: Bench) -> None:
    archs = bench.options.cmake_archs
    bench.prepare(RECIPES / "cmake-cuda", {"python": PYTHONS, "cuda": ["12.9"], "cuda_arch_list": [archs]})
    ours, stock = bench.cold(), bench.peers.rattler_build(bench.jobs)
    bench.row(
        f"CMake CUDA project, three Pythons, {len(archs.split())} architectures",
        2,
        ours,
        stock,
        bench.with_sccache(LAUNCHERS),
    )
    if tuned := bench.with_sccache(f"{LAUNCHERS} CMAKE_CUDA_COMPILER_LAUNCHER=$SCCACHE"):
        bench.row("The same, with sccache as nvcc's launcher too, beyond the manual", None, ours, stock, tuned)


def torch_extension(bench: Bench) -> None:
    bench.prepare(ROOT / "recipes/torch-extension", shipped_matrix("torch-cuda116"))
    first, *others = bench.jobs
    stock = bench.peers.rattler_build([first])
    bench.row("`torch-extension`, one cell", 1, bench.cold("--only", f"python={first.cell.values['python']}"), stock)
    stock += bench.peers.rattler_build(others) if others else 0
    bench.row("`torch-extension`, `cuda116`", 3, bench.cold(), stock, bench.with_sccache(WRAPPED))

    # Stock rattler-build keeps nothing between builds, so its time from cold stands for these too.
    with (bench.project.root / "recipes/torch-extension/src/csrc/binding.cpp").open("a") as binding:
        binding.write("int edited() { return 1; }\n")
    bench.row("After an edit to the binding file", 4, bench.build(), stock)
    bench.matrix["cuda_arch_list"] = [f"5.2 {bench.matrix['cuda_arch_list'][0]}"]
    bench.write_matrix()
    bench.row("One more architecture (the peer's time is without it)", 3, bench.build(), stock)


def torch_scatter(bench: Bench) -> None:
    bench.prepare(ROOT / "recipes/torch-scatter", shipped_matrix("torch-scatter"))
    ours, stock = bench.cold(), bench.peers.rattler_build(bench.jobs)
    bench.row("`torch-scatter`, two Pythons, two architectures", 1.3, ours, stock, bench.with_sccache(WRAPPED))


CASES: dict[str, Callable[[Bench], None]] = {
    case.__name__.replace("_", "-"): case for case in (tiny, cmake_cuda, torch_extension, torch_scatter)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--save", type=Path, metavar="FILE", help="append each row to this file as it finishes")
    parser.add_argument("--no-conda-build", action="store_true", help="skip that peer, which takes minutes")
    parser.add_argument("--no-sccache", action="append", default=[], choices=CASES, help="skip that peer for a case")
    parser.add_argument("--cmake-archs", default="7.0 7.5 8.0 8.6 8.9 9.0", help="those of the CMake project")
    parser.add_argument("--smoke", action="store_true", help="check the set-up with one Python and one architecture")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")

    peers = ("rattler-build", "with sccache", "conda-build")
    table = Table("Work", "pipeline", *peers, "Against the faster rattler-build", "Hits/misses", file=options.save)
    peak_mb = 0.0
    for name in options.cases or CASES:
        # Beside the package cache, so that every builder can hard-link its environments.
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=cache_dir().parent) as folder:
            CASES[name](bench := Bench(Path(folder), table, options))
        peak_mb = max(peak_mb, bench.peak_mb)
    result = f"{'meets' if peak_mb < MEMORY_TARGET_MB else 'MISSES'} {MEMORY_TARGET_MB} MB"
    table.row("Peak memory of the pipeline's own process", f"{peak_mb:.0f} MB", "", "", "", result, "")


if __name__ == "__main__":
    main()
