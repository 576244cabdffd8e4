"""A real Dask scheduler and plain `dask worker` processes on loopback, each with caches of its own."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

from support.projects import eventually


class Cluster(ExitStack):
    def __init__(self, folder, tls=None):
        super().__init__()
        self.folder = folder
        self.workers = {}
        self.env = {**os.environ, **(tls or {})}
        self.protocol = "tls" if tls else "tcp"
        folder.mkdir(parents=True)
        file = folder / "scheduler.json"
        self._start(["scheduler", "--port=0", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}"], {})
        eventually(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, name, launcher=(), **variables):
        own = {"PIPELINE_CACHE_DIR": str(self.folder / name), "RATTLER_CACHE_DIR": str(self.folder / f"{name}-conda")}
        options = [f"--name={name}", "--nthreads=1", "--no-nanny", "--dashboard-address=127.0.0.1:0"]
        self.workers[name] = self._start(["worker", self.address, *options], own | variables, launcher)

    def wait(self):
        log = self.folder / "log"
        eventually(lambda: log.read_text().count("Starting worker compute stream") >= len(self.workers))

    def _start(self, arguments, variables, launcher=()):
        log = self.enter_context((self.folder / "log").open("a"))
        argv = [*launcher, sys.executable, "-Pm", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
        argv.append(f"--protocol={self.protocol}")
        process = self.enter_context(subprocess.Popen(argv, cwd=self.folder, env=self.env | variables, stderr=log))
        self.callback(process.kill)
        return process
