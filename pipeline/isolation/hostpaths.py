"""`extra.pipeline.host_paths`: the parts of the machine that a recipe opens, and their content, for its key."""

from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath

from pipeline.base import seals
from pipeline.base.cache import cache_dir
from pipeline.base.errors import ConfigError
from pipeline.base.files import digest, locked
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
    """Only the files that have been touched since the last run are read."""
    if not (root := Path(path).resolve()).exists():
        return ABSENT
    seal = cache_dir("toolchains", f"host-{digest(path)[:16]}.seal")
    with locked(seal.with_suffix(".lock")):
        known, known_at = seals.read(seal) or ({}, 0)
        contents = seals.survey(root, known, known_at, follow_links=root.is_dir())
        if contents != known or any(contents[name] is not known[name] for name in known):
            seals.write(seal, contents)
    return digest({name.hex(): entry.content for name, entry in contents.items()})[:32]
