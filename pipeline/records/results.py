"""`output/results.json`: the latest result of every job that has run in a project."""

from pathlib import Path

from msgspec.structs import replace

from pipeline.base.errors import ConfigError, PipelineError
from pipeline.base.files import locked, read_json, write_json
from pipeline.model.result import JobResult, Run


def last_results(output: Path) -> tuple[JobResult, ...]:
    try:
        return read_json(output / "results.json", Run).jobs
    except ConfigError:  # a later format, which must not be overwritten
        raise
    except (PipelineError, FileNotFoundError):
        return ()


def add_results(output: Path, run: Run) -> None:
    with locked(output / ".results.lock"):
        known = {job.id: job for job in last_results(output)}
        merged = known | {job.id: _with_timings(job, known.get(job.id)) for job in run.jobs}
        write_json(output / "results.json", Run(jobs=tuple(merged.values())))


def _with_timings(new: JobResult, old: JobResult | None) -> JobResult:
    """A reused job keeps the figures of its build."""
    if not old or new.status != "cached" or new.key != old.key:
        return new
    return replace(new, **{name: getattr(old, name) for name in ("started", "seconds", "phases", "compiles", "worker")})
