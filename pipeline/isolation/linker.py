"""Makes a prefix inside a `Launch`, from packages that are already unpacked: `linker PREFIX PINS.json`."""

import os
import sys
from pathlib import Path

import msgspec

from pipeline.base.errors import PipelineError
from pipeline.environments.installing import install
from pipeline.environments.solving import local_pin, package_cache
from pipeline.isolation.confining import local_file
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin


def link(pins: list[Pin], prefix: Path) -> None:
    # An output of this very job has no hash until it is built.
    real = [local_pin(file) if not pin.sha256 and (file := local_file(pin)) else pin for pin in pins]
    # Nothing is downloaded, so a channel needs no address.
    channels = [ChannelSource(name, (prefix / "channel").as_uri()) for name in {pin.channel for pin in real}]
    install(real, prefix, channels, cache=package_cache())


if __name__ == "__main__":
    try:
        link(msgspec.json.decode(Path(sys.argv[2]).read_bytes(), type=list[Pin]), Path(sys.argv[1]))
    except PipelineError as error:
        sys.exit(f"error: {error}")
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down right after an install
