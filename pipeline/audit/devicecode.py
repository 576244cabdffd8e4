"""Finds GPU code in any file by its own headers, so that it does not matter what embeds it or how.

One reader thus serves shared and static libraries, Windows programs and bytes included in a Rust binary.
"""

import re
import struct
import sys
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.base.mapping import Bytes
from pipeline.formats import elf

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"  # magic, version 1, a header of 16 bytes
_FATBIN_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_FATBIN_PTX, _FATBIN_CUBIN = 1, 2
_FATBIN_SCOPES = {0x100000: "a", 0x200000: "f"}
_EM_CUDA, _EM_AMDGPU = 190, 224
_PTX = re.compile(rb"\.version\s+(\d+)\.(\d+)\s+\.target\s+sm_(\d+[af]?)[\w, ]*\s+\.address_size")
_AMD_TARGET = re.compile(rb"amdgcn-\w*-amdhsa-\w*-(gfx[\da-f]+(?:-\d+)?(?:-generic)?)")
_SPIRV = b"\x03\x02\x23\x07\x00"
# After the magic: version 1.x, generator, bound, a zero, and OpCapability, with which every module starts.
_SPIRV_HEADER = re.compile(re.escape(_SPIRV) + rb".\x01\x00.{8}\x00{4}\x11\x00\x02\x00", re.DOTALL)
_COMPRESSED_BUNDLE = b"CCOB"
_BUNDLE_HEADER_SIZES = {1: 20, 2: 24, 3: 32}
_LARGEST_BUNDLE = 1 << 30


class Code(NamedTuple):
    arch: str
    ptx_version: tuple[int, int] | None = None


def scan(data: Bytes) -> set[Code]:
    found: set[Code] = set()
    start = at = 0
    # Fat binaries are most of a large library. They are stepped over, so only the rest is searched for other code.
    while (at := data.find(_FATBIN, at)) >= 0:
        if fatbin := _fatbin(data, at):
            found.update(fatbin[0], _bare_code(data, start, at))
            start = at = fatbin[1]
        else:
            at += 1
    return found.union(_bare_code(data, start, len(data)))


def _fatbin(data: Bytes, at: int) -> tuple[list[Code], int] | None:
    """A fat binary's code and its end, if its entries fill it exactly. Compression leaves their headers readable."""
    end = at + 16 + int.from_bytes(data[at + 8 : at + 16], "little")
    if end > len(data):
        return None
    found = []
    at += 16
    while at + _FATBIN_ENTRY.size <= end:
        kind, header_size, size, minor, major, number, flags = _FATBIN_ENTRY.unpack_from(data, at)
        if header_size < _FATBIN_ENTRY.size:
            return None
        scope = next((letter for bit, letter in _FATBIN_SCOPES.items() if flags & bit), "")
        if size and kind == _FATBIN_CUBIN:
            found.append(Code(f"sm_{number}{scope}"))
        elif size and kind == _FATBIN_PTX:
            found.append(Code(f"compute_{number}{scope}", (major, minor)))
        at += header_size + size
    return (found, end) if at == end else None


def _bare_code(data: Bytes, start: int, end: int) -> Iterator[Code]:
    yield from _code_objects(data, start, end)
    for at in _occurrences(data, b".address_size", start, end):
        if ptx := _PTX.search(data[max(start, at - 200) : at + 16]):
            yield Code(f"compute_{ptx[3].decode()}", (int(ptx[1]), int(ptx[2])))
    if any(_SPIRV_HEADER.match(data[at : at + 24]) for at in _occurrences(data, _SPIRV, start, end)):
        yield Code("spirv")
    for at in _occurrences(data, _COMPRESSED_BUNDLE, start, end):
        bundle = _decompress_bundle(data, at)
        yield from _code_objects(bundle, 0, len(bundle))


def _code_objects(data: Bytes, start: int, end: int) -> Iterator[Code]:
    for at in _occurrences(data, elf.MAGIC, start, end):
        if not (head := elf.header(data, at)) or at + head.sections_at > end:
            continue
        if head.machine == _EM_CUDA:
            # The layout of the flags changed with ABI 8, which came with Blackwell.
            number, specific = (head.flags >> 8, 0x8) if head.abi_version >= 8 else (head.flags, 0x800)
            number &= 0xFF
            yield Code(f"sm_{number}{'a' if number >= 90 and head.flags & specific else ''}")
        elif head.machine == _EM_AMDGPU and (target := _AMD_TARGET.search(data, at, at + head.sections_at)):
            yield Code(target[1].decode())


def _decompress_bundle(data: Bytes, at: int) -> bytes:
    """What clang's `--offload-compress` packed, or nothing if these four letters start something else."""
    version, method = (int.from_bytes(data[field : field + 2], "little") for field in (at + 4, at + 6))
    if version not in _BUNDLE_HEADER_SIZES or method > 1:
        return b""
    decompressor = zstd.ZstdDecompressor() if method else zlib.decompressobj()
    content = bytearray()
    try:
        for chunk in range(at + _BUNDLE_HEADER_SIZES[version], len(data), 1 << 20):
            content += decompressor.decompress(data[chunk : chunk + (1 << 20)], _LARGEST_BUNDLE - len(content))
            if decompressor.eof or len(content) >= _LARGEST_BUNDLE:
                break
    except (zstd.ZstdError, zlib.error):
        return b""
    return bytes(content)


def _occurrences(data: Bytes, text: bytes, start: int, end: int) -> Iterator[int]:
    while (start := data.find(text, start, end)) >= 0:
        yield start
        start += 1
