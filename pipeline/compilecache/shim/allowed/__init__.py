"""The options and variables that the cache understands, for each compiler. Any other is compiled without the cache.

An option may be listed only if, with it, the compiler reads nothing that the key lacks and writes no further file.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pipeline.compilecache.shim.job import Job, Uncacheable


class Words:
    """A set of names, written with white space between them. One that ends in `*` stands for all that start so."""

    def __init__(self, text: str) -> None:
        self.exact = frozenset(text.split())
        self.starts = tuple(word[:-1] for word in self.exact if word.endswith("*"))

    def __contains__(self, name: str) -> bool:
        return name in self.exact or name.startswith(self.starts)


class Variables(NamedTuple):
    """The environment variables of one compiler. Whole families are keyed, so that a new member counts too."""

    keyed: Words
    refused: Words
    """These make it read or write further files, or change its options."""
    ignored: Words = Words("")

    def of(self, job: Job, env: Mapping[str, str]) -> dict[str, str]:
        """Their part of a key."""
        for name, value in env.items():
            if name in self.refused or (value and name in _LOADER_HOOKS):
                raise not_understood(f"the variable {name}")
        counted = (name for name in env if (name in self.keyed or name in _EVERY_PROGRAM) and name not in self.ignored)
        return {name: job.stable(env[name]) for name in counted}


_LOADER_HOOKS = Words("LD_PRELOAD LD_AUDIT")
_EVERY_PROGRAM = Words("LD_LIBRARY_PATH LANG LC_*")


def not_understood(what: str) -> Uncacheable:
    return Uncacheable(f"{what} is not understood")
