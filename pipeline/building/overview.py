"""`pipeline report`: where each cell stands, from the checkout, the lock and `output/`."""

from pathlib import Path
from typing import NamedTuple

from pipeline.building.finished import finished, is_checked, tests_of
from pipeline.building.output import OutputFolder
from pipeline.config.project import Project
from pipeline.model.cell import Cell, Selection
from pipeline.model.job import Job
from pipeline.model.package import Evidence
from pipeline.model.result import JobResult, Tests
from pipeline.planning.keys import changes
from pipeline.planning.plan import make_plan


class Standing(NamedTuple):
    cell: Cell
    state: str
    """`built`, `failed`, `blocked`, `unavailable`, `out of date` or `not built`."""
    reason: str
    packages: list[Evidence]
    tests: Tests
    result: JobResult | None
    """Of its last run, if that had today's inputs."""
    log: Path | None


def overview(project: Project, selection: Selection) -> list[Standing]:
    output = OutputFolder(project.output)
    results = {job.id: job for job in output.history().jobs}
    standings = []
    for job in make_plan(project, selection, "frozen").jobs:
        result = result if (result := results.get(job.id)) and result.key == job.key else None
        packages = finished(job, output.store)
        log = output.log(job.id) if (result or packages) and output.log(job.id).exists() else None
        state, reason = _state(job, packages, result, output)
        standings.append(Standing(job.cell, state, reason, packages, tests_of(packages), result, log))
    return standings


def _state(job: Job, packages: list[Evidence], result: JobResult | None, output: OutputFolder) -> tuple[str, str]:
    if failures := [evidence.failure for evidence in packages if evidence.failure]:
        return "failed", "\n".join(failures)
    if packages:
        checked = all(is_checked(job, evidence) for evidence in packages)
        return ("built", "") if checked else ("out of date", "its test environment or the audit's rules have changed")
    if job.unavailable and job.cell.optional:
        return "unavailable", job.problem
    if result and not result.usable:
        return result.status, result.reason
    if earlier := output.earlier(job.id):
        reasons = [job.problem] if job.problem else changes(earlier[0].provenance.inputs, job.inputs)
        return "out of date", "\n".join(reasons) or "its package is missing or damaged"
    return "not built", ""
