"""The shared libraries of some packages, laid out as they would be installed, without their other files."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.environments.installing import unpacked
from pipeline.environments.prefixes import Record
from pipeline.model.lock import Pin

_LOADABLE = re.compile(r"\.so(\.[^/]*)?$|^bin/python[\d.]*t?$")


class _Entry(msgspec.Struct):
    path: str = msgspec.field(name="_path")
    path_type: str = "hardlink"


class _Paths(msgspec.Struct):
    paths: list[_Entry]


def link_libraries(pins: Iterable[Pin], prefix: Path) -> None:
    """Add downloaded packages to `prefix`. Whatever cannot be linked is left out, as all other files are."""
    for pin in pins:
        source, linked = unpacked(pin), []
        listing = source / "info/paths.json"
        entries = msgspec.json.decode(listing.read_bytes(), type=_Paths).paths if listing.exists() else ()
        for entry in (entry for entry in entries if not entry.path.startswith(("share/", "include/"))):
            if _LOADABLE.search(entry.path) or (entry.path_type == "softlink" and (source / entry.path).is_dir()):
                with suppress(OSError):
                    (prefix / entry.path).parent.mkdir(parents=True, exist_ok=True)
                    os.link(source / entry.path, prefix / entry.path, follow_symlinks=False)
                    linked.append(entry.path)
        record = Record(pin.name, pin.triple[1], pin.subdir, pin.depends, tuple(linked))
        (prefix / "conda-meta" / f"{source.name}.json").write_bytes(msgspec.json.encode(record))
