"""Ends the background processes of a script. They hold its output open, and whoever reads that would wait for ever."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil


def sweeper(mark: str, *, sandboxed: bool, engine: bool) -> Callable[[int | None], None]:
    """A `sweep` for `process.run`. `mark` is a folder that only this command and its offspring have on their `PATH`."""

    def sweep(pid: int | None) -> None:
        if (pid is None and sandboxed) or (pid and not engine):  # a sandbox takes its processes with it
            return
        import psutil

        with suppress(psutil.Error, OSError, ValueError):  # a process has just ended, or has yet to start
            own = _command(psutil.Process(pid), sandboxed) if pid else []
            if own and _runs_a_script(own[-1]):
                return
            found = own[0].children(recursive=True) if sandboxed else _marked(mark, pid)
            if own and _runs_a_script(own[-1]):  # it started one meanwhile, which is among those found
                return
            for each in set(found).difference(own):
                with suppress(psutil.Error):
                    each.kill()

    return sweep


def _command(started: "psutil.Process", sandboxed: bool) -> "list[psutil.Process]":
    """The processes down to the command's own. bubblewrap starts an init process, whose first child that is."""
    chain = [started]
    for _ in range(2 if sandboxed else 0):
        chain.append(min(chain[-1].children(), key=_inner_pid))
    return chain


def _inner_pid(process: "psutil.Process") -> int:
    with open(f"/proc/{process.pid}/status", "rb") as status:  # noqa: PTH123
        return next(int(line.split()[-1]) for line in status if line.startswith(b"NSpid:"))


def _runs_a_script(engine: "psutil.Process") -> bool:
    return any(child.status() != "zombie" for child in engine.children())


def _marked(mark: str, group: int | None) -> "list[psutil.Process]":
    import psutil

    found = []
    for each in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            in_group = hasattr(os, "getpgid") and os.getpgid(each.pid) == group
            if in_group or mark in each.environ().get("PATH", "").split(os.pathsep):
                found.append(each)
    return found
