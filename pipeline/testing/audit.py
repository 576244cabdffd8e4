"""`pipeline audit`: check conda packages, whoever built them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from msgspec import Struct

from pipeline.base.cache import scratch_folder
from pipeline.base.errors import ConfigError, PipelineError, Problem
from pipeline.base.events import Progress, silent
from pipeline.base.files import link_or_copy
from pipeline.base.joblog import JobLog
from pipeline.base.secrets import redact
from pipeline.checking.checker import Checker
from pipeline.checking.locking import Locker
from pipeline.environments.channels import ChannelSource
from pipeline.environments.solving import local_pin
from pipeline.formats import conda
from pipeline.model.lock import Pin, package_name
from pipeline.model.package import AuditReport
from pipeline.model.record import Record
from pipeline.records.reading import record_of
from pipeline.records.store import Store


class FileAudit(Struct, frozen=True):
    path: Path
    report: AuditReport | None = None
    error: str = ""
    """Why there is no report."""

    @property
    def passed(self) -> bool:
        return self.report is not None and not self.report.failures


def audit_files(files: Sequence[Path], channels: Sequence[ChannelSource], progress: Progress) -> Iterator[FileAudit]:
    """A file that cannot be audited fails, and does not stop the others."""
    if others := [Problem("not a .conda or .tar.bz2 file", f) for f in files if not f.name.endswith(conda.SUFFIXES)]:
        raise ConfigError(*others)
    files = list(dict.fromkeys(file.absolute() for file in files))
    nearby = {path.name: path for path in reversed([*files, *(sibling for file in files for sibling in _beside(file))])}

    @cache
    def siblings(name: str) -> list[tuple[Record, Pin]]:
        pins = {path: local_pin(path) for filename, path in nearby.items() if package_name(filename) == name}
        return [(record_of(path, pin.subdir), pin) for path, pin in pins.items()]

    def locate(pin: Pin, identity: str | None) -> Path | None:
        return nearby.get(pin.filename) if identity else None

    for file in files:
        try:
            with scratch_folder() as scratch, closing(JobLog(file.name, scratch / "log", silent)) as log:
                progress(f"installing {file.name} with its run dependencies")
                conda.require_installable(file)
                package, store = _under_its_own_name(file, scratch), Store(scratch / "store")
                store.put((record := record_of(package, local_pin(package).subdir)).artifact, package.resolve())
                checker = Checker([record], store, locate, channels, scratch, log)
                checker.lock(Locker(channels, siblings, only_to_run=True))
                checker.audit()
            yield FileAudit(file, checker.states[0].audit)
        except PipelineError as error:
            yield FileAudit(file, error=redact(str(error)))


def _beside(package: Path) -> list[Path]:
    """The packages in the same folder, and in the `noarch` folder next to it."""
    folders = (package.parent, package.parent.parent / "noarch")
    return sorted(path for folder in folders for suffix in conda.SUFFIXES for path in folder.glob(f"*{suffix}"))


def _under_its_own_name(file: Path, scratch: Path) -> Path:
    """Installers go by the file's name, and a download may have been saved under another."""
    index = conda.read_info_json(file, "index.json")
    stem = "-".join(str(index.get(field)) for field in ("name", "version", "build"))
    name = Path(stem + next(suffix for suffix in conda.SUFFIXES if file.name.endswith(suffix))).name
    if name == file.name or not index:
        return file
    link_or_copy(file.resolve(), scratch / name)
    return scratch / name
