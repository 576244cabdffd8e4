"""What a package says about itself, and what has been found out about it."""

from typing import Literal

from msgspec import Struct

DeviceKind = Literal["cuda", "rocm", "vulkan", "sycl", "metal"]
HostState = Literal["passed", "failed", "none"]
GpuState = Literal["passed", "failed", "pending", "none"]


class GpuSuite(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`extra.pipeline.gpu` of a recipe."""

    device: DeviceKind
    archs: str = ""
    """What the binaries must hold: `7.5 8.6+PTX`, `gfx1100`."""
    test: str = ""
    """A shell command that writes JUnit XML to `$PIPELINE_JUNIT`."""
    requirements: tuple[str, ...] = ()
    timeout: int = 3600
    min_tests: int = 1
    allow_software: bool = False
    """Whether a run on a device that the CPU emulates is enough for a release."""


class Provenance(Struct, frozen=True, kw_only=True):
    """Where a package came from. The pipeline writes it into the package, as `extra.pipeline.built`."""

    schema: int = 1
    job: str
    recipe: str
    platform: str
    values: dict[str, str]
    key: str
    inputs: dict[str, str]
    """What the key was made from, by readable name, so that two keys can be compared."""
    toolchain: str = ""
    """The compiler that did not come from a channel, in words."""
    sources: tuple[str, ...] = ()
    """The source archives and commits used."""


class Declaration(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`extra.pipeline` of a recipe. It travels inside the package."""

    gpu: GpuSuite | None = None
    no_tests: str = ""
    """Why the package has no tests. Without tests or a reason, it is not released."""
    no_gpu_tests: str = ""
    """Why a GPU package has no suite. It is published as a waiver."""
    waive: dict[str, str] = {}
    """Audit findings that are accepted: id to reason."""
    test_timeout: int = 3600
    """Seconds for a package's ordinary tests."""
    compile_memory_gb: float = 1.5
    """The most memory that one compile takes."""
    network: bool = False
    """Whether its scripts and host tests may reach the network."""
    host_paths: tuple[str, ...] = ()
    """Folders and files of the build machine that its scripts and host tests may read."""
    built: Provenance | None = None


class Isolation(Struct, frozen=True):
    """How far a build's scripts were kept from the machine."""

    sandbox: bool = False
    """They ran in namespaces of their own, and saw only the files that the key covers."""
    network: bool = True
    """They could reach the network."""


class Finding(Struct, frozen=True, omit_defaults=True):
    id: str
    message: str
    path: str = ""
    waived: str = ""
    """The recipe's reason for accepting it."""


class AuditReport(Struct, frozen=True):
    findings: tuple[Finding, ...] = ()
    archs: tuple[str, ...] = ()
    """The device code found: `sm_86`, `compute_86`, `gfx1100`, `spirv`."""
    cuda: str = ""
    """The oldest CUDA version that a driver must support to run the binary code."""
    ptx_cuda: str = ""
    """The same for the PTX, which the driver itself compiles."""
    notes: tuple[str, ...] = ()
    """What could not be checked."""

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.waived]

    @property
    def lines(self) -> list[str]:
        found = ((f.id, f.path, f.message + (f.waived and f" (waived: {f.waived})")) for f in self.findings)
        return [*(": ".join(filter(None, parts)) for parts in found), *(f"note: {note}" for note in self.notes)]


class Device(Struct, frozen=True):
    kind: DeviceKind
    name: str
    index: int = 0
    arch: str = ""
    """Compute capability (`9.0`) or AMD target (`gfx1100`)."""
    driver: str = ""
    cuda: str = ""
    """The newest CUDA version that the driver supports."""
    software: bool = False


class TestCase(Struct, frozen=True):
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    seconds: float = 0.0


class Receipt(Struct, frozen=True, kw_only=True):
    """One real run of a package's GPU suite."""

    schema: int = 1
    filename: str
    sha256: str
    device: Device
    environment: tuple[str, ...]
    """File names of the packages installed beside it."""
    from_node: tuple[str, ...] = ()
    """Packages left out of a bundle, whose libraries the node supplied."""
    passed: bool
    reason: str = ""
    cases: tuple[TestCase, ...]
    finished: str
    """ISO 8601, in UTC."""
    seconds: float
    log: str


class Waiver(Struct, frozen=True):
    reason: str
    by: str
    at: str


class Evidence(Struct, frozen=True, kw_only=True):
    """All that is known of one package file. It lies beside the package, in `output/` and on a channel."""

    schema: int = 1
    subdir: str
    filename: str
    sha256: str
    declaration: Declaration
    checked: str = ""
    """Digest of the test environments and audit rules that gave `audit` and `host`."""
    audit: AuditReport | None = None
    """None if the audit did not finish."""
    host: HostState = "none"
    reason: str = ""
    """Why the audit did not finish, or the host tests failed."""
    receipts: tuple[Receipt, ...] = ()
    waiver: Waiver | None = None

    @property
    def latest_receipts(self) -> list[Receipt]:
        """The last run on each model of device, so that a later pass on one card cannot hide a failure on another."""
        own = sorted((r for r in self.receipts if r.sha256 == self.sha256), key=lambda receipt: receipt.finished)
        return list({receipt.device.name: receipt for receipt in own}.values())

    @property
    def gpu(self) -> GpuState:
        if not (self.declaration.gpu and self.declaration.gpu.test):
            return "none"
        if not (receipts := self.latest_receipts):
            return "pending"
        return "passed" if all(receipt.passed for receipt in receipts) else "failed"

    @property
    def software_only(self) -> bool:
        return bool(self.latest_receipts) and all(receipt.device.software for receipt in self.latest_receipts)

    @property
    def failure(self) -> str:
        """Why this package must not be used, or nothing."""
        if self.audit is None:
            return self.reason or "it has not been audited"
        findings = [f"  {f.id}: {f.path or self.filename}: {f.message}" for f in self.audit.failures]
        lines = ["audit failed:", *findings] if findings else []
        if lines := lines + [self.reason or "its tests failed"] * (self.host == "failed"):
            return "\n".join(lines)
        failed = (receipt for receipt in self.latest_receipts if not receipt.passed)
        return "\n".join(f"GPU suite failed on {receipt.device.name}: {receipt.reason}" for receipt in failed)
