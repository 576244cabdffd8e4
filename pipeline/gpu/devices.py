"""The devices of this machine, and the software devices that an environment adds."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec

from pipeline.base import process
from pipeline.isolation.variables import device_variables
from pipeline.model.package import Device, DeviceKind

KINDS: tuple[DeviceKind, ...] = get_args(DeviceKind)
_PROBE_SECONDS = 60


class SoftwareDevice(NamedTuple):
    """A device that the CPU emulates."""

    name: str
    packages: tuple[str, ...]
    platforms: tuple[str, ...]


SOFTWARE: dict[DeviceKind, SoftwareDevice] = {
    "vulkan": SoftwareDevice("lavapipe", ("mesa-lavapipe", "libvulkan-loader"), ("linux-64",)),
    "sycl": SoftwareDevice("the OpenCL CPU runtime", ("intel-opencl-rt",), ("linux-64",)),
}


class Slot(msgspec.Struct, frozen=True):
    device: Device
    variables: dict[str, str]
    """What makes it a program's first device."""


class Survey(NamedTuple):
    slots: tuple[Slot, ...]
    problem: str
    """Why there are none, or no more."""


def detect(kind: DeviceKind) -> list[Device]:
    return [slot.device for slot in survey(kind).slots]


def label(device: Device) -> str:
    return device.name + (" (software device)" if device.software else "")


def software_device(kind: DeviceKind, platform: str) -> SoftwareDevice | None:
    software = SOFTWARE.get(kind)
    return software if software and platform in software.platforms else None


def survey(kind: DeviceKind, prefix: Path | None = None) -> Survey:
    """Ask the machine's drivers and, with `prefix`, those that an environment holds."""
    if prefix is None or kind not in SOFTWARE:
        return _probe(kind, (), frozenset(device_variables().items()))
    # An environment's loader may see only its own drivers, so it is asked once as it is and once for the machine's.
    slots, problem = [], ""
    for variables in _driver_settings(kind, prefix):
        found, problem = _probe(kind, (str(prefix / "lib"),), frozenset((device_variables() | variables).items()))
        slots += [Slot(slot.device, variables | slot.variables) for slot in found]
    return Survey(tuple(slots), problem)


def _driver_settings(kind: DeviceKind, prefix: Path) -> list[dict[str, str]]:
    if kind == "vulkan":
        manifests = os.pathsep.join(map(str, sorted(prefix.glob("share/vulkan/icd.d/*.json"))))
        machine = {"VK_LOADER_DRIVERS_DISABLE": "*lvp*"}
        return [machine, {"VK_DRIVER_FILES": manifests}] if manifests else [{}]
    folders = (os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"), prefix / "etc/OpenCL/vendors")
    return [{"OCL_ICD_VENDORS": str(folder)} for folder in folders if Path(folder).exists()] or [{}]


@cache
def _probe(kind: DeviceKind, folders: tuple[str, ...], environment: frozenset[tuple[str, str]]) -> Survey:
    argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("probe.py")), kind, *folders]
    search = {"PATH": os.environ.get("PATH", os.defpath)}  # for the system's own reporting tools
    done = process.run(argv, env=dict(environment) | search, timeout=_PROBE_SECONDS, check=False)
    lines = done.output.splitlines()
    slots = tuple(msgspec.json.decode(line, type=Slot) for line in lines if line.startswith('{"device": '))
    if done.timed_out:
        return Survey(slots, f"the driver did not answer within {_PROBE_SECONDS} s")
    if done.returncode < 0:
        return Survey(slots, f"the driver crashed with signal {-done.returncode}")
    return Survey(slots, lines[-1] if done.returncode and lines else "" if slots else "the driver lists no device")
