"""Puts the shim in place of the compilers of a job's own build environment, so that no recipe has to ask for it."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from pipeline.compilecache.shim import command
from pipeline.compilecache.shim.job import INSIDE, STABLE_ROOT, Job, key, stamp

C_PACKAGES = re.compile(r"(gcc|gxx|binutils|clang|clangxx)(_impl)?(_linux-\w+|-\d+)?|conda-gcc-specs")
RUST_PACKAGES = re.compile(r"rust(-std-.*)?")
_PROGRAM_OR_SETTINGS = re.compile(r"(^|/)(bin|libexec)/|(specs|\.cfg)$")
_C_COMPILER = re.compile(r"(.+-linux-\w+-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(-\d+)?")
_WITHOUT_MACRO_MAPS = re.compile(r"gcc_impl_[^-]+-[^-]+-[4-7]\.|clang-[4-9]\.")
_MARK = "# Stands in for the program beside it, during one build of the pipeline.\n"

# Links and probes are many and short, so they do not wait for Python to start.
_COMPILER = """\
if [[ -z ${inside} && " $* " =~ \\.(c|cc|cpp|cxx|C|c\\+\\+|cu|S)\\ |\\ (@|-c\\ ) ]]; then
  exec {shim} {real} "$0" "$@"
fi
{inside}=1 exec -a "$0" {real} "$@"
"""
_RUSTC_WRAPPER = """\
if [[ " $* " == *" --out-dir "* ]]; then exec {shim} "$1" "$@"; fi
exec "$@"
"""
# Cargo puts a hash of the flags, and so of conda's rpath, into every file name, unless the flags remap a path.
_CARGO = """\
if [[ $RUSTC_WRAPPER == {wrapper} ]]; then unset RUSTC_WRAPPER; fi
{may_wrap} "$@" || exec -a "$0" {real} "$@"
export RUSTC_WRAPPER={wrapper} CARGO_INCREMENTAL=${{CARGO_INCREMENTAL-0}}
for name in RUSTFLAGS ${{!CARGO_@}}; do
  [[ $name == *RUSTFLAGS && $name != *ENCODED* ]] || continue
  if [[ ${{!name}} == *{job}* && ${{!name}} != *--remap-path-prefix* ]]; then
    export "$name=${{!name}} --remap-path-prefix={root}={root}"
  fi
done
exec -a "$0" {real} "$@"
"""


def install(settings_file: Path) -> None:
    job = Job(settings_file)
    build, host, work = (Path(os.environ[name]) for name in ("BUILD_PREFIX", "PREFIX", "SRC_DIR"))
    if build == host:
        job.record(
            "note", "the compile cache is off: the build and host environments are one, and it would be packaged"
        )
        return
    installed = {path.stem for path in build.glob("conda-meta/*.json")}
    compilers = {
        family: {name: sha256 for name, sha256 in packages.items() if name in installed}
        for family, packages in job.settings.compilers.items()
    }
    places = {
        Path(job.settings.cache): f"{STABLE_ROOT}/cache",
        Path(job.settings.job): f"{STABLE_ROOT}/job",
        work: f"{STABLE_ROOT}/work",
        build: f"{STABLE_ROOT}/build",
        host: f"{STABLE_ROOT}-prefix",
    }
    places |= dict.fromkeys(host.glob("lib/python*/site-packages"), f"{STABLE_ROOT}-prefix/site-packages")
    places |= dict.fromkeys(host.glob("include/python3*"), f"{STABLE_ROOT}-prefix/python-include")
    spellings = {str(spelling): name for place, name in places.items() for spelling in (place, place.resolve())}
    state = job.folder / f"{key(str(build))[:12]}.json"

    def shim(driver: str) -> str:
        return shlex.join(command(sys.executable, driver, str(state)))

    if not compilers["c"] and not compilers["rust"]:
        return
    job.record("attached")
    if compilers["c"]:
        for path in sorted(build.glob("bin/*")):
            if _C_COMPILER.fullmatch(path.name):
                _replace(path, _COMPILER, shim=shim("c"), inside=INSIDE)
        for path in (build / "bin/nvcc", build / "cuda/bin/nvcc"):
            _replace(path, _COMPILER, shim=shim("nvcc"), inside=INSIDE)
    settings = job.settings._replace(
        compilers=compilers,
        places={place: spellings[place] for place in sorted(spellings, key=len)},
        packaged=_packaged(build, [*compilers["c"], *compilers["rust"]]),
        maps_macros=not any(map(_WITHOUT_MACRO_MAPS.match, compilers["c"])),
    )
    state.write_text(json.dumps(settings._asdict()))
    if compilers["rust"]:
        wrapper = state.with_suffix(".rustc")
        _write_script(wrapper, _RUSTC_WRAPPER.format(shim=shim("rustc")))
        paths = {"job": shlex.quote(job.settings.job), "wrapper": shlex.quote(str(wrapper))}
        _replace(build / "bin/cargo", _CARGO, may_wrap=shim("cargo"), root=STABLE_ROOT, **paths)


def _packaged(build: Path, packages: list[str]) -> dict[str, list[int]]:
    files, has_clang = [], any(package.startswith("clang") for package in packages)
    for package in packages:
        name = package.rsplit("-", 2)[0]
        if C_PACKAGES.fullmatch(name) or name == "rust" or has_clang:  # its settings come with the sysroot, for one
            listed = json.loads((build / "conda-meta" / f"{package}.json").read_bytes())["files"]
            files += [build / file for file in listed if _PROGRAM_OR_SETTINGS.search(file)]
    files += [_moved(file) for file in files]
    return {os.path.realpath(file): stamp(file) for file in files if file.is_file()}


def _moved(program: Path) -> Path:
    return program.with_name(f".{program.name}.real")


def _replace(program: Path, template: str, **values: str) -> None:
    """The program stays in its folder, where it finds its files. A link to it needs nothing: it leads to the shim."""
    if program.is_symlink() or not program.is_file():
        return
    real = _moved(program)
    with program.open("rb") as stream:
        replaced = _MARK.encode() in stream.read(1000)
    if not replaced:
        program.replace(real)
    _write_script(program, template.format(real=shlex.quote(str(real)), **values))


def _write_script(path: Path, body: str) -> None:
    path.unlink(missing_ok=True)  # never write through a hard link into the package cache
    # With -p, bash reads no BASH_ENV and takes no options or functions from the build.
    path.write_text(f"#!{shutil.which('bash', path=os.defpath) or shutil.which('bash')} -p\n{_MARK}{body}")
    path.chmod(0o755)
