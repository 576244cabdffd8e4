"""`pipeline audit`: check conda packages, whoever built them."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from pipeline.audit.run import audit
from pipeline.base.cache import scratch_folder
from pipeline.base.errors import ConfigError, PipelineError, Problem
from pipeline.base.events import Progress
from pipeline.base.files import link_or_copy
from pipeline.base.secrets import environment_secrets, redact
from pipeline.environments import installing
from pipeline.environments.channels import ChannelSource, channel_secrets
from pipeline.environments.packagefiles import cuda_version, solve_with
from pipeline.environments.solving import Solver, local_pin
from pipeline.formats import conda
from pipeline.model.lock import Pin, package_name
from pipeline.model.package import AuditReport


class Audited(Struct, frozen=True):
    path: Path
    report: AuditReport | None = None
    error: str = ""
    """Why there is no report."""

    @property
    def passed(self) -> bool:
        return self.report is not None and not self.report.failures


def audit_files(files: Sequence[Path], channels: Sequence[ChannelSource], progress: Progress) -> Iterator[Audited]:
    """A file that cannot be audited fails, and does not stop the others."""
    if others := [Problem("not a .conda or .tar.bz2 file", f) for f in files if not f.name.endswith(conda.SUFFIXES)]:
        raise ConfigError(*others)
    files = list(dict.fromkeys(file.absolute() for file in files))
    nearby = dict.fromkeys([*files, *(sibling for file in files for sibling in _beside(file))])
    solver = Solver(channels)

    @cache
    def siblings(name: str) -> list[Pin]:
        return [local_pin(path) for path in nearby if package_name(path.name) == name]

    secrets = channel_secrets(channels) | environment_secrets()
    for file in files:
        try:
            with scratch_folder() as scratch:
                progress(f"installing {file.name} with its run dependencies")
                conda.require_installable(file)
                pin = local_pin(_under_its_own_name(file, scratch))
                pins = solve_with(solver, pin, [pin.name], siblings, cuda_version(conda.declaration(file)))
                installing.install(pins, prefix := scratch / "env", channels, progress, link_scripts=False)
                yield Audited(file, audit(file, prefix, {pin.name for pin in pins}, secrets=secrets))
        except PipelineError as error:
            yield Audited(file, error=redact(str(error), secrets))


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
