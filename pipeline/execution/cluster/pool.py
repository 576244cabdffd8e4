"""The workers of a cluster: what each can do, and which are free."""

import importlib.metadata
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from pipeline.base.errors import PipelineError
from pipeline.execution.cluster import worker
from pipeline.execution.cluster.link import Link
from pipeline.execution.cluster.worker import Machine
from pipeline.execution.resources import Resources

_SECONDS_BETWEEN_ROLL_CALLS = 5


@dataclass
class Member:
    link: Link
    machine: Machine
    free: int


class Pool:
    def __init__(self, client: Any, exchange: str, notice: Callable[[str], None]) -> None:
        self.client = client
        self.exchange = exchange
        self.notice = notice
        self.members: dict[str, Member] = {}
        self.refused: dict[str, str] = {}
        self.closed = False
        self._homes: dict[str, str] = {}
        self._changed = threading.Condition()
        self.roll_call()

    def roll_call(self) -> None:
        """Drop the workers that have gone, and meet those that have come."""
        with self._changed:
            present = self.client.scheduler_info(n_workers=-1)["workers"]
            self.members = {address: member for address, member in self.members.items() if address in present}
            if new := [address for address in present if address not in self.members and address not in self.refused]:
                # Asked with the standard library alone, since another version may not understand ours.
                versions = self.client.run(importlib.metadata.version, "pipeline", workers=new, on_error="return")
                for address in new:
                    self._meet(address, str(present[address]["name"]), versions.get(address))
            self._changed.notify_all()

    def _meet(self, address: str, name: str, version: object) -> None:
        if version != (ours := importlib.metadata.version("pipeline")):
            has = f"pipeline {version}" if isinstance(version, str) else "no pipeline"
            self.refused[address] = f"the worker {name} is refused: it has {has}, and this is {ours}"
            self.notice(self.refused[address])
            return
        link = Link(self.client, address, self.exchange)
        machine = msgspec.json.decode(link.call(worker.describe), type=Machine)
        self.members[address] = Member(link, machine, Resources(machine.cores, machine.memory_bytes).jobs(1))

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    @contextmanager
    def taken(self, suits: Callable[[Machine], bool], group: str | None) -> Iterator[Member]:
        """Wait for a free slot on a suitable worker. All jobs of a `group` get the same one."""
        with self._changed:
            while True:
                fitting = {address: member for address, member in self.members.items() if suits(member.machine)}
                if self.closed or not fitting:
                    raise PipelineError("interrupted" if self.closed else "no worker is left that can take it")
                home = fitting.get(self._homes.get(group or "", ""))
                if (member := home or max(fitting.values(), key=lambda member: member.free)).free:
                    break
                if not self._changed.wait(_SECONDS_BETWEEN_ROLL_CALLS):
                    self.roll_call()
            member.free -= 1
            if group:
                self._homes[group] = member.link.address
        try:
            yield member
        finally:
            with self._changed:
                member.free += 1
                self._changed.notify_all()
