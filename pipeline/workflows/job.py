"""One job from start to end, in a process of its own: download, build, audit, test."""

import os
import shutil
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.base import process
from pipeline.base.credentials import environment_secrets, redact, secrets_in
from pipeline.base.errors import PipelineError
from pipeline.base.files import cache_dir, link_or_copy, locked, remove, sha256_file
from pipeline.compilecache import attach
from pipeline.compilecache.server import Endpoint
from pipeline.engines.choice import engine_named
from pipeline.environments.channels import channel_secrets
from pipeline.environments.installing import download
from pipeline.gpu import suite
from pipeline.model.job import Job, Output
from pipeline.model.lock import is_for_building
from pipeline.model.package import Evidence
from pipeline.model.result import CompileStats
from pipeline.model.task import Outcome, Task
from pipeline.planning.keys import differing_variables, variables_of
from pipeline.planning.specs import cuda_version
from pipeline.store import Store
from pipeline.workflows.checks import Checker
from pipeline.workflows.finished import finished, is_checked
from pipeline.workflows.joblog import JobLog
from pipeline.workflows.local import EVENT_MARK, OUTCOME_MARK
from pipeline.workflows.workspace import Packages, build_environ, job_folder, lay_out, network_settings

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
        self.packages = Packages(self.job, folder, request.task.upstream, log.progress)
        self.checker = Checker(folder, self.job.channels, cuda_version(self.job.cell, self.job.rendered), log)
        self.compiles: CompileStats | None = None

    def download(self, *, checks: bool = True) -> None:
        """Fetch the packages that the build needs and, with `checks`, those of the audit and the host tests."""
        for name, pins in self.job.environments.items():
            if (checks or is_for_building(name)) and not name.endswith("/gpu"):
                download([pin for pin in pins if pin.sha256], self.job.channels, self.log.progress)

    def build(self) -> list[Evidence]:
        job, endpoint = self.job, self.request.endpoint
        self.log.phase("fetch")
        if differing := differing_variables(job):
            raise PipelineError(f"the recipe reads {', '.join(differing)}: give the worker the client's value")
        build_pins = [pins for name, pins in job.environments.items() if name.endswith("/build")]
        memory = job.rendered.declaration.compile_memory_gb
        hook = attach.hook(endpoint, self.folder, build_pins, memory) if endpoint else ""
        with ThreadPoolExecutor(1) as background:
            downloading = background.submit(self.download, checks=False)
            workspace = lay_out(job, self.folder, self.packages, self.request.cores, hook, self.log.progress)
            downloading.result()
            background.submit(self.download)  # for the checks, which try again and report a failure
            self.log.phase("install")
            files: list[Path] = []
            try:
                with attach.counting(self.folder, self.log.compiled):
                    files = engine_named(job.rendered.engine).build(workspace, build_environ(workspace), self.log)
            except PipelineError as error:
                raise PipelineError(f"{error}:\n{self.log.excerpt()}") from None
            finally:
                self.compiles = attach.stats(self.folder, finished=bool(files)) if endpoint else None
        if absent := [file.name for file in files if not file.exists()]:
            raise PipelineError(f"the engine did not write {', '.join(absent)}, which the recipe renders")
        for file in files:  # rattler-build writes them for their owner alone, whatever the umask
            file.chmod(self.folder.stat().st_mode & 0o666)
        self._keep_wheels()
        declaration = replace(job.rendered.declaration, built=job.provenance)
        evidence = [
            self.store.put(
                Evidence(subdir=o.subdir, filename=o.filename, sha256=sha256_file(file), declaration=declaration), file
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
                by_environment[tuple(self.packages.real(f"{output.name}/gpu"))].append(evidence)
        for pins, sharing in by_environment.items():
            self.log.phase("gpu")
            receipts = self.checker.gpu_suite(sharing, pins)
            for evidence in (evidence for evidence in sharing if evidence.sha256 in receipts):
                self.store.add_receipts(evidence, [receipts[evidence.sha256]])

    def _audit_and_test(self, output: Output, evidence: Evidence) -> Evidence:
        package = self.packages.files[evidence.filename]
        self.log.phase("audit")
        self.download()
        report = self.checker.audit(package, self.packages.real(f"{output.name}/run"))
        evidence = replace(evidence, audit=report, host="none", reason="", checked=self.job.checked)
        if output.tests:
            self.log.phase("test")
            names = (name for name in self.job.environments if name.startswith(f"{output.name}/test"))
            pins = [pin for name in names for pin in self.packages.real(name)]
            evidence = self.checker.host_tests(evidence, package, pins)
        return self.store.put(evidence, package)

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
            error = redact(str(failure), log.secrets)
            if shutil.disk_usage(folder).free < _FULL_DISK_BYTES:  # which the engines' errors do not always say
                error += f"\nThe disk of {cache_dir()} is full: run `pipeline clean`, or set PIPELINE_CACHE_DIR"
            log.line(f"error: {error.splitlines()[0].rstrip(':')}")
        log.phase("")
    return Outcome(built=built, error=error, phases=log.phases, compiles=steps.compiles)


def _secrets(job: Job) -> frozenset[str]:
    """What the build is trusted with, and no log or package may hold."""
    scripts = (step.script for step in job.rendered.steps if isinstance(step.script, dict))
    names = [name for script in scripts for name in script.get("secrets", ())]
    names += variables_of(job)
    values = [*network_settings().values(), *(os.environ.get(name, "") for name in names)]
    return channel_secrets(job.channels) | secrets_in(" ".join(values)) | environment_secrets().intersection(values)


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=Request)
    process.die_with_parent()
    guard = threading.Lock()

    def send(mark: str, value: object) -> None:
        with guard:
            sys.stdout.buffer.write(mark.encode() + msgspec.json.encode(value) + b"\n")
            sys.stdout.flush()

    job = request.task.job
    try:
        with closing(
            JobLog(job.id, Path(request.task.log), _secrets(job), lambda event: send(EVENT_MARK, event))
        ) as log:
            outcome = run(request, log)
    except OSError as error:  # such as a full disk, which takes the log with it
        outcome = Outcome(error=str(error))
    send(OUTCOME_MARK, outcome)
    os._exit(0)  # rattler's threads can crash an orderly shutdown
