"""Runs a job's build scripts through its engine."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pipeline.base import secrets
from pipeline.base.errors import PipelineError
from pipeline.base.joblog import JobLog
from pipeline.building.workspace import build_environ, lay_out
from pipeline.checking.packages import Packages
from pipeline.compilecache import attach
from pipeline.compilecache.server import Endpoint
from pipeline.engines.choice import engine_named
from pipeline.environments.channels import channel_secrets
from pipeline.environments.installing import download
from pipeline.isolation.registries import network_settings
from pipeline.model.job import Job
from pipeline.model.lock import Environment
from pipeline.model.package import Isolation
from pipeline.planning.keys import differing_variables, variables_of


class Products(NamedTuple):
    packages: list[Path]
    """In the order of `job.outputs`."""
    wheels: list[Path]
    isolation: Isolation


def run_scripts(
    job: Job, folder: Path, packages: Packages, endpoint: Endpoint | None, cores: int, log: JobLog
) -> Products:
    """The products lie in `folder`. What the compile cache did is left there too, for `attach.stats`."""

    def fetch(environments: Iterable[Environment]) -> None:
        for environment in environments:
            download(environment.downloads, job.channels, log.progress)

    log.phase("fetch")
    if differing := differing_variables(job):
        raise PipelineError(f"the recipe reads {', '.join(differing)}: give the worker the client's value")
    hook = attach.hook(endpoint, folder, job.pins("build"), job.rendered.compile_memory_gb) if endpoint else ""
    with ThreadPoolExecutor(1) as background:
        downloading = background.submit(fetch, (each for each in job.environments if each.is_for_building))
        workspace = lay_out(job, folder, packages, cores, hook, log.progress)
        downloading.result()
        # For the checks, which try again and report a failure.
        background.submit(fetch, (each for each in job.environments if each.role in ("run", "test")))
        log.phase("install")
        try:
            with attach.counting(folder, log.compiled):
                files = engine_named(job.rendered.engine).build(workspace, build_environ(workspace), log)
        except PipelineError as error:
            raise PipelineError(f"{error}:\n{log.excerpt()}") from None
    if absent := [file.name for file in files if not file.exists()]:
        raise PipelineError(f"the engine did not write {', '.join(absent)}, which the recipe renders")
    for file in files:  # rattler-build writes them for their owner alone, whatever the umask
        file.chmod(folder.stat().st_mode & 0o666)
    return Products(files, sorted((folder / "wheels").glob("*.whl")), Isolation())


def remember_secrets(job: Job) -> None:
    """Note what the build is trusted with, which no log or package may hold."""
    scripts = (step.script for step in job.rendered.steps if isinstance(step.script, dict))
    names = [name for script in scripts for name in script.get("secrets", ())]
    values = [*network_settings().values(), *(os.environ.get(name, "") for name in (*names, *variables_of(job)))]
    secrets.remember(*channel_secrets(job.channels), *secrets.secrets_in(" ".join(values)))
