"""One audit, from an installed package to its report."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from pipeline.audit import devicecode, exported, gpucode, linking, metadata, policy, symlinks
from pipeline.audit.contents import Contents, Data
from pipeline.audit.devicecode import Code
from pipeline.audit.installed import Installed
from pipeline.audit.secrets import Leaks
from pipeline.base.errors import unknown
from pipeline.base.secrets import redact
from pipeline.formats import conda, elf
from pipeline.model.archs import in_order
from pipeline.model.package import AuditReport, Finding

_OTHER_BINARIES = (b"!<arch>\n", b"MZ", b"\xcf\xfa\xed\xfe")  # static libraries, PE, Mach-O
_CUT_SHORT = "the archives inside it are too large, or nested too deeply, to be searched to their end"


def audit(
    package: Path,
    prefix: Path,
    run_packages: Collection[str],
    *,
    build_paths: Sequence[str] = (),
) -> AuditReport:
    """Check `package`, which is installed in `prefix`. Of all else there, only `run_packages` may meet its needs."""
    declaration = conda.declaration(package)
    info = {f"info/{name}": data for name, data in conda.read_info(package).items()}
    installed = Installed(conda.read_info_json(package, "index.json")["name"], prefix, run_packages)
    leaks, links, contents = Leaks(), {}, Contents(package)
    code: dict[str, set[Code]] = {}
    packed: set[Code] = set()
    # The file is searched and not the prefix, which lacks what is not installed and what a link script has removed.
    for member in contents:
        leaks.search(member)
        found = devicecode.in_member(member)
        if member.inner is not None:
            packed |= found
        elif found:
            holder = installed.installed_name(member.name) if _is_host_binary(member.data) else gpucode.LOOSE_FILES
            code.setdefault(holder, set()).update(found)
        elif member.link and not member.name.startswith("info/"):
            links[member.name] = member.link
    # An archive may be test data, so its code is held to the declaration only where the package has no other.
    held_to_account = code or {gpucode.LOOSE_FILES: packed}

    subdir = installed.record.subdir
    has_elf = subdir.startswith(("linux", "noarch"))
    findings = [
        *metadata.check_not_empty(installed.record, info),
        *(gpucode.check(declaration.gpu, held_to_account) if declaration.gpu and installed.record.files else ()),
        *(linking.check(installed, info, build_paths) if has_elf else ()),
        *exported.check(installed),
        *symlinks.check(links),
        *leaks.findings,
    ]
    all_code = packed.union(*code.values())
    archs = in_order({found.arch for found in all_code})
    uses_cuda = any(arch.startswith(policy.DEVICE_CODE["cuda"]) for arch in archs)
    notes = [] if has_elf else [f"libraries, symbols and rpaths are not checked on {subdir}"]
    if contents.cut_short:
        notes.append(_CUT_SHORT)
    return AuditReport(
        findings=tuple(_waive(_redacted(findings), declaration.waive, installed.record.name)),
        archs=archs,
        cuda=gpucode.driver_for_binary_code(installed) if uses_cuda else "",
        ptx_cuda=gpucode.driver_for_ptx(all_code),
        notes=tuple(notes),
    )


def _is_host_binary(data: Data) -> bool:
    head = elf.header(data[:64])
    return head.machine in policy.ELF_MACHINES.values() if head else data[:8].startswith(_OTHER_BINARIES)


def _redacted(findings: Iterable[Finding]) -> Iterator[Finding]:
    return (Finding(f.id, redact(f.message), redact(f.path), f.waived) for f in findings)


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
        yield msgspec.structs.replace(finding, waived=next(reasons, finding.waived))
