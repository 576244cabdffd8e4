"""`pipeline test --bundle` and `--receipts`: suites go out to a GPU node, and their results come back."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pipeline.base.errors import ConfigError, PipelineError, RefusedError
from pipeline.base.events import Emit, Event
from pipeline.base.files import read_json
from pipeline.gpu import suite
from pipeline.gpu.bundle import packing
from pipeline.gpu.bundle.formats import Receipts
from pipeline.gpu.judging import shortfall
from pipeline.gpu.matching import mismatch
from pipeline.model.package import Evidence, Receipt
from pipeline.model.result import Run
from pipeline.testing.plan import TestPlan, has_suite


def write_bundle(plan: TestPlan, target: Path, from_node: Sequence[str], emit: Emit) -> Run:
    plan.require_this_platform()
    packing.check_name(target)
    suites, results = [], []
    for job in plan.jobs:
        emit(Event(target.name, "solve", job.id))
        ready = [evidence for evidence in job.packages if has_suite(evidence)]
        suites += [(evidence, pins) for sharing, pins in plan.suites(job, ready) for evidence in sharing]
        results.append(plan.result(job, job.packages, notes=[f"its suite is in {target}"] if ready else []))
    if not suites:
        raise ConfigError(
            "nothing to bundle: no selected package declares a GPU suite and has passed its other checks; "
            "`pipeline test` runs those"
        )
    channels = list(dict.fromkeys(channel for job in plan.jobs for channel in plan.channels(job)))
    packing.write(target, suites, channels, from_node, lambda text: emit(Event(target.name, "pack", text)))
    return Run(jobs=(*results, *plan.unbuilt))


def take_receipts(plan: TestPlan, files: Sequence[Path], *, require_gpu: bool) -> Run:
    """Add receipts to the packages whose bytes they name. If one is unsound, none is added."""
    receipts = [receipt for file in files for receipt in _read(file)]
    known = {evidence.sha256: evidence for job in plan.all_jobs for evidence in job.packages}
    faults = (
        f"  {r.filename}: {fault}" for r in receipts if (fault := _fault(r, known.get(r.sha256), plan.shelf.name))
    )
    if listed := "\n".join(dict.fromkeys(faults)):
        raise RefusedError(f"no receipt was taken\n{listed}\n  Next: make a new bundle, and run that")
    results = []
    for job in plan.all_jobs:
        earned = {e.sha256: [receipt for receipt in receipts if receipt.sha256 == e.sha256] for e in job.packages}
        notes = [suite.summary(receipt) for own in earned.values() for receipt in own]
        if notes or job in plan.jobs:
            packages = [plan.shelf.record(e, earned[e.sha256]) if earned[e.sha256] else e for e in job.packages]
            results.append(plan.result(job, packages, notes=notes, require_gpu=require_gpu))
    return Run(jobs=(*results, *plan.unbuilt))


def _read(file: Path) -> tuple[Receipt, ...]:
    try:
        receipts = read_json(file, Receipts).receipts
    except PipelineError as error:
        raise ConfigError(f"{error}; give the receipts.json that a bundle's `run` wrote") from None
    if not receipts:
        raise ConfigError(f"{file} holds no receipts: no suite found a matching device on that node")
    return receipts


def _fault(receipt: Receipt, evidence: Evidence | None, place: str) -> str:
    if evidence is None or evidence.filename != receipt.filename:
        return f"{place} has no such package with the SHA-256 that was tested; it may have been rebuilt since"
    if not (declared := evidence.declaration.gpu) or not declared.test:
        return "it declares no GPU suite"
    try:
        datetime.fromisoformat(receipt.finished)
    except ValueError:
        return "its receipt has no date"
    if reason := mismatch(evidence, receipt.device):
        return f"its receipt is from a device that cannot run it: {reason}"
    if receipt.passed and (reason := receipt.reason or shortfall(declared, receipt.cases)):
        return f"its receipt claims a pass, but {reason}"
    return ""
