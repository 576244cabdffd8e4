"""Makes a prefix for conda-build, from the packages that rattler has already unpacked: `linker PREFIX < PINS`."""

import os
import sys
from pathlib import Path

import msgspec

from pipeline.base.errors import PipelineError
from pipeline.base.files import remove, url_path
from pipeline.environments.installing import install
from pipeline.environments.solving import local_pin
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin


def local_file(pin: Pin) -> Path | None:
    """The archive of a package that is on no channel."""
    return url_path(pin.channel) / pin.filename if pin.channel.startswith("file:") else None


def link(pins: list[Pin], prefix: Path) -> None:
    # An output of this very job has no hash until it is built.
    real = [local_pin(file) if not pin.sha256 and (file := local_file(pin)) else pin for pin in pins]
    # Nothing is downloaded, so a channel needs no address.
    channels = [ChannelSource(name, (prefix / "channel").as_uri()) for name in {pin.channel for pin in real}]
    remove(prefix)
    install(real, prefix, channels)


if __name__ == "__main__":
    try:
        link(msgspec.json.decode(sys.stdin.buffer.read(), type=list[Pin]), Path(sys.argv[1]))
    except PipelineError as error:
        sys.exit(f"error: {error}")
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down right after an install
