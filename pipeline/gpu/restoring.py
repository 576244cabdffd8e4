"""Takes back what a suite adds to its environment, so that its control run cannot trip over the first run."""

import os
from collections.abc import Iterator
from pathlib import Path

from pipeline.base.files import remove

Listing = dict[str, tuple[int, int] | None]
"""By path, a file's size and time. A folder has neither."""


def listing(prefix: Path) -> Listing:
    return dict(_entries(str(prefix)))


def restore(prefix: Path, before: Listing) -> list[str]:
    """Remove what is new. Returns the files that were changed or deleted, and so cannot be put back."""
    now = listing(prefix)
    for path in sorted(now.keys() - before.keys()):
        remove(Path(path))
    return [os.path.relpath(path, prefix) for path in before if path not in now or now[path] != before[path]]


def _entries(folder: str) -> Iterator[tuple[str, tuple[int, int] | None]]:
    for entry in os.scandir(folder):
        if not entry.is_dir(follow_symlinks=False):
            status = entry.stat(follow_symlinks=False)
            yield entry.path, (status.st_size, status.st_mtime_ns)
        elif entry.name != "__pycache__":  # Python rewrites these by itself
            yield entry.path, None
            yield from _entries(entry.path)
