"""One platform's index. py-rattler describes each new package, and its record is merged in: no other is read again."""

import hashlib
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from pipeline.base.errors import PipelineError
from pipeline.channels.layout import labelled
from pipeline.formats.conda import read_info
from pipeline.model.lock import package_name
from pipeline.storage.protocol import Files, Storage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Record = dict[str, Any]

REPODATA = "repodata.json"
SHARD_INDEX = "repodata_shards.msgpack.zst"
_SECTIONS = ("packages", "packages.conda")
# Other indexers write these. Some clients prefer them, and would miss every later release.
_UNMAINTAINED = ("current_repodata.json", "repodata.json.bz2")


def describe(package: Path) -> Record:
    """The index record of a package. `index_fs` would hold the whole file in memory to make it."""
    from rattler import PackageRecord

    sha256, md5 = hashlib.sha256(), hashlib.md5(usedforsecurity=False)
    with package.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            sha256.update(chunk)
            md5.update(chunk)
    with tempfile.TemporaryDirectory() as folder:
        index_json = Path(folder, "index.json")
        index_json.write_bytes(read_info(package, ["index.json"]).get("index.json", b""))
        try:
            record = msgspec.json.decode(PackageRecord.from_index_json(index_json).to_json(), type=Record)
        except Exception as error:  # py-rattler's errors share no base class
            raise PipelineError(f"{package.name} has no usable info/index.json: {error}") from None
    return record | {
        "sha256": sha256.hexdigest(),
        "md5": md5.hexdigest(),
        "size": package.stat().st_size,
        "indexed_timestamp": int(time.time() * 1000),
    }


class Change(Struct):
    """An edit of one index. Making it twice is the same as making it once."""

    label: str
    subdir: str
    add: dict[str, Record] = {}
    drop: list[str] = []
    yank: list[str] = []


class Index:
    """A `repodata.json`. Records stay undecoded until they are asked for, and unknown keys are kept."""

    def __init__(self, files: Files, label: str, subdir: str) -> None:
        self.folder = labelled(label, subdir)
        self.subdir = subdir
        data = files.read(f"{self.folder}/{REPODATA}")
        self.exists = data is not None
        self._records: dict[str, Raw] = {}
        try:
            self._document = msgspec.json.decode(b"{}" if data is None else data, type=dict[str, Raw])
            for section in _SECTIONS:
                self._records |= msgspec.json.decode(self._document.get(section, b"{}"), type=dict[str, Raw])
            self.removed = msgspec.json.decode(self._document.get("removed", b"[]"), type=set[str])
        except msgspec.DecodeError as error:
            raise PipelineError(f"the channel's {self.folder}/{REPODATA} is damaged: {error}") from None

    def __contains__(self, filename: str) -> bool:
        return filename in self._records

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __getitem__(self, filename: str) -> Record:
        return msgspec.json.decode(self._records[filename], type=Record)

    def __setitem__(self, filename: str, record: Record) -> None:
        self._records[filename] = Raw(msgspec.json.encode(record))

    def encode(self) -> bytes:
        defaults = {"info": {"subdir": self.subdir}, "repodata_version": 1}
        packages = _in_sections(sorted(self._records.items()))
        return msgspec.json.encode(defaults | self._document | packages | {"removed": sorted(self.removed)})

    def apply(self, change: Change, storage: Storage) -> None:
        """Make the change, and write all three forms of the index."""
        for filename, record in change.add.items():
            self[filename] = record
        for filename in (*change.drop, *change.yank):
            self._records.pop(filename, None)
        self.removed.update(change.yank)
        data = self.encode()
        names = {package_name(filename) for filename in (*change.add, *change.drop, *change.yank)}
        shard_index = self._write_shards(names, storage)
        storage.write(f"{self.folder}/{REPODATA}", data)
        storage.write(f"{self.folder}/{REPODATA}.zst", zstd.compress(data))
        storage.write(f"{self.folder}/{SHARD_INDEX}", shard_index)
        for name in _UNMAINTAINED:
            storage.delete(f"{self.folder}/{name}")

    def _write_shards(self, changed: Collection[str], storage: Storage) -> bytes:
        """Write the shards of the packages `changed`, and return their new index. Old ones stay, for cached indexes."""
        old = storage.read(f"{self.folder}/{SHARD_INDEX}") if self.exists else None
        previous = msgspec.msgpack.decode(zstd.decompress(old)) if old else {}
        shards = previous["shards"] if previous and previous["info"]["shards_base_url"] == "./shards/" else {}
        by_name = defaultdict(list)
        for filename in (*self._records, *self.removed):
            by_name[package_name(filename)].append(filename)
        for name, filenames in by_name.items():
            if name in changed or name not in shards:
                records = ((each, _binary_hashes(self[each])) for each in sorted(filenames) if each in self)
                shard = _packed(_in_sections(records) | {"removed": sorted(self.removed.intersection(filenames))})
                shards[name] = hashlib.sha256(shard).digest()
                storage.write(f"{self.folder}/shards/{shards[name].hex()}.msgpack.zst", shard)
        info = {"subdir": self.subdir, "base_url": "", "shards_base_url": "./shards/"}
        created = {"created_at": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        return _packed({"version": 1, "info": info | created, "shards": {name: shards[name] for name in by_name}})


def _in_sections(records: Iterable[tuple[str, object]]) -> dict[str, dict[str, object]]:
    sections: dict[str, dict[str, object]] = {section: {} for section in _SECTIONS}
    for filename, record in records:
        sections["packages.conda" if filename.endswith(".conda") else "packages"][filename] = record
    return sections


def _binary_hashes(record: Record) -> Record:
    return record | {name: bytes.fromhex(record[name]) for name in ("sha256", "md5") if record.get(name)}


def _packed(value: object) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(value))
