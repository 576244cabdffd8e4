"""Reads and writes `pipeline.lock`: JSON with one line for each pin, so that a diff shows what moved."""

from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from pipeline.base.cache import cache_dir
from pipeline.base.errors import ConfigError, PipelineError
from pipeline.base.files import decode, digest, locked, read_text, write_bytes
from pipeline.model.lock import Lock


def read_lock(path: Path) -> Lock:
    if not path.exists():
        return Lock()
    remedy = "restore it from version control, or delete it to solve everything again"
    try:
        lock = decode(read_text(path).encode(), Lock, path)
    except ConfigError:
        raise
    except PipelineError as error:
        raise ConfigError(f"{error}; {remedy}") from None
    if absent := _references(lock) - lock.packages.keys():
        raise ConfigError(f"{path} is damaged: it does not describe {min(absent)}; {remedy}")
    return lock


def update_lock(path: Path, changes: Lock, dropped: Collection[str] = ()) -> None:
    """Merge `changes` into the file, which another run may have written meanwhile."""
    with locked(cache_dir("locks", f"{digest(str(path))[:16]}.lock")):
        old = read_lock(path)
        merged = Lock(jobs={name: entry for name, entry in (old.jobs | changes.jobs).items() if name not in dropped})
        used = _references(merged)
        packages, exports = (
            _table({ref: _line(value) for ref, value in table.items() if ref in used})
            for table in (old.packages | changes.packages, old.run_exports | changes.run_exports)
        )
        jobs = _table({name: _block(entry) for name, entry in merged.jobs.items()})
        text = f'{{\n "schema": 1,\n "jobs": {jobs},\n "packages": {packages},\n "run_exports": {exports}\n}}\n'
        write_bytes(path, text.encode())


def _references(lock: Lock) -> set[str]:
    return {ref for entry in lock.jobs.values() for each in entry.environments.values() for ref in each.packages}


def _line(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _block(value: object) -> str:
    return (
        msgspec.json.format(msgspec.json.encode(value, order="deterministic"), indent=1).decode().replace("\n", "\n  ")
    )


def _table(rows: Mapping[str, str]) -> str:
    return "{" + ",".join(f"\n  {_line(key)}: {rows[key]}" for key in sorted(rows)) + "\n }"
