"""Audits and tests one job's packages in their locked environments. It takes records and files, and no recipe."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from pipeline.audit import RULES_VERSION
from pipeline.audit.run import audit
from pipeline.audit.secrets import leaks_in_wheel
from pipeline.base.cache import cache_dir
from pipeline.base.errors import PipelineError
from pipeline.base.files import remove
from pipeline.base.joblog import JobLog
from pipeline.checking.hosttests import run_host_tests
from pipeline.checking.locking import Locker
from pipeline.checking.packages import Packages
from pipeline.environments.installing import activated, download, install
from pipeline.environments.libraries import link_libraries
from pipeline.environments.packagefiles import ANY_DRIVER, cuda_version
from pipeline.environments.packagetests import checks_something, packaged_tests
from pipeline.gpu import suite
from pipeline.isolation.prefixes import install_for_running
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin
from pipeline.model.package import AuditReport, GpuSuite
from pipeline.model.record import Audited, CheckRole, HostTested, Record, Statement
from pipeline.records import receipts
from pipeline.records.state import State
from pipeline.records.store import Store, wheels_of

Locate = Callable[[Pin, str | None], Path | None]
"""Finds the file of a pin among the holder's packages, given the identity that an own package must have."""


class Checker:
    """Each result goes to the store, and to `on_result`, as soon as it is known. The store must hold the packages."""

    def __init__(
        self,
        records: Sequence[Record],
        store: Store,
        locate: Locate,
        channels: Sequence[ChannelSource],
        folder: Path,
        log: JobLog,
        on_result: Callable[[Record], object] = lambda _: None,
        stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        self.store = store
        self.locate = locate
        self.channels = channels
        self.folder = folder
        self.log = log
        self.on_result = on_result
        self.stopped = stopped
        self.notes: list[str] = []
        self._records = {record.artifact: store.with_known_checks(record) for record in records}

    @property
    def states(self) -> list[State]:
        return list(map(State, self._records.values()))

    def add(self, state: State, statement: Statement) -> None:
        if self.stopped():  # a test that Ctrl-C killed has not failed
            raise PipelineError("interrupted")
        artifact = state.record.artifact
        self._records[artifact] = record = self.store.with_known_checks(self._records[artifact].adding([statement]))
        self.store.save(record)  # first, so that a failure is kept even if a channel cannot be told of it
        self.on_result(record)

    def lock(self, locker: Locker) -> None:
        """Give each package the environments of its checks, unless it has those that `locker` would choose."""
        for state in self.states:
            if locker.is_needed(state):
                self.add(state, locker.lock(state, self.store.path(state.record.artifact)))
        self.notes += locker.differences

    def audit(self, *, again: bool = False) -> None:
        """Audit the packages that have not passed under today's rules, or with `again` all of them."""
        for state in self.states:
            if again or not (state.audited_under(RULES_VERSION) and state.audit and not state.audit.failures):
                self.log.phase("audit")
                report = self._audit(state)
                for line in report.lines:
                    self.log.line(line)
                self.log.line(
                    f"audited {state.record.artifact.filename}; device code: {' '.join(report.archs) or 'none'}"
                )
                earlier = tuple(each.id for each in state.audits)
                self.add(state, Audited(lock=state.lock("run"), supersedes=earlier, rules=RULES_VERSION, report=report))

    def test_on_host(self, *, again: bool) -> None:
        """Run the host tests that have not passed, or with `again` all of them."""
        for state in self.states:
            if again or not state.host_runs or state.host_failure:
                earlier = tuple(each.id for each in state.host_runs)
                self.add(state, replace(self._host_tests(state), lock=state.lock("test"), supersedes=earlier))

    def test_on_device(self, *, again: bool) -> None:
        """Run the suites that have not passed, or with `again` all of them, where this machine has a device."""
        due = [state for state in self.states if state.is_ready_for_suite and (again or state.gpu != "passed")]
        for declared, states, pins in self.suites([state for state in due if suite.could_run(state)]):
            self.log.phase("gpu")
            with self._installed(declared, pins) as installed:
                earned = suite.run(installed, states, self.log.line)
                self.notes += (
                    map(receipts.summary, earned) if earned else [suite.why_pending(states[0], installed.prefix)]
                )
            for state, receipt in zip(states, earned, strict=False):
                self.add(state, receipt)

    def rehearse(self) -> None:
        for declared, _, pins in self.suites([state for state in self.states if state.is_ready_for_suite]):
            self.log.phase("rehearse")
            with self._installed(declared, pins) as installed:
                result = suite.rehearse(installed, self.log.line)
            if result.reason:
                raise PipelineError(
                    f"the GPU suite failed its rehearsal on the CPU: {result.reason}\n{self.log.excerpt()}"
                )
            self.notes.append(f"rehearsed on the CPU, which earns no receipt: {receipts.tally(result.cases)}")

    def suites(self, states: Sequence[State]) -> Iterator[tuple[GpuSuite, list[State], list[Pin]]]:
        """Each distinct suite and environment, with the packages that share them, and so share one run."""
        sharing: dict[tuple[GpuSuite, str], list[State]] = {}
        for state in states:
            if declared := state.declaration.suite:
                sharing.setdefault((declared, state.lock("gpu")), []).append(state)
        for (declared, _), group in sharing.items():
            yield declared, group, self._environments(group[0], "gpu")[0][0]

    def _audit(self, state: State) -> AuditReport:
        package, ((pins,), _) = self.store.path(state.record.artifact), self._environments(state, "run")

        def among(installed: Sequence[Pin], libraries: Sequence[Pin]) -> AuditReport:
            with self._prefix() as prefix:
                install(installed, prefix, self.channels, self.log.progress, link_scripts=False)
                link_libraries(libraries, prefix)
                return audit(package, prefix, [pin.name for pin in pins], build_paths=[str(cache_dir())])

        # Most of an environment is headers and Python files. A package that passes among the libraries alone would
        # pass among them all, so only one that seems to fail needs the whole.
        report, local = None, [pin for pin in pins if pin.kind == "file"]
        if sys.platform == "linux" and not any(pin.noarch == "python" for pin in local):
            download(others := [pin for pin in pins if pin not in local], self.channels, self.log.progress)
            report = among(local, others)
        if report is None or report.findings:
            report = among(pins, ())
        wheels = filter(self.store.holds, wheels_of(state.record))
        leaks = (finding for wheel in wheels for finding in leaks_in_wheel(self.store.path(wheel)))
        return replace(report, findings=(*report.findings, *leaks))

    def _host_tests(self, state: State) -> HostTested:
        package, declaration = self.store.path(state.record.artifact), state.declaration
        if not any(map(checks_something, packaged_tests(package))):
            return HostTested(outcome="none")
        self.log.phase("test")
        environments, toolkits = self._environments(state, "test")
        driver = cuda_version(declaration) or ANY_DRIVER
        done = run_host_tests(
            package, declaration, environments, self.channels, toolkits, driver, self.folder, self.log
        )
        if not done.returncode:
            return HostTested(outcome="passed")
        verdict = f"ran past {declaration.test_timeout} s (extra.pipeline.test_timeout)" if done.timed_out else "failed"
        return HostTested(outcome="failed", reason=f"the tests of {package.name} {verdict}:\n{self.log.excerpt()}")

    def _environments(self, state: State, role: CheckRole) -> tuple[list[list[Pin]], list[Path]]:
        """The locked environments of one role, ready to install, and the CUDA toolkits that they point at."""
        assert state.locked
        locked, files = state.locked, {each.filename: self.store.path(each) for each in self._records}
        for pin in (pin for pins in locked.pins_for(role) for pin in pins if pin.filename not in files):
            if pin.kind != "toolchain" and (file := self.locate(pin, locked.own.get(pin.filename))):
                files[pin.filename] = file
            elif pin.kind == "own":
                raise PipelineError(
                    f"it was locked with a build of {pin.filename} that is not here: build or publish both"
                )
        packages = Packages(files, locked.toolchains, self.folder, self.log.progress)
        return [packages.real(pins) for pins in locked.pins_for(role)], packages.toolkits

    @contextmanager
    def _installed(self, declared: GpuSuite, pins: Sequence[Pin]) -> Iterator[suite.Installed]:
        with self._prefix() as prefix:
            install_for_running(pins, prefix, self.channels, self.log.progress)
            yield suite.Installed(declared, prefix, activated(prefix, declared.test), tuple(p.filename for p in pins))

    @contextmanager
    def _prefix(self) -> Iterator[Path]:
        prefix = Path(tempfile.mkdtemp(prefix="env-", dir=self.folder))
        try:
            yield prefix
        finally:
            remove(prefix)
