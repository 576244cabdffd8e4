"""Reads a package's run exports, downloading as little as it can."""

import asyncio
from collections.abc import Sequence

import msgspec
from rattler.package_streaming import PackageArchive

from pipeline.base.events import Progress
from pipeline.environments.installing import download
from pipeline.environments.solving import client, records
from pipeline.environments.unpacked import is_downloaded, unpacked
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin, RunExports

_FILE = "info/run_exports.json"


def run_exports(
    pin: Pin, environment: Sequence[Pin], channels: Sequence[ChannelSource], progress: Progress
) -> RunExports:
    """`environment` is the one that `pin` is locked in."""
    data = None if is_downloaded(pin) else _by_range_request(pin, channels)
    if data is None:
        python = [other for other in environment if other.name == "python" and pin.noarch == "python"]
        download([pin, *python], channels, progress)
        file = unpacked(pin) / _FILE
        data = file.read_bytes() if file.exists() else b"{}"
    written = msgspec.json.decode(data)
    return msgspec.convert({"weak": written} if isinstance(written, list) else written, RunExports)


def _by_range_request(pin: Pin, channels: Sequence[ChannelSource]) -> bytes | None:
    async def read() -> bytes:
        archive = await PackageArchive.from_url(client(channels), url, sparse="require")
        return await archive.read_file(_FILE) or b"{}"

    if not (url := records([pin], channels)[0].url).startswith("http") or not url.endswith(".conda"):
        return None
    try:
        return asyncio.run(read())
    except Exception:  # no ranges on this server; the full download reports anything worse
        return None
