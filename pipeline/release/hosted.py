"""Quetz, Artifactory, prefix and Anaconda, through rattler-build's uploaders. They keep their own indexes."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import msgspec

from pipeline.base.errors import ConfigError
from pipeline.base.events import Progress, silent
from pipeline.channels.contents import Contents
from pipeline.channels.layout import MAIN
from pipeline.channels.manifest import NewReceipts, Outcome, Promotion, Publication, Yank
from pipeline.channels.uploaders import Uploader
from pipeline.formats.conda import write_placeholder
from pipeline.indexes.repodata import Record
from pipeline.model.package import Evidence, Waiver
from pipeline.release.admission import admit, verified_record


class HostedChannel:
    def __init__(self, kind: str, url: str, token: str | None) -> None:
        self.uploader = Uploader(kind, url, token)
        self.kind, self.address, self.files = kind, self.uploader.address, self.uploader.files

    def publish(self, request: Publication, packages: Mapping[str, Path], progress: Progress = silent) -> Outcome:
        if request.label != MAIN:
            self._unsupported("stage packages")
        outcome = admit(contents := Contents(self.files), request)
        if request.dry_run:
            return outcome
        records = [(evidence, verified_record(evidence, packages[evidence.sha256])) for evidence in outcome.uploads]
        # Files appear one by one. Dependencies go first, and a package's preferred build before its fallbacks.
        names = [record["name"] for _, record in records]
        records.sort(key=lambda pair: (names.index(pair[1]["name"]), -pair[1]["build_number"]))
        for evidence, record in records:
            progress(f"uploading {evidence.filename}")
            if evidence.waiver:
                with tempfile.TemporaryDirectory() as folder:
                    waiver = _waiver_package(evidence, evidence.waiver, record, Path(folder))
                    if not contents.find(evidence.subdir, waiver.name):
                        self.uploader.upload(waiver)
            self.uploader.upload(packages[evidence.sha256])
        return outcome

    def promote(self, request: Promotion) -> Outcome:
        self._unsupported("promote")

    def yank(self, request: Yank) -> list[str]:
        self._unsupported("yank")

    def add_receipts(self, request: NewReceipts) -> None:
        self._unsupported("add receipts")

    def _unsupported(self, action: str) -> NoReturn:
        raise ConfigError(f"the pipeline cannot {action} on {self.kind}: use a folder, `pipeline serve` or S3")


def _waiver_package(evidence: Evidence, waiver: Waiver, record: Record, folder: Path) -> Path:
    """These services take only packages, so a waiver is published as one: `NAME-waiver`."""
    index = {key: record[key] for key in ("version", "build", "build_number", "subdir")}
    about = {"summary": f"{record['name']} was released without a GPU test: {waiver.reason}"}
    files = {
        f"share/pipeline/{evidence.filename}.json": msgspec.json.encode(evidence).decode(),
        "info/about.json": msgspec.json.encode(about).decode(),
    }
    return write_placeholder(folder, index | {"name": f"{record['name']}-waiver", "depends": []}, files)
