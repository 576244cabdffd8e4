"""One audit, from an installed package to its report."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from pipeline.audit import devicecode, exported, gpucode, linking, metadata, policy
from pipeline.audit.devicecode import Code
from pipeline.audit.installed import Installed
from pipeline.base.errors import unknown
from pipeline.base.mapping import Bytes, mapped
from pipeline.base.secrets import known, redact
from pipeline.formats import conda, elf
from pipeline.model.archs import in_order
from pipeline.model.package import AuditReport, Finding

_OTHER_BINARIES = (b"!<arch>\n", b"MZ", b"\xcf\xfa\xed\xfe")  # static libraries, PE, Mach-O
_CREDENTIAL = "it holds a token or a password; keep that out of the recipe and its addresses, and revoke it"


def audit(
    package: Path,
    prefix: Path,
    run_packages: Collection[str],
    *,
    secrets: frozenset[str] = frozenset(),
    build_paths: Sequence[str] = (),
) -> AuditReport:
    """Check `package`, which is installed in `prefix`. Of all else there, only `run_packages` may meet its needs."""
    declaration = conda.declaration(package)
    info = {f"info/{name}": data for name, data in conda.read_info(package).items()}
    installed = Installed(conda.read_info_json(package, "index.json")["name"], prefix, run_packages)
    needles = [secret.encode(errors="surrogateescape") for secret in secrets | known() if secret]

    leaks = [n for n, data in info.items() if _holds(data, needles) or metadata.holds_url_credential(n, data)]
    code: dict[str, set[Code]] = {}
    for name, path in installed.files.items():
        with mapped(path) as data:
            if found := devicecode.scan(data):
                code.setdefault(name if _is_host_binary(data) else gpucode.LOOSE_FILES, set()).update(found)
            if _holds(data, needles):
                leaks.append(name)

    subdir = installed.record.subdir
    has_elf = subdir.startswith(("linux", "noarch"))
    findings = [
        *metadata.check_not_empty(installed.record, info),
        *(gpucode.check(declaration.gpu, code) if declaration.gpu and installed.record.files else ()),
        *(linking.check(installed, build_paths) if has_elf else ()),
        *exported.check(installed),
        *(Finding("credential", _CREDENTIAL, name) for name in leaks),
    ]
    all_code = set().union(*code.values())
    archs = in_order({found.arch for found in all_code})
    uses_cuda = any(arch.startswith(policy.DEVICE_CODE["cuda"]) for arch in archs)
    return AuditReport(
        findings=tuple(_waive(_redacted(findings, secrets), declaration.waive, installed.record.name)),
        archs=archs,
        cuda=gpucode.driver_for_binary_code(installed) if uses_cuda else "",
        ptx_cuda=gpucode.driver_for_ptx(all_code),
        notes=() if has_elf else (f"libraries, symbols and rpaths are not checked on {subdir}",),
    )


def _holds(data: Bytes, needles: list[bytes]) -> bool:
    return any(data.find(needle) >= 0 for needle in needles)


def _is_host_binary(data: Bytes) -> bool:
    head = elf.header(data)
    return head.machine in policy.ELF_MACHINES.values() if head else data[:8].startswith(_OTHER_BINARIES)


def _redacted(findings: Iterable[Finding], secrets: frozenset[str]) -> Iterator[Finding]:
    return (Finding(f.id, redact(f.message, secrets), redact(f.path, secrets)) for f in findings)


def _waive(findings: Iterable[Finding], waivers: dict[str, str], package: str) -> Iterator[Finding]:
    """A waiver is `ID` for the whole package, or `ID:PATTERN` for some of its files, or of a recipe's outputs."""
    valid = []
    for key, reason in waivers.items():
        rule, _, pattern = key.partition(":")
        if rule not in policy.RULES:
            yield Finding("waiver-invalid", f"extra.pipeline.waive: {unknown('finding', rule, policy.RULES)}")
        elif not reason.strip():
            yield Finding("waiver-invalid", f"extra.pipeline.waive: say why '{key}' is acceptable")
        else:
            valid.append((rule, pattern.strip() or "*", reason))
    for finding in findings:
        subject = finding.path or package
        reasons = (why for rule, pattern, why in valid if rule == finding.id and fnmatchcase(subject, pattern))
        yield msgspec.structs.replace(finding, waived=next(reasons, ""))
