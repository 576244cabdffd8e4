"""`extra.pipeline.host_paths`: the parts of the machine that a recipe opens, and their content, for its key."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath

from pipeline.base.errors import ConfigError
from pipeline.base.files import digest, sha256_file
from pipeline.model.job import Rendered

ABSENT = "absent"


def host_paths(rendered: Rendered) -> list[str]:
    paths = sorted({path for output in rendered.outputs for path in output.declaration.host_paths if path})
    for path in paths:
        if not any(kind(path).is_absolute() and kind(path).name for kind in (PurePosixPath, PureWindowsPath)):
            raise ConfigError(f"extra.pipeline.host_paths: '{path}' must be the absolute path of a file or a folder")
    return paths


@cache
def content_of(path: str) -> str:
    root = Path(path).resolve()
    try:
        return digest(sorted(_entries(root, root)))[:32] if root.exists() else ABSENT
    except OSError as error:
        raise ConfigError(f"extra.pipeline.host_paths: cannot read {error.filename}: {error.strerror}") from None


def _entries(path: Path, root: Path) -> Iterator[tuple[bytes, bytes]]:
    name = os.fsencode(path.relative_to(root))
    if path.is_symlink():
        yield name, b"link " + os.fsencode(path.readlink())
    elif path.is_file():
        yield name, f"file {bool(path.stat().st_mode & 0o100)} {sha256_file(path)}".encode()
    else:
        yield name, b"other"
        for child in path.iterdir() if path.is_dir() else ():
            yield from _entries(child, root)
