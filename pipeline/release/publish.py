"""Gathers the selected cells' packages from the outputs, and releases them."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.base.errors import RefusedError
from pipeline.base.events import Progress, silent
from pipeline.base.secrets import public_url
from pipeline.channels.layout import MAIN
from pipeline.channels.manifest import File, Outcome, Publication, Release, ReleasedCell
from pipeline.channels.protocol import Channel
from pipeline.config.project import Project
from pipeline.model.cell import Selection
from pipeline.model.job import Job
from pipeline.model.package import Evidence, Waiver
from pipeline.planning.keys import changes
from pipeline.planning.plan import make_plan
from pipeline.records.store import Store
from pipeline.release import gate
from pipeline.release.admission import key_of, with_receipts
from pipeline.release.gate import Refusal
from pipeline.release.releasing import release


def publish(
    project: Project,
    selection: Selection,
    channel: Channel,
    *,
    label: str = MAIN,
    waiver: Waiver | None = None,
    others: Sequence[Path] = (),
    dry_run: bool = False,
    progress: Progress = silent,
) -> Outcome:
    """`others` are further machines' outputs."""
    stores = [Store(folder) for folder in (project.output, *others)]
    jobs = make_plan(project, selection, locking="frozen").jobs
    cells, refusals, notes = [], [], []
    packages: dict[Path, Evidence] = {}
    for job in jobs:
        found = [_best_copy(job, output.subdir, output.filename, stores) for output in job.outputs]
        if job.problem:
            found = [Refusal(job.cell.id, job.problem, "run `pipeline build`, or select other cells")]
        missing = [each for each in found if isinstance(each, Refusal)]
        copies = dict(each for each in found if not isinstance(each, Refusal))
        if missing and job.cell.optional and not copies:
            notes.append(f"{job.cell.id} is optional and is left out: {missing[0].reason}")
            continue
        if faults := [*missing, *filter(None, (gate.defect(e) or _unchecked(job, e) for e in copies.values()))]:
            refusals += faults
            continue
        packages |= copies
        files = tuple(File(e.subdir, e.filename, e.sha256) for e in copies.values())
        channels = {source.name: public_url(source.location) for source in job.channels}
        cells.append(ReleasedCell(job.cell.id, job.cell.platform, job.cell.values, job.key, files, channels))
    if not (packages or refusals):
        refusals = [Refusal(job.cell.id, "it has not been built", "run `pipeline build`") for job in jobs]
    request = Publication(
        release=Release(cells=tuple(cells)),
        evidence=tuple(packages.values()),
        label=label,
        waiver=waiver,
        dry_run=dry_run,
    )
    if refusals:
        gate.refuse(refusals, _further_refusal(channel, request))
    by_hash = {evidence.sha256: path for path, evidence in packages.items()}
    outcome = release(channel, request, by_hash, [source for job in jobs for source in job.channels], progress)
    return replace(outcome, notes=(*notes, *outcome.notes))


def _further_refusal(channel: Channel, rest: Publication) -> RefusedError | None:
    """What the channel has against the other packages, so that one message names them all."""
    try:
        channel.publish(replace(rest, address=channel.address, dry_run=True), {})
    except RefusedError as error:
        return error
    return None


def _best_copy(job: Job, subdir: str, filename: str, stores: Sequence[Store]) -> tuple[Path, Evidence] | Refusal:
    """The build of the current inputs of which most is known, with the receipts that any store has for its bytes."""
    held = [(store.path(e), e) for store in stores if (e := store.get(subdir, filename))]
    receipts = [receipt for _, evidence in held for receipt in evidence.receipts]
    current = [(path, with_receipts(e, receipts)) for path, e in held if key_of(e) == job.key and path.exists()]
    if current:
        return max(current, key=lambda copy: _standing(job, copy[1]))
    subject, remedy = f"{subdir}/{filename}", "run `pipeline build`, or add another machine's output with `--from DIR`"
    stale = next((e.declaration.built for _, e in held if key_of(e) != job.key), None)
    if stale:
        changed = ", ".join(changes(stale.inputs, job.inputs))
        return Refusal(subject, f"it is stale: the inputs of {job.cell.id} have changed: {changed}", remedy)
    return Refusal(subject, f"it is missing: {job.cell.id} has not been built", remedy)


def _standing(job: Job, evidence: Evidence) -> tuple[bool, ...]:
    """A failure outranks an untested copy, so that a waiver cannot release inputs that are known to fail."""
    passed = not (gate.defect(evidence) or gate.untested(evidence))
    return evidence.checked == job.checked, passed, bool(evidence.failure)


def _unchecked(job: Job, evidence: Evidence) -> Refusal | None:
    if evidence.checked == job.checked:
        return None
    reason = "its test environment or the audit rules have changed since it was checked"
    return Refusal(f"{evidence.subdir}/{evidence.filename}", reason, "run `pipeline build`, which checks it again")
