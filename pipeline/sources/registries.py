"""Source archives by package URL, through the index that this machine is configured with."""

import os
import shutil
import tempfile
from pathlib import Path

from pipeline.base import process
from pipeline.base.download import download, verify
from pipeline.base.errors import ConfigError, NetworkError, unknown
from pipeline.base.events import Progress
from pipeline.base.files import sha256_file
from pipeline.isolation.registries import cargo_home


def fetch_package(purl: str, sha256: str, folder: Path, progress: Progress) -> None:
    """Put the archive that `purl` names into `folder`."""
    from packageurl import PackageURL

    try:
        package = PackageURL.from_string(purl)
    except ValueError as error:
        raise ConfigError(f"{purl} is not a package URL: {error}") from None
    fetchers = {"pypi": _pypi, "cargo": _cargo, "deb": _deb}
    if package.type not in fetchers:
        raise ConfigError(f"{purl}: {unknown('registry', package.type, fetchers)}")
    if not package.version:
        raise ConfigError(f"{purl} needs a version: {purl}@VERSION")
    verify(fetchers[package.type](package.name, package.version, sha256, folder, progress), "sha256", sha256, purl)


def _pypi(name: str, version: str, sha256: str, folder: Path, progress: Progress) -> Path:
    from pipeline.sources import pypi

    file = pypi.find(name, version, sha256)
    return download(file.url, folder / file.name, None, progress)


def _cargo(name: str, version: str, sha256: str, folder: Path, progress: Progress) -> Path:
    from pipeline.environments.installing import activated, tool

    arguments = ["cargo", "info", "--quiet", f"{name}@{version}"]
    if not shutil.which("cargo"):
        import shlex

        arguments = activated(tool(["rust"], progress=progress), shlex.join(arguments))
    home = cargo_home()
    pattern = f"registry/cache/*/{name}-{version}.crate"
    for cached in home.glob(pattern):
        if sha256_file(cached) != sha256:  # Cargo would not look at it again
            cached.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as outside_any_workspace:
        asked = process.run(
            arguments, cwd=Path(outside_any_workspace), env={**os.environ, "CARGO_HOME": str(home)}, check=False
        )
    if not (crate := next(home.glob(pattern), None)):
        raise NetworkError(f"Cargo could not fetch {name} {version}: {asked.output}")
    return shutil.copyfile(crate, folder / f"{name}-{version}.tar.gz")


def _deb(name: str, version: str, sha256: str, folder: Path, progress: Progress) -> Path:
    from pipeline.environments import debian

    return debian.fetch(name, version, folder, progress)
