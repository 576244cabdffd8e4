"""The channels to solve against: their lock names, their addresses and their credentials."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pipeline.base.errors import ConfigError
from pipeline.base.secrets import public_url, secrets_in
from pipeline.model.channel import ChannelSource

__all__ = ["CONDA_FORGE", "ChannelSource", "channel_secrets", "channel_sources"]

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


def channel_sources(written: Iterable[str], root: Path, mirrors: dict[str, str]) -> tuple[ChannelSource, ...]:
    """Resolve channels as a user writes them: names, URLs, or folders relative to `root`.

    `$NAME` takes a value from the environment, which keeps tokens out of the project's files.
    """
    sources: dict[str, ChannelSource] = {}
    for text in written:
        location = _VARIABLE.sub(_environment_value, mirrors.get(text, text))
        folder = root / Path(location).expanduser()
        if "://" not in location and (re.match(r"[./~]|\w:", location) or (folder / "noarch").is_dir()):
            location = folder.resolve().as_uri()
        if text in mirrors or ("://" not in location and "$" not in text):
            name = text
        elif location.startswith("file:"):
            name = unquote(location.rstrip("/").rpartition("/")[2])
        else:
            name = urlsplit(public_url(location)).path.strip("/") or "channel"
        while name in sources and sources[name].location != location:
            name += "+"
        sources[name] = ChannelSource(name, location)
    return tuple(sources.values())


def channel_secrets(channels: Iterable[ChannelSource]) -> frozenset[str]:
    return frozenset(secret for channel in channels for secret in secrets_in(channel.location))


def _environment_value(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise ConfigError(f"a channel's address uses ${match[1]}, which is not set: export it")
    return os.environ[match[1]]


CONDA_FORGE = (ChannelSource("conda-forge", "conda-forge"),)
