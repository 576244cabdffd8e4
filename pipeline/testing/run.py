"""`pipeline test`: runs the host tests and GPU suites that travel inside built packages."""

import json
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from pipeline.base import process, yamltext
from pipeline.base.cache import job_folder
from pipeline.base.errors import PipelineError
from pipeline.base.events import Emit, Event
from pipeline.base.joblog import JobLog
from pipeline.base.queue import run_in_order
from pipeline.base.secrets import redact, remember
from pipeline.checking.checker import Checker
from pipeline.environments.channels import channel_secrets
from pipeline.environments.installing import download
from pipeline.environments.packagefiles import ANY_DRIVER
from pipeline.environments.packagetests import test_environments
from pipeline.formats import conda
from pipeline.gpu import suite
from pipeline.model.job import Document
from pipeline.model.lock import package_name
from pipeline.model.package import Evidence, Receipt
from pipeline.model.result import JobResult, Run
from pipeline.testing.plan import Built, TestPlan, has_suite

GpuMode = Literal["if-present", "required", "rehearse"]

_CONDA_BUILD_TESTS = tuple(f"test/run_test.{suffix}" for suffix in ("py", "sh", "bat"))


def run_tests(plan: TestPlan, gpu: GpuMode, workers: int, logs: Path, emit: Emit) -> Run:
    plan.require_this_platform()
    jobs = {job.id: job for job in plan.jobs}
    results: dict[str, JobResult] = {}
    stopped = threading.Event()
    began = time.monotonic()

    def work(name: str) -> None:
        job, started, path = jobs[name], time.monotonic(), logs / f"{name}.test.log"
        path.unlink(missing_ok=True)
        remember(*channel_secrets(plan.channels(job)))
        with job_folder(name) as folder, closing(JobLog(name, path, emit)) as log:
            tester = _Tester(plan, job, Checker(folder, plan.channels(job), job.cuda or ANY_DRIVER, log), stopped)
            try:
                tester.run(gpu)
            except (PipelineError, OSError) as error:
                log.line(f"error: {error}")
                tester.errors.append(redact(str(error)))
        result = plan.result(job, tester.packages, tester.errors, tester.notes, require_gpu=gpu == "required")
        times = {"started": round(started - began, 3), "seconds": round(time.monotonic() - started, 3)}
        results[name] = replace(result, log=str(path), phases=log.phases, **times)
        emit(Event(name, "failed" if result.status == "failed" else "done", final=True))

    def stop() -> None:
        stopped.set()
        process.stop_all()

    run_in_order(dict.fromkeys(jobs, ()), work, workers, stop=stop)
    return Run(jobs=(*(results[name] for name in jobs), *plan.unbuilt))


class _Tester:
    def __init__(self, plan: TestPlan, job: Built, checker: Checker, stopped: threading.Event) -> None:
        self.plan = plan
        self.job = job
        self.checker = checker
        self.log = checker.log
        self.stopped = stopped
        self.packages = list(job.packages)
        self.errors: list[str] = []
        self.notes: list[str] = []

    def run(self, gpu: GpuMode) -> None:
        for number, evidence in enumerate(self.packages):
            self.packages[number] = self._record(self._on_host(evidence))
        ready = [evidence for evidence in self.packages if has_suite(evidence)]
        if gpu != "rehearse":
            self.notes += (suite.why_pending(e) for e in ready if e.gpu == "pending" and not suite.could_run(e))
            ready = [evidence for evidence in ready if suite.could_run(evidence)]
        for sharing, pins in self.plan.suites(self.job, ready):
            self.log.phase("rehearse" if gpu == "rehearse" else "gpu")
            with self.checker.environment(pins) as prefix:
                if gpu == "rehearse":
                    self._rehearse(sharing[0], prefix)
                else:
                    self._on_device(sharing, prefix, [pin.filename for pin in pins])

    def _on_host(self, evidence: Evidence) -> Evidence:
        package = self.plan.shelf.file(evidence)
        if evidence.audit is None:
            self.log.phase("audit")
            conda.require_installable(package)
            pins = self.plan.solve(self.job, evidence, [package_name(evidence.filename)])
            evidence = replace(evidence, audit=self.checker.audit(package, pins))
        if tests := _packaged_tests(package):
            self.log.phase("test")
            pins = []
            for _, specs in test_environments(tests, package_name(evidence.filename)):
                solved = self.plan.solve(self.job, evidence, specs)
                download(solved, self.checker.channels, self.log.progress)
                pins += solved
            tested = self.checker.host_tests(replace(evidence, reason=""), package, pins)
            # These environments need not be the locked ones, so only a build's own check can lift a failure.
            return replace(tested, checked="") if evidence.host == "failed" else tested
        return evidence

    def _on_device(self, sharing: Sequence[Evidence], prefix: Path, environment: list[str]) -> None:
        receipts = suite.run_shared(sharing, prefix, environment, self.log.line)
        for number, evidence in enumerate(self.packages):
            if receipt := receipts.get(evidence.sha256):
                self.packages[number] = self._record(evidence, receipt)
                self.notes.append(suite.summary(receipt))
        if not receipts:
            self.notes.append(suite.why_pending(sharing[0], prefix))

    def _rehearse(self, evidence: Evidence, prefix: Path) -> None:
        outcome = suite.rehearse(evidence, prefix, self.log.line)
        if outcome.reason:
            self.errors.append(f"the GPU suite failed its rehearsal on the CPU: {outcome.reason}\n{self.log.excerpt()}")
        else:
            self.notes.append(f"rehearsed on the CPU, which earns no receipt: {suite.tally(outcome.cases)}")

    def _record(self, evidence: Evidence, *receipts: Receipt) -> Evidence:
        if self.stopped.is_set():  # a test that Ctrl-C killed has not failed
            raise PipelineError("interrupted")
        return self.plan.shelf.record(evidence, receipts)


def _packaged_tests(package: Path) -> list[Document]:
    info = conda.read_info(package, ["tests/tests.yaml", "test/test_time_dependencies.json", *_CONDA_BUILD_TESTS])
    if text := info.get("tests/tests.yaml"):
        return [_with_switches(test) for test in yamltext.parse(text, package / "info/tests/tests.yaml").items()]
    if any(name in info for name in _CONDA_BUILD_TESTS):
        return [{"requirements": {"run": json.loads(info.get("test/test_time_dependencies.json", "[]"))}}]
    return []


def _with_switches(node: yamltext.Node) -> Document:
    test: Document = node.plain()
    if isinstance(python := test.get("python"), dict):
        python["pip_check"] = python.get("pip_check") != "false"
    return test
