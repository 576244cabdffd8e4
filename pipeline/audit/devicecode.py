"""Finds GPU code in any file by its own headers, so that it does not matter what embeds it or how.

One reader thus serves shared and static libraries, Windows programs and bytes included in a Rust binary.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.audit.contents import Contents, Data, Member, spooled, zstd
from pipeline.formats import elf
from pipeline.model.archs import in_order

_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"  # magic, version 1, a header of 16 bytes
_FATBIN_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_FATBIN_PTX, _FATBIN_CUBIN, _FATBIN_LTO = 1, 2, 8
_FATBIN_SCOPES = {0x100000: "a", 0x200000: "f"}
_EM_CUDA, _EM_AMDGPU = 190, 224
_GAP = rb"(?:\s|//[^\n]*\n)+"
_PTX = re.compile(rb"\.version\s+(\d+)\.(\d+)" + _GAP + rb"\.target\s+sm_(\d+[af]?)")
_PTX_TARGET = re.compile(rb"\.target\s+sm_\d+[\w,]*(?: [\w,]+)*" + _GAP + rb"\.(address_size|visible|entry|func)")
_PROSE = (".md", ".rst", ".html", ".adoc", ".tex")  # PTX in these is an example
_AMD_TARGET = re.compile(rb"amdgcn-\w*-amdhsa-\w*-(gfx[\da-f]+(?:-\d+)?(?:-generic)?)")
_SPIRV = b"\x03\x02\x23\x07\x00"
# After the magic: version 1.x, generator, bound, a zero, and OpCapability, with which every module starts.
_SPIRV_HEADER = re.compile(re.escape(_SPIRV) + rb".\x01\x00.{8}\x00{4}\x11\x00\x02\x00", re.DOTALL)
_COMPRESSED_BUNDLE = b"CCOB"
_BUNDLE_HEADER_SIZES = {1: 20, 2: 24, 3: 32}
_LARGEST_BUNDLE, _STEP = 4 << 30, 1 << 20
_METAL_LIBRARY = b"MTLB"


class Code(NamedTuple):
    arch: str
    ptx_version: tuple[int, int] | None = None


def in_package(package: Path) -> tuple[str, ...]:
    """The architectures that the audit would report. Nothing is installed, and large files pass through the disk."""
    return in_order({code.arch for member in Contents(package) for code in in_member(member)})


def in_member(member: Member) -> set[Code]:
    """What lies under `info/` is not installed: the recipe, and its tests."""
    if member.name.startswith("info/"):
        return set()
    found = scan(member.data)
    if (member.inner or member.name).removesuffix(".gz").endswith(_PROSE):
        return {code for code in found if not code.ptx_version}
    return found


def scan(data: Data) -> set[Code]:
    if data[:4] == _METAL_LIBRARY and int.from_bytes(data[16:24], "little") == len(data):
        return {Code("metal")}
    found: set[Code] = set()
    start = at = 0
    # Fat binaries are most of a large library. They are stepped over, so only the rest is searched for other code.
    while (at := data.find(_FATBIN, at, len(data))) >= 0:
        if fatbin := _fatbin(data, at):
            found.update(fatbin[0], _bare_code(data, start, at))
            start = at = fatbin[1]
        else:
            at += 1
    return found.union(_bare_code(data, start, len(data)))


def _fatbin(data: Data, at: int) -> tuple[list[Code], int] | None:
    """A fat binary's code and its end, if its entries fill it exactly. Compression leaves their headers readable."""
    end = at + 16 + int.from_bytes(data[at + 8 : at + 16], "little")
    if end > len(data):
        return None
    found = []
    at += 16
    while at + _FATBIN_ENTRY.size <= end:
        kind, header_size, size, minor, major, number, flags = _FATBIN_ENTRY.unpack(data[at : at + _FATBIN_ENTRY.size])
        if header_size < _FATBIN_ENTRY.size:
            return None
        scope = next((letter for bit, letter in _FATBIN_SCOPES.items() if flags & bit), "")
        if size and kind == _FATBIN_CUBIN:
            found.append(Code(f"sm_{number}{scope}"))
        elif size and kind == _FATBIN_PTX:
            found.append(Code(f"compute_{number}{scope}", (major, minor)))
        elif size and kind == _FATBIN_LTO:
            found.append(Code(f"lto_{number}{scope}"))
        at += header_size + size
    return (found, end) if at == end else None


def _bare_code(data: Data, start: int, end: int) -> Iterator[Code]:
    yield from _code_objects(data, start, end)
    for at in _occurrences(data, b".target", start, end):
        if _PTX_TARGET.match(data[at : at + 400]) and (ptx := _PTX.search(data[max(start, at - 400) : at + 40])):
            yield Code(f"compute_{ptx[3].decode()}", (int(ptx[1]), int(ptx[2])))
    if any(_SPIRV_HEADER.match(data[at : at + 24]) for at in _occurrences(data, _SPIRV, start, end)):
        yield Code("spirv")
    for at in _occurrences(data, _COMPRESSED_BUNDLE, start, end):
        with spooled(_decompress_bundle(data, at)) as bundle:
            yield from _code_objects(bundle, 0, len(bundle))


def _code_objects(data: Data, start: int, end: int) -> Iterator[Code]:
    for at in _occurrences(data, elf.MAGIC, start, end):
        if not (head := elf.header(data[at : at + 64])) or at + head.sections_at > end:
            continue
        if head.machine == _EM_CUDA:
            # The layout of the flags changed with ABI 8, which came with Blackwell.
            number, specific = (head.flags >> 8, 0x8) if head.abi_version >= 8 else (head.flags, 0x800)
            number &= 0xFF
            yield Code(f"sm_{number}{'a' if number >= 90 and head.flags & specific else ''}")
        elif head.machine == _EM_AMDGPU:
            named = _occurrences(data, b"amdgcn-", at, at + head.sections_at)
            if target := next(filter(None, (_AMD_TARGET.match(data[name : name + 80]) for name in named)), None):
                yield Code(target[1].decode())


def _decompress_bundle(data: Data, at: int) -> Iterator[bytes]:
    """What clang's `--offload-compress` packed, or nothing if these four letters start something else."""
    version, method = (int.from_bytes(data[field : field + 2], "little") for field in (at + 4, at + 6))
    if version not in _BUNDLE_HEADER_SIZES or method > 1:
        return
    decompressor: Any = zstd.ZstdDecompressor() if method else zlib.decompressobj()
    at += _BUNDLE_HEADER_SIZES[version]
    with suppress(zstd.ZstdError, zlib.error):
        for _ in range(_LARGEST_BUNDLE // _STEP):
            # Each step gives a bounded piece. zstd keeps the input that is left over, and zlib hands it back.
            packed = b"" if method else decompressor.unconsumed_tail
            if not packed and (not method or decompressor.needs_input):
                packed, at = data[at : at + _STEP], at + _STEP
            piece = decompressor.decompress(packed, _STEP)
            yield piece
            if decompressor.eof or not (piece or packed):
                break


def _occurrences(data: Data, text: bytes, start: int, end: int) -> Iterator[int]:
    while (start := data.find(text, start, end)) >= 0:
        yield start
        start += 1
