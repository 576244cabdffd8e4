"""Lays out a job's folder: copies of its recipe and sources, its locked channels, and its script's environment."""

import json
import os
import re
import shlex
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.archives import write_placeholder
from pipeline.base import yamltext
from pipeline.base.events import Progress
from pipeline.base.files import cache_dir, digest, remove
from pipeline.config.pins import variant_key
from pipeline.config.project import RECIPE_FILES
from pipeline.engines.lockedchannels import pins_package, write_channels
from pipeline.engines.protocol import Workspace
from pipeline.environments.installing import private_cache
from pipeline.environments.solving import local_pin
from pipeline.model.job import Job
from pipeline.model.lock import OWN_CHANNEL, TOOLCHAIN_CHANNEL, Pin, Toolchain, is_for_building
from pipeline.planning.specs import cuda_version
from pipeline.sources import remote, trees
from pipeline.sources.registries import cargo_home, pip_settings

_NETWORK_VARIABLE = re.compile(
    r"(?i:(https?|ftp|all|no)_proxy)|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|GIT_SSL_CAINFO|NODE_EXTRA_CA_CERTS|GOPROXY"
    r"|PIP_((EXTRA_)?INDEX_URL|CERT|TRUSTED_HOST)|UV_\w*INDEX\w*|CARGO_(REGISTR(Y|IES)|HTTP|NET)_\w+|NPM_CONFIG_REGISTRY"
)


@contextmanager
def job_folder(job_id: str) -> Iterator[Path]:
    """An empty folder that no other process uses. A cell gets the same path each time, which compile caches like."""
    cache_dir("work").mkdir(parents=True, exist_ok=True)
    for attempt in count():
        folder = cache_dir("work", digest([job_id, attempt])[:10])
        try:
            held = FileLock(folder.with_suffix(".lock"), timeout=0).acquire()
        except Timeout:
            continue
        with held:
            remove(folder)
            (folder / "tmp").mkdir(parents=True)
            try:
                yield folder
            finally:
                with suppress(OSError):  # on Windows, MSVC's servers may still hold files; the next run clears them
                    remove(folder)
        return


class Packages:
    """Turns the pins that stand for the project's own packages, and for toolchains, into pins of real files."""

    def __init__(self, job: Job, folder: Path, upstream: Mapping[str, str], progress: Progress) -> None:
        self.job = job
        self.folder = folder
        self.files = {name: Path(path) for name, path in upstream.items()}
        self.progress = progress
        self._pins: dict[str, Pin] = {}

    def real(self, environment: str) -> list[Pin]:
        """Leaves out the job's own outputs until they are in `files`: the engine finds those by itself."""
        pins = self.job.environments[environment]
        return [
            self._real(pin) for pin in pins if not pin.channel.startswith(OWN_CHANNEL) or pin.filename in self.files
        ]

    def _real(self, pin: Pin) -> Pin:
        if pin.sha256:
            return pin
        if pin.filename not in self._pins:
            file = self._stand_in(pin) if pin.channel == TOOLCHAIN_CHANNEL else self.files[pin.filename]
            self._pins[pin.filename] = local_pin(file)
        return self._pins[pin.filename]

    def _stand_in(self, pin: Pin) -> Path:
        version, platform = pin.triple[1], self.job.cell.platform
        return stand_in_package(self.folder, self.job.toolchains[version], version, platform, self.progress)


def stand_in_package(folder: Path, toolchain: Toolchain, version: str, platform: str, progress: Progress) -> Path:
    from pipeline.toolchains import cuda

    index, exports = cuda.stand_in(version, platform)
    files = cuda.stand_in_files(cuda.provide(toolchain, progress), toolchain, version, platform)
    return write_placeholder(folder / "placeholders", index, files | {"info/run_exports.json": json.dumps(exports)})


def lay_out(job: Job, folder: Path, packages: Packages, cores: int, hook: str, progress: Progress) -> Workspace:
    """`hook` is bash text for each build script to start with."""
    assert job.recipe
    recipe_folder = folder / "project" / "recipes" / job.cell.recipe
    trees.copy(job.recipe, recipe_folder)
    recipe_file = next(recipe_folder / name for name in RECIPE_FILES if name in job.recipe.files)
    _resave(recipe_file)
    paths = {name: _source(job, name, folder / "sources" / name[:12], progress) for name in job.sources}
    environments = {
        name: packages.real(name) for name, pins in job.environments.items() if pins and is_for_building(name)
    }
    pins = {
        name: pins_package(folder / "placeholders", f"pipeline-pins-{name.rpartition('/')[2]}", held)
        for name, held in environments.items()
    }
    locked = [*(pin for held in environments.values() for pin in held), *pins.values()]
    scripts = (step.script for step in job.rendered.steps if isinstance(step.script, dict))
    taken = {"python", *(name for script in scripts for name in script.get("env", ()))}
    # rattler-build would not give a staging script the pins that it reads.
    values = {key: job.cell.variant[key] for key in job.cell.forced} | job.cell.values
    variables = {variant_key(key): value for key, value in values.items() if variant_key(key) not in taken}
    variables |= {"CPU_COUNT": str(cores), "PIPELINE_WHEELS": str(folder / "wheels"), "CARGO_HOME": str(cargo_home())}
    (folder / "wheels").mkdir()
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    # rattler-build exports the values again, in quotes that would run a `$(...)` in them.
    again = shlex.quote(f"^export ({'|'.join(variables)})=")
    unquoted = f'[ ! -f build_env.sh ] || {{ kept=$(grep -avE {again} build_env.sh); echo "$kept" > build_env.sh; }}\n'
    (folder / "hook.sh").write_text(f"unset BASH_ENV\n{exports}{unquoted}{hook}", encoding="utf-8")
    return Workspace(
        job=job,
        folder=str(folder),
        recipe_file=str(recipe_file),
        sources={
            step.name: [remote.as_path_source(source, paths[digest(source)]) for source in step.sources]
            for step in job.rendered.steps
        },
        channels=write_channels(folder / "channels", locked, job.channels),
        pins={name: pin.spec for name, pin in pins.items()},
        environments=environments,
        variables=variables,
        secrets=(*network_settings(), *(() if sys.platform == "win32" else ("BASH_ENV",))),
    )


def network_settings() -> dict[str, str]:
    """How this machine reaches the registries. The values may hold passwords."""
    return pip_settings() | {
        name: value for name, value in os.environ.items() if value and _NETWORK_VARIABLE.fullmatch(name)
    }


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


def build_environ(workspace: Workspace) -> dict[str, str]:
    folder = Path(workspace.folder)
    driver = cuda_version(workspace.job.cell, workspace.job.rendered)
    pins = (pin for held in workspace.environments.values() for pin in held)
    return engine_environ(folder, pins, driver) | {"BASH_ENV": str(folder / "hook.sh")}


def _resave(recipe_file: Path) -> None:
    """The engines and bash cannot read a recipe and its scripts in every form that an editor on Windows saves."""
    for file in (recipe_file, *filter(Path.is_file, recipe_file.parent.glob("*.sh"))):
        with suppress(UnicodeDecodeError):  # such as an installer with an archive inside
            file.write_bytes(file.read_bytes().decode(yamltext.encoding_of(file)).replace("\r\n", "\n").encode())


def _source(job: Job, name: str, target: Path, progress: Progress) -> Path:
    source = job.sources[name]
    if source.tree:
        trees.copy(source.tree, target)
        return target / next(iter(source.tree.files)) if source.tree.single_file else target
    assert source.locked and job.recipe
    return remote.fetch(source.written, source.locked, Path(job.recipe.root), progress)
