"""The `Launch` of a process that installs locked packages and runs what they, or a recipe, bring."""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from pipeline.base import process
from pipeline.base.files import url_path
from pipeline.environments.installing import private_cache, unpacked
from pipeline.environments.solving import package_cache
from pipeline.isolation import bubblewrap
from pipeline.isolation.launch import Launch
from pipeline.isolation.registries import network_settings
from pipeline.model.channel import ChannelSource
from pipeline.model.lock import Pin
from pipeline.model.package import Declaration

# Their lock files hold a hash of all that they download.
_SELF_LOCKING = ("rust", "go", "go-cgo", "go-nocgo")


def has_network(declaration: Declaration, pins: Iterable[Pin]) -> bool:
    return any(pin.name in _SELF_LOCKING for pin in pins) if declaration.network is None else declaration.network


def confined(
    folder: Path,
    pins: Collection[Pin],
    channels: Collection[ChannelSource],
    *,
    driver: str | None = None,
    network: bool = False,
    readable: Iterable[Path] = (),
) -> Launch:
    """`pins` have been downloaded, and `driver` is the CUDA version to solve for."""
    program = bubblewrap.sandbox(channels).program
    settings = network_settings() if network else {}
    variables = {name: value for name, value in os.environ.items() if name.startswith("CONDA_OVERRIDE_")} | settings
    variables["CONDA_OVERRIDE_CUDA"] = driver or ""
    variables["RATTLER_CACHE_DIR"] = str(_own_cache(pins, Path(tempfile.mkdtemp(dir=folder)), copied=not program))
    certificates = (Path(value) for value in settings.values() if value.startswith("/"))
    # rattler reads a package of a folder channel from its archive, whatever its cache holds.
    folders = {channel.name: url_path(channel.url) for channel in channels if channel.url.startswith("file:")}
    archives = [folders[pin.channel] / pin.subdir / pin.filename for pin in pins if pin.channel in folders]
    archives += filter(None, map(local_file, pins))
    patchelf = shutil.which("patchelf", path=sysconfig.get_path("scripts")) or shutil.which("patchelf")
    return Launch(
        folder=folder,
        variables=variables,
        also_on_path=(Path(patchelf),) if patchelf and sys.platform == "linux" else (),  # rattler-build runs it
        readable=(package_cache(), *archives, *certificates, *readable),
        network=network,
        bubblewrap=program,
    )


def local_file(pin: Pin) -> Path | None:
    """The archive of a package that is on no channel."""
    return url_path(pin.channel) / pin.filename if pin.channel.startswith("file:") else None


def _own_cache(pins: Iterable[Pin], folder: Path, *, copied: bool) -> Path:
    """rattler makes a prefix of hard links into its cache, through which a script would change the cache.

    In a sandbox the shared cache is another mount, and read-only, so rattler copies. Elsewhere it gets a copy to link.
    """
    if not copied:
        return private_cache(pins, folder)
    (packages := folder / package_cache().name).mkdir()
    shared = sorted({unpacked(pin) for pin in pins if not local_file(pin)})
    for each in shared:
        shutil.copy(f"{each}.lock", packages)
    _copy(shared, packages)
    return folder


def _copy(folders: list[Path], into: Path) -> None:
    """Where the file system can, the copies share their blocks with the originals until they are written."""
    if sys.platform == "linux" and folders:
        process.run(["cp", "-RPp", "--reflink=auto", *folders, into])
    else:
        for folder in folders:
            shutil.copytree(folder, into / folder.name, symlinks=True)
