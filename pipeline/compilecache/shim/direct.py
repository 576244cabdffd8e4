"""Direct mode, as ccache calls it: finds a CUDA file's object without preprocessing the file for each architecture.

The preprocessor's output follows from its options, the files that it reads, and which of the files that it looks for
exist. A `Manifest` lists those for one earlier compile. If all are the same in this job, so is the object.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

from pipeline.compilecache.shim import lookups, results
from pipeline.compilecache.shim.allowed.c import SEARCH_VARIABLES
from pipeline.compilecache.shim.job import Call, Job, Uncacheable, file_digest, key

_KEPT_MANIFESTS = 4


class Manifest(NamedTuple):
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


class DirectMode(ExitStack):
    """One compile. After a miss it holds a lock, so that jobs with the same files wait for it and then hit."""

    def __init__(self, job: Job, call: Call, steps: object) -> None:
        """`steps` describes the programs and their options."""
        super().__init__()
        self.job = job
        self.cwd = call.cwd
        self.key = key(steps, [job.stable(call.env.get(n, "")) for n in SEARCH_VARIABLES])
        self._earlier: list[Manifest] | None = None
        self._held = ""
        self._digest = cache(self._read_digest)

    def find(self) -> Found | None:
        while (manifests := self._stored()) != self._earlier:  # a job that this one waited for may have added one
            self._earlier = manifests
            if not manifests:
                self._hold(self.key)
            for manifest in manifests:
                self._hold(name := self._result_key(manifest))
                if entry := results.get(self.job, name):
                    step, journal = json.loads(entry.files[0])
                    if compiled := results.fetch(self.job, step):
                        return Found(compiled, entry.messages, list(map(self.job.real, manifest.files)), journal)
        return None

    def announce(self, files: Iterable[str], searched: Iterable[str], options: list[str]) -> Manifest | None:
        """Say what this compile has read, so that jobs with other files stop waiting. None if that cannot be told."""
        files = list(dict.fromkeys(files))
        paths = [self.cwd / file for file in files if self._digest(file)]
        folders = dict.fromkeys((".", *searched, *(os.path.dirname(file) or "." for file in files)))  # noqa: PTH120
        try:
            names = lookups.names([path.read_bytes() for path in paths], options)
            names.update(option for option in options if not option.startswith("-"))  # as after `-include`
            names.update(_endings(files, folders))  # a macro may have put these together
            manifest = Manifest(*(list(map(self.job.portable, each)) for each in (files, folders, sorted(names))))
            self.job.require_unchanged(paths)
        except (lookups.Untrackable, Uncacheable):
            self.close()
            return None
        manifest = manifest._replace(files=[*manifest.files, *self._twins(manifest)])
        kept = [each for each in self._earlier or () if each != manifest][1 - _KEPT_MANIFESTS :]
        name = self._result_key(manifest)
        results.put(self.job, self.key, results.Result(b"", [json.dumps([*kept, manifest]).encode()]))
        self._hold(name)
        return manifest

    def keep(self, manifest: Manifest, step: str, messages: bytes) -> None:
        """`step` is the key under which the object is stored."""
        entry = json.dumps([step, self.job.journal]).encode()
        results.put(self.job, self._result_key(manifest), results.Result(messages, [entry]))

    def _stored(self) -> list[Manifest]:
        """The latest comes last."""
        entry = results.get(self.job, self.key)
        return [Manifest(*fields) for fields in json.loads(entry.files[0])] if entry else []

    def _hold(self, name: str) -> None:
        if name != self._held:
            self.close()
            self.enter_context(self.job.exclusive(name))
            self._held = name

    def _result_key(self, manifest: Manifest) -> str:
        contents = [self._digest(self.job.real(file)) for file in manifest.files]
        # `#pragma once` takes two files for one if they have the same content and the same time.
        first: dict[tuple[str, int], int] = {}
        copies = [
            first.setdefault((content, int((self.cwd / self.job.real(file)).stat().st_mtime)), position)
            for position, (file, content) in enumerate(zip(manifest.files, contents, strict=True))
            if content
        ]
        return key(self.key, manifest.files, contents, copies, list(self._existing(manifest)))

    def _existing(self, manifest: Manifest) -> Iterator[str]:
        """Each name in each folder. A header that would shadow another, or answer `__has_include`, is among them."""
        by_start: dict[str, list[str]] = {}
        for name in manifest.names:
            by_start.setdefault(name.partition("/")[0], []).append(name)
        for folder in manifest.folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                listed = os.listdir(self.cwd / self.job.real(folder))  # noqa: PTH208
                for start in sorted(by_start.keys() & {"", ".", "..", *listed}):
                    paths = (os.path.join(folder, name) for name in by_start[start])  # noqa: PTH118
                    yield from (path for path in paths if os.path.isfile(self.job.real(path)))  # noqa: PTH113

    def _twins(self, manifest: Manifest) -> list[str]:
        """Under `#pragma once`, gcc passes over a copy of a file that it has read, and no line marker names it."""
        contents = {self._digest(self.job.real(file)) for file in manifest.files}
        others = sorted(set(self._existing(manifest)).difference(manifest.files))
        return [file for file in others if self._digest(self.job.real(file)) in contents]

    def _read_digest(self, file: str) -> str:
        """Nothing for `<built-in>`, or for a name that `#line` gave."""
        return file_digest(path) if (path := self.cwd / file).is_file() else ""


def _endings(files: Iterable[str], folders: Iterable[str]) -> Iterator[str]:
    """Each file's path from each of `folders` that holds it. gcc may have resolved the folder's links."""
    starts = {spelling.rstrip("/") for folder in folders for spelling in (folder, os.path.realpath(folder))}
    for file in files:
        yield from (file[slash.end() :] for slash in re.finditer("/", file) if file[: slash.start()] in starts)
