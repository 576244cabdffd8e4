"""Source archives by package URL, through the index that this machine is configured with."""

import os
import shutil
import tempfile
from pathlib import Path

from pipeline.base import process
from pipeline.base.download import download, verify
from pipeline.base.errors import ConfigError, NetworkError, UnavailableError, unknown
from pipeline.base.events import Progress
from pipeline.base.files import link_or_copy
from pipeline.isolation.registries import cargo_home, pip_settings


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
    from packaging.version import Version
    from unearth import PackageFinder

    settings = pip_settings()
    finder = PackageFinder(ignore_compatibility=True, trusted_hosts=settings.get("PIP_TRUSTED_HOST", "").split())
    if index := settings.get("PIP_INDEX_URL"):
        finder.sources.clear()
        finder.add_index_url(index)
    for extra in settings.get("PIP_EXTRA_INDEX_URL", "").split():
        finder.add_index_url(extra)
    try:
        listed = list(finder.find_all_packages(name, allow_yanked=True))
    except Exception as error:  # unearth lets through whatever its HTTP client raises
        raise NetworkError(f"cannot read the Python index for {name}: {error}") from None
    if not listed:  # unearth gives the same for an index that is down
        raise NetworkError(f"the Python index lists no files for {name}: check the name, and pip's index settings")
    links = [package.link for package in listed if Version(package.version or "0") == Version(version)]
    links.sort(key=lambda link: (sha256 not in (link.hash_option or {}).get("sha256", ()), link.is_wheel))
    if not links:
        raise UnavailableError(f"the Python index has no {name} {version}")
    return download(links[0].url_without_fragment, folder / Path(links[0].filename).name, None, progress)


def _cargo(name: str, version: str, sha256: str, folder: Path, progress: Progress) -> Path:
    from pipeline.environments.installing import activated, tool

    arguments = ["cargo", "info", "--quiet", f"{name}@{version}"]
    if not shutil.which("cargo"):
        import shlex

        arguments = activated(tool(["rust"], progress=progress), shlex.join(arguments))
    home = cargo_home()
    with tempfile.TemporaryDirectory() as outside_any_workspace:
        asked = process.run(
            arguments, cwd=Path(outside_any_workspace), env={**os.environ, "CARGO_HOME": str(home)}, check=False
        )
    if not (crate := next(home.glob(f"registry/cache/*/{name}-{version}.crate"), None)):
        raise NetworkError(f"Cargo could not fetch {name} {version}: {asked.output}")
    link_or_copy(crate, archive := folder / f"{name}-{version}.tar.gz")
    return archive


def _deb(name: str, version: str, sha256: str, folder: Path, progress: Progress) -> Path:
    from pipeline.environments import debian

    return debian.fetch(name, version, folder, progress)
