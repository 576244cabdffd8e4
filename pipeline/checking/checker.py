"""Audits and tests a package, each in a fresh environment. It takes package files and pins, and no recipe."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from pipeline.audit.run import audit
from pipeline.base.cache import cache_dir
from pipeline.base.files import remove
from pipeline.base.joblog import JobLog
from pipeline.base.secrets import known
from pipeline.checking.hosttests import run_host_tests
from pipeline.environments.installing import download, install
from pipeline.environments.libraries import link_libraries
from pipeline.gpu import suite
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin
from pipeline.model.package import AuditReport, Evidence, Receipt


class Checker:
    """Each list of pins holds the package itself, and is all that its environment may take."""

    def __init__(self, folder: Path, channels: Sequence[ChannelSource], driver: str | None, log: JobLog) -> None:
        self.folder = folder
        self.channels = channels
        self.driver = driver
        self.log = log

    def audit(self, package: Path, pins: Sequence[Pin]) -> AuditReport:
        def within(prefix: Path) -> AuditReport:
            names = [pin.name for pin in pins]
            return audit(package, prefix, names, secrets=known(), build_paths=[str(cache_dir())])

        # Most of an environment is headers and Python files. A package that passes among the libraries alone would
        # pass among them all, so only one that seems to fail needs the whole.
        report, downloaded = None, [pin for pin in pins if not pin.channel.startswith("file:")]
        local = [pin for pin in pins if pin not in downloaded]
        if sys.platform == "linux" and not any(pin.noarch == "python" for pin in local):
            download(downloaded, self.channels, self.log.progress)
            with self.environment(local, link_scripts=False) as prefix:
                link_libraries(downloaded, prefix)
                report = within(prefix)
        if report is None or report.findings:
            with self.environment(pins) as prefix:
                report = within(prefix)
        for line in report.lines:
            self.log.line(line)
        self.log.line(f"audited {package.name}; device code: {' '.join(report.archs) or 'none'}")
        return report

    def host_tests(self, evidence: Evidence, package: Path, pins: Sequence[Pin]) -> Evidence:
        """Run the `tests:` that travel inside the package. `pins` covers all their environments."""
        timeout = evidence.declaration.test_timeout
        done = run_host_tests(
            package, evidence.declaration, [pins], self.channels, (), self.driver, self.folder, self.log
        )
        if not done.returncode:
            return replace(evidence, host="passed")
        verdict = f"ran past {timeout} s (extra.pipeline.test_timeout)" if done.timed_out else "failed"
        return replace(evidence, host="failed", reason=f"the tests of {package.name} {verdict}:\n{self.log.excerpt()}")

    def gpu_suite(self, packages: Sequence[Evidence], pins: Sequence[Pin]) -> dict[str, Receipt]:
        """Run once the suite that `packages` share. Receipts are by SHA-256, and there are none without a device."""
        with self.environment(pins) as prefix:
            environment = [pin.filename for pin in pins]
            return suite.run_shared(packages, prefix, environment, self.log.line)

    @contextmanager
    def environment(self, pins: Sequence[Pin], *, link_scripts: bool = True) -> Iterator[Path]:
        prefix = Path(tempfile.mkdtemp(prefix="env-", dir=self.folder))
        try:
            install(pins, prefix, self.channels, self.log.progress, link_scripts=link_scripts)
            yield prefix
        finally:
            remove(prefix)
