"""The gate: what a package's evidence must show for it to enter a label."""

from collections.abc import Iterable
from typing import NamedTuple

from pipeline.base.errors import RefusedError
from pipeline.model.package import Evidence, GpuSuite, Receipt

_HEADING = "the release was refused, and nothing was published\n"


class Refusal(NamedTuple):
    subject: str
    reason: str
    remedy: str


def refuse(refusals: Iterable[Refusal], further: RefusedError | None = None) -> None:
    """Raise all the refusals together, if there are any. Those with the same next step share it."""
    by_remedy: dict[str, list[str]] = {}
    for subject, reason, remedy in dict.fromkeys(refusals):
        by_remedy.setdefault(remedy, []).append(f"  {subject}: " + reason.replace("\n", "\n    "))
    if by_remedy:
        groups = ["\n".join([*lines, f"  Next: {remedy}"]) for remedy, lines in by_remedy.items()]
        groups += [str(further).removeprefix(_HEADING)] if further else []
        raise RefusedError(_HEADING + "\n\n".join(groups))


def defect(evidence: Evidence) -> Refusal | None:
    """Why no label takes this package, whatever is waived."""
    subject, suite = f"{evidence.subdir}/{evidence.filename}", evidence.declaration.gpu
    if evidence.failure:
        return Refusal(subject, evidence.failure, "fix the cause, then run `pipeline build`")
    if evidence.host == evidence.gpu == "none" and not evidence.declaration.no_tests.strip():
        remedy = "add `tests:` to the recipe, or say why it has none in `extra.pipeline.no_tests`; run `pipeline build`"
        return Refusal(subject, "it has no tests", remedy)
    for receipt in evidence.latest_receipts:
        if suite and not _shows_a_pass(receipt, suite):
            reason = f"its receipt from {receipt.device.name} does not show {suite.min_tests} or more {suite.device} "
            return Refusal(subject, reason + "tests passed and none failed", "run `pipeline test` again")
    return None


def untested(evidence: Evidence) -> str:
    """Why main takes this package only with a waiver, or nothing."""
    suite = evidence.declaration.gpu
    if suite and evidence.gpu == "pending":
        return f"its {suite.device} suite is pending"
    if suite and evidence.software_only and not suite.allow_software:
        return f"its {suite.device} suite ran only on a software device, and the recipe does not set `allow_software`"
    return ""


def gpu_status(evidence: Evidence) -> str:
    """The state of the GPU suite on a channel: a `GpuState`, or `waived`."""
    if evidence.gpu != "failed" and untested(evidence):
        return "waived" if evidence.waiver else "pending"
    return evidence.gpu


def _shows_a_pass(receipt: Receipt, suite: GpuSuite) -> bool:
    outcomes = [case.outcome for case in receipt.cases]
    enough = outcomes.count("passed") >= max(suite.min_tests, 1)
    return receipt.device.kind == suite.device and enough and "failed" not in outcomes
