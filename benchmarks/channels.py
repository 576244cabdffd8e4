"""Channels at size: one package added to 20,000, a 2 GB upload, and 100 downloads at once.

Every publish is the whole `pipeline publish` command, with its start-up, its plan, the gate and the users' solve.
conda-index writes the same three forms of the index, and also `index.html` and `repodata_from_packages.json`.
"""

import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests
from msgspec.structs import replace

from benchmarks.harness import ROOT, Table, Timing, timed, verdict
from pipeline.base.files import sha256_file
from pipeline.base.platforms import this_platform
from pipeline.environments.installing import tool
from pipeline.formats.conda import write_placeholder
from pipeline.records.output import Output
from pipeline.records.store import Store
from pipeline.server.tokens import Tokens

PLATFORM = this_platform()
MEMORY_TARGET_MB = 200
DOWNLOADS = 100
BUILDS_OF_A_NAME = 10
ADDED = ("added0", "added1", "added2", "added3")
"""The first warms both tools up, and the median of the rest counts."""


class Built:
    """A project of one-file packages, built and tested."""

    def __init__(self, root: Path, names: list[str]) -> None:
        self.root, self.output = root, Output(root / "output")
        (root / "upstream/noarch").mkdir(parents=True)
        (root / "upstream/noarch/repodata.json").write_text("{}")
        (root / "pyproject.toml").write_text('[tool.pipeline]\nchannels = ["./upstream"]\n')
        for name in names:
            (root / "recipes" / name).mkdir(parents=True)
            recipe = f"package: {{name: {name}, version: '1'}}\nbuild: {{script: 'echo 1 > $PREFIX/{name}'}}\n"
            (root / "recipes" / name / "recipe.yaml").write_text(recipe + "tests: [{script: 'true'}]\n")
        self.pipeline("build")
        self.packages = {record.declaration.built.recipe: record.artifact for record in self.output.records()}

    def pipeline(self, *arguments: str | Path) -> Timing:
        argv = [sys.executable, "-m", "pipeline", "-C", self.root, *arguments]
        return timed(argv, cwd=ROOT, env={"PIPELINE_CACHE_DIR": str(self.root.parent / "cache")})

    def pad(self, name: str, megabytes: int) -> None:
        """Add random bytes to a package's archive, which is quicker than building one of that size."""
        path, block = self.output.path(self.packages[name]), os.urandom(1 << 20)
        with zipfile.ZipFile(path, "a") as archive, archive.open("padding", "w", force_zip64=True) as padding:
            for _ in range(megabytes):
                padding.write(block)
        record = self.output.find(PLATFORM, path.name)
        self.packages[name] = replace(record.artifact, sha256=sha256_file(path))
        self.output.show([replace(record, artifact=self.packages[name])], Store(self.root / "unused"))


def add_one(built: Built, folder: Path, count: int, table: Table) -> None:
    theirs, ours = folder / "theirs", folder / "ours"
    depends = ["python >=3.9,<3.10.0a0", "python_abi 3.9.* *_cp39", "libgcc >=13", "libstdcxx >=13", "__glibc >=2.17"]
    for n in range(count):
        name, version = divmod(n, BUILDS_OF_A_NAME)
        index = {"name": f"package{name}", "version": f"1.{version}", "build": f"py39h{n:07x}_0", "build_number": 0}
        write_placeholder(theirs / PLATFORM, index | {"subdir": PLATFORM, "depends": depends}, {"file": str(n)})
    shutil.copytree(theirs, ours, copy_function=os.link)
    same_files = ["--zst", "--write-shards", "--no-bz2", "--no-current-repodata", "--no-channeldata"]
    conda_index = [tool(["conda-index"]) / "bin/python", "-m", "conda_index", *same_files, theirs]
    timed(conda_index)
    shutil.copy(theirs / PLATFORM / "repodata.json", ours / PLATFORM)
    times = []
    for name in ADDED:
        shutil.copy(built.output.path(built.packages[name]), theirs / PLATFORM)
        times.append((built.pipeline("publish", ours, "--recipe", name).seconds, timed(conda_index).seconds))
    for channel in (ours, theirs):
        assert (channel / PLATFORM / "repodata.json").read_text().count('"sha256"') == count + len(ADDED)
    own, peer = (statistics.median(column) for column in zip(*times[1:], strict=True))
    result = f"{own:.2f} s; conda-index {peer:.2f} s"
    table.row(f"Add one package to {count:,}", result, verdict(peer / own, 2))


def upload(built: Built, url: str, server: psutil.Process, megabytes: int, table: Table) -> None:
    built.pad("large", megabytes)
    with ThreadPoolExecutor() as pool:
        publishing, peak = pool.submit(built.pipeline, "publish", url, "--recipe", "large"), 0.0
        while not publishing.done():
            peak = max(peak, server.memory_info().rss / 1e6)
            time.sleep(0.05)
    client = publishing.result()
    met = "meets" if max(peak, client.peak_mb) < MEMORY_TARGET_MB else "MISSES"
    result = f"client {client.peak_mb:.0f} MB, server {peak:.0f} MB, {client.seconds:.1f} s"
    table.row(f"Publish {megabytes:,} MB to the server", result, f"{met} {MEMORY_TARGET_MB} MB")


def downloads(built: Built, url: str, megabytes: int, table: Table) -> None:
    built.pad("popular", megabytes)
    built.pipeline("publish", url, "--recipe", "popular")
    package, all_open = built.packages["popular"], threading.Barrier(DOWNLOADS, timeout=60)

    def intact(_: int) -> bool:
        try:
            with requests.get(f"{url}/{PLATFORM}/{package.filename}", stream=True, timeout=60) as response:
                all_open.wait()
                return hashlib.file_digest(response.raw, "sha256").hexdigest() == package.sha256
        except Exception:
            return False

    start = time.perf_counter()
    with ThreadPoolExecutor(DOWNLOADS) as pool:
        errors = list(pool.map(intact, range(DOWNLOADS))).count(False)
    result = f"{errors} errors, {time.perf_counter() - start:.1f} s"
    table.row(f"{DOWNLOADS} downloads of {megabytes} MB at once", result, f"{'MISSES' if errors else 'meets'} 0 errors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that the benchmark runs")
    count, large, popular = (100, 300, 1) if parser.parse_args().smoke else (20_000, 2048, 20)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        built, table = Built(folder / "project", [*ADDED, "large", "popular"]), Table("Work", "Result", "Target")
        add_one(built, folder, count, table)
        argv = [sys.executable, "-m", "pipeline", "serve", folder / "served", "--port", "0"]
        with psutil.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                url = f"{server.stdout.readline().strip()}/t/{Tokens(folder / 'served').create('write')}"
                upload(built, url, server, large, table)
                downloads(built, url, popular, table)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
