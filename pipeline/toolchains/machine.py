"""A CUDA toolkit that is installed on this machine."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pipeline.base import seals
from pipeline.base.cache import cache_dir
from pipeline.base.errors import PipelineError, UnavailableError
from pipeline.base.files import digest, locked
from pipeline.base.process import run
from pipeline.model.lock import Toolchain

_CONTENT = "content"


def choose(version: str) -> Toolchain:
    return Toolchain("machine", locate(version)[1])


def with_content(toolchain: Toolchain) -> Toolchain:
    """With a digest of the toolkit's files, which a patch changes though the version stays the same.

    A machine that lacks the toolkit keeps what the lock says, and so agrees on keys with the one that has it.
    """
    try:
        home, _ = locate(toolchain.version)
    except UnavailableError:
        return toolchain
    return replace(toolchain, files={_CONTENT: _content(home)})


def provide(toolchain: Toolchain) -> Path:
    home, _ = locate(toolchain.version)
    if _CONTENT in toolchain.files and toolchain.files[_CONTENT] != _content(home):
        raise PipelineError(
            f"the files of the CUDA toolkit in {home} are not those that this job was planned with: build again, "
            "and on a cluster give every machine the same toolkit"
        )
    return home


def _content(home: Path) -> str:
    """Only the files that have been touched since the last call are read."""
    seal = cache_dir("toolchains", f"machine-{digest(str(home))[:16]}.seal")
    with locked(seal.with_suffix(".lock")):
        known, known_at = seals.read(seal) or ({}, 0)
        contents = seals.survey(home, known, known_at, follow_links=True)
        if contents != known or any(contents[name] is not known[name] for name in known):
            seals.write(seal, contents)
    return digest({name.hex(): entry.content for name, entry in contents.items()})


def locate(version: str) -> tuple[Path, str]:
    """The root and the full version of a toolkit whose version starts with `version`."""
    for home in dict.fromkeys(_candidates(".".join(version.split(".")[:2]))):
        # A distribution scatters its toolkit over /usr, which has no `nvvm` and cannot serve as CUDA_HOME.
        if (home / "nvvm").is_dir() and (nvcc := shutil.which("nvcc", path=home / "bin")):
            found = re.search(r", V([\d.]+)", run([nvcc, "--version"], check=False).output)
            if found and f"{found[1]}.".startswith(f"{version}."):
                return home, found[1]
    raise UnavailableError(f"this machine has no CUDA {version} toolkit (install one, or set CUDA_HOME to it)")


def _candidates(release: str) -> Iterator[Path]:
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", f"CUDA_PATH_V{release.replace('.', '_')}"):
        if value := os.environ.get(name):
            yield Path(value).absolute()
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    if programs := os.environ.get("PROGRAMFILES"):
        yield Path(programs, "NVIDIA GPU Computing Toolkit", "CUDA", f"v{release}")
    yield from map(Path, (f"/usr/local/cuda-{release}", "/usr/local/cuda", "/opt/cuda"))
