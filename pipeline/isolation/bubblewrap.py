"""Finds a bubblewrap that works here: the machine's, or conda-forge's."""

import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.base import process
from pipeline.base.cache import cache_dir, scratch_folder
from pipeline.base.errors import PipelineError
from pipeline.environments.channels import CONDA_FORGE
from pipeline.environments.installing import tool
from pipeline.isolation.mounts import NAMESPACES
from pipeline.model.channel import ChannelSource

_PACKAGE = ["bubblewrap >=0.11"]
_RETRY_SECONDS = 600
_TRIAL = (*NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
REMEDY = (
    "allow user namespaces: on Ubuntu, `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, "
    "`sudo sysctl user.max_user_namespaces=15000`; start a Docker container with `--security-opt seccomp=unconfined "
    "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
)


class Sandbox(NamedTuple):
    program: str | None
    problem: str = ""
    """Why there is none."""


def sandbox(channels: Iterable[ChannelSource] = ()) -> Sandbox:
    """If `channels` reach conda-forge through a mirror, bubblewrap comes from there too."""
    return _sandbox(tuple(channel for channel in channels if channel.name == "conda-forge") or CONDA_FORGE)


@cache
def _sandbox(channels: tuple[ChannelSource, ...]) -> Sandbox:
    if sys.platform != "linux":
        return Sandbox(None, "only Linux has one")
    if (machine := shutil.which("bwrap")) and "--overlay" in process.run([machine, "--help"], check=False).output:
        return _tried(machine)
    # An older one has no overlays, and large environments are then copied. But it may be the only one that is allowed.
    fetched = _fetched(channels)
    return _tried(machine) if machine and not fetched.program else fetched


def _fetched(channels: tuple[ChannelSource, ...]) -> Sandbox:
    failed = cache_dir("tools", "bubblewrap.failed")  # or each job of an offline machine would wait for the network
    with suppress(OSError):
        if time.time() - failed.stat().st_mtime < _RETRY_SECONDS:
            return Sandbox(None, failed.read_text("utf-8"))
    try:
        return _tried(str(tool(_PACKAGE, channels) / "bin/bwrap"))
    except PipelineError as error:
        problem = f"bubblewrap is not installed, and could not be fetched: {str(error).splitlines()[0]}"
        failed.write_text(problem, "utf-8")
        return Sandbox(None, problem)


def _tried(program: str) -> Sandbox:
    done = process.run([program, *_TRIAL, "/bin/sh", "-c", ":"], env={}, check=False)
    if done.returncode:
        return Sandbox(None, f"namespaces are forbidden here ({done.output.strip()})")
    return Sandbox(program)


@cache
def has_overlays(program: str) -> bool:
    """They take Linux 5.11, and a file system with extended attributes, which NFS is not."""
    with scratch_folder() as folder:
        for each in (layers := [folder / name for name in ("lower", "upper", "work")]):
            each.mkdir()
        lower, upper, work = layers
        (lower / "folder").mkdir()
        overlay: list[str | Path] = ["--overlay-src", lower, "--overlay", upper, work, lower, "--chdir", lower]
        trial: list[str | Path] = [program, *_TRIAL, *overlay, "/bin/sh", "-c", "rmdir folder && mkdir folder"]
        return not process.run(trial, check=False).returncode
