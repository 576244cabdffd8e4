"""What rendering and building have in common."""

from pathlib import Path
from typing import Any

import conda_build.config

Document = dict[str, Any]


def options(request: Document, variant: Document, directives: Document) -> Document:
    """The arguments of conda-build's `Config` for one cell."""
    system, _, cpu = request["platform"].partition("-")
    formats = getattr(conda_build.config, "CondaPkgFormat", None)
    return {
        "croot": str(Path(request["folder"], "bld")),
        "output_folder": request["folder"],
        "set_build_id": False,
        # Always as a native build, so that a cell's key does not depend on the machine that asks.
        "platform": system,
        "arch": cpu,
        "variant": {**variant, **directives, "target_platform": request["platform"]},
        "conda_pkg_format": formats.V2 if formats else "2",
        "zstd_compression_level": 9,
        "verbose": False,
        "no_rewrite_stdout_env": True,
        "verify": False,
        "locking": False,
        "anaconda_upload": False,
        "suppress_variables": True,
    }
