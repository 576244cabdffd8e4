"""Reads a package that is offered to the gate, and holds its record to what the file itself says."""

from pathlib import Path

from pipeline.audit.devicecode import in_package
from pipeline.base.errors import PipelineError
from pipeline.formats.conda import SUFFIXES, declaration
from pipeline.indexes.repodata import Entry, describe
from pipeline.model.record import Record
from pipeline.records.state import State
from pipeline.release.refusals import Refusal, refuse


def verified_entry(record: Record, package: Path, *, whole: bool = True) -> Entry:
    """The package's entry for an index. Without `whole`, only its metadata is read."""
    try:
        entry = describe(package)
        stem = f"{entry['subdir']}/{entry['name']}-{entry['version']}-{entry['build']}"
        if entry["sha256"] != record.artifact.sha256:
            raise PipelineError("it has changed since it was tested")
        if str(record.artifact) not in (stem + suffix for suffix in SUFFIXES):
            raise PipelineError(f"it holds {stem}")
        if declaration(package) != record.declaration:
            raise PipelineError("its record is not what the package itself declares")
        if whole and not State(record).is_for_gpu and (code := in_package(package)):
            raise PipelineError(f"it holds device code ({' '.join(code)}), which its record does not show")
    except PipelineError as error:
        refuse([Refusal(str(record.artifact), str(error), "run `pipeline build --rebuild`")])
    return entry
