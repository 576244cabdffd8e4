"""Where jobs run."""

from typing import Protocol

from pipeline.base.events import Emit
from pipeline.model.task import Outcome, Task
from pipeline.records.state import State


class Executor(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks to hand it at once."""

    def refusal(self, platform: str) -> str | None:
        """Why it cannot build for `platform`, or nothing."""

    def can_test(self, state: State) -> bool:
        """Whether it may have a device for the package's GPU suite."""

    def run(self, task: Task, emit: Emit) -> Outcome:
        """Run one task to its end. Several threads call this at once."""

    def stop(self) -> None:
        """End every running task, and start no other."""
