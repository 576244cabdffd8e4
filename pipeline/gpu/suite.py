"""Runs a package's GPU suite on a device that suits it. Bundles carry this module, and run it without rattler."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from platform import node
from typing import NamedTuple

from pipeline.base.cache import cache_dir
from pipeline.base.files import digest
from pipeline.base.platforms import this_platform
from pipeline.base.secrets import redact
from pipeline.gpu import devices
from pipeline.gpu.devices import Slot
from pipeline.gpu.matching import mismatch
from pipeline.gpu.starting import start_suite
from pipeline.model.package import Evidence, GpuSuite, Receipt, TestCase

OnLine = Callable[[str], object]

_KEPT_LOG = 200_000


class Outcome(NamedTuple):
    cases: tuple[TestCase, ...]
    reason: str
    """Why it failed, or nothing."""
    seconds: float
    log: str


def requirements(suite: GpuSuite, platform: str) -> list[str]:
    """What the suite's environment holds beside the package. It is locked, so it does not depend on the hardware."""
    software = devices.software_device(suite.device, platform)
    return [*suite.requirements, *(software.packages if software else ())]


def could_run(evidence: Evidence) -> bool:
    """Whether it is worth installing the suite's environment on this machine."""
    suite = evidence.declaration.gpu
    if not (suite and suite.test and evidence.audit) or evidence.subdir not in (this_platform(), "noarch"):
        return False
    return bool(devices.software_device(suite.device, this_platform()) or _matching([evidence], None))


def why_pending(evidence: Evidence, prefix: Path | None = None) -> str:
    """Why no device of this machine runs the suite."""
    suite = _declared(evidence)
    if evidence.subdir not in (this_platform(), "noarch"):
        return f"it is built for {evidence.subdir}"
    slots, problem = devices.survey(suite.device, prefix)
    reasons = dict.fromkeys(filter(None, (mismatch(evidence, slot.device) for slot in slots)))
    return "; ".join(reasons) or f"no {suite.device} device here ({problem})"


def run_shared(
    packages: Sequence[Evidence],
    prefix: Path,
    environment: Sequence[str],
    on_line: OnLine,
    *,
    argv: Sequence[str] = (),
    from_node: Sequence[str] = (),
    secrets: frozenset[str] = frozenset(),
) -> dict[str, Receipt]:
    """Run once the suite that all of `packages` declare, on a device that suits them all. Receipts are by SHA-256.

    `argv` is the suite's command with the prefix's activation, if that was worked out elsewhere.
    """
    suite = _declared(packages[0])
    if not (slots := _matching(packages, prefix)):
        return {}
    with _reserved(slots, on_line) as slot:
        device = slot.device
        on_line(f"GPU suite on {devices.label(device)}")
        variables = slot.variables | {"PIPELINE_DEVICE": device.kind, "PIPELINE_DEVICE_NAME": device.name}
        outcome = _execute(suite, prefix, argv, variables, on_line, secrets)
    return {
        package.sha256: Receipt(
            filename=package.filename,
            sha256=package.sha256,
            device=device,
            environment=tuple(environment),
            from_node=tuple(from_node),
            passed=not outcome.reason,
            finished=datetime.now(UTC).isoformat(timespec="microseconds"),
            **outcome._asdict(),
        )
        for package in packages
    }


def summary(receipt: Receipt) -> str:
    return f"on {devices.label(receipt.device)}, {receipt.reason or tally(receipt.cases)}"


def tally(cases: Sequence[TestCase]) -> str:
    return f"{sum(case.outcome == 'passed' for case in cases)} of {len(cases)} tests passed"


def rehearse(evidence: Evidence, prefix: Path, on_line: OnLine) -> Outcome:
    """Run the suite on the CPU. That proves the suite and not the device code, so there is no receipt."""
    return _execute(_declared(evidence), prefix, (), {"PIPELINE_DEVICE": "cpu", "PIPELINE_DEVICE_NAME": "cpu"}, on_line)


def _declared(evidence: Evidence) -> GpuSuite:
    if not (suite := evidence.declaration.gpu):
        raise ValueError(f"{evidence.filename} declares no GPU suite")
    return suite


def _matching(packages: Sequence[Evidence], prefix: Path | None) -> list[Slot]:
    """The real devices that can run the package or, if there is none, the software ones."""
    found = devices.survey(_declared(packages[0]).device, prefix).slots
    slots = [slot for slot in found if not any(mismatch(package, slot.device) for package in packages)]
    return [slot for slot in slots if not slot.device.software] or slots


@contextmanager
def _reserved(slots: list[Slot], on_line: OnLine) -> Iterator[Slot]:
    """Take the first device that no other suite is using, so that none runs out of memory or time for another."""
    from filelock import FileLock, Timeout

    cache_dir("devices").mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        patience = 0
        while True:
            for slot in slots:
                # Nodes of a cluster may share the cache.
                selector = [node(), *(value for name, value in slot.variables.items() if "DEVICE" in name)]
                lock = FileLock(cache_dir("devices", f"{slot.device.kind}-{digest(selector)[:12]}.lock"), patience)
                try:
                    held.enter_context(lock)
                except Timeout:
                    continue
                yield slot
                return
            if not patience:
                on_line(f"waiting for {slots[0].device.name}, which runs another suite")
            patience = 1


def _execute(
    suite: GpuSuite,
    prefix: Path,
    argv: Sequence[str],
    variables: dict[str, str],
    on_line: OnLine,
    secrets: frozenset[str] = frozenset(),
) -> Outcome:
    from pipeline.gpu.judging import judge

    if not argv:
        from pipeline.environments.installing import activated

        argv = activated(prefix, suite.test)
    with tempfile.TemporaryDirectory(prefix="suite-", ignore_cleanup_errors=True) as scratch:
        junit, started = Path(scratch, "junit.xml"), time.monotonic()
        variables = variables | {"PIPELINE_JUNIT": str(junit)}
        done = start_suite(
            argv, prefix, Path(scratch), variables, suite.timeout, lambda line: on_line(redact(line, secrets))
        )
        cases, reason = judge(suite, done, junit)
    log = redact(done.output, secrets)
    if len(log) > _KEPT_LOG:
        log = f"{log[: _KEPT_LOG // 4]}\n[...]\n{log[-_KEPT_LOG * 3 // 4 :]}"
    cases = tuple(TestCase(redact(case.name, secrets), case.outcome, case.seconds) for case in cases)
    return Outcome(cases, redact(reason, secrets), round(time.monotonic() - started, 3), log)
