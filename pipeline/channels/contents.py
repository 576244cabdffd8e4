"""Reads a channel: its packages, the evidence on each, and its releases."""

import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.base.errors import PipelineError
from pipeline.base.files import decode, sha256_file
from pipeline.channels.layout import MAIN, STAGING, SUBDIRS, labelled
from pipeline.channels.manifest import File, Release
from pipeline.formats.conda import declaration
from pipeline.indexes.repodata import Index, Record
from pipeline.model.package import Evidence
from pipeline.records.store import Store, evidence_name
from pipeline.storage.protocol import Files


class Listed(NamedTuple):
    """A package in one label's index."""

    label: str
    subdir: str
    filename: str
    record: Record

    @property
    def name(self) -> str:
        return labelled(self.label, self.subdir, self.filename)


class Contents:
    """Reads each index once, so make a new one to see later changes."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._indexes: dict[tuple[str, str], Index] = {}

    @cached_property
    def labels(self) -> list[str]:
        """Main is last: a reader in this order cannot miss a package that is being promoted."""
        return [*sorted({STAGING, *self.files.names("label")} - {MAIN}), MAIN]

    def index(self, label: str, subdir: str) -> Index:
        if (label, subdir) not in self._indexes:
            self._indexes[label, subdir] = Index(self.files, label, subdir)
        return self._indexes[label, subdir]

    def packages(self, label: str, subdirs: Iterable[str] = SUBDIRS) -> list[Listed]:
        indexes = (self.index(label, subdir) for subdir in subdirs)
        return [Listed(label, index.subdir, filename, index[filename]) for index in indexes for filename in index]

    def find(self, subdir: str, filename: str) -> dict[str, Listed]:
        """The file under each label that lists it."""
        indexes = {label: self.index(label, subdir) for label in self.labels}
        return {label: Listed(label, subdir, filename, i[filename]) for label, i in indexes.items() if filename in i}

    def yanked(self, subdir: str, filename: str) -> bool:
        return any(filename in self.index(label, subdir).removed for label in self.labels)

    def evidence(self, subdir: str, filename: str) -> Evidence | None:
        """None for a package that another tool put there. All labels share a file's evidence."""
        name = evidence_name(subdir, filename)
        data = self.files.read(name)
        return None if data is None else decode(data, Evidence, f"the channel's {name}")

    def evidence_on(self, listed: Listed) -> Evidence:
        """The published evidence, or else what the package itself declares, with no check passed."""
        if (evidence := self.evidence(listed.subdir, listed.filename)) and _has_hash(listed, evidence.sha256):
            return evidence
        with tempfile.TemporaryDirectory() as folder:
            package = self.download(listed, Path(folder))
            declared, sha256 = declaration(package), sha256_file(package)
        return Evidence(subdir=listed.subdir, filename=listed.filename, sha256=sha256, declaration=declared)

    def releases(self, label: str) -> list[Release]:
        folder = labelled(label, "releases")
        manifests = {name: self.files.read(f"{folder}/{name}") for name in self.files.names(folder)}
        return [decode(data, Release, f"the channel's {folder}/{name}") for name, data in manifests.items() if data]

    def download(self, listed: Listed, folder: Path) -> Path:
        """Fetch a package into `folder`, and hold it to its hash in the index."""
        try:
            msgspec.convert({"subdir": listed.subdir, "filename": listed.filename, "sha256": "0" * 64}, File)
        except msgspec.ValidationError:
            raise PipelineError(f"the channel lists {listed.name!r}, which is not a package's name") from None
        self.files.download(listed.name, package := folder / listed.filename)
        if not _has_hash(listed, sha256_file(package)):
            package.unlink()
            raise PipelineError(f"the channel's {listed.name} does not have the SHA-256 that its index gives")
        return package

    def fetch(self, listed: Listed, into: Store) -> Evidence:
        """Put a package and its evidence into a store, unless the store has those bytes already."""
        evidence = self.evidence_on(listed)
        held = into.get(listed.subdir, listed.filename)
        if held and into.path(held).exists() and sha256_file(into.path(held)) == evidence.sha256:
            return into.put(evidence, into.path(held))
        into.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=into.root, prefix=".") as folder:
            return into.put(evidence, self.download(listed, Path(folder)))


def _has_hash(listed: Listed, sha256: str) -> bool:
    """Some hosted channels list no SHA-256."""
    return listed.record.get("sha256") in (sha256, None)
