"""The fields that a rendered source may have. The pipeline fetches in the engine's place, so it must know each."""

from pathlib import Path

from pipeline.base.download import verify
from pipeline.base.errors import ConfigError, Problem
from pipeline.model.job import Document

HASHES = ("sha256", "md5", "sha1", "sha224", "sha384", "sha512")
CONTENT_HASHES = ("content_sha256", "content_sha384", "content_sha512")
"""Of the unpacked files. conda-build checks these itself."""
FOR_THE_ENGINE = ("patches", "target_directory", "file_name", "filter")

_COMMON = (*FOR_THE_ENGINE, *CONTENT_HASHES, "content_hash_skip")
_BY_KIND = {
    "url": (*HASHES, "no_hoist"),
    # rattler-build takes `depth` and clones the whole history all the same. `git_depth` is conda-build's.
    "git": ("rev", "expected_commit", "submodules", "lfs", "depth", "git_depth"),
    "path": (*HASHES, "use_gitignore"),
}


def require_known(source: Document, recipe_file: Path) -> None:
    kind = next((kind for kind in _BY_KIND if kind in source), "")
    if others := sorted(source.keys() - {kind, *_COMMON, *_BY_KIND.get(kind, ())}):
        raise ConfigError(*(Problem(f"source: `{name}` is not supported: remove it", recipe_file) for name in others))


def verify_hashes(source: Document, file: Path, origin: str, *, but: str = "") -> None:
    """Every hash that the recipe gives must hold."""
    for algorithm in HASHES:
        if algorithm != but:
            verify(file, algorithm, source.get(algorithm), origin)
