"""The prefix maps that let jobs share objects, and the code that must not get them.

An object that names its job's folder is of no use to another job, so `__FILE__` and debug information get stable names.
That is harmless in a message. It is not where code measures `__FILE__`, or compares it with the real folder.
"""

import os
import re
from pathlib import Path

from pipeline.compilecache.shim.job import STABLE_ROOT, Call, Job, Uncacheable
from pipeline.compilecache.shim.preprocessed import Preprocessed

_OWN_MAP = re.compile(r"-f(file|macro|debug)-prefix-map=([^=]*)=.*")
_MAPPED = f'"{STABLE_ROOT}'.encode()
_BUILT_IN = re.compile(rb"__builtin_(?:FILE|source_location)")
"""These give the file's name after the preprocessor has run."""
_OFFSET = re.compile(re.escape(_MAPPED) + rb'[^"\n]*"\s*(?:\[|\+(?!\s*["\'])|\)[\s)]*(?:\[|\+[\s(]*\d))')
_NUMBER = re.compile(rb'(?:\0-D|define[ \t]+)[A-Za-z]\w*[= \t("]+(\d+)[uUlL]*\b')


def prefix_maps(job: Job, arguments: list[str]) -> list[str]:
    """They go before `arguments`. Compilers differ in which of two maps wins, so a project's own meet no rival."""
    own = {(found[1], found[2]) for found in map(_OWN_MAP.fullmatch, arguments) if found}
    taken = {old.rstrip("/") for kind, old in own if kind != "macro"}
    for _, old in own:
        if any(place.startswith(old) and place != old for place in job.outermost_places):
            raise Uncacheable("a prefix map of its own leaves a part of the job's path")
    kind = "file" if job.settings.maps_macros and all(kind == "debug" for kind, _ in own) else "debug"
    maps = ((place, name, "macro" if place in taken else kind) for place, name in job.places.items())
    return [f"-f{how}-prefix-map={place}={name}" for place, name, how in maps if how != "macro" or kind == "file"]


def require_harmless(job: Job, call: Call, source: Preprocessed) -> None:
    """Refuse code that shows a sign of relying on the real spelling of `__FILE__`."""
    code = source.code
    is_built_in = bool(_BUILT_IN.search(code))
    if _MAPPED not in code and not is_built_in:
        return
    options = re.sub(rb"\0(?:-Wp,)?-D\0?", b"\0-D", b"\0".join(map(os.fsencode, call.argv)))
    definitions = b"".join(re.findall(rb"\0-D[^\0]*", options))
    compares = any(
        (f'"{name}/'.encode() in code or (is_built_in and place not in job.outermost_places))
        and any(os.fsencode(place) in text for text in (definitions, code))
        for place, name in job.places.items()
    )
    if compares or _OFFSET.search(code) or _defines_a_length(job, call, source, definitions):
        raise Uncacheable("it may rely on the length or spelling of the folder in __FILE__")


def _defines_a_length(job: Job, call: Call, source: Preprocessed, definitions: bytes) -> bool:
    """Whether a macro is the length of one of the project's folders, with or without a last slash."""
    sources = (f"{STABLE_ROOT}/work", f"{STABLE_ROOT}/copy")
    files = [file for name in source.files if job.stable(str(file := call.cwd / name)).startswith(sources)]
    folders = {folder for file in files for folder in file.parents if job.stable(str(folder)).startswith(sources)}
    lengths = {b"%d" % (len(bytes(folder)) + slash) for folder in folders for slash in (0, 1)}
    # Any small number can be a length by chance, so in a header the macro's name must speak of a path too.
    in_headers = (
        found[1]
        for file in filter(Path.is_file, files)
        for found in _NUMBER.finditer(file.read_bytes())
        if re.search(rb"(?i)path|dir|root|source|src|file|prefix", found[0])
    )
    return not lengths.isdisjoint((*_NUMBER.findall(definitions), *in_headers))
