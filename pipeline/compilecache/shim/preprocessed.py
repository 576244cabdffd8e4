"""Preprocessor output: the code that a compiler reads, and the files that it came from."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from pipeline.compilecache.shim.job import Job, Uncacheable

_LINE_MARKER = re.compile(rb'(\n# \d+ ")([^"\\\n]*(?:\\.[^"\\\n]*)*)')
_WHOLE_MARKER = re.compile(rb'\n# \d+ "[^\n]*')
_SEARCHED = re.compile(rb'(?m)^ignoring \w+ directory "(.*)"$|^ (\S.*)$')
_CLOCK = re.compile(rb'"(?:(?:[A-Z][a-z]{2} ){1,2}[ \d]\d \d\d|\d\d:\d\d:\d\d)')
"""The start of what `__DATE__`, `__TIMESTAMP__` and `__TIME__` become, however they were reached."""
_PLAIN_DEFINITION = re.compile(rb'(\n#define \w+ )(?:"[^"\\\n*)]*"|[\d.]+)(?=\n)')
_MODULE_WORDS = (re.compile(rb'import\s*[\w:<"][^\n;(=]*;'), re.compile(rb"module(?:\s+[\w.:]+)?\s*;"))


class Preprocessed(NamedTuple):
    text: bytes
    """With stable names in its line markers. A path in the code itself stays: it will be in the object."""
    files: list[str]
    """The files that were read, by their real names."""

    @property
    def code(self) -> bytes:
        return _WHOLE_MARKER.sub(b"", b"\n" + self.text)

    @property
    def tells_the_time(self) -> bool:
        return bool(_CLOCK.search(self.text))


def stabilise(job: Job, text: bytes) -> Preprocessed:
    parts = _LINE_MARKER.split(b"\n" + text)
    names = {name: job.stable_bytes(name) for name in dict.fromkeys(parts[2::3])}
    parts[2::3] = map(names.__getitem__, parts[2::3])
    # Markers hold C strings, whose escapes are Python's too.
    files = [os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in names]
    return Preprocessed(b"".join(parts)[1:], files)


def require_complete(source: Preprocessed) -> None:
    """Refuse a source that stands for more code than its text."""
    if b"#pragma GCC pch_preprocess" in source.text:
        raise Uncacheable("it uses a precompiled header")
    for found in (found for words in _MODULE_WORDS for found in words.finditer(source.text)):
        if source.text[source.text.rfind(b"\n", 0, found.start()) + 1 : found.start()].strip() in (b"", b"export"):
            raise Uncacheable("it uses C++ modules")


def layout_digest(file: Path) -> str:
    """Stands for what preprocessing hides: columns, white space, and the comments that silence warnings.

    The value of a plain `#define` is left out, since the preprocessed text shows it wherever it matters. So a
    `config.h` with a version or a path in it does not make every file miss.
    """
    if not file.is_file():  # `<built-in>`, or a name that `#line` gave
        return ""
    return hashlib.sha256(_PLAIN_DEFINITION.sub(rb"\1", b"\n" + file.read_bytes())).hexdigest()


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
