"""The CUDA toolkit of Debian or Ubuntu, rearranged into NVIDIA's layout."""

import re
from pathlib import Path

from pipeline.base.errors import PipelineError, UnavailableError
from pipeline.base.events import Progress
from pipeline.base.files import sha256_file
from pipeline.environments import debian
from pipeline.model.lock import Toolchain
from pipeline.toolchains.compatibility import major_minor

_COMPILER = "nvidia-cuda-toolkit"
_HEADERS = "nvidia-cuda-dev"
_NEEDED_BY_HEADERS = re.compile(r"libcudart[\d.]+|lib(cub|thrust|cu\+\+)-dev")

# Where the packages put a file, and the folder that it belongs in. All other files are left out.
_LAYOUT = {
    r"usr/bin/(bin2c|cudafe\+\+|cuobjdump|fatbinary|nvlink|nvprune|ptxas|__nvcc_device_query)": "bin",
    r"usr/lib/nvidia-cuda-toolkit/bin/(nvcc|crt/.+)": "bin",
    r"usr/lib/nvidia-cuda-toolkit/bin/(cicc)": "nvvm/bin",
    r"usr/lib/nvidia-cuda-toolkit/(libdevice/.+)": "nvvm",
    r"usr/include/(.+)": "include",
    r"usr/lib/[\w-]+/(libcudart\.so.*|lib(?:cudart_static|cudadevrt|culibos)\.a|stubs/.+)": "lib64",
}

# nvcc finds its parts through this file. The distribution's own names folders under /usr.
_PROFILE = """\
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/nvvm/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""


def choose(version: str, progress: Progress) -> Toolchain:
    """Binary code runs on every driver of its major version, so a newer minor version will do."""
    compiler = debian.resolve(_COMPILER, progress=progress)
    own = re.split(r"[^\d.]", compiler.version.rpartition(":")[2])[0]
    if major_minor(own)[0] != major_minor(version)[0] or major_minor(own) < major_minor(version):
        raise UnavailableError(f"its distribution has nvcc {own}")
    headers = debian.resolve(_HEADERS)
    packages = [compiler, headers, *map(debian.resolve, filter(_NEEDED_BY_HEADERS.fullmatch, headers.depends))]
    return Toolchain("distribution", own, {f"{package.name}@{package.version}": package.sha256 for package in packages})


def assemble(toolchain: Toolchain, home: Path, scratch: Path, progress: Progress) -> None:
    unpacked = scratch / "unpacked"
    for package, sha256 in toolchain.files.items():
        name, _, version = package.partition("@")
        try:
            file = debian.fetch(name, version, scratch, progress)
        except UnavailableError as error:
            raise UnavailableError(f"{error}, which the lock names: run `pipeline lock --update`") from None
        if sha256_file(file) != sha256:
            raise PipelineError(f"{file.name} is not the file that the lock names, whose SHA-256 is {sha256}")
        progress(f"unpacking {name}")
        debian.unpack(file, unpacked, _place)
        file.unlink()
    for file in list(unpacked.rglob("*")):
        if (file.is_symlink() or not file.is_dir()) and (place := _place(file.relative_to(unpacked).as_posix())):
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            file.rename(home / place)
    (home / "bin" / "nvcc.profile").write_text(_PROFILE)


def _place(path: str) -> str | None:
    matches = ((re.fullmatch(pattern, path), folder) for pattern, folder in _LAYOUT.items())
    return next((f"{folder}/{match[1]}" for match, folder in matches if match), None)
