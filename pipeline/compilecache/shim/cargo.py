"""Cargo runs one wrapper around rustc, and the cache's variable would outrank a project's own setting."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.compilecache.shim.job import Job

_VARIABLES = ("RUSTC_WRAPPER", "CARGO_BUILD_RUSTC_WRAPPER")


def may_wrap(job: Job, arguments: Sequence[str]) -> bool:
    """Whether this call of Cargo has no wrapper of its own."""
    named = [argument.partition("=")[2] if argument.startswith("--") else argument for argument in arguments]
    paths = [Path(os.path.realpath(name)) for name in (".", *named)]  # as after `--config`, or `install --path`
    homes = {folder / ".cargo" for path in paths for folder in (path, *path.parents)}
    homes.add(Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo"))
    files = [*paths, *(home / name for home in homes for name in ("config", "config.toml"))]
    if os.environ.keys() & _VARIABLES or "rustc-wrapper" in " ".join(arguments) or any(map(_may_set_wrapper, files)):
        job.record("note", "Rust crates did not reach the cache: the build may set a rustc wrapper of its own")
        return False
    return True


def _may_set_wrapper(file: Path) -> bool:
    with suppress(OSError, ValueError):  # Cargo reports a configuration that it cannot read
        if file.is_file():
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            return "include" in settings or "rustc-wrapper" in repr(settings)  # an alias may hold it
    return False
