"""The executor for a cluster. It places each task and moves its files; the order of jobs is decided elsewhere."""

import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

import distributed
import msgspec
from msgspec.structs import replace

from pipeline.base.cache import scratch_folder
from pipeline.base.errors import NetworkError, PipelineError
from pipeline.base.events import Emit, Event
from pipeline.base.files import digest
from pipeline.base.secrets import redact
from pipeline.config.project import CompileCacheSettings
from pipeline.execution.cluster import worker
from pipeline.execution.cluster.blobs import Blobs
from pipeline.execution.cluster.pool import Member, Pool
from pipeline.execution.cluster.shipping import Packer, Return, Shipment
from pipeline.execution.cluster.worker import Machine
from pipeline.gpu.suite import suitability
from pipeline.model.job import Job
from pipeline.model.task import Outcome, Task
from pipeline.records.state import State
from pipeline.records.store import Store

_ATTEMPTS = 3
_CONNECT_SECONDS = 10
_SECONDS_TO_NOTICE_A_LOSS = 3
_WAITING_JOBS_PER_SLOT = 4  # so that cells which wait for their group's worker leave no other worker idle


class _WorkerLostError(Exception):
    pass


class ClusterExecutor(ExitStack):
    def __init__(
        self, address: str, jobs: int | None, compile_cache: CompileCacheSettings | None, exchange: str, emit: Emit
    ) -> None:
        super().__init__()
        self.compile_cache = compile_cache
        try:
            connect: Any = distributed.Client
            self.client = self.enter_context(connect(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:
            raise NetworkError(redact(f"cannot reach the scheduler {address}: {error}")) from None
        self.pool = Pool(self.client, exchange, lambda text: emit(Event("cluster", text, final=True)))
        slots = sum(member.free for member in self.pool.members.values())
        self.capacity = jobs or max(1, slots * _WAITING_JOBS_PER_SLOT)
        self.topic = f"pipeline-{uuid.uuid4().hex}"
        self.client.subscribe_topic(self.topic, lambda event: emit(msgspec.json.decode(event[1], type=Event)))

    def refusal(self, platform: str) -> str | None:
        if any(member.machine.platform == platform for member in self.pool.members.values()):
            return None
        return "; ".join([f"the cluster has no worker for {platform}", *self.pool.refused.values()])

    def can_test(self, state: State) -> bool:
        return any(
            suitability(state, each.machine.platform, each.machine.devices) for each in self.pool.members.values()
        )

    def run(self, task: Task, emit: Emit) -> Outcome:
        """Build on any worker of the platform. Then run the GPU suite on one that has the device."""
        job, store = task.job, Store(Path(task.store))
        with store.building(job.key):
            task = replace(task, records=task.records or (() if task.rebuild else tuple(store.build(job.key))))
            outcome = Outcome(records=task.records)
            if task.host:
                on_host = replace(task, gpu=False)
                outcome = self._anywhere(
                    on_host, lambda machine: machine.platform == job.cell.platform, self._group(job)
                )
            ready = (state for state in map(State, outcome.records) if state.is_ready_for_suite)
            due = (state for state in ready if task.retest or state.gpu != "passed")
            if not outcome.error and (state := next(filter(self.can_test, due), None)):
                on_device = replace(task, records=outcome.records, host=False)
                tested = self._anywhere(on_device, self._suits_suite(state), None)
                outcome = replace(
                    outcome,
                    records=tested.records or outcome.records,
                    error=tested.error,
                    phases=outcome.phases | tested.phases,
                    worker=outcome.worker or tested.worker,
                )
        return outcome

    def stop(self) -> None:
        self.pool.close()  # leaving the block closes the client, and the workers then end its jobs

    def _group(self, job: Job) -> str | None:
        """Cells that differ only in their Python compile the same files."""
        compiles = any(job.pins("build"))
        if not (compiles and self.compile_cache) or self.compile_cache.shared:
            return None
        return digest([job.cell.recipe, job.cell.platform, job.cell.values | {"python": ""}])

    def _suits_suite(self, state: State) -> Callable[[Machine], bool]:
        """Only the workers with the best device for the package."""

        def rank(machine: Machine) -> int:
            return suitability(state, machine.platform, machine.devices)

        best = max((rank(member.machine) for member in self.pool.members.values()), default=0)
        return lambda machine: rank(machine) >= max(best, 1)

    def _anywhere(self, task: Task, suits: Callable[[Machine], bool], group: str | None) -> Outcome:
        for _ in range(_ATTEMPTS):
            with self.pool.taken(suits, group) as member:
                try:
                    with scratch_folder("cluster") as folder:
                        return replace(self._on(member, task, folder), worker=member.machine.name)
                except PipelineError:
                    raise
                except Exception as error:  # Dask has many ways to say that a worker has gone
                    if not self._is_lost(member):
                        raise PipelineError(f"the worker {member.machine.name} failed: {error!r}") from None
        raise PipelineError(f"{_ATTEMPTS} workers were lost while running it")

    def _is_lost(self, member: Member) -> bool:
        deadline = time.monotonic() + _SECONDS_TO_NOTICE_A_LOSS
        while member.link.address in self.pool.members and time.monotonic() < deadline and not self.pool.closed:
            time.sleep(0.1)
            self.pool.roll_call()
        return member.link.address not in self.pool.members

    def _on(self, member: Member, task: Task, folder: Path) -> Outcome:
        (leaving := Store(folder / "leaving")).take(task.records, Store(Path(task.store)))
        packer, address = Packer(), member.link.address
        shipment = Shipment(
            packer.task(replace(task, store=str(leaving.root))), packer.files, self.compile_cache, self.topic
        )
        member.link.push(packer.local)
        future = self.client.submit(worker.run, msgspec.json.encode(shipment), workers=[address], pure=False)
        try:
            while not self._wait(future):
                if self.pool.closed or address not in self.client.nthreads():
                    raise _WorkerLostError
            returned = msgspec.json.decode(future.result(), type=Return)
        finally:
            future.release()
        self._bring_home(member, task, returned, packer.local, folder)
        return returned.outcome

    @staticmethod
    def _wait(future: Any) -> bool:
        try:
            future.exception(timeout=1)
        except TimeoutError:
            return False
        return True

    def _bring_home(self, member: Member, task: Task, returned: Return, held: dict[str, Path], folder: Path) -> None:
        if any(".." in PurePosixPath(name).parts or not name.startswith(("store/", "log")) for name in returned.files):
            raise PipelineError(f"the worker {member.machine.name} returned a file outside the job's folder")
        sizes = dict(returned.files.values())
        blobs = Blobs(folder / "blobs")
        for sha256 in sizes.keys() & held.keys():
            blobs.add(held[sha256])
        member.link.pull({sha256: size for sha256, size in sizes.items() if sha256 not in held}, blobs)
        blobs.place({name: sha256 for name, (sha256, _) in returned.files.items()}, folder)
        if "log" in returned.files:
            Path(task.log).parent.mkdir(parents=True, exist_ok=True)
            fresh = "fetch" in returned.outcome.phases
            with Path(task.log).open("wb" if fresh else "ab") as log:
                log.write(f"==> on {member.machine.name}\n".encode() + (folder / "log").read_bytes())
        (store := Store(Path(task.store))).take(returned.outcome.records, Store(folder / "store"))
        if returned.outcome.built and returned.outcome.records:
            store.set_build(task.job.key, returned.outcome.records)
