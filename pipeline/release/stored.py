"""A channel whose files this process writes: a folder or a bucket. The server has one behind it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from pipeline.base.errors import ConfigError, RefusedError, unknown
from pipeline.base.events import Progress, silent
from pipeline.channels.contents import Contents, Listed
from pipeline.channels.journal import Transaction, transaction
from pipeline.channels.layout import MAIN, MARKER, STAGING, SUBDIRS, labelled, manifest_name, upload_name
from pipeline.channels.manifest import Admitted, NewReceipts, Outcome, Promotion, Publication, Yank
from pipeline.formats.conda import SUFFIXES
from pipeline.indexes.repodata import Record, describe
from pipeline.model.package import Evidence
from pipeline.records.store import evidence_name
from pipeline.release import gate
from pipeline.release.admission import admit, admit_staged, verified_record, with_receipts
from pipeline.storage.protocol import Storage

_ROOT_INDEX = "noarch/repodata.json"
"""Clients take a folder without it for no channel."""


class StoredChannel:
    def __init__(self, address: str, storage: Storage) -> None:
        self.address = address
        self.files = storage

    def publish(self, request: Publication, packages: Mapping[str, Path], progress: Progress = silent) -> Outcome:
        outcome = admit(Contents(self.files), request)
        if request.dry_run:
            return outcome
        # The slow part holds no lock. Uploads wait under their hashes, where a later attempt finds them.
        given = (evidence for evidence in outcome.uploads if evidence.sha256 in packages)
        records = {e.sha256: self._upload(e, packages[e.sha256], progress) for e in given}
        with transaction(self.files) as (contents, steps):
            outcome = admit(contents, request)
            gate.refuse(
                gate.Refusal(evidence.filename, "it was not uploaded", "run `pipeline publish` again")
                for evidence in outcome.uploads
                if evidence.sha256 not in records or not self.files.exists(upload_name(evidence.sha256))
            )
            self._release(contents, steps, outcome, request.label, records)
            steps.deletions += map(upload_name, records)
        return outcome

    def promote(self, request: Promotion) -> Outcome:
        self._require_channel()
        if request.dry_run:
            return admit_staged(Contents(self.files), request)
        with transaction(self.files) as (contents, steps):
            outcome = admit_staged(contents, request)
            self._release(contents, steps, outcome, MAIN, {})
        return outcome

    def yank(self, request: Yank) -> list[str]:
        self._require_channel()
        with transaction(self.files) as (contents, steps):
            subdirs = [request.subdir] if request.subdir else SUBDIRS
            indexes = [contents.index(label, subdir) for subdir in subdirs for label in contents.labels]
            holders = [index for index in indexes if request.filename in index or request.filename in index.removed]
            if not holders:
                raise ConfigError(unknown("package", request.filename, (name for index in indexes for name in index)))
            for subdir in subdirs:
                for label in contents.find(subdir, request.filename):
                    steps.change(label, subdir).yank.append(request.filename)
        return [index.folder for index in holders]

    def add_receipts(self, request: NewReceipts) -> None:
        self._require_channel()
        with transaction(self.files) as (contents, steps):
            if not (evidence := contents.evidence(request.subdir, request.filename)):
                raise ConfigError(f"{request.subdir}/{request.filename} was not published to this channel")
            if any(receipt.sha256 != evidence.sha256 for receipt in request.receipts):
                raise RefusedError(f"a receipt for {request.filename} is for other bytes than the channel's file")
            _record(contents, steps, with_receipts(evidence, request.receipts))

    def create(self) -> None:
        """Make an empty channel that clients can read, unless there is one."""
        if not self.files.exists(_ROOT_INDEX):
            with transaction(self.files) as (contents, steps):
                self._complete(contents, steps, MAIN)

    def _upload(self, evidence: Evidence, package: Path, progress: Progress) -> Record:
        name, before = upload_name(evidence.sha256), package.stat()
        record = verified_record(evidence, package)
        if not self.files.exists(name):
            progress(f"uploading {evidence.filename}")
            self.files.upload(package, name)
            if (before.st_ino, before.st_mtime_ns) != ((after := package.stat()).st_ino, after.st_mtime_ns):
                self.files.delete(name)
                raise RefusedError(f"{package} changed during its upload: publish again once the build has ended")
        return record

    def _require_channel(self) -> None:
        if not (self.files.exists(MARKER) or self.files.exists(_ROOT_INDEX)):
            raise ConfigError(f"there is no channel at {self.address}; `pipeline publish` makes one")

    def _release(
        self, contents: Contents, steps: Transaction, outcome: Outcome, label: str, records: Mapping[str, Record]
    ) -> None:
        for package in outcome.packages:
            _record(contents, steps, package.evidence)
            if package.new:
                self._add(contents, steps, package, label, records)
        if any(package.new for package in outcome.packages):
            self._complete(contents, steps, label)
        for release in outcome.releases:
            wanted = label == MAIN or any(MAIN not in contents.find(f.subdir, f.filename) for f in release.files)
            if wanted and not self.files.exists(manifest_name(label, release.id)):
                steps.put(manifest_name(label, release.id), release)
            if label == MAIN and self.files.exists(manifest_name(STAGING, release.id)):
                steps.deletions.append(manifest_name(STAGING, release.id))

    def _add(
        self, contents: Contents, steps: Transaction, package: Admitted, label: str, records: Mapping[str, Record]
    ) -> None:
        subdir, filename, sha256 = package.evidence.subdir, package.evidence.filename, package.evidence.sha256
        places = contents.find(subdir, filename)
        source = places[package.held_in] if package.held_in else None
        target = Listed(label, subdir, filename, source.record if source else records[sha256])
        if self.files.exists(target.name) and self._describe(target.name)["sha256"] != sha256:
            reason = "the channel has another file of this name, which its index does not list"
            gate.refuse([gate.Refusal(target.name, reason, "move that file away, or raise the recipe's build number")])
        steps.copies[target.name] = source.name if source else upload_name(sha256)
        steps.change(label, subdir).add[filename] = target.record
        if label == MAIN and STAGING in places:
            steps.change(STAGING, subdir).drop.append(filename)

    def _complete(self, contents: Contents, steps: Transaction, label: str) -> None:
        """Add what a new channel or label lacks. A folder's first index lists the packages that are there already."""
        if not self.files.exists(MARKER):
            steps.put(MARKER, {"schema": 1})
        for each in {label, MAIN}:
            if not contents.index(each, "noarch").exists:
                for subdir in SUBDIRS:
                    if subdir == "noarch" or self.files.names(labelled(each, subdir)):
                        steps.change(each, subdir)
        for change in steps.changes:
            if not contents.index(change.label, change.subdir).exists:
                folder = labelled(change.label, change.subdir)
                for filename in self.files.names(folder):
                    if filename.endswith(SUFFIXES) and filename not in change.add:
                        change.add[filename] = self._describe(f"{folder}/{filename}")

    def _describe(self, name: str) -> Record:
        with tempfile.TemporaryDirectory() as folder:
            self.files.download(name, package := Path(folder, name.rpartition("/")[2]))
            return describe(package)


def _record(contents: Contents, steps: Transaction, evidence: Evidence) -> None:
    if evidence.audit and contents.evidence(evidence.subdir, evidence.filename) != evidence:
        steps.put(evidence_name(evidence.subdir, evidence.filename), evidence)
