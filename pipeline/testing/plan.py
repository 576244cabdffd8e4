"""Which built packages `pipeline test` is asked about, and the environments in which to test them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.base.errors import ConfigError, unknown
from pipeline.base.events import silent
from pipeline.base.platforms import this_platform
from pipeline.building.finished import tests_of
from pipeline.checking.packages import stand_in_package
from pipeline.config.project import Project
from pipeline.environments.channels import CONDA_FORGE, ChannelSource, channel_sources
from pipeline.environments.packagefiles import cuda_version, solve_with
from pipeline.environments.solving import Solver, local_pin
from pipeline.gpu import suite
from pipeline.matrix.candidates import Matrix
from pipeline.model.cell import Cell, Selection
from pipeline.model.lock import Lock, Pin, Toolchain, package_name
from pipeline.model.package import Evidence, Provenance
from pipeline.model.result import JobResult, Status
from pipeline.planning.catalog import Catalog
from pipeline.planning.lockfile import read_lock
from pipeline.planning.selection import select
from pipeline.testing.shelves import Shelf
from pipeline.toolchains import cuda


class Built(NamedTuple):
    """The packages of one job."""

    id: str
    origin: Provenance
    packages: tuple[Evidence, ...]

    @property
    def cuda(self) -> str | None:
        return cuda_version(self.packages[0].declaration)


def has_suite(evidence: Evidence) -> bool:
    """Whether it declares a GPU suite, and got far enough for that to matter."""
    return evidence.gpu != "none" and not replace(evidence, receipts=()).failure


class TestPlan:
    """A project is optional. It adds variant names, its channels, and the versions in its lock."""

    def __init__(self, shelf: Shelf, project: Project | None, selection: Selection, scratch: Path) -> None:
        self.shelf = shelf
        self.project = project
        self.scratch = scratch
        self.all_jobs = _by_job(shelf.packages)
        self.unbuilt: list[JobResult] = []
        self._solver = cache(Solver)
        asked = replace(selection, platform=None) != Selection()
        is_own_output = project is not None and shelf.name == str(project.output)
        if project and (selection.variants or (asked and is_own_output)):
            cells = {node.entry.cell.id: node.entry.cell for node in select(Catalog(project), selection)}
            self.jobs = [job for job in self.all_jobs if job.origin.job in cells]
            absent = (cell for cell in cells.values() if all(job.id != cell.id for job in self.jobs))
            self.unbuilt = [_unbuilt(cell) for cell in absent if is_own_output]
        else:
            self.jobs = _matching(self.all_jobs, selection)

    def require_this_platform(self) -> None:
        if not self.jobs:
            raise ConfigError(f"{self.shelf.name} holds no selected package for this platform: run `pipeline build`")
        if others := {e.subdir for job in self.jobs for e in job.packages} - {this_platform(), "noarch"}:
            raise ConfigError(
                f"{min(others)} packages are tested and bundled on {min(others)}, not on {this_platform()}"
            )

    def channels(self, job: Built) -> tuple[ChannelSource, ...]:
        written = job.origin.values.get("channel_sources", "").replace(",", " ").split()
        if not self.project:
            return channel_sources(written, Path(), {}) or CONDA_FORGE
        settings, recipe = self.project.settings, self._matrix.recipes.get(job.origin.recipe)
        for candidate in (
            self._matrix.candidates(recipe, job.origin.platform, recipe.keys) if recipe and not written else ()
        ):
            if candidate.values.items() <= job.origin.values.items():
                written = list(candidate.channels)  # from conda_build_config.yaml
        return channel_sources(written or settings.channels, self.project.root, settings.channel_mirrors)

    def solve(self, job: Built, evidence: Evidence, specs: Sequence[str]) -> list[Pin]:
        """An environment whose own packages are on disk."""
        compilers = [
            self._nvcc(job, found[1]) for spec in specs if (found := re.match(r"nvcc_[\w-]+\W+(\d+\.\d+)", spec))
        ]

        def siblings(name: str) -> list[Pin]:
            return [pin for pin in compilers if pin.name == name] or self.shelf.siblings(name)

        package = local_pin(self.shelf.file(evidence))
        pins = solve_with(self._solver(self.channels(job)), package, specs, siblings, job.cuda, self._locked(job))
        self.shelf.fetch(pins)
        return pins

    def suites(self, job: Built, packages: Iterable[Evidence]) -> Iterator[tuple[list[Evidence], tuple[Pin, ...]]]:
        """Each environment that their suites need, with the packages that share it."""
        sharing: dict[object, tuple[list[Evidence], tuple[Pin, ...]]] = {}
        for evidence in packages:
            if declared := evidence.declaration.gpu:
                specs = [package_name(evidence.filename), *suite.requirements(declared, this_platform())]
                pins = tuple(self.solve(job, evidence, specs))
                sharing.setdefault((declared, *(pin.sha256 for pin in pins)), ([], pins))[0].append(evidence)
        return iter(sharing.values())

    def result(
        self,
        job: Built,
        packages: Sequence[Evidence],
        errors: Sequence[str] = (),
        notes: Sequence[str] = (),
        *,
        require_gpu: bool = False,
    ) -> JobResult:
        failures = [*errors, *(e.failure for e in packages if e.failure and (e.audit or not errors))]
        tests = tests_of(list(packages))
        if require_gpu and tests.gpu == "pending" and not failures:
            failures = ["the GPU suite is pending, and --require-gpu was given", *notes]
        return JobResult(
            id=job.id,
            recipe=job.origin.recipe,
            platform=job.origin.platform,
            values=job.origin.values,
            key=job.origin.key,
            toolchain=job.origin.toolchain,
            status="failed" if failures else "cached",
            reason="\n".join(dict.fromkeys(failures or notes)),
            packages=tuple(map(self.shelf.location, packages)),
            tests=tests,
        )

    @cached_property
    def _matrix(self) -> Matrix:
        assert self.project
        return Matrix(self.project)

    @cached_property
    def _lock(self) -> Lock:
        return read_lock(self.project.lock_file) if self.project else Lock()

    def _locked(self, job: Built) -> list[Pin]:
        """One pin of each name that the job is locked to. Its checks' environments come before its build's."""
        environments = self._lock.jobs[job.id].environments if job.id in self._lock.jobs else {}
        names = sorted(environments, key=lambda name: not name.endswith(("/build", "/host")))
        pins = (self._lock.packages[ref] for name in names for ref in environments[name].packages)
        return list({pin.name: pin for pin in pins}.values())

    def _nvcc(self, job: Built, version: str) -> Pin:
        """For a test that compiles with a CUDA compiler which no channel carries."""
        locked = self._lock.jobs[job.id].toolchains.get(version) if job.id in self._lock.jobs else None
        toolchain = locked if isinstance(locked, Toolchain) else cuda.choose(version, this_platform())
        return local_pin(stand_in_package(self.scratch / job.id, toolchain, version, this_platform(), silent))


def _by_job(packages: Iterable[Evidence]) -> list[Built]:
    """A channel may hold several builds of one cell. Each after the first has its key in its id."""
    jobs: dict[str, Built] = {}
    for evidence in packages:
        name, stem = package_name(evidence.filename), re.sub(r"\.(conda|tar\.bz2)$", "", evidence.filename)
        platform = this_platform() if evidence.subdir == "noarch" else evidence.subdir
        origin = evidence.declaration.built or Provenance(
            job=stem, recipe=name, platform=platform, values={}, key="", inputs={}
        )
        other_build = origin.job in jobs and jobs[origin.job].origin.key != origin.key
        job_id = re.sub(r"[/\\]", "_", origin.job + f"-{origin.key[:8]}" * other_build)  # it names a log file
        jobs[job_id] = Built(job_id, origin, (*(jobs[job_id].packages if job_id in jobs else ()), evidence))
    return list(jobs.values())


def _matching(jobs: list[Built], selection: Selection) -> list[Built]:
    """Select by what the packages say of themselves."""
    if selection.variants:
        raise ConfigError("variant names are a project's: run this in the project, or select with --recipe or --only")
    origins = [job.origin for job in jobs]
    for kind, asked, known in (
        ("recipe", selection.recipes, {origin.recipe for origin in origins}),
        ("cell", selection.ids, {origin.job for origin in origins}),
        ("key", dict(selection.only), {key for origin in origins for key in ("platform", *origin.values)}),
    ):
        if problems := [unknown(kind, name, known) for name in asked if origins and name not in known]:
            raise ConfigError(*problems)

    def is_selected(origin: Provenance) -> bool:
        values = origin.values | {"platform": origin.platform}
        return (
            origin.platform == (selection.platform or this_platform())
            and origin.recipe in (selection.recipes or [origin.recipe])
            and origin.job in (selection.ids or [origin.job])
            and all((key, values.get(key)) in selection.only for key, _ in selection.only)
        )

    return [job for job in jobs if is_selected(job.origin)]


def _unbuilt(cell: Cell) -> JobResult:
    status: Status = "unavailable" if cell.optional else "blocked"
    reason = "it has not been built: run `pipeline build`"
    return JobResult(
        id=cell.id, recipe=cell.recipe, platform=cell.platform, values=cell.values, status=status, reason=reason
    )
