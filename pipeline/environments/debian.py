"""Packages of the machine's own distribution, through its apt configuration, without root and without installing."""

import re
import shutil
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pipeline.base import seals
from pipeline.base.cache import cache_dir
from pipeline.base.errors import ConfigError, NetworkError, PipelineError, UnavailableError
from pipeline.base.events import Progress, silent
from pipeline.base.files import digest, locked, remove, sha256_file, write_bytes
from pipeline.base.process import run

_INDEX_LIFETIME = 24 * 3600
_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]+")
# Where each distribution keeps NVIDIA's packages and their headers. Most machines leave these switched off.
_COMPONENTS = {"debian": ("non-free",), "ubuntu": ("universe", "multiverse")}
_SETTINGS = """\
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
Acquire::Languages "none";
Dir::State::lists "{state}/lists";
Dir::State::status "/dev/null";
Dir::Cache "{state}";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Etc::sourcelist "{state}/own.list";
Dir::Etc::sourceparts "{state}/sources";
"""


class Package(NamedTuple):
    name: str
    version: str
    sha256: str
    size: int
    depends: tuple[str, ...]
    """Names only, alternatives included."""


def resolve(name: str, version: str | None = None, progress: Progress = silent) -> Package:
    """The package that apt would install, or the given version of it."""
    if not _NAME.fullmatch(name):
        raise ConfigError(f"'{name}' is not the name of a Debian package")
    wanted = f"{name}={version}" if version else name
    shown = run(["apt-cache", *_options(progress), "show", "--no-all-versions", wanted], check=False).output
    for fields in _paragraphs(shown):
        if fields.get("package") == name and version in (None, "", fields.get("version")):
            depends = tuple(re.findall(rf"(?:^|[,|]\s*)({_NAME.pattern})", fields.get("depends", "")))
            return Package(name, fields["version"], fields["sha256"], int(fields["size"]), depends)
    raise UnavailableError(f"this machine's distribution has no package {wanted}")


def fetch(name: str, version: str | None, folder: Path, progress: Progress = silent) -> Path:
    """Download a package into `folder`, checked against the distribution's index."""
    package = resolve(name, version, progress)

    def report(line: str) -> None:
        if status := re.match(r"dlstatus:\d+:([\d.]+):", line):
            megabytes = package.size // 10**6
            progress(f"downloading {name} {megabytes * float(status[1]) / 100:.0f}/{megabytes} MB")

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        command = ["download", "-o", "APT::Status-Fd=1", f"{name}={package.version}"]
        _apt_get([*_options(progress), *command], Path(scratch), report)
        (file,) = Path(scratch).glob("*.deb")
        if sha256_file(file) != package.sha256:
            raise NetworkError(f"{file.name} does not match the distribution's index; try again")
        return file.replace(folder / file.name)


def unpack(file: Path, folder: Path, wanted: Callable[[str], object]) -> None:
    """Extract at least the files whose paths, such as `usr/bin/ptxas`, are `wanted`."""
    import xz
    from xz.io import IOProxy

    with file.open("rb") as stream:
        stream.seek(len(b"!<arch>\n"))
        while (header := stream.read(60)) and not header.startswith(b"data.tar"):
            size = int(header[48:58])
            stream.seek(size + size % 2, 1)
        if not header.startswith(b"data.tar.xz"):
            run(["dpkg-deb", "--extract", file, folder])
            return
        # xz is made of blocks, so the gigabytes of static libraries between the wanted files are never decompressed.
        data = IOProxy(stream, stream.tell(), stream.tell() + int(header[48:58]))
        with xz.XZFile(data) as plain, tarfile.open(fileobj=plain, mode="r:") as archive:  # type: ignore[arg-type]
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python 3.11.2 has none
            for member in archive:
                if not member.isdir() and wanted(member.name.removeprefix("./")):
                    archive.extract(member, folder)


def _options(progress: Progress) -> list[str]:
    """Arguments that point apt at a private, recent copy of the distribution's index."""
    if not shutil.which("apt-get"):
        raise UnavailableError("this machine has no apt, so it cannot fetch Debian packages")
    lines, stanzas = _own_sources()
    state = cache_dir("apt", digest([lines, stanzas])[:16]).resolve()  # two caches may share it through a link
    settings = {
        state / "own.list": "\n".join(lines).encode(),
        state / "sources" / "own.sources": "\n".join(stanzas).encode(),
        state / "apt.conf": _SETTINGS.format(state=state).encode(),
    }
    options = ["-c", str(state / "apt.conf")]
    with locked(state / "update.lock"):
        updated, seal = state / "updated", state / "lists.seal"
        # With a list that is lost or cut short, apt would say that there is no such package.
        if not (whole := seals.is_intact(state / "lists", seal, may_grow=True)):
            remove(state / "lists")
            remove(state / "pkgcache.bin")
        recent = updated.exists() and time.time() - updated.stat().st_mtime < _INDEX_LIFETIME
        current = all(file.is_file() and file.read_bytes() == text for file, text in settings.items())
        if not (whole and recent and current):
            progress("reading the distribution's index")
            state.chmod(0o700)  # a source's address may hold a password
            (state / "lists" / "partial").mkdir(parents=True, exist_ok=True)
            for file, text in settings.items():
                write_bytes(file, text)
            _apt_get([*options, "-o", "APT::Update::Error-Mode=any", "update"], state, silent)
            lists = seals.survey(state / "lists")
            seals.write(seal, {name: each for name, each in lists.items() if b"_Packages" in name})
            updated.touch()
    return options


def _apt_get(arguments: list[str], cwd: Path, on_line: Progress) -> None:
    try:
        run(["apt-get", "-q", *arguments], cwd=cwd, on_line=on_line)
    except PipelineError as error:
        raise NetworkError(f"cannot reach the distribution's packages: {error}") from None


def _own_sources() -> tuple[list[str], list[str]]:
    """The machine's sources for its own release, in apt's two formats. Third parties' repositories are left out."""
    from platform import freedesktop_os_release

    release = freedesktop_os_release()
    family = [release["ID"], *release.get("ID_LIKE", "").split()]
    extra = next((_COMPONENTS[name] for name in family if name in _COMPONENTS), ())
    codename = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME", "")
    own = {codename + pocket for pocket in ("", "-updates", "-security")}

    def widened(components: Iterable[str]) -> str:
        return " ".join(dict.fromkeys([*components, *extra]))

    shown = run(["apt-config", "shell", "a", "Dir::Etc::sourcelist/f", "b", "Dir::Etc::sourceparts/d"]).output
    main, parts = map(Path, re.findall(r"^[ab]='(.*)'$", shown, re.MULTILINE))
    lines, stanzas = [], []
    for file in filter(Path.is_file, [main, *sorted(parts.glob("*.list"))]):
        for start, suite, rest in re.findall(r"(?m)^\s*(deb\s+(?:\[.*?\]\s+)?\S+)\s+(\S+)([^#\n]*)", file.read_text()):
            if suite in own and "main" in rest.split():
                lines.append(f"{start} {suite} {widened(rest.split())}")
    for file in sorted(parts.glob("*.sources")):
        for fields in _paragraphs(file.read_text()):
            suites = [suite for suite in fields.get("suites", "").split() if suite in own]
            components = fields.get("components", "").split()
            if suites and "main" in components and "deb" in fields.get("types", "").split():
                fields |= {"types": "deb", "suites": " ".join(suites), "components": widened(components)}
                stanzas.append("".join(f"{key}: {value}\n" for key, value in fields.items()))
    return lines, stanzas


def _paragraphs(text: str) -> Iterator[dict[str, str]]:
    """Debian's control format, with keys in lower case."""
    for paragraph in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n", "", text)):
        fields = re.findall(r"(?m)^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", paragraph)
        yield {key.lower(): value for key, value in fields}
