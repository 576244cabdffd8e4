"""A job's own Cargo folder. Only downloads go between it and the shared one, and only those that match their hash."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.base.files import atomic, sha256_file
from pipeline.environments.crates import mend
from pipeline.isolation.registries import cargo_home


@contextmanager
def own_cargo_home(home: Path) -> Iterator[None]:
    """Cargo never checks the sources that it has unpacked, so each job unpacks its own."""
    mend(shared := cargo_home())
    home.mkdir(exist_ok=True)
    shutil.copy(shared / "config.toml", home)
    for part in ("registry/index", "registry/cache"):
        with suppress(OSError):  # what is missing is downloaded
            shutil.copytree(shared / part, home / part, ignore=shutil.ignore_patterns("*.partial"))
    try:
        yield
    finally:
        with suppress(OSError):
            for file in _new_downloads(home, shared):
                with atomic(shared / file.relative_to(home)) as partial:
                    shutil.copyfile(file, partial)


def _new_downloads(home: Path, shared: Path) -> Iterator[Path]:
    for index in home.glob("registry/index/*"):
        entries = {file.name: file for file in index.glob(".cache/**/*") if file.is_file()}
        changed = {name: file for name, file in entries.items() if not _is_shared(file, home, shared)}
        for crate in home.glob(f"registry/cache/{index.name}/*.crate"):
            if not (shared / crate.relative_to(home)).exists():
                checksum = sha256_file(crate).encode()
                own = (file for name, file in entries.items() if crate.name.lower().startswith(f"{name}-"))
                if any(checksum in file.read_bytes() for file in own):
                    yield crate
        # Cargo holds these against the lock file's hashes.
        yield from changed.values()
        yield from (file for file in index.glob("config.json") if not (shared / file.relative_to(home)).exists())


def _is_shared(file: Path, home: Path, shared: Path) -> bool:
    other = shared / file.relative_to(home)
    return other.exists() and other.stat().st_mtime >= file.stat().st_mtime
