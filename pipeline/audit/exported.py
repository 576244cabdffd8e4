"""The rule on the files through which other builds find a library: CMake's exported targets, and pkg-config's."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pipeline.audit import policy
from pipeline.audit.installed import Installed
from pipeline.model.package import Finding

# Only what breaks a build when it is gone. A dead `-L`, `-I` or recorded compiler does no harm.
_NEEDED = {
    ".cmake": re.compile(r'(?m)^\s*(?:INTERFACE_(?:LINK_LIBRARIES|\w*INCLUDE_DIRECTORIES)|IMPORTED_LOC\w+) +"(.*)"'),
    ".pc": re.compile(r"(?m)^Libs:(.*)"),
}
_ABSOLUTE = re.compile(r"(?<![^\s;:])/[^\s;>]+")
_REMEDY = "that is gone, so link a library by its name, or put its package in `host`"


def check(installed: Installed) -> Iterator[Finding]:
    for name, file in installed.files.items():
        if pattern := _NEEDED.get(file.suffix):
            values = " ".join(pattern.findall(file.read_text(errors="replace")))
            for path in map(PurePosixPath, dict.fromkeys(_ABSOLUTE.findall(values))):
                if policy.is_build_folder(path) and not path.is_relative_to(installed.prefix):
                    yield Finding("exported-build-path", f"other builds would need {path}; {_REMEDY}", name)
