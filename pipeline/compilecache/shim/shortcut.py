"""Finds a CUDA file's object without preprocessing the file once for each architecture.

The preprocessor's output follows from its options, the files that it reads, and which of the files that it looks for
exist. A `Reading` lists those for one earlier compile. If all are the same in this job, so is the object.
"""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

from pipeline.compilecache.shim import results
from pipeline.compilecache.shim.job import Call, Job, file_digest, key

_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_DIRECTIVE = re.compile(rb"\n[ \t]*#[^\n]*(?:(?<=[\\\r])\n[^\n]*)*")
_FILE_NAME = re.compile(rb'<([^<>"\n]+)>|"([^"\n]+)"|\(([\w./+-]+\.\w+)\)')
_UNTRACKED = (b"__DATE__", b"__TIME__", b"__TIMESTAMP__")
_KEPT_READINGS = 4


class Reading(NamedTuple):
    """All paths are stable ones."""

    files: list[str]
    folders: list[str]
    """Those that are searched, and those of `files`."""
    names: list[str]
    """Whatever the files or the options could be asking for, as in `#include` and `__has_include`."""


class Found(NamedTuple):
    object: results.Result
    messages: bytes
    headers: list[str]
    journal: list[list[str]]


class Shortcut(ExitStack):
    """One compile. After a miss it holds a lock, so that jobs with the same files wait for it and then hit."""

    def __init__(self, job: Job, call: Call, steps: object) -> None:
        """`steps` describes the programs and their options."""
        super().__init__()
        self.job = job
        self.cwd = call.cwd
        self.key = key(steps, job.stable(str(call.cwd)), [job.stable(call.env.get(n, "")) for n in _SEARCH_VARIABLES])
        self._began = time.time_ns()
        self._earlier: list[Reading] | None = None
        self._held = ""
        self._digest = cache(self._read_digest)
        self._names = cache(self._read_names)

    def find(self) -> Found | None:
        while (readings := self._stored()) != self._earlier:  # a job that this one waited for may have added one
            self._earlier = readings
            if not readings:
                self._hold(self.key)
            for reading in readings:
                self._hold(name := self._result_key(reading))
                if entry := results.get(self.job, name):
                    step, journal = json.loads(entry.files[0])
                    if compiled := results.fetch(self.job, step):
                        return Found(compiled, entry.messages, list(map(self.job.real, reading.files)), journal)
        return None

    def announce(self, files: Iterable[str], searched: Iterable[str], options: Iterable[str]) -> Reading | None:
        """Say what this compile has read, so that jobs with other files stop waiting. None if that cannot be told."""
        files = list(dict.fromkeys(files))
        try:
            names = {name for file in files for name in self._names(file)}
        except _UntrackableError:
            self.close()
            return None
        folders = dict.fromkeys((".", *searched, *(os.path.dirname(file) or "." for file in files)))  # noqa: PTH120
        names.update(name for option in options for name in (option, *_names_in(os.fsencode(option))))
        names.update(_endings(files, folders))  # a macro may have put these together
        stable = (list(map(self.job.stable, paths)) for paths in (files, folders, sorted(names)))
        reading = Reading(*stable)
        kept = [each for each in self._earlier or () if each != reading][1 - _KEPT_READINGS :]
        name = self._result_key(reading)
        results.put(self.job, self.key, results.Result(b"", [json.dumps([*kept, reading]).encode()]))
        self._hold(name)
        return reading

    def keep(self, reading: Reading, step: str, messages: bytes) -> None:
        """`step` is the key under which the object is stored."""
        entry = json.dumps([step, self.job.journal]).encode()
        results.put(self.job, self._result_key(reading), results.Result(messages, [entry]))

    def _stored(self) -> list[Reading]:
        """The latest comes last."""
        entry = results.get(self.job, self.key)
        return [Reading(*fields) for fields in json.loads(entry.files[0])] if entry else []

    def _hold(self, name: str) -> None:
        if name != self._held:
            self.close()
            self.enter_context(self.job.exclusive(name))
            self._held = name

    def _result_key(self, reading: Reading) -> str:
        contents = [self._digest(self.job.real(file)) for file in reading.files]
        return key(self.key, reading.files, contents, list(self._existing(reading)))

    def _existing(self, reading: Reading) -> Iterator[tuple[str, str]]:
        """Each name in each folder. A header that would shadow another, or answer `__has_include`, is among them."""
        by_start: dict[str, list[str]] = {}
        for name in reading.names:
            by_start.setdefault(name.partition("/")[0], []).append(name)
        for folder in reading.folders:
            place = self.cwd / self.job.real(folder)
            with suppress(OSError):
                for start in sorted(by_start.keys() & {"", ".", "..", *os.listdir(place)}):  # noqa: PTH208
                    paths = ((name, os.path.join(place, self.job.real(name))) for name in by_start[start])  # noqa: PTH118
                    yield from ((folder, name) for name, path in paths if os.path.isfile(path))  # noqa: PTH113

    def _read_digest(self, file: str) -> str:
        with suppress(OSError):
            return file_digest(self.cwd / file)
        return ""  # `<built-in>`, or a name that `#line` gave

    def _read_names(self, file: str) -> set[str]:
        if "\\" in file:  # the preprocessor has escaped it
            raise _UntrackableError
        if not self._digest(file):
            return set()
        text = (path := self.cwd / file).read_bytes()
        directives = b"".join(_DIRECTIVE.findall(b"\n" + text))
        if path.stat().st_mtime_ns > self._began or b"embed " in directives or any(word in text for word in _UNTRACKED):
            raise _UntrackableError
        return _names_in(directives)


class _UntrackableError(Exception):
    """A file changed meanwhile, or its result depends on the clock or on files that no line marker names."""


def _names_in(text: bytes) -> set[str]:
    return {os.fsdecode(b"".join(groups)) for groups in set(_FILE_NAME.findall(text))}


def _endings(files: Iterable[str], folders: Iterable[str]) -> Iterator[str]:
    """Each file's path from each of `folders` that holds it."""
    starts = {folder.rstrip("/") for folder in folders}
    for file in files:
        yield from (file[slash.end() :] for slash in re.finditer("/", file) if file[: slash.start()] in starts)
