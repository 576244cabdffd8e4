"""A project's `output/`: the packages of the checkout as it is now, with their wheels, logs and results."""

import threading
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.base.errors import PipelineError
from pipeline.base.files import locked, read_json, remove, write_bytes, write_json
from pipeline.building.finished import cached, copy_wheels, transfer
from pipeline.model.job import Job
from pipeline.model.package import Evidence, Provenance
from pipeline.model.result import JobResult, Run
from pipeline.planning.plan import Plan
from pipeline.records.store import Store


class Held(NamedTuple):
    evidence: Evidence
    provenance: Provenance


class OutputFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.store = Store(root)
        self._held: dict[str, list[Held]] | None = None
        self._guard = threading.Lock()

    def log(self, job_id: str) -> Path:
        return self.root / "logs" / f"{job_id}.log"

    def write_log(self, job_id: str, content: bytes) -> None:
        write_bytes(self.log(job_id), content)

    def wheels(self, job: Job, source: Store) -> list[Path]:
        """Each job has a folder, since a wheel's name does not tell all cells apart."""
        if not (folder := self.root / "wheels" / job.id).exists():
            copy_wheels(source.root / "wheels", folder)
        return sorted(folder.glob("*.whl"))

    def earlier(self, job_id: str) -> list[Held]:
        """The job's packages as they were when this was first asked."""
        return self._by_job().get(job_id, [])

    def _by_job(self) -> dict[str, list[Held]]:
        with self._guard:
            if self._held is None:
                self._held = defaultdict(list)
                for evidence in self.store.all():
                    if provenance := evidence.declaration.built:
                        self._held[provenance.job].append(Held(evidence, provenance))
            return self._held

    def copy_to(self, target: Store, job: Job, packages: list[Evidence]) -> None:
        transfer(packages, self.store, target)
        if wheels := self.wheels(job, target):
            copy_wheels(wheels[0].parent, target.root / "wheels")

    def take(self, source: Store, job: Job, packages: list[Evidence], *, logged: bool) -> list[Evidence]:
        """Put a job's packages here in place of its earlier ones, which conda might otherwise pick.

        `logged` says that the job has just run, and has written its log.
        """
        for held in self.earlier(job.id):
            if held.provenance.key != job.key:
                self._retire(held)
        copy_wheels(source.root / "wheels", self.root / "wheels" / job.id)
        if logged:
            write_bytes(source.root / "log", self.log(job.id).read_bytes())
        elif (source.root / "log").exists():
            self.write_log(job.id, (source.root / "log").read_bytes())
        return transfer(packages, source, self.store)

    def drop_former_cells(self, plan: Plan) -> None:
        """Remove the packages of cells that the plan's recipes no longer have, as after an axis is added."""
        places = {(job.cell.recipe, job.cell.platform) for job in plan.jobs}
        keys = {job.key for job in plan.jobs}
        for job_id, packages in self._by_job().items():
            provenance = packages[0].provenance
            if job_id not in plan.cells and (provenance.recipe, provenance.platform) in places:
                for held in (held for held in packages if held.provenance.key not in keys):  # or only its id changed
                    self._retire(held)
                remove(self.root / "wheels" / job_id)

    def _retire(self, held: Held) -> None:
        evidence = self.store.get(held.evidence.subdir, held.evidence.filename)
        if evidence and evidence.sha256 == held.evidence.sha256:  # or a new package has taken its name
            if evidence.receipts and self.store.path(evidence).exists():  # they may not be had again on this machine
                transfer([evidence], self.store, cached(held.provenance.key))
            self.store.discard(evidence)

    def history(self) -> Run:
        """The latest result of every job that has run in this project."""
        try:
            return read_json(self.root / "results.json", Run)
        except (PipelineError, FileNotFoundError):
            return Run(jobs=())

    def record(self, run: Run) -> None:
        with locked(self.root / ".results.lock"):
            known = {job.id: job for job in self.history().jobs}
            merged = known | {job.id: _with_timings(job, known.get(job.id)) for job in run.jobs}
            write_json(self.root / "results.json", Run(jobs=tuple(merged.values())))


def _with_timings(new: JobResult, old: JobResult | None) -> JobResult:
    """A reused job keeps the figures of its build."""
    if not old or new.status != "cached" or new.key != old.key:
        return new
    return replace(new, **{name: getattr(old, name) for name in ("started", "seconds", "phases", "compiles", "worker")})
