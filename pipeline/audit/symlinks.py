"""The rule on symbolic links: a link leads to the same file on every machine only if it stays in the prefix."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from pipeline.model.package import Finding

_MOST_HOPS = 40  # the kernel's limit


def check(links: Mapping[str, str]) -> Iterator[Finding]:
    """`links` gives the target of each link in the package."""
    for name, target in links.items():
        if _is_absolute(target):
            # conda copies what an absolute link leads to, and fails where that is missing.
            problem = "which conda cannot install on a machine that lacks it"
        elif _leaves_the_prefix(name, links):
            problem = "which is outside the prefix"
        else:
            continue
        remedy = "install the file itself, or link to one under $PREFIX"
        yield Finding("link-outside", f"it links to {target}, {problem}; {remedy}", name)


def _is_absolute(target: str) -> bool:
    return bool(re.match(r"[/\\]|\w:[/\\]", target))


def _leaves_the_prefix(name: str, links: Mapping[str, str]) -> bool:
    """Follows the package's other links too, since `..` after a linked folder starts from where that leads."""
    here, ahead, hops = "", name.split("/"), 0
    while ahead and hops < _MOST_HOPS:
        step = posixpath.normpath(posixpath.join(here, ahead.pop(0)))
        if step == "..":
            return True
        if step in links and not _is_absolute(links[step]):
            ahead, hops = links[step].split("/") + ahead, hops + 1
        else:
            here = step
    return False
