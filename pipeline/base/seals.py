"""Seals: what a cache entry held when it was made, so that a lost or changed file is noticed without reading all.

As in git's index, a file is hashed again only if its size, times or inode differ from the recorded ones.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.base.files import atomic

_checked: set[Path] = set()
"""The seals that this process has found intact, or written."""


class Entry(NamedTuple):
    content: str
    """`file:SHA256`, `program:SHA256` or `link:` and a digest of the target."""
    size: int
    modified: int
    inode: int


Contents = dict[bytes, Entry]
"""By relative path, in bytes because a name need not be UTF-8. An entry that is one file has the empty name."""


def survey(root: Path, known: Mapping[bytes, Entry] | None = None, known_at: int = 0) -> Contents:
    """Hash every file under `root`, except those that nothing has touched since `known` was made, at `known_at`."""
    return {
        name: _entry(path, status, (known or {}).get(name), status.st_ctime_ns >= known_at)
        for name, path, status in _files(os.fsencode(root), b"")
    }


def write(seal: Path, contents: Contents) -> None:
    with atomic(seal) as partial:
        partial.write_bytes(msgspec.msgpack.encode(contents))
    _checked.add(seal)


def read(seal: Path) -> tuple[Contents, int] | None:
    """The contents and when they were last known to be right. None if the seal is itself lost or damaged."""
    try:
        time = seal.stat().st_mtime_ns
        return msgspec.msgpack.decode(seal.read_bytes(), type=Contents), time
    except (OSError, msgspec.DecodeError):
        return None


def is_intact(root: Path, seal: Path, *, may_grow: bool = False) -> bool:
    """Whether `root` holds what `seal` says. With `may_grow`, further files are fine."""
    if not (sealed := read(seal)):
        return False
    contents, time = sealed
    top, found, touched = os.fsencode(root), {}, False
    try:
        files = _named(top, contents) if may_grow else _files(top, b"")
        for name, path, status in files:
            # The time of the last change of status shows an edit that kept the size and put the other time back.
            # A hard link moves it too, so it says nothing while there is one, or once this process may have made one.
            suspect = status.st_ctime_ns > time and status.st_nlink == 1 and seal not in _checked
            touched |= suspect
            found[name] = entry = _entry(path, status, contents.get(name), suspect)
            if name not in contents or entry.content != contents[name].content:
                return False
    except OSError:
        return False
    if len(found) != len(contents) or not root.exists():
        return False
    if touched or found != contents:  # as after a copy of the cache: spare the next check the hashing
        with suppress(OSError):
            write(seal, found)
    _checked.add(seal)
    return True


def renew() -> None:
    """Note that this process has removed its hard links, so that the next check does not take that for an edit."""
    for seal in tuple(_checked):
        with suppress(OSError):
            os.utime(seal)


def _entry(path: bytes, status: os.stat_result, old: Entry | None, suspect: bool) -> Entry:
    kind = "link:" if stat.S_ISLNK(status.st_mode) else "program:" if status.st_mode & 0o100 else "file:"
    marks = (status.st_size, status.st_mtime_ns, status.st_ino % 2**64)
    if old and not suspect and old[1:] == marks and old.content.startswith(kind):
        return old
    if kind == "link:":
        return Entry(kind + hashlib.sha256(os.readlink(path)).hexdigest(), *marks)
    with open(path, "rb", buffering=0) as stream:
        return Entry(kind + hashlib.file_digest(stream, "sha256").hexdigest(), *marks)


def _files(path: bytes, name: bytes) -> Iterator[tuple[bytes, bytes, os.stat_result]]:
    status = os.lstat(path) if name else os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        for child in os.listdir(path):
            yield from _files(path + b"/" + child, name + b"/" + child if name else child)
    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        yield name, path, status


def _named(top: bytes, contents: Contents) -> Iterator[tuple[bytes, bytes, os.stat_result]]:
    for name in contents:
        path = top + b"/" + name if name else top
        yield name, path, os.lstat(path)
