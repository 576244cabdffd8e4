"""Finished builds. The cache holds them by key, and `output/` holds those of the checkout as it is now."""

from pathlib import Path

from pipeline.base.cache import cache_dir
from pipeline.base.errors import PipelineError
from pipeline.base.files import link_or_copy, remove, sha256_file
from pipeline.config.project import Project
from pipeline.model.job import Job
from pipeline.model.package import Evidence
from pipeline.model.result import Tests
from pipeline.planning.plan import Plan
from pipeline.records.store import Store

_WORST_FIRST = ("failed", "pending", "passed", "none")


def cached(key: str) -> Store:
    return Store(cache_dir("builds", key[:32]))


def finished(job: Job, store: Store) -> list[Evidence]:
    """The job's packages, if `store` has all of them undamaged and under the job's key. They may have failed."""
    found = []
    for output in job.outputs:
        evidence = store.get(output.subdir, output.filename)
        if not (evidence and (built := evidence.declaration.built) and built.key == job.key):
            return []
        if not store.path(evidence).exists() or sha256_file(store.path(evidence)) != evidence.sha256:
            return []
        found.append(evidence)
    return found


def upstream_packages(project: Project, plan: Plan, job: Job) -> dict[str, str]:
    output = Store(project.output)
    upstream: dict[str, str] = {}
    for other in (other for other in plan.jobs if other.id in job.upstream):
        if not (packages := finished(other, output)):
            raise PipelineError(f"{job.id} needs the packages of {other.id}: run `pipeline build --id {other.id}`")
        upstream |= {evidence.filename: str(output.path(evidence)) for evidence in packages}
    return upstream


def is_checked(job: Job, evidence: Evidence) -> bool:
    """Whether it passed the audit and the host tests in today's environments."""
    passed = evidence.audit and not evidence.audit.failures and evidence.host != "failed"
    return bool(passed) and evidence.checked == job.checked


def transfer(packages: list[Evidence], source: Store, target: Store) -> list[Evidence]:
    return [target.put(evidence, source.path(evidence)) for evidence in packages]


def copy_wheels(source: Path, target: Path) -> None:
    """Make `target` hold the wheels of `source`, and no others."""
    wanted = {wheel.name: wheel for wheel in source.glob("*.whl")}
    for wheel in target.glob("*.whl"):
        if wheel.name not in wanted or sha256_file(wheel) != sha256_file(wanted[wheel.name]):
            remove(wheel)
    for name, wheel in wanted.items():
        if not (target / name).exists():
            link_or_copy(wheel, target / name)


def tests_of(packages: list[Evidence]) -> Tests:
    """One state for all of a job's packages: the worst."""
    hosts, gpus = {evidence.host for evidence in packages}, {evidence.gpu for evidence in packages}
    return Tests(
        host=min(hosts, key=_WORST_FIRST.index, default="none"),
        gpu=min(gpus, key=_WORST_FIRST.index, default="none"),
        software=any(evidence.software_only for evidence in packages),
    )
