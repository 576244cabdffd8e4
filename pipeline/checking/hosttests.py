"""Runs the `tests:` that travel inside a package."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pipeline.base import process
from pipeline.base.joblog import JobLog
from pipeline.engines.environ import engine_environ
from pipeline.engines.lockedchannels import write_channels
from pipeline.environments.installing import download
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin
from pipeline.model.package import Declaration


def run_host_tests(
    package: Path,
    declaration: Declaration,
    environments: Sequence[Sequence[Pin]],
    channels: Sequence[ChannelSource],
    toolkits: Sequence[Path],
    driver: str | None,
    folder: Path,
    log: JobLog,
) -> process.Completed:
    """`toolkits` are the CUDA folders that the environments point at, and `driver` is the CUDA version to solve for."""
    for pins in environments:
        download([pin for pin in pins if pin.kind == "channel"], channels, log.progress)
    others = [pin for pins in environments for pin in pins if pin.filename != package.name]
    locked = write_channels(Path(tempfile.mkdtemp(dir=folder)), others, channels)
    return process.run(
        [sys.executable, "-Pm", "pipeline.engines.rattler_worker", "test", package, *locked],
        cwd=folder,
        env=engine_environ(folder, others, driver),
        timeout=declaration.test_timeout,
        on_line=log.line,
        check=False,
    )
