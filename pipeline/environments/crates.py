"""The crates in a Cargo folder. Cargo checks one when it downloads it, and never again."""

import re
from contextlib import suppress
from pathlib import Path

from pipeline.base import seals


def mend(home: Path) -> None:
    """Remove the damaged archives under `home`, so that Cargo fetches them again. Each job unpacks its own."""
    for archive in home.glob("registry/cache/*/*.crate"):
        with suppress(FileNotFoundError):  # another job has just removed it
            if not _is_published(home, archive):
                archive.unlink()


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
