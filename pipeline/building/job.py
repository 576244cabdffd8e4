"""One job from start to end, in a process of its own: download, build, audit, test."""

import os
import shutil
import sys
import threading
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.base import process
from pipeline.base.cache import cache_dir, job_folder
from pipeline.base.errors import PipelineError
from pipeline.base.files import link_or_copy, locked, remove, sha256_file
from pipeline.base.joblog import JobLog
from pipeline.base.secrets import redact
from pipeline.building.finished import finished, is_checked
from pipeline.building.script import remember_secrets, run_scripts
from pipeline.checking.checker import Checker
from pipeline.checking.packages import Packages
from pipeline.compilecache import attach
from pipeline.compilecache.server import Endpoint
from pipeline.execution.local import EVENT_MARK, OUTCOME_MARK
from pipeline.gpu import suite
from pipeline.model.job import Output
from pipeline.model.lock import Pin, Role
from pipeline.model.package import Evidence
from pipeline.model.result import CompileStats
from pipeline.model.task import Outcome, Task
from pipeline.planning.specs import cuda_version
from pipeline.records.store import Store

_FULL_DISK_BYTES = 16 << 20


class Request(msgspec.Struct, frozen=True):
    task: Task
    endpoint: Endpoint | None
    cores: int


class JobRun:
    def __init__(self, request: Request, folder: Path, log: JobLog) -> None:
        self.request = request
        self.job = request.task.job
        self.folder = folder
        self.log = log
        self.store = Store(Path(request.task.store))
        self.packages = Packages(request.task.upstream, self.job.toolchains, folder, log.progress)
        self.checker = Checker(folder, self.job.channels, cuda_version(self.job.cell, self.job.rendered), log)
        self.compiles: CompileStats | None = None

    def build(self) -> list[Evidence]:
        job, endpoint, files = self.job, self.request.endpoint, []
        try:
            files = run_scripts(job, self.folder, self.packages, endpoint, self.request.cores, self.log).packages
        finally:
            self.compiles = attach.stats(self.folder, finished=bool(files)) if endpoint else None
        self._keep_wheels()
        evidence = [
            self.store.put(
                Evidence(
                    subdir=o.subdir, filename=o.filename, sha256=sha256_file(file), declaration=job.declaration(o)
                ),
                file,
            )
            for o, file in zip(job.outputs, files, strict=True)
        ]
        remove(self.folder / "bld")  # a package that still needs its build folder must fail its checks
        return evidence

    def check(self, packages: list[Evidence]) -> None:
        task = self.request.task
        for evidence in packages:  # the store moves a package when its state changes
            link_or_copy(self.store.path(evidence), copy := self.folder / "packages" / evidence.filename)
            self.packages.files[evidence.filename] = copy
        packages = [
            evidence
            if is_checked(self.job, evidence) and not task.retest_host
            else self._audit_and_test(output, evidence)
            for output, evidence in zip(self.job.outputs, packages, strict=True)
        ]
        by_environment = defaultdict(list)
        for output, evidence in zip(self.job.outputs, packages, strict=True):
            due = task.gpu and (task.retest_gpu or evidence.gpu != "passed")
            if due and is_checked(self.job, evidence) and suite.could_run(evidence):
                by_environment[tuple(self._pins(output, "gpu"))].append(evidence)
        for pins, sharing in by_environment.items():
            self.log.phase("gpu")
            receipts = self.checker.gpu_suite(sharing, pins)
            for evidence in (evidence for evidence in sharing if evidence.sha256 in receipts):
                self.store.add_receipts(evidence, [receipts[evidence.sha256]])

    def _audit_and_test(self, output: Output, evidence: Evidence) -> Evidence:
        package = self.packages.files[evidence.filename]
        self.log.phase("audit")
        report = self.checker.audit(package, self._pins(output, "run"))
        evidence = replace(evidence, audit=report, host="none", reason="", checked=self.job.checked)
        if output.tests:
            self.log.phase("test")
            pins = self._pins(output, "test")
            evidence = self.checker.host_tests(evidence, package, pins)
        return self.store.put(evidence, package)

    def _pins(self, output: Output, role: Role) -> list[Pin]:
        found = (each for each in self.job.environments if (each.step, each.role) == (output.name, role))
        return self.packages.real(pin for each in found for pin in each.pins)

    def _keep_wheels(self) -> None:
        remove(self.store.root / "wheels")
        for wheel in (self.folder / "wheels").glob("*.whl"):
            link_or_copy(wheel, self.store.root / "wheels" / wheel.name)


def run(request: Request, log: JobLog) -> Outcome:
    task, built, error = request.task, False, ""
    # Another run may be building the same key. Then this one waits, and finds the packages in the store.
    with locked(Path(task.store + ".lock")), job_folder(task.job.id) as folder:
        steps = JobRun(request, folder, log)
        try:
            if not (packages := finished(task.job, steps.store)):
                Path(task.log).write_bytes(b"")
                packages, built = steps.build(), True
            steps.check(packages)
        except (PipelineError, OSError) as failure:
            error = redact(str(failure))
            if shutil.disk_usage(folder).free < _FULL_DISK_BYTES:  # which the engines' errors do not always say
                error += f"\nThe disk of {cache_dir()} is full: run `pipeline clean`, or set PIPELINE_CACHE_DIR"
            log.line(f"error: {error.splitlines()[0].rstrip(':')}")
        log.phase("")
    return Outcome(built=built, error=error, phases=log.phases, compiles=steps.compiles)


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=Request)
    process.die_with_parent()
    guard = threading.Lock()

    def send(mark: str, value: object) -> None:
        with guard:
            sys.stdout.buffer.write(mark.encode() + msgspec.json.encode(value) + b"\n")
            sys.stdout.flush()

    remember_secrets(job := request.task.job)
    try:
        with closing(JobLog(job.id, Path(request.task.log), lambda event: send(EVENT_MARK, event))) as log:
            outcome = run(request, log)
    except OSError as error:  # such as a full disk, which takes the log with it
        outcome = Outcome(error=str(error))
    send(OUTCOME_MARK, outcome)
    os._exit(0)  # rattler's threads can crash an orderly shutdown
