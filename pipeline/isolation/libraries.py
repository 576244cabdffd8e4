"""The machine's shared libraries, without the static ones and the headers that lie among them.

The audit notices a shared library that a package takes from the machine. Nothing would notice a static one.
"""

import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path

from pipeline.base.cache import cache_dir, made_once
from pipeline.base.files import digest

# Libraries by the names that programs load them under, and the folders of the C library's and the basics' plug-ins.
_TO_RUN = re.compile(r".*\.so\.[\w.]+|gconv|locale|ossl-modules|engines-[\d.]+|coreutils|gawk|file|terminfo|ssl")


def library_folders() -> list[Path]:
    """Those of the C library, which conda's packages and the basics need."""
    cpu = platform.machine().replace("ppc", "powerpc")
    places = (f"/lib/{cpu}-linux-gnu", f"/usr/lib/{cpu}-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
    return [Path(place) for place in places if Path(place, "libc.so.6").exists()]


def links_to(folder: Path, seen_at: Path, also: Iterable[str]) -> Path:
    """A folder to mount in place of `folder`. Its links lead to `seen_at`, where the sandbox has the real one."""
    names = sorted({entry.name for entry in os.scandir(folder) if _is_loaded(entry)}.union(also))

    def make(links: Path) -> None:
        links.mkdir(exist_ok=True)
        for name in names:
            (links / name).symlink_to(seen_at / name)

    return made_once(cache_dir("tools", f"libraries-{digest([str(seen_at), names])[:16]}"), make)


def _is_loaded(entry: os.DirEntry[str]) -> bool:
    """A bare `.so` that is a link serves only the linker."""
    return bool(_TO_RUN.fullmatch(entry.name)) or (entry.name.endswith(".so") and not entry.is_symlink())
