"""What rendering and building set up alike."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import conda_build.config
import jinja2
from conda_build import environ, jinja_context, metadata, variants

Document = dict[str, Any]

# conda-build takes these from the Python that runs it, which would make a key depend on the machine.
_DEFAULTS = {"python": "3.12", "numpy": "1.26", "python_impl": "cpython"}
_FALSE_ALARMS = ("Setting build ", "Number of parsed outputs", "Importing conda-verify")


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put the decorated function in place of `owner.name`. It gets the original as its first argument."""
    original = getattr(owner, name)

    def replace(function: Callable[..., Any]) -> None:
        setattr(owner, name, lambda *arguments, **options: function(original, *arguments, **options))

    return replace


def nothing(*_: object, **__: object) -> None:
    return None


def set_up() -> None:
    variants.DEFAULT_VARIANTS.update(_DEFAULTS)
    variants.find_config_files = lambda *_, **__: []  # the cell already holds them, merged
    # A source's history is not there when a recipe is rendered. The scripts get these from `sources.git_variables`.
    environ.get_git_info = lambda *_: {}
    environ.verify_git_repo = nothing
    for name in (
        "conda_build.config",
        "conda_build.metadata",
        "conda_build.build",
    ):  # they warn of what is done here on purpose
        logging.getLogger(name).addFilter(lambda record: not record.getMessage().startswith(_FALSE_ALARMS))
    compiled: dict[str, Any] = {}

    @around(jinja2.Environment, "compile")
    def _(original: Any, environment: Any, source: str, *arguments: Any, **options: Any) -> Any:
        """conda-build compiles the recipe anew for each of its many passes."""
        if source not in compiled:
            compiled[source] = original(environment, source, *arguments, **options)
        return compiled[source]

    @around(jinja_context, "context_processor")
    def _(original: Any, meta: Any, *arguments: Any, **options: Any) -> Any:
        """conda-build defines `PYTHON` only where the top level needs Python, though an output may be the one."""
        return {"PYTHON": meta.config.host_python} | original(meta, *arguments, **options)

    @around(metadata.MetaData, "get_output_metadata")
    def _(original: Any, top: Any, output: Document) -> Any:
        """conda-build drops the tests of an output that has the recipe's own name."""
        meta = original(top, output)
        if output.get("test"):
            meta.meta["test"] = output["test"]
        return meta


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
