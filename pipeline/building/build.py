"""`pipeline build`: runs the jobs of a plan that have changed, and gathers all their packages in `output/`."""

import time
from typing import Any, Literal

from msgspec.structs import replace

from pipeline.base.errors import ConfigError, PipelineError, some
from pipeline.base.events import Emit, Event
from pipeline.base.queue import run_in_order
from pipeline.building.finished import cached, finished, is_checked, tests_of
from pipeline.building.output import OutputFolder
from pipeline.config.project import Project
from pipeline.execution.protocol import Executor
from pipeline.model.job import Job
from pipeline.model.package import Evidence
from pipeline.model.result import JobResult, Run
from pipeline.model.task import Outcome, Task
from pipeline.planning.keys import changes
from pipeline.planning.plan import Plan
from pipeline.records.store import Store

Mode = Literal["build", "dry-run", "test"]
"""`test` builds nothing, and runs the tests also where they have passed before."""
Fields = dict[str, Any]
"""Part of a `JobResult`."""

_USUAL_SECONDS = 60.0


def build(project: Project, plan: Plan, executor: Executor, emit: Emit, mode: Mode = "build") -> Run:
    if mode != "dry-run" and (refusals := set(map(executor.refusal, {job.cell.platform for job in plan.jobs})) - {""}):
        raise ConfigError(*sorted(refusals))
    output = OutputFolder(project.output)
    builder = _Builder(plan, output, executor, emit, mode)
    seconds = {job.id: job.seconds for job in output.history().jobs if "build" in job.phases}
    try:
        run_in_order(
            {job.id: (*job.upstream, *job.needs) for job in plan.jobs},
            builder.run,
            executor.capacity,
            cost=lambda name: seconds.get(name, _USUAL_SECONDS),
            stop=executor.stop,
        )
        if mode == "build" and any(result.usable for result in builder.results.values()):
            output.drop_former_cells(plan)
    finally:
        if mode != "dry-run":
            output.store.index()
    run = Run(jobs=tuple(builder.results[job.id] for job in plan.jobs))
    if mode != "dry-run":
        output.record(run)
    return run


def succeeded(run: Run) -> bool:
    """A run that yields no package has failed, even if every cell was optional."""
    return all(job.usable or job.status == "unavailable" for job in run.jobs) and any(job.usable for job in run.jobs)


def requiring_gpu(run: Run) -> Run:
    reason = "no worker has a device for its GPU suite, and --require-gpu asks for one"
    failed = {
        job.id: replace(job, status="failed", reason=reason)
        for job in run.jobs
        if job.usable and job.tests.gpu == "pending"
    }
    return Run(jobs=tuple(failed.get(job.id, job) for job in run.jobs))


class _Builder:
    def __init__(self, plan: Plan, output: OutputFolder, executor: Executor, emit: Emit, mode: Mode) -> None:
        self.jobs = {job.id: job for job in plan.jobs}
        self.output = output
        self.executor = executor
        self.emit = emit
        self.mode = mode
        self.results: dict[str, JobResult] = {}

    def run(self, name: str) -> None:
        job, started, log = self.jobs[name], time.time(), self.output.log(name)
        try:
            fields = self._obstacle(job) or (self._forecast(job) if self.mode == "dry-run" else self._produce(job))
        except (PipelineError, OSError) as error:
            fields = {"status": "failed", "reason": str(error)}
        self.results[name] = JobResult(
            id=name,
            recipe=job.cell.recipe,
            platform=job.cell.platform,
            values=job.cell.values,
            key=job.key,
            toolchain=job.toolchain,
            log=str(log) if log.exists() and fields["status"] not in ("blocked", "unavailable") else None,
            started=round(started, 3),
            seconds=round(time.time() - started, 3),
            **fields,
        )
        self.emit(Event(name, fields["status"], final=True))

    def _obstacle(self, job: Job) -> Fields | None:
        if job.unavailable and job.cell.optional:
            return {"status": "unavailable", "reason": job.problem}
        for other in (self.results[name] for name in (*job.upstream, *job.needs)):
            if not other.usable and (other.id in job.upstream or other.status != "unavailable"):
                fate = "failed" if other.status == "failed" else f"is {other.status}"
                return {"status": "blocked", "reason": f"it needs {other.id}, which {fate}"}
        if job.problem and self.mode != "dry-run":
            self.output.write_log(job.id, job.problem.encode() + b"\n")
        return {"status": "failed", "reason": job.problem} if job.problem else None

    def _produce(self, job: Job) -> Fields:
        store, outcome = cached(job.key), Outcome()
        packages = finished(job, self.output.store)
        if not packages or self._needs_checks(job, packages):
            if packages:  # so that they are only checked again, also if the cache has been emptied
                self.output.copy_to(store, job, packages)
            packages = finished(job, store) or _from_channels(job, store)
            if not packages and self.mode == "test":
                raise PipelineError("it has not been built from these inputs: run `pipeline build`")
            if not packages or self._needs_checks(job, packages):
                outcome = self.executor.run(self._task(job, store), self.emit)
                packages = finished(job, store)
            if packages:
                packages = self.output.take(store, job, packages, logged=bool(outcome.phases))
        reason = outcome.error or "\n".join(dict.fromkeys(filter(None, (evidence.failure for evidence in packages))))
        return {
            "status": "failed" if reason or not packages else "built" if outcome.built else "cached",
            "reason": reason,
            "packages": tuple(str(self.output.store.path(evidence)) for evidence in packages),
            "wheels": tuple(map(str, self.output.wheels(job, store))) if packages else (),
            "tests": tests_of(packages),
            "phases": outcome.phases,
            "compiles": outcome.compiles,
            "worker": outcome.worker,
        }

    def _needs_checks(self, job: Job, packages: list[Evidence]) -> bool:
        return self.mode == "test" or any(
            not is_checked(job, evidence) or (evidence.gpu != "passed" and self.executor.can_test(evidence))
            for evidence in packages
        )

    def _task(self, job: Job, store: Store) -> Task:
        files = zip(
            (output.filename for name in job.upstream for output in self.jobs[name].outputs),
            (path for name in job.upstream for path in self.results[name].packages),
            strict=True,
        )
        again = self.mode == "test"
        log = str(self.output.log(job.id))
        return Task(job=job, store=str(store.root), upstream=dict(files), log=log, retest_host=again, retest_gpu=again)

    def _forecast(self, job: Job) -> Fields:
        if packages := finished(job, self.output.store) or finished(job, cached(job.key)):
            again = "" if all(is_checked(job, evidence) for evidence in packages) else "it would be checked again"
            return {"status": "cached", "reason": again, "tests": tests_of(packages)}
        if not (earlier := self.output.earlier(job.id)):
            return {"status": "planned", "reason": "it has not been built"}
        found = changes(earlier[0].provenance.inputs, job.inputs) or ["its package is missing or damaged"]
        return {"status": "planned", "reason": some(found, 8, "; ")}


def _from_channels(job: Job, store: Store) -> list[Evidence]:
    if not any("://" in channel.location for channel in job.channels):
        return []
    from pipeline.channels import reuse

    return reuse.fetch(job.channels, [(output.subdir, output.filename) for output in job.outputs], job.key, store) or []
