"""`pipeline debug`: a cell's build environment, with its sources in place and its script not run."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.base.cache import job_folder
from pipeline.base.errors import PipelineError
from pipeline.base.events import Progress, silent
from pipeline.building.workspace import build_launch, lay_out
from pipeline.checking.packages import Packages
from pipeline.engines.choice import engine_named
from pipeline.engines.metayaml.engine import CondaBuild
from pipeline.environments.installing import download
from pipeline.execution.resources import available
from pipeline.model.job import Job


class Shell(NamedTuple):
    argv: list[str]
    folder: Path
    environ: dict[str, str]


@contextmanager
def debug_shell(job: Job, upstream: Mapping[str, str], command: str | None, progress: Progress) -> Iterator[Shell]:
    """`upstream` gives the packages of other jobs, by file name. The folder is deleted when the block ends."""
    if job.problem:
        raise PipelineError(f"{job.id}: {job.problem}")
    with job_folder(job.id) as folder:
        for environment in job.environments:
            if environment.is_for_building:
                download(environment.downloads, job.channels, progress)
        packages = Packages(upstream, job.toolchains, folder, progress)
        workspace = lay_out(job, folder, packages, available().cores, "", progress)
        with build_launch(workspace, packages.toolkits) as building:
            engine = engine_named(job.rendered.engine)
            activation = engine.prepare_shell(workspace, building, silent)
            # conda-build's own conda activates the environments.
            launch = building.starting(readable=[engine.builder.prefix()] if isinstance(engine, CondaBuild) else [])
            variables = {"TERM": os.environ.get("TERM", "dumb"), **launch.variables}
            arguments = _shell(Path(variables.pop("BASH_ENV")), activation, command)
            argv, environ = replace(launch.starting(*arguments), cwd=activation.parent, variables=variables).prepare()
            yield Shell(argv, activation.parent, environ)


def _shell(hook: Path, activation: Path, command: str | None) -> list[str]:
    if sys.platform == "win32":
        return ["cmd.exe", "/d", *(("/c", f'"{activation}" && {command}') if command else ("/k", str(activation)))]
    start = hook.with_name("debug.sh")
    set_up, activate = shlex.quote(str(hook)), shlex.quote(str(activation))
    start.write_text(f'. {set_up}\n. {activate} > /dev/null\nPS1="(debug) \\W\\$ "\n')
    scripted = f". {shlex.quote(str(start))}; {command or 'exec bash'}"
    return ["bash", "-c", scripted] if command or not sys.stdin.isatty() else ["bash", "--rcfile", str(start)]
