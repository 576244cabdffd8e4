"""`pipeline debug`: a cell's build environment, with its sources in place and its script not run."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pipeline.base.errors import PipelineError
from pipeline.base.events import Progress, silent
from pipeline.config.project import Project
from pipeline.engines.choice import engine_named
from pipeline.environments.installing import download
from pipeline.model.job import Job
from pipeline.model.lock import is_for_building
from pipeline.planning.plan import Plan
from pipeline.scheduling.resources import available
from pipeline.store import Store
from pipeline.workflows.finished import finished
from pipeline.workflows.workspace import Packages, build_environ, job_folder, lay_out


class Shell(NamedTuple):
    argv: list[str]
    folder: Path
    environ: dict[str, str]


@contextmanager
def debug_shell(project: Project, plan: Plan, job: Job, command: str | None, progress: Progress) -> Iterator[Shell]:
    """The folder is deleted when the block ends."""
    if job.problem:
        raise PipelineError(f"{job.id}: {job.problem}")
    output = Store(project.output)
    upstream: dict[str, str] = {}
    for other in (other for other in plan.jobs if other.id in job.upstream):
        if not (packages := finished(other, output)):
            raise PipelineError(f"{job.id} needs the packages of {other.id}: run `pipeline build --id {other.id}`")
        upstream |= {evidence.filename: str(output.path(evidence)) for evidence in packages}
    with job_folder(job.id) as folder:
        for name, pins in job.environments.items():
            if is_for_building(name):
                download([pin for pin in pins if pin.sha256], job.channels, progress)
        workspace = lay_out(job, folder, Packages(job, folder, upstream, progress), available().cores, "", progress)
        environ = build_environ(workspace)
        activation = engine_named(job.rendered.engine).prepare_shell(workspace, environ, silent)
        if sys.platform == "win32":
            argv = ["cmd.exe", "/d", *(("/c", f'"{activation}" && {command}') if command else ("/k", str(activation)))]
        else:
            start = folder / "debug.sh"
            hook, activate = shlex.quote(environ.pop("BASH_ENV")), shlex.quote(str(activation))
            start.write_text(f'. {hook}\n. {activate} > /dev/null\nPS1="(debug) \\W\\$ "\n')
            scripted = f". {shlex.quote(str(start))}; {command or 'exec bash'}"
            argv = ["bash", "-c", scripted] if command or not sys.stdin.isatty() else ["bash", "--rcfile", str(start)]
        yield Shell(argv, activation.parent, environ)
