"""The functions that run on a worker. The job itself runs in the same executor as it would at home."""

import threading
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
from distributed import get_worker

from pipeline.base.cache import cache_dir, scratch_folder, using_cache
from pipeline.base.platforms import this_platform
from pipeline.config.project import CompileCacheSettings
from pipeline.execution.cluster.blobs import Blobs, Piece, deposit, pieces
from pipeline.execution.cluster.shipping import Return, Shipment, unpack
from pipeline.execution.local import LocalExecutor
from pipeline.execution.resources import Resources, available
from pipeline.gpu import devices
from pipeline.model.package import Device, DeviceKind

_executors: dict[CompileCacheSettings | None, LocalExecutor] = {}
"""They last as long as the worker, so that all its jobs share one compile cache and one budget."""
_guard = threading.Lock()


class Machine(msgspec.Struct, frozen=True):
    name: str
    platform: str
    cores: int
    memory_bytes: int
    devices: tuple[Device, ...]


def _blobs() -> Blobs:
    return Blobs(cache_dir("cluster", "blobs"))


def _resources(worker: Any) -> Resources:
    """A worker takes no more than it was started with, as a batch system expects."""
    cores, memory = available()
    return Resources(min(cores, worker.state.nthreads), min(memory, worker.memory_manager.memory_limit or memory))


def describe(worker: Any) -> bytes:
    found = tuple(device for kind in get_args(DeviceKind) for device in devices.detect(kind))
    return msgspec.json.encode(Machine(str(worker.name), this_platform(), *_resources(worker), found))


def lacking(_: object, hashes: Sequence[str]) -> list[str]:
    return [sha256 for sha256 in hashes if not _blobs().holds(sha256)]


def receive(_: object, message: list[Piece], sender: str) -> None:
    _blobs().write(message, sender)


def fetch(_: object, exchange: str, sha256: str, sender: str) -> None:
    _blobs().fetch(exchange, sha256, sender)


def send(_: object, wanted: Sequence[tuple[str, int]]) -> list[Piece]:
    return [next(pieces(sha256, _blobs().path(sha256), offset)) for sha256, offset in wanted]


def hand_over(_: object, exchange: str, sha256: str) -> None:
    deposit(exchange, _blobs().path(sha256), sha256)


def run(encoded: bytes) -> bytes:
    shipment, worker = msgspec.json.decode(encoded, type=Shipment), get_worker()
    key = worker.get_current_task()

    def abandoned() -> bool:
        """Dask cannot interrupt a task, but marks it once its client has cancelled it or is gone."""
        return getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled"

    with _guard:
        if shipment.compile_cache not in _executors:
            resources = _resources(worker)
            _executors[shipment.compile_cache] = LocalExecutor(resources.cores, shipment.compile_cache, 1, resources)
    with using_cache(), scratch_folder("cluster") as folder:
        outcome = _executors[shipment.compile_cache].run(
            unpack(shipment, _blobs(), folder),
            lambda event: worker.log_event(shipment.topic, msgspec.json.encode(event).decode()),
            abandoned,
        )
        made = (path for path in (folder / "log", *(folder / "store").rglob("[!.]*")) if path.is_file())
        files = {path.relative_to(folder).as_posix(): (_blobs().add(path), path.stat().st_size) for path in made}
    return msgspec.json.encode(Return(outcome, files))
