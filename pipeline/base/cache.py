"""The pipeline's cache: where its parts lie, and how an entry gets there."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import platformdirs

from pipeline.base.files import digest, locked, remove


def cache_dir(*parts: str) -> Path:
    """A place in the pipeline's own cache. It need not exist yet."""
    return Path(os.environ.get("PIPELINE_CACHE_DIR") or platformdirs.user_cache_dir("pipeline"), *parts).absolute()


@contextmanager
def scratch_folder(part: str = "work") -> Iterator[Path]:
    """A temporary folder in a part of the cache, where hard links from the caches work and `clean` finds leftovers."""
    (folder := cache_dir(part, f"scratch-{uuid.uuid4().hex[:8]}")).mkdir(mode=0o700, parents=True)
    try:
        yield folder
    finally:
        remove(folder)


@contextmanager
def job_folder(job_id: str) -> Iterator[Path]:
    """An empty folder that no other process uses. A cell gets the same path each time, which compile caches like."""
    from filelock import FileLock, Timeout

    cache_dir("work").mkdir(parents=True, exist_ok=True)
    for attempt in count():
        folder = cache_dir("work", digest([job_id, attempt])[:10])
        try:
            held = FileLock(folder.with_suffix(".lock"), timeout=0).acquire()
        except Timeout:
            continue
        with held:
            remove(folder)
            (folder / "tmp").mkdir(parents=True)
            try:
                yield folder
            finally:
                with suppress(OSError):  # on Windows, MSVC's servers may still hold files; the next run clears them
                    remove(folder)
        return


@contextmanager
def using_cache() -> Iterator[None]:
    """Keep `clean` away during the block."""
    from filelock import FileLock

    (mark := cache_dir("running", f"{uuid.uuid4().hex}.lock")).parent.mkdir(parents=True, exist_ok=True)
    with locked(cache_dir("clean.lock")):
        held = FileLock(mark).acquire()
    with held:
        yield
    mark.unlink(missing_ok=True)


def made_once(target: Path, make: Callable[[Path], object]) -> Path:
    """Return the cache entry `target`, calling `make(target)` if no earlier call finished.

    It is made in place, since environments hold their own path. A marker beside it says that it is whole.
    """
    marker = target.with_name(target.name + ".ready")
    if not (marker.exists() and target.exists()):
        with locked(target.with_name(target.name + ".lock")):
            if not (marker.exists() and target.exists()):
                marker.unlink(missing_ok=True)
                remove(target)
                make(target)
                marker.touch()
    return target
