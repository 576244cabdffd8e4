"""The packages in rattler's cache. Environments are hard links into it, so any program may have damaged one."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.base import seals
from pipeline.environments.solving import package_cache
from pipeline.model.lock import Pin


class _Path(msgspec.Struct):
    name: str = msgspec.field(name="_path")
    path_type: str = "hardlink"
    sha256: str | None = None


class _Paths(msgspec.Struct):
    paths: list[_Path]


def unpacked(pin: Pin) -> Path:
    """A package's folder in rattler's cache. Its SHA-256 is at the end of the `.lock` file beside it."""
    return package_cache() / "-".join(pin.triple)


def is_downloaded(pin: Pin) -> bool:
    """py-rattler would list the whole cache to answer this."""
    lock = Path(f"{(folder := unpacked(pin))}.lock")
    return folder.is_dir() and lock.exists() and lock.read_bytes().endswith(bytes.fromhex(pin.sha256))


def is_usable(pin: Pin) -> bool:
    """Whether it is downloaded and still holds what it came with."""
    if not is_downloaded(pin):
        return False
    folder = unpacked(pin)
    if _seal(pin).exists():
        return seals.was_checked(_seal(pin)) or seals.is_intact(folder, _seal(pin), may_grow=True)
    try:  # another program unpacked it
        contents = seals.survey(folder)
        listed = msgspec.json.decode((folder / "info/paths.json").read_bytes(), type=_Paths).paths
        msgspec.json.decode((folder / "info/index.json").read_bytes())
    except (OSError, msgspec.DecodeError):
        return False
    if not all(_agrees(path, contents.get(os.fsencode(path.name))) for path in listed):
        return False
    with suppress(OSError):  # a cache that can only be read is checked in full each time
        seals.write(_seal(pin), contents)
    return True


def adopt(pin: Pin, cache: Path) -> None:
    """Move a package that was just unpacked in `cache` into the shared one."""
    fresh, shared = cache / unpacked(pin).name, unpacked(pin)
    contents = seals.survey(fresh)
    if is_downloaded(pin):
        seals.restore(shared, fresh, contents)
    elif shared.exists():  # another package of this name: rattler replaces it, under its own lock
        return
    else:
        try:
            Path(f"{fresh}.lock").replace(f"{shared}.lock")
            fresh.rename(shared)
        except OSError:  # another program has fetched it meanwhile
            return
    seals.write(_seal(pin), contents)


def _seal(pin: Pin) -> Path:
    return package_cache().with_name("pipeline-seals") / pin.sha256


def _agrees(path: _Path, found: seals.Entry | None) -> bool:
    if path.path_type != "hardlink":
        return path.path_type == "directory" or found is not None
    return found is not None and path.sha256 == found.content.partition(":")[2]
