"""Where `pipeline test` finds packages and leaves what it learns: an output folder, or a channel's label."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

import msgspec

from pipeline.base.cache import made_once
from pipeline.base.errors import ConfigError, PipelineError
from pipeline.base.files import link_or_copy, sha256_file
from pipeline.base.platforms import PLATFORMS
from pipeline.channels.contents import Contents, Listed
from pipeline.channels.layout import MAIN
from pipeline.channels.manifest import NewReceipts
from pipeline.channels.protocol import Channel
from pipeline.environments.solving import index_pin, local_pin
from pipeline.formats import conda
from pipeline.model.lock import Pin, package_name
from pipeline.model.package import Evidence, Receipt
from pipeline.records.store import Store


class Shelf(Protocol):
    """Files are handed out as copies in a scratch folder, since a store moves a package whose state changes."""

    name: str
    packages: list[Evidence]
    """As they were when the shelf was opened."""

    def siblings(self, name: str) -> list[Pin]:
        """The packages of this name that may meet a requirement. They are on disk after `fetch`."""

    def fetch(self, pins: Iterable[Pin]) -> None:
        """Takes a whole environment, and gets those of its packages that are this shelf's."""

    def file(self, evidence: Evidence) -> Path: ...

    def record(self, evidence: Evidence, receipts: Iterable[Receipt] = ()) -> Evidence: ...

    def location(self, evidence: Evidence) -> str: ...

    def close(self) -> None: ...


class OutputShelf:
    def __init__(self, root: Path, scratch: Path) -> None:
        self.name = str(root)
        self.store = Store(root)
        self.scratch = scratch
        self.packages = [evidence for evidence in self.store.all() if self.store.path(evidence).exists()]
        self._sources = {(e.subdir, e.filename): self.store.path(e) for e in self.packages}
        self._pins: dict[Path, Pin] = {}
        self._changed = False
        # Packages that were copied here without their evidence.
        for path in sorted(path for subdir in (*PLATFORMS, "noarch") for path in root.glob(f"{subdir}/*")):
            if path.name.endswith(conda.SUFFIXES) and (path.parent.name, path.name) not in self._sources:
                self._sources[path.parent.name, path.name] = path
                sha256, declared = sha256_file(path), conda.declaration(path)
                self.packages.append(
                    Evidence(subdir=path.parent.name, filename=path.name, sha256=sha256, declaration=declared)
                )

    def siblings(self, name: str) -> list[Pin]:
        return [self._pin(self._copy(e)) for e in self.packages if package_name(e.filename) == name]

    def fetch(self, pins: Iterable[Pin]) -> None:
        pass

    def file(self, evidence: Evidence) -> Path:
        if sha256_file(copy := self._copy(evidence)) != evidence.sha256:
            raise PipelineError(f"{evidence.filename} has changed since it was built: run `pipeline build`")
        return copy

    def record(self, evidence: Evidence, receipts: Iterable[Receipt] = ()) -> Evidence:
        added = tuple(dict.fromkeys((*evidence.receipts, *receipts)))
        place, copy = (evidence.subdir, evidence.filename), self.file(evidence)
        if (held := self.store.get(*place)) and held.sha256 != evidence.sha256:
            raise PipelineError(f"{evidence.filename} was rebuilt while it was being tested: test it again")
        evidence = self.store.put(msgspec.structs.replace(evidence, receipts=added), copy)
        if self._sources[place] != self.store.path(evidence):
            self._sources[place].unlink(missing_ok=True)
            self._sources[place] = self.store.path(evidence)
            self._changed = True
        return evidence

    def location(self, evidence: Evidence) -> str:
        return str(self._sources[evidence.subdir, evidence.filename])

    def close(self) -> None:
        if self._changed:
            self.store.index()

    def _copy(self, evidence: Evidence) -> Path:
        source = self._sources[evidence.subdir, evidence.filename]
        return made_once(self.scratch / evidence.subdir / evidence.filename, lambda copy: link_or_copy(source, copy))

    def _pin(self, file: Path) -> Pin:
        if file not in self._pins:
            self._pins[file] = local_pin(file)
        return self._pins[file]


class ChannelShelf:
    """Only receipts go back to a channel. What it says of the audit and the host tests is the builder's word."""

    def __init__(self, channel: Channel, label: str, scratch: Path) -> None:
        self.name = f"{label} of {channel.address}"
        self.channel = channel
        self.scratch = scratch
        self.contents = Contents(channel.files)
        if not (listed := self.contents.packages(label)):
            raise ConfigError(f"{self.name} holds no packages: run `pipeline publish CHANNEL --label {label}`")
        self.packages = [self.contents.evidence_on(each) for each in listed]
        self._listed = {(each.subdir, each.filename): each for each in (*self.contents.packages(MAIN), *listed)}

    def siblings(self, name: str) -> list[Pin]:
        return [self._pin(each) for each in self._listed.values() if package_name(each.filename) == name]

    def fetch(self, pins: Iterable[Pin]) -> None:
        for pin in pins:
            if pin.channel == (self.scratch / pin.subdir).as_uri():
                self._download(self._listed[pin.subdir, pin.filename])

    def file(self, evidence: Evidence) -> Path:
        return self._download(self._listed[evidence.subdir, evidence.filename])

    def record(self, evidence: Evidence, receipts: Iterable[Receipt] = ()) -> Evidence:
        if new := tuple(receipt for receipt in dict.fromkeys(receipts) if receipt not in evidence.receipts):
            self.channel.add_receipts(NewReceipts(evidence.subdir, evidence.filename, new))
        return msgspec.structs.replace(evidence, receipts=(*evidence.receipts, *new))

    def location(self, evidence: Evidence) -> str:
        return f"{self.channel.address}/{self._listed[evidence.subdir, evidence.filename].name}"

    def close(self) -> None:
        pass

    def _pin(self, listed: Listed) -> Pin:
        if "sha256" not in listed.record:
            return local_pin(self._download(listed))
        return index_pin(listed.record, (self.scratch / listed.subdir).as_uri(), listed.filename)

    def _download(self, listed: Listed) -> Path:
        folder = self.scratch / listed.subdir
        return made_once(folder / Path(listed.filename).name, lambda _: self.contents.download(listed, folder))
