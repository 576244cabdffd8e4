"""A CUDA toolkit put together from NVIDIA's redistributable archives."""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec

from pipeline.base.cache import cache_dir, made_once
from pipeline.base.download import download
from pipeline.base.errors import NetworkError, UnavailableError
from pipeline.base.events import Progress
from pipeline.base.files import digest, remove
from pipeline.formats.archives import extract_tar
from pipeline.model.lock import Toolchain
from pipeline.toolchains.compatibility import major_minor

_ADDRESS = "https://developer.download.nvidia.com/compute/cuda/redist"
# The last update of each version whose archives hold a compiler. Older ones came only as installers.
_RELEASES = {(11, 4): "11.4.4", (11, 5): "11.5.2", (11, 6): "11.6.2", (11, 7): "11.7.1", (11, 8): "11.8.0"}
_PLATFORMS = {"linux-64": "linux-x86_64", "linux-aarch64": "linux-sbsa", "linux-ppc64le": "linux-ppc64le"}
_TOOLS = ("cuda_nvcc", "cuda_cudart", "cuda_cccl", "cuda_cuobjdump", "cuda_nvtx", "cuda_profiler_api")
# Of these, only headers and stubs are kept: the libraries come from the cell's `cudatoolkit`.
_LIBRARIES = ("cuda_nvrtc", "libcublas", "libcufft", "libcurand", "libcusolver", "libcusparse")


def choose(version: str, platform: str, progress: Progress) -> Toolchain:
    release = _RELEASES.get(major_minor(version))
    if not release or platform not in _PLATFORMS:
        raise UnavailableError("NVIDIA's archives cover 11.4 to 11.8")
    url = _url(f"redistrib_{release}.json")
    entry = cache_dir("toolchains", f"manifest-{digest(url)[:16]}")
    file = made_once(entry, lambda target: download(url, target, None, progress))
    try:
        manifest = msgspec.json.decode(file.read_bytes(), type=dict[str, Any])
        archives = [manifest[name][_PLATFORMS[platform]] for name in (*_TOOLS, *_LIBRARIES) if name in manifest]
        return Toolchain(
            "nvidia", manifest["cuda_nvcc"]["version"], {a["relative_path"]: a["sha256"] for a in archives}
        )
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        file.unlink(missing_ok=True)
        raise NetworkError(f"what the server sent as redistrib_{release}.json is not a manifest: {error}") from None


def assemble(toolchain: Toolchain, home: Path, scratch: Path, progress: Progress) -> None:
    for path, sha256 in toolchain.files.items():
        component = path.partition("/")[0]
        file = download(_url(path), scratch / Path(path).name, sha256, progress)
        progress(f"unpacking {component}")
        extract_tar(file, unpacked := scratch / component)
        for folder in ("bin", "include", "lib", "nvvm") if component in _TOOLS else ("include", "lib/stubs"):
            for found in unpacked.glob(f"*/{folder}"):
                shutil.copytree(found, home / folder, symlinks=True, dirs_exist_ok=True)
        remove(file)
        remove(unpacked)
    # The archives say `lib`, and the nvcc in them looks in `lib64`.
    (home / "lib64").symlink_to("lib")


def _url(path: str) -> str:
    return f"{os.environ.get('PIPELINE_NVIDIA_MIRROR', _ADDRESS).rstrip('/')}/{path}"
