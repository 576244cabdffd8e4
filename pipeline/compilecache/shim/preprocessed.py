"""Preprocessor output, which is all the source that a compiler reads, and so what its key is made of."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pipeline.compilecache.shim.job import Job, Uncacheable

_LINE_MARKER = re.compile(rb'(\n# \d+ ")([^"\n]*)')
_ASSEMBLER_INCLUDE = re.compile(rb'\.inc(?:bin\b|lude[ \t]*\\?")')
_SEARCHED = re.compile(rb'(?m)^ignoring \w+ directory "(.*)"$|^ (\S.*)$')


class Preprocessed(NamedTuple):
    text: bytes
    """With stable names in its line markers. A path in the code itself stays: it will be in the object."""
    files: list[str]
    """The files that were read, by their real names."""


def stabilise(job: Job, text: bytes) -> Preprocessed:
    if _ASSEMBLER_INCLUDE.search(text):
        raise Uncacheable("the assembler reads a further file (.incbin or .include)")
    parts = _LINE_MARKER.split(b"\n" + text)
    names = {name: os.fsencode(job.stable(os.fsdecode(name))) for name in dict.fromkeys(parts[2::3])}
    parts[2::3] = map(names.__getitem__, parts[2::3])
    return Preprocessed(b"".join(parts)[1:], [os.fsdecode(name) for name in names])


def search_folders(messages: bytes) -> tuple[list[str], bytes]:
    """Takes what a preprocessor printed under `-v`. Returns where it looks for headers, and its other messages."""
    listing, end, rest = messages.partition(b"End of search list.\n")
    if not end:
        return [], messages
    return [os.fsdecode(b"".join(groups)) for groups in _SEARCHED.findall(listing)], rest


def obstacle(job: Job, source: Preprocessed) -> str:
    """What keeps this source from being shared with other cells, if anything does."""
    if found := [position for spelling in job.spellings if (position := source.text.find(spelling)) >= 0]:
        markers = _LINE_MARKER.findall(b"\n" + source.text[: min(found)])
        return f"{Path(os.fsdecode(markers[-1][1])).name} holds a path of this job, such as $PREFIX"
    return "they include Python.h" if any(name.endswith("/Python.h") for name in source.files) else ""
