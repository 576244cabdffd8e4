"""What the words of a workflow mean for a cell: runner labels, names of keys, and build commands."""

import re
from collections.abc import Iterable, Iterator

from pipeline.base.secrets import public_url

ASSUMED_CUDA = "12.9"

_ALIASES = {
    "python": r"py(thon)?(_?ver(sion)?)?",
    "pytorch": r"(py)?torch(_?ver(sion)?)?",
    "cuda": r"cu(da)?(_toolkit)?(_?ver(sion)?)?",
    "gcc": r"gcc(_?ver(sion)?)?",
    "feature": r"(cargo_)?features?",
    "cuda_arch_list": r"(torch_|cmake_)?cuda_?(arch(s|_list|itectures)?|compute_cap)",
    "amdgpu_targets": r"(amd)?gpu_targets",
    "kokkos_arch": r"kokkos_arch",
}
_BUILD_COMMAND = re.compile(
    r"""(?mx) (?:^|[;&|(]) \s* (?:(?:\w+=\S*|sudo|time|call|then|do|(?:ba)?sh|uv|python[\d.]*(?:\ -m)?) \s+)*
    (?: (?:cargo|cross) \s+ (?:\+\S+\s+)? (?:build|test|rustc|install\b.*--path)
      | cmake \s+ (?!--version|-E) | make (?!\s+(?:lint|format|fmt|check-format|style|docs?|html|clean)\b)
      | ninja | meson | bazel | msbuild | nvcc \s+ (?!--version|-V) | maturin | cibuildwheel | rattler-build
      | (?:conda|mamba) [\ -] (?:mamba)?build | \S*setup\.py
      | pip3? \s+ (?:wheel|install\b[^;&|\n]*\s["']?\.(?=[\s/\["']|$))
      | build | \S*(?:build|compile)\S*\.(?:sh|bat|ps1|py) ) (?![\w-]*[=/]|(?<=\w)[\w-])"""
)
_BUILD_ACTION = re.compile(r"(?i)cibuildwheel|maturin-action|run-cmake|(conda|rattler)-build")
_CARGO = re.compile(r"\b(?:cargo|cross)\s+(?:\+\S+\s+)?(?:build|test|rustc|install\b(?=.*--path))([^;&|\n]*)")
_FEATURES = re.compile(r"""(?:--features|\s-F)[ =]+(?:"([^"]*)"|'([^']*)'|(?!-)(\S+))""")
_KOKKOS_ARCH = re.compile(r"""(?i)-D\s*Kokkos_ARCH_(\w+)(?::BOOL)?=["']?(?:ON|TRUE|YES|1)\b""")
_KOKKOS_GPU = re.compile(r"(KEPLER|MAXWELL|PASCAL|VOLTA|TURING|AMPERE|ADA|HOPPER|BLACKWELL|AMD_GFX|VEGA|NAVI|INTEL_)")
_SECRET_NAME = re.compile(r"(?i)TOKEN|PASSW|SECRET|CREDENTIAL|(^|_)KEY($|_)")
# The build environment sets these itself, or they only concern the runner.
_NOT_FOR_RECIPES = re.compile(
    r"(?i)(\w*_)?(PATH|HOME|ROOT|DIR|PREFIX|COLOR|PROXY)|CC|CXX|FC|CI|TERM|PLATFORM|(C|CXX|CPP|LD)FLAGS|CPU_COUNT"
    r"|(GITHUB|RUNNER|ACTIONS|CONDA|CIBW|S?CCACHE)_\w+|RUSTC_WRAPPER|DEBIAN_FRONTEND"
)


def key_for(name: str) -> str:
    """This tool's name for a matrix key or a variable."""
    key = re.sub(r"\W", "_", name, flags=re.ASCII)
    alias = next((ours for ours, theirs in _ALIASES.items() if re.fullmatch(theirs, key.lower())), None)
    return alias or (key if re.match(r"[A-Za-z_]", key) else f"_{key}")


def is_known(key: str) -> bool:
    return key in _ALIASES


def value_for(key: str, text: str) -> str:
    text = text.strip()
    if key == "cuda":
        if text.lower() in ("cpu", "none", "false", ""):
            return "None"
        version = re.fullmatch(r"(?:cu(?:da)?)?(?:(\d+)\.(\d+)[\d.]*|(\d\d)(\d))", text)
        return ".".join(filter(None, version.groups())) if version else text
    if key == "cuda_arch_list":
        return re.sub(r"(?<![\d.])(?:sm_)?(\d+)(\d)(?![\d.])(?:-real)?", r"\1.\2", re.sub(r"[;,\s]+", " ", text))
    if key == "feature":
        return ",".join(sorted(set(text.replace(",", " ").split()))) or "none"
    return text


def why_not_a_value(name: str, text: str) -> str:
    if "secrets." in text or _SECRET_NAME.search(name) or public_url(text) != text:
        return "it may be a secret"
    if "${{" in text or "\n" in text.strip():
        return "its value is known only in a run" if "${{" in text else "it has several lines"
    return "it concerns the runner or the build environment" if _NOT_FOR_RECIPES.fullmatch(name) else ""


def platform_of(labels: str) -> str | None:
    labels = labels.lower()
    arm = bool(re.search(r"\b(arm(64)?|aarch64)\b", labels))
    if re.search(r"\bwin(dows)?\b", labels):
        return "win-arm64" if arm else "win-64"
    if re.search(r"\b(macos|osx)\b", labels):
        intel = re.search(r"intel|x64|x86|-large|macos-1[0-3](?!-xlarge)", labels)
        return "osx-64" if intel and not arm else "osx-arm64"
    if re.search(r"ubuntu|linux", labels) or arm:
        return "linux-aarch64" if arm else "linux-64"
    return None


def versions_in(text: str) -> Iterator[tuple[str, str]]:
    """Of a runner's labels or a container's image, such as `cuda-11.8.0-gcc-11.3.0`."""
    for key, version in re.findall(r"(?i)\b(cuda|gcc)[-_:]?(\d+\.\d+|(?<=gcc.)\d+|(?<=gcc)\d+)", text):
        yield key.lower(), version


def builds(commands: str, action: str) -> bool:
    return bool(_BUILD_COMMAND.search(commands) or _BUILD_ACTION.search(action))


def cargo_features(commands: str) -> list[str]:
    """One value of `feature` for each distinct set that the commands build. Tests count only where nothing is built."""
    calls = list(_CARGO.finditer(commands))
    chosen = [call for call in calls if not re.search(r"\stest\b", call[0].removesuffix(call[1]))] or calls
    listed = (" ".join("".join(groups) for groups in _FEATURES.findall(call[1])) for call in chosen)
    return list(dict.fromkeys(value_for("feature", text) for text in listed))


def kokkos_architectures(commands: str) -> list[str]:
    """GPUs first, since a build may name its CPU too."""
    named = dict.fromkeys(name.upper() for name in _KOKKOS_ARCH.findall(commands))
    return sorted(named, key=lambda name: not _KOKKOS_GPU.match(name))


def other_options(commands: str) -> Iterable[str]:
    options = re.findall(r"\s-D\s*(?!Kokkos_ARCH_)(\w+)|\s(--all-features|--no-default-features)", commands)
    return dict.fromkeys(map("".join, options))
