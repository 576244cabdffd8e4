"""What an executor is handed, and what it hands back."""

from msgspec import Struct

from pipeline.model.job import Job
from pipeline.model.result import CompileStats


class Task(Struct, frozen=True, kw_only=True):
    """Build a job's packages unless `store` has them, then check them."""

    job: Job
    store: str
    """The folder for its packages, evidence and `wheels/`."""
    upstream: dict[str, str]
    """The packages of other jobs: file name to path."""
    log: str
    gpu: bool = True
    """Whether to run the GPU suite, if there is a device for it."""
    rebuild: bool = False
    """Build although the store has the packages, and use no cached compile."""
    retest_host: bool = False
    retest_gpu: bool = False
    """These two run the tests also where they have passed before."""


class Outcome(Struct, frozen=True, kw_only=True):
    built: bool = False
    error: str = ""
    """Why there are no packages. What the checks found is in the store."""
    phases: dict[str, float] = {}
    compiles: CompileStats | None = None
    worker: str | None = None
