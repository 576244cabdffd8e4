"""Environments in which a package's code will run."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.base.events import Progress
from pipeline.environments.installing import install
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin


def install_for_running(
    pins: Sequence[Pin], prefix: Path, channels: Sequence[ChannelSource], progress: Progress
) -> None:
    """Make `prefix` hold `pins`, with their link scripts run."""
    install(pins, prefix, channels, progress)
