"""What the plan job hands to the other jobs, and how each of them takes its part."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from pipeline.base.errors import ConfigError, PipelineError, unknown
from pipeline.base.events import Progress
from pipeline.base.files import read_json, write_bytes, write_json
from pipeline.channels.contents import Contents
from pipeline.ci.grouping import BUILD_STAGES, closure
from pipeline.config.project import Project
from pipeline.model.cell import Selection
from pipeline.planning.keys import changes
from pipeline.planning.plan import make_plan
from pipeline.records.store import Store
from pipeline.release.admission import key_of, with_receipts
from pipeline.release.opening import open_channel

PUBLISH = "publish"
_PLAN_FILE, _CELLS_FILE = "plan.json", "cells"


class PlannedCell(Struct, frozen=True):
    key: str
    inputs: dict[str, str]
    files: list[tuple[str, str]]
    """Subdir and file name."""
    after: list[str]
    published: bool
    """The channel holds its packages under this key, in some label."""


class PlannedJob(Struct, frozen=True):
    stage: str
    cells: list[str]


class Handover(Struct, frozen=True, kw_only=True):
    schema: int = 1
    cells: dict[str, PlannedCell]
    jobs: dict[str, PlannedJob]

    def with_prerequisites(self, ids: Iterable[str]) -> list[str]:
        return closure(ids, {name: cell.after for name, cell in self.cells.items()})


def hand_over(project: Project, handover: Handover, folder: Path) -> None:
    write_json(folder / _PLAN_FILE, handover)
    if project.lock_file.exists():
        shutil.copyfile(project.lock_file, folder / project.lock_file.name)


def take_over(
    project: Project, folder: Path, name: str, earlier: Path, channel: str, into: Store, progress: Progress
) -> None:
    """Put the plan's lock in the project, the packages that job `name` needs in `into`, and its ids in `folder`."""
    handover = read_json(folder / _PLAN_FILE, Handover)
    if not (job := handover.jobs.get(name)):
        raise ConfigError(unknown("job", name, handover.jobs))
    if (lock := folder / project.lock_file.name).exists():
        write_bytes(project.lock_file, lock.read_bytes())
    building = job.cells if job.stage in BUILD_STAGES else []
    if building:
        _require_planned_keys(project, handover, building)
    # One artifact arrives without a folder of its own, and several with one each.
    stores = [Store(found.parent) for pattern in ("evidence", "*/evidence") for found in sorted(earlier.glob(pattern))]
    contents = Contents(open_channel(channel, project.root).files) if channel else None
    of_this_run = set(handover.jobs[PUBLISH].cells).difference(building)
    for cell_id in handover.with_prerequisites(job.cells):
        cell = handover.cells[cell_id]
        # An artifact comes first also for a published cell: it has been checked, and a hosted channel cannot say so.
        if all(_take(stores, *file, cell.key, into) for file in cell.files):
            continue
        if cell_id in of_this_run:
            raise PipelineError(f"blocked: this job needs {cell_id}, which failed or did not finish in its own job")
        if cell.published and contents:
            for subdir, filename in cell.files:
                progress(f"fetching {filename} from the channel")
                if not (listed := next(iter(contents.find(subdir, filename).values()), None)):
                    raise PipelineError(f"{filename} has left the channel since the plan: run the whole workflow again")
                contents.fetch(listed, into)
    write_bytes(folder / _CELLS_FILE, "".join(f"{cell_id}\n" for cell_id in job.cells).encode())


def _take(stores: list[Store], subdir: str, filename: str, key: str, into: Store) -> bool:
    """A test job's artifact holds receipts and no packages."""
    held = [(store.path(e), e) for store in stores if (e := store.get(subdir, filename)) and key_of(e) == key]
    whole = next(((path, evidence) for path, evidence in held if path.exists()), None)
    if not whole or any(evidence.failure for _, evidence in held):
        return False
    into.put(with_receipts(whole[1], (receipt for _, evidence in held for receipt in evidence.receipts)), whole[0])
    return True


def _require_planned_keys(project: Project, handover: Handover, ids: list[str]) -> None:
    """The gate would refuse a package under another key, but only after hours of building."""
    for job in make_plan(project, Selection(ids=tuple(ids)), "locked").jobs:
        if (planned := handover.cells.get(job.id)) and planned.key != job.key:
            found = job.problem or "; ".join(changes(planned.inputs, job.inputs))
            raise PipelineError(
                f"{job.id} has other inputs on this runner than in the plan job: {found}. "
                "Every runner must have the same files, and the same values of the variables that recipes read"
            )
