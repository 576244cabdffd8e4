"""The variables of an engine's process."""

import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pipeline.environments.installing import private_cache
from pipeline.isolation.registries import network_settings
from pipeline.model.lock import Pin


def engine_environ(folder: Path, pins: Iterable[Pin], driver: str | None) -> dict[str, str]:
    """The environment of an engine's process that installs `pins`. `driver` is the CUDA version to solve for."""
    path = os.pathsep.join((os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")))  # for patchelf
    variables = {**network_settings(), "PATH": path, "CONDA_OVERRIDE_CUDA": driver or ""}
    variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder / "tmp"))
    # In the shared cache, engines would take turns to install. And one would take a package's tests from any
    # package of the same name, which another run may have put there.
    if sys.platform != "win32":  # where making a link takes a privilege
        variables["RATTLER_CACHE_DIR"] = str(private_cache(pins, Path(tempfile.mkdtemp(dir=folder))))
    return os.environ | variables
