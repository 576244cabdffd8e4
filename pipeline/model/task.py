"""What an executor is handed, and what it hands back."""

from msgspec import Struct

from pipeline.model.job import Job
from pipeline.model.record import Record
from pipeline.model.result import CompileStats


class Task(Struct, frozen=True, kw_only=True):
    """Build a job's packages unless they exist, then make the checks that are due."""

    job: Job
    store: str
    """The root of the store for its packages."""
    records: tuple[Record, ...] = ()
    """Its packages, if the store holds them already."""
    upstream: dict[str, str]
    """The packages of other jobs: file name to path."""
    addresses: dict[str, str] = {}
    """The public address of each of the job's channels, by name. A worker may know them by other paths."""
    log: str
    host: bool = True
    """Whether anything but the GPU suite is due."""
    gpu: bool = True
    """Whether to run the GPU suite, if there is a device for it."""
    rebuild: bool = False
    """Build although the store has the packages, and use no cached compile."""
    earlier_failure: str | None = None
    """How the suite failed for the build that this one replaces."""
    retest: bool = False
    """Run the tests also where they have passed before."""


class Outcome(Struct, frozen=True, kw_only=True):
    built: bool = False
    records: tuple[Record, ...] = ()
    error: str = ""
    """Why the task stopped early. What the checks found is in `records`."""
    notes: tuple[str, ...] = ()
    phases: dict[str, float] = {}
    compiles: CompileStats | None = None
    worker: str | None = None
