"""The private sccache server of one run, which stores compiled files, evicts them and speaks to S3."""

import os
import shutil
import signal
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from pipeline.base import process
from pipeline.base.cache import cache_dir
from pipeline.base.errors import ConfigError, PipelineError
from pipeline.base.files import remove
from pipeline.base.secrets import redact
from pipeline.compilecache.shim.results import SOCKET, STAND_IN, STAND_IN_SCRIPT, listening

_LONGEST_SOCKET_FOLDER = 70  # an address holds 108 bytes, with the names below this folder
_START_SECONDS = 30
# The input is a pipe that closes when the pipeline dies, even by SIGKILL.
_SUPERVISOR = 'exec 3<&0; (read -r _ <&3; rm -rf "$1"; kill -9 $$) >/dev/null 2>&1 & echo $$; exec "$0"'


class Endpoint(Struct, frozen=True):
    """What a job needs to use the cache, and to share cores and memory with the run's other jobs."""

    folder: str
    """Holds the socket and the lock files, and lasts as long as the run."""
    sccache: str
    cores: int
    memory_bytes: int
    shared_folder: str = ""
    problem: str = ""
    """Why the cache, or its shared part, is not in use."""


@contextmanager
def serve(size: str, shared: str, cores: int, memory_bytes: int) -> Iterator[Endpoint]:
    """Run the cache during the block. A cache that cannot be reached costs time, and fails no build."""
    remote = _s3_settings(shared) if "://" in shared else {}
    team = Path(shared, "pipeline-compiles").expanduser().absolute() if shared and not remote else None
    sccache = shutil.which("sccache", path=sysconfig.get_path("scripts")) or shutil.which("sccache") or "sccache"
    parent = tempfile.gettempdir()
    with ExitStack() as stack:
        folder = Path(
            tempfile.mkdtemp(
                prefix="pipeline-", dir=parent if len(os.fsencode(parent)) < _LONGEST_SOCKET_FOLDER else "/tmp"
            )
        )
        stack.callback(remove, folder)
        (folder / STAND_IN).write_text(STAND_IN_SCRIPT)
        (folder / STAND_IN).chmod(0o755)
        (folder / "config").touch()  # in place of the user's own, which may name other storage
        local = {name: value for name, value in os.environ.items() if not name.startswith("SCCACHE_")} | {
            "SCCACHE_CONF": str(folder / "config"),
            "SCCACHE_SERVER_UDS": str(folder / SOCKET),
            "SCCACHE_DIR": str(cache_dir("compiles")),
            "SCCACHE_CACHE_SIZE": size,
            "SCCACHE_IDLE_TIMEOUT": "0",
            "SCCACHE_START_SERVER": "1",
            "SCCACHE_NO_DAEMON": "1",
        }
        problem = ""
        if remote and (error := stack.enter_context(_running(sccache, folder, local | remote))):
            problem = f"the shared compile cache {redact(shared)} was not used: {error}"
        if (problem or not remote) and (error := stack.enter_context(_running(sccache, folder, local))):
            problem = f"the compile cache did not start: {error}"
        if team:
            try:
                team.mkdir(parents=True, exist_ok=True)
                stack.callback(_trim, team, int(size[:-1]) << 10 * ("KMGT".index(size[-1]) + 1))
            except OSError as refusal:
                problem, team = f"the shared compile cache {shared} was not used: {refusal.strerror}", None
        yield Endpoint(str(folder), sccache, cores, memory_bytes, str(team or ""), problem)


def _s3_settings(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    if parts.scheme != "s3" or not parts.netloc or "@" in parts.netloc:
        raise ConfigError(f"the shared compile cache must be a folder or s3://bucket/prefix, not '{redact(url)}'")
    return {
        "SCCACHE_MULTILEVEL_CHAIN": "disk,s3",
        "SCCACHE_MULTILEVEL_WRITE_ERROR_POLICY": "all",  # otherwise uploads would still be running when the run ends
        "SCCACHE_BUCKET": parts.netloc,
        "SCCACHE_S3_KEY_PREFIX": parts.path.strip("/"),
        "SCCACHE_REGION": os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1",
        "SCCACHE_ENDPOINT": os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", ""),
    }


@contextmanager
def _running(sccache: str, folder: Path, env: dict[str, str]) -> Iterator[str]:
    """Yields nothing once the server listens, or else the reason why it does not."""
    lines: list[str] = []

    def run() -> None:
        with suppress(PipelineError):
            process.run(["/bin/sh", "-c", _SUPERVISOR, sccache, folder], env=env, on_line=lines.append, lifeline=True)

    def stop() -> None:
        if thread.is_alive() and sys.platform != "win32":
            with suppress(ProcessLookupError, IndexError):
                os.kill(int(lines[0]), signal.SIGKILL)
            thread.join(_START_SECONDS)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not (ready := bool(lines) and listening(folder)) and thread.is_alive() and time.monotonic() < deadline:
            time.sleep(0.005)
        if not ready:
            stop()
        yield "" if ready else redact(next((line for line in lines[1:] if line), "sccache did not answer"))[:300]
    finally:
        stop()


def _trim(folder: Path, limit: int) -> None:
    """Delete the entries of a shared folder that were used longest ago, until the rest fit in `limit` bytes."""
    entries = []
    for path in folder.glob("??/*.result*"):
        with suppress(OSError):  # another machine may be trimming too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (limit := limit - size) < 0:
            with suppress(OSError):
                path.unlink()
