"""An `output/` folder: a view of some records, as a conda channel that can also be copied to another machine."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.base.errors import PipelineError
from pipeline.base.files import link_or_copy, locked, remove, write_json
from pipeline.base.platforms import PLATFORMS
from pipeline.formats.conda import SUFFIXES
from pipeline.indexes.repodata import Index, describe
from pipeline.model.record import Artifact, Record
from pipeline.records.reading import evidence_name, record_of
from pipeline.records.state import State
from pipeline.records.store import Store, is_whole, read_record, wheels_of
from pipeline.storage.folder import Folder

_BROKEN = "broken"
"""What failed lies below this folder, where no client looks."""
_SUBDIRS = ("noarch", *PLATFORMS)


class Output:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_job: dict[str, list[Record]] | None = None
        self._guard = threading.Lock()

    def find(self, platform: str, filename: str) -> Record | None:
        return read_record(self.root / evidence_name(platform, filename))

    def records(self) -> list[Record]:
        return list(filter(None, map(read_record, sorted(self.root.glob(evidence_name("*", "[!.]*"))))))

    @property
    def by_job(self) -> dict[str, list[Record]]:
        """The records as they were when this was first asked, by the id of the job that built them."""
        with self._guard:
            if self._by_job is None:
                self._by_job = {}
                for record in filter(_job_of, self.records()):
                    self._by_job.setdefault(_job_of(record), []).append(record)
            return self._by_job

    def earlier(self, job_id: str) -> list[Record]:
        return self.by_job.get(job_id, [])

    def strays(self) -> Iterator[Record]:
        """Packages that were copied here without their records."""
        for path in sorted(path for subdir in _SUBDIRS for path in self.root.glob(f"{subdir}/*")):
            if path.name.endswith(SUFFIXES) and not self.find(path.parent.name, path.name):
                yield record_of(path, path.parent.name)

    def path(self, artifact: Artifact) -> Path:
        broken = self.root / _BROKEN / str(artifact)
        return broken if broken.exists() else self.root / str(artifact)

    def holds(self, record: Record) -> bool:
        return is_whole(self.path(record.artifact), record.artifact)

    def wheels(self, record: Record) -> list[Path]:
        """Those that were built with this package."""
        return sorted(wheel for folder in self._wheel_folders(_job_of(record)) for wheel in folder.glob("*.whl"))

    def log(self, job_id: str) -> Path:
        return self.root / "logs" / f"{job_id}.log"

    def keep_in(self, store: Store, record: Record) -> None:
        """Give the store a package that it may lack: this folder came from elsewhere, or the cache was emptied."""
        store.put(record.artifact, self.path(record.artifact))
        here = {wheel.name: wheel for wheel in self.wheels(record)}
        for wheel in wheels_of(record):
            if wheel.filename in here and is_whole(here[wheel.filename], wheel):
                store.put(wheel, here[wheel.filename])
        store.save(record)

    def show(self, records: Iterable[Record], store: Store) -> None:
        """Put one job's packages here, each where its state says. Its wheels pass or fail with all of them."""
        with locked(self.root / ".store.lock"):
            shown = [self._show(record, store) for record in records]
            if shown:
                self._show_wheels(shown[0].record, store, failed=any(each.failure for each in shown))

    def _show(self, record: Record, store: Store) -> State:
        artifact, record = record.artifact, record.portable()
        if (held := self.find(artifact.platform, artifact.filename)) and held.artifact == artifact:
            record = held.adding(record.statements)
        places = [self.root / str(artifact), self.root / _BROKEN / str(artifact)]
        if record != held:  # before the file moves, so that a kill cannot lose a failure
            write_json(self.root / evidence_name(artifact.platform, artifact.filename), record)
        _place(artifact, store, *(reversed(places) if (state := State(record)).failure else places))
        return state

    def _show_wheels(self, record: Record, store: Store, *, failed: bool) -> None:
        folders = self._wheel_folders(_job_of(record))
        for wheel in wheels_of(record):
            _place(wheel, store, *(folder / wheel.filename for folder in (reversed(folders) if failed else folders)))

    def withdraw(self, record: Record, store: Store) -> None:
        """Remove a package that conda must no longer pick. The store keeps what was found out about it."""
        artifact = record.artifact
        with locked(self.root / ".store.lock"):
            if (held := self.find(artifact.platform, artifact.filename)) and held.artifact == artifact:
                if self.holds(held):
                    self.keep_in(store, held)
                remove(self.root / evidence_name(artifact.platform, artifact.filename))
                remove(self.path(artifact))

    def withdraw_wheels(self, job_id: str) -> None:
        for folder in self._wheel_folders(job_id):
            remove(folder)

    def _wheel_folders(self, job_id: str) -> list[Path]:
        """Each job has its own, since a wheel's name does not tell all cells apart."""
        return [self.root / "wheels" / job_id, self.root / _BROKEN / "wheels" / job_id]

    def write_index(self) -> None:
        """List the packages that passed, so that conda can install from here."""
        with locked(self.root / ".store.lock"):
            artifacts = [record.artifact for record in self.records() if (self.root / str(record.artifact)).exists()]
            for subdir in (name for name in _SUBDIRS if name == "noarch" or (self.root / name).is_dir()):
                try:
                    index = Index.read(Folder(self.root), subdir)
                except PipelineError:
                    index = Index(subdir)
                wanted = {artifact.filename: artifact.sha256 for artifact in artifacts if artifact.platform == subdir}
                listed = {name: index[name].get("sha256") for name in index}
                if listed != wanted or not index.exists:
                    for name in listed.keys() - wanted.keys():
                        del index[name]
                    for name in (name for name in wanted if listed.get(name) != wanted[name]):
                        index[name] = describe(self.root / subdir / name)
                    index.write_plain(self.root)


def _job_of(record: Record) -> str:
    return Path(record.declaration.built.job).name if record.declaration.built else ""


def _place(artifact: Artifact, store: Store, target: Path, other: Path) -> None:
    """Make `target` the artifact, from whichever copy is whole, and leave nothing at `other`."""
    if not is_whole(target, artifact):
        for source in (other, store.path(artifact)):
            if is_whole(source, artifact):
                link_or_copy(source, target)
                break
        else:
            remove(target)
    remove(other)
