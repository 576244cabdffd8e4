"""Makes a prefix inside a `Launch`, from packages that are already unpacked: `linker PREFIX PINS.json`."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

import msgspec
import rattler
from rattler.exceptions import InstallerError

from pipeline.base.errors import PipelineError
from pipeline.environments.solving import local_pin, package_cache, records
from pipeline.isolation.confining import local_file
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin


def link(pins: list[Pin], prefix: Path) -> None:
    # An output of this very job has no hash until it is built.
    real = [local_pin(file) if not pin.sha256 and (file := local_file(pin)) else pin for pin in pins]
    # Nothing is downloaded, so a channel needs no address.
    channels = [ChannelSource(name, (prefix / "channel").as_uri()) for name in {pin.channel for pin in real}]
    options: dict[str, Any] = {"cache_dir": package_cache(), "execute_link_scripts": True, "show_progress": False}
    asyncio.run(rattler.install(records(real, channels), prefix, **options))


if __name__ == "__main__":
    try:
        link(msgspec.json.decode(Path(sys.argv[2]).read_bytes(), type=list[Pin]), Path(sys.argv[1]))
    except (PipelineError, InstallerError) as error:
        sys.exit(f"error: {error}")
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down right after an install
