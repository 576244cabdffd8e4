"""Builds one cell with conda-build, from the workspace that the pipeline has laid out."""

import os
import shlex
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

from conda_build import build as conda_build
from conda_build import environ, render, utils, windows
from conda_build.config import Config

from . import common, packaging, sources
from .common import Document, around
from .locking import Environments

_PHASE_MARK = "\0phase "


def build(request: Document, only_prepare: bool) -> None:
    os.chdir(request["folder"])
    os.environ["CPU_COUNT"] = request["variables"]["CPU_COUNT"]
    # Taken out of the environment, so that only the scripts get them, and no file does.
    secrets = {name: os.environ[name] for name in request["secrets"]}
    os.environ.pop("BASH_ENV", None)
    common.set_up()
    config = _config(request)
    Environments(request).take_over()
    packaging.set_up(request)
    sources.provide(request["sources"])
    of_git = sources.git_variables(request["checkout"])
    _run_scripts_with(request["variables"], of_git, secrets, request["placeholders"])
    try:
        ((meta, download, reparse),) = render.render_recipe(request["recipe"], config, bypass_env_check=True)
        conda_build.build(meta, {}, None, download, reparse, notest=True, provision_only=only_prepare)
        if only_prepare and sys.platform != "win32":  # it writes none for a recipe with no script of its own
            set_up = Path(conda_build.write_build_scripts(meta, "true", "")[1])
            exports = (f"export {name}={shlex.quote(value)}\n" for name, value in of_git.items())
            set_up.write_text("".join(exports) + set_up.read_text())
    except Exception as error:
        sys.exit(_explained(error))


def _config(request: Document) -> Any:
    options = common.options(request, request["variant"], request["documents"][0]["conda_build"]["directives"])
    if request["engine"] != "boa":
        return Config(**options)
    from boa.cli import mambabuild  # importing it puts mamba's solver in place of conda's

    mambabuild.boa_config.is_mambabuild = True
    return mambabuild.prepare(**options, channel=request["channels"], override_channels=True)


def _run_scripts_with(
    variables: dict[str, str], defaults: dict[str, str], secrets: dict[str, str], placeholders: dict[str, str]
) -> None:
    @around(environ, "get_dict")
    def _(original: Any, *arguments: Any, **options: Any) -> Document:
        """conda-build writes these into a script between double quotes, where the shell would expand them."""
        return {name: value for name, value in original(*arguments, **options).items() if name not in variables}

    def run(argv: list[str], env: Document, cwd: str | None = None, **_: Any) -> None:
        """conda-build's own polls the script every few seconds, to measure its folder."""
        _say(_PHASE_MARK + "build")
        full = defaults | variables | {name: str(value) for name, value in env.items() if value is not None} | secrets
        for placeholder, holder in placeholders.items():  # an output's script may be Python, which reads no BASH_ENV
            full = {name: value.replace(placeholder, secrets[holder]) for name, value in full.items()}
        subprocess.run(argv, env=full, cwd=cwd, check=True)

    utils.check_call_env = windows.check_call_env = run
    conda_build.log_stats = common.nothing

    @around(conda_build, "post_process_files")
    def _(original: Any, *arguments: Any) -> Any:
        _say(_PHASE_MARK + "package")
        return original(*arguments)


def _say(text: str) -> None:
    sys.stdout.write(text + "\n")


def _explained(error: Exception) -> str:
    if isinstance(failed := error.__cause__ or error, subprocess.CalledProcessError):
        return f"error: {Path(failed.cmd[0]).name} failed with exit code {failed.returncode}"
    if isinstance(error, (AttributeError, LookupError, TypeError, AssertionError)):  # not written for the user
        return "".join(traceback.format_exception(error))
    return f"error: {error}"
