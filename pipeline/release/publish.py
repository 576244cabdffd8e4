"""Gathers the selected cells' packages from the outputs, and releases them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.base.errors import RefusedError
from pipeline.base.events import Progress, silent
from pipeline.base.secrets import public_url
from pipeline.channels.contents import Contents
from pipeline.channels.layout import MAIN
from pipeline.channels.manifest import File, Release, ReleasedCell
from pipeline.config.project import Project
from pipeline.model.cell import Selection
from pipeline.model.job import Job
from pipeline.model.record import Record, Waived
from pipeline.planning.state import CellState, best_copy, plan_as_built
from pipeline.records.output import Output
from pipeline.records.state import with_checks_of
from pipeline.records.store import Store
from pipeline.release import gate
from pipeline.release.protocol import Target
from pipeline.release.refusals import Refusal, refuse
from pipeline.release.releasing import release
from pipeline.release.requests import Decision, Publication

_BUILD = "run `pipeline build`, or add another machine's output with `--from DIR`"


def publish(
    project: Project,
    selection: Selection,
    channel: Target,
    *,
    label: str = MAIN,
    waiver: Waived | None = None,
    others: Sequence[Path] = (),
    dry_run: bool = False,
    progress: Progress = silent,
) -> Decision:
    """`others` are further machines' outputs."""
    outputs = [Output(folder) for folder in (project.output, *others)]
    jobs = plan_as_built(project, selection, outputs, checkouts=False)
    cells, refusals, notes = [], [], []
    packages: dict[Path, Record] = {}
    for job in jobs:
        _learn_from(Contents(channel.files), job)
        output, state = best_copy(outputs, job)
        if not state.packages and job.cell.optional:
            notes.append(f"{job.id} is optional and is left out: {state.reason}")
        elif faults := list(_faults(job, state)):
            refusals += faults
        else:
            packages |= {output.path(record.artifact): record for record in state.records}
            files = tuple(File.of(record.artifact) for record in state.records)
            channels = {source.name: public_url(source.location) for source in job.channels}
            cells.append(ReleasedCell(job.id, job.cell.platform, job.cell.values, job.key, files, channels))
    if not (packages or refusals):
        refusals = [Refusal(job.id, "it has not been built", "run `pipeline build`") for job in jobs]
    request = Publication(
        release=Release(cells=tuple(cells)),
        records=tuple(packages.values()),
        label=label,
        waiver=waiver,
        dry_run=dry_run,
    )
    if refusals:
        refuse(refusals, _further_refusal(channel, request))
    by_hash = {record.artifact.sha256: path for path, record in packages.items()}
    decision = release(channel, request, by_hash, [source for job in jobs for source in job.channels], progress)
    return replace(decision, notes=(*notes, *decision.notes))


def _learn_from(contents: Contents, job: Job) -> None:
    """Keep what GPU hosts have told the channel, so that it also counts for `build` and for other channels."""
    store = Store()
    for output in job.outputs:
        if (held := contents.written(output.subdir, output.filename)) and (known := store.get(held.artifact.sha256)):
            store.save(with_checks_of(known, [held]))


def _faults(job: Job, state: CellState) -> Iterator[Refusal]:
    names = [f"{output.subdir}/{output.filename}" for output in job.outputs]
    if job.problem:
        yield Refusal(job.id, job.problem, "run `pipeline build`, or select other cells")
    elif state.status == "missing":
        yield from (Refusal(name, f"it is missing or damaged: {job.id} has not been built", _BUILD) for name in names)
    elif state.status == "stale":
        yield from (
            Refusal(name, f"it is stale: the inputs of {job.id} have changed: {state.reason}", _BUILD) for name in names
        )
    elif state.status == "unchecked":
        yield from (Refusal(name, state.reason, "run `pipeline build`, which checks it again") for name in names)
    else:
        yield from filter(None, map(gate.defect, state.records))


def _further_refusal(channel: Target, rest: Publication) -> RefusedError | None:
    """What the channel has against the other packages, so that one message names them all."""
    try:
        channel.publish(replace(rest, address=channel.address, dry_run=True), {})
    except RefusedError as error:
        return error
    return None
