"""nvcc before CUDA 12: which one a cell gets, and where it lies."""

import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.base.cache import cache_dir, made_once
from pipeline.base.errors import UnavailableError
from pipeline.base.events import Progress, silent
from pipeline.base.files import digest
from pipeline.base.platforms import this_platform
from pipeline.model.lock import Toolchain
from pipeline.toolchains import distribution, machine, nvidia
from pipeline.toolchains.standin import stand_in, stand_in_files

__all__ = ["choose", "provide", "stand_in", "stand_in_files"]

_choices: dict[str, Toolchain | str] = {}
"""CUDA version to its compiler, or to the reason why there is none."""
_choosing = threading.Lock()


def choose(version: str, platform: str, progress: Progress = silent) -> Toolchain:
    """The compiler to lock for a cell. Only indexes are downloaded."""
    if platform != this_platform() or not platform.startswith("linux"):
        return Toolchain("machine", version)
    with _choosing:
        if version not in _choices:
            _choices[version] = _first_offer(version, platform, progress)
    if isinstance(choice := _choices[version], str):
        raise UnavailableError(choice)
    return choice


def provide(toolchain: Toolchain, progress: Progress = silent) -> Path:
    """The root of the toolkit, with `bin/`, `include/` and `lib64/`. It is set up on first use."""
    if toolchain.origin == "machine":
        return machine.provide(toolchain)
    source = distribution if toolchain.origin == "distribution" else nvidia

    def assemble(home: Path) -> None:
        home.mkdir()
        # Inside `home`, so that the next attempt clears away what a killed one downloaded.
        with TemporaryDirectory(dir=home) as scratch:
            source.assemble(toolchain, home, Path(scratch), progress)

    return made_once(cache_dir("toolchains", f"cuda-{digest(toolchain)[:16]}"), assemble)


def _first_offer(version: str, platform: str, progress: Progress) -> Toolchain | str:
    offers: tuple[Callable[[], Toolchain], ...] = (
        lambda: machine.choose(version),
        lambda: distribution.choose(version, progress),
        lambda: nvidia.choose(version, platform, progress),
    )
    reasons = []
    for offer in offers:
        try:
            return offer()
        except UnavailableError as error:
            reasons.append(str(error))
    return f"no compiler for CUDA {version}: " + "; ".join(reasons)
