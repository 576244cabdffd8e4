"""Turns the pins that stand for the project's own packages, and for toolchains, into pins of real files."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from pipeline.base.events import Progress
from pipeline.base.platforms import this_platform
from pipeline.environments.solving import local_pin
from pipeline.formats.conda import write_placeholder
from pipeline.model.lock import Pin, Toolchain


class Packages:
    """`files` are the project's own packages that exist so far, by file name."""

    def __init__(
        self, files: Mapping[str, str | Path], toolchains: Mapping[str, Toolchain], folder: Path, progress: Progress
    ) -> None:
        self.files = {name: Path(path) for name, path in files.items()}
        self.toolchains = toolchains
        self.folder = folder
        self.progress = progress
        self.toolkits: list[Path] = []
        """The folders of the CUDA toolkits that the pins handed out so far point at."""
        self._pins: dict[str, Pin] = {}

    def real(self, pins: Iterable[Pin]) -> list[Pin]:
        """Leaves out a job's own outputs until they are in `files`: the engine finds those by itself."""
        return [self._real(pin) for pin in pins if pin.kind != "own" or pin.filename in self.files]

    def _real(self, pin: Pin) -> Pin:
        if pin.kind in ("channel", "file"):
            return pin
        if pin.filename not in self._pins:
            file = self._stand_in(pin.triple[1]) if pin.kind == "toolchain" else self.files[pin.filename]
            self._pins[pin.filename] = local_pin(file)
        return self._pins[pin.filename]

    def _stand_in(self, version: str) -> Path:
        self.toolkits.append(_provide(self.toolchains[version], self.progress))
        return stand_in_package(self.folder, self.toolchains[version], version, this_platform(), self.progress)


def _provide(toolchain: Toolchain, progress: Progress) -> Path:
    from pipeline.toolchains import cuda

    return cuda.provide(toolchain, progress)


def stand_in_package(folder: Path, toolchain: Toolchain, version: str, platform: str, progress: Progress) -> Path:
    from pipeline.toolchains import cuda

    index, exports = cuda.stand_in(version, platform)
    files = cuda.stand_in_files(cuda.provide(toolchain, progress), toolchain, version, platform)
    return write_placeholder(folder / "placeholders", index, files | {"info/run_exports.json": json.dumps(exports)})
