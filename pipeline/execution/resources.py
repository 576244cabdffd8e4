"""The cores and memory that this process may use, which in a container are fewer than the machine has."""

import math
import os
import sys
from pathlib import Path
from typing import NamedTuple

_JOB_MEMORY_BYTES = 2 << 30
_CGROUP = Path("/sys/fs/cgroup")


class Resources(NamedTuple):
    cores: int
    memory_bytes: int

    def jobs(self, per_core: int) -> int:
        """How many jobs to run at once."""
        return max(1, min(self.cores * per_core, self.memory_bytes // _JOB_MEMORY_BYTES))

    def compiles(self, memory_gb: float) -> int:
        """How many compiles of this size fit at once."""
        return max(1, min(self.cores, int(self.memory_bytes / 2**30 / max(memory_gb, 0.1))))


def available() -> Resources:
    import psutil

    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    if len(quota := _limits("cpu.max")) == 2:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return Resources(
        cores, min([psutil.virtual_memory().total, *_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")])
    )


def _limits(name: str) -> list[int]:
    path = _CGROUP / name
    return [int(word) for word in path.read_text().split() if word.isdigit()] if path.exists() else []
