"""The crates in a Cargo folder. Cargo checks one when it downloads it, and never again."""

import os
import re
import tarfile
from pathlib import Path

from pipeline.base import process, seals
from pipeline.base.cache import scratch_folder
from pipeline.base.errors import PipelineError
from pipeline.base.files import locked
from pipeline.formats.archives import extract_tar

_UNPACKED_MARK = ".cargo-ok"  # without it, Cargo makes the folder again


def mend(home: Path) -> None:
    """Restore what the crates under `home` have lost or had changed, or have Cargo fetch them again."""
    with locked(home / "seals" / "mend.lock"):
        for archive in home.glob("registry/cache/*/*.crate"):
            if not _is_published(home, archive):
                archive.unlink(missing_ok=True)
        for mark in home.glob(f"registry/src/*/*/{_UNPACKED_MARK}"):
            _mend_source(home, mark.parent)
        for mark in home.glob(f"git/checkouts/*/*/{_UNPACKED_MARK}"):
            if not _is_unchanged(mark.parent):
                mark.unlink()


def _is_published(home: Path, archive: Path) -> bool:
    """Whether the registry's index, of which Cargo keeps what it has read, lists this file's hash."""
    registry = archive.parent.name
    if seals.is_intact(archive, seal := home / "seals" / registry / archive.name):
        return True
    named = re.fullmatch(r"(.+?)-\d+\.\d+\.\d+.*", archive.stem.lower())
    entries = (home / "registry/index" / registry / ".cache").rglob(named[1]) if named else ()
    contents = seals.survey(archive)
    sha256 = contents[b""].content.partition(":")[2].encode()
    if published := any(entry.is_file() and sha256 in entry.read_bytes() for entry in entries):
        seals.write(seal, contents)
    return published


def _mend_source(home: Path, source: Path) -> None:
    seal = home / "seals" / source.parent.name / source.name
    if seals.is_intact(source, seal, may_grow=True):
        return
    archive = home / "registry/cache" / source.parent.name / f"{source.name}.crate"
    with scratch_folder("cargo") as scratch:
        try:
            extract_tar(archive, scratch)
            contents = seals.survey(fresh := scratch / source.name)
        except (OSError, tarfile.TarError, PipelineError):
            (source / _UNPACKED_MARK).unlink(missing_ok=True)
            return
        contents.pop(_UNPACKED_MARK.encode(), None)
        found = seals.survey(source)
        damaged = [name for name in contents if name not in found or found[name].content != contents[name].content]
        seals.restore(source, fresh, damaged)
    seals.write(seal, {name: (contents if name in damaged else found)[name] for name in contents})


def _is_unchanged(checkout: Path) -> bool:
    environ = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": ".git", "GIT_OPTIONAL_LOCKS": "0"}
    try:
        return not process.run(
            ["git", "status", "--porcelain", "--untracked-files=no"], cwd=checkout, env=environ
        ).output
    except PipelineError:
        return False
