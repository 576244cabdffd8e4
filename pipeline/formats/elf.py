"""The dynamic-linking tables of 64-bit little-endian ELF files, which is all that conda's Linux platforms use.

Tables are unpacked in bulk. Libraries such as torch's export 70,000 symbols, and an object for each takes seconds.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pipeline.base.mapping import Bytes, mapped

MAGIC = b"\x7fELF\x02\x01\x01"
_HEADER = struct.Struct("<7xBB7xHH12xQQI2xHHHH2x")
_SECTION = struct.Struct("<4xI16xQQII16x")
_EXECUTABLE, _SHARED = 2, 3
_PT_DYNAMIC, _PT_INTERP = 2, 3
_DYNAMIC, _DYNSYM, _VERDEF, _VERNEED, _VERSYM = 6, 11, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_LOCAL, _WEAK = 0, 2
_RELA = 4
_COPY_RELOCATIONS = {62: 5, 183: 1024, 21: 19}  # by machine


class Header(NamedTuple):
    os_abi: int
    abi_version: int
    type: int
    machine: int
    segments_at: int
    sections_at: int
    flags: int
    segment_size: int
    segments: int
    section_size: int
    sections: int


class _Section(NamedTuple):
    type: int
    offset: int
    size: int
    link: int
    info: int


class Version(NamedTuple):
    """A symbol version that a binary needs from a library."""

    library: str
    name: str
    weak: bool = False


class Import(NamedTuple):
    name: str
    version: Version | None

    def __str__(self) -> str:
        return f"{self.name}@{self.version.name}" if self.version else self.name


class DamagedError(Exception):
    """The file starts as ELF, and its tables cannot be read."""


def header(data: Bytes, at: int = 0) -> Header | None:
    raw = data[at : at + _HEADER.size]
    return Header(*_HEADER.unpack(raw)) if len(raw) == _HEADER.size and raw.startswith(MAGIC) else None


def read(path: Path) -> "Binary | None":
    """A dynamically linked program or library, or None for any other file."""
    with mapped(path) as data:
        if not (head := header(data)) or head.type not in (_EXECUTABLE, _SHARED):
            return None
        try:
            starts = (head.segments_at + index * head.segment_size for index in range(head.segments))
            segments = {kind for kind, size in (struct.unpack_from("<I28xQ", data, at) for at in starts) if size}
            return Binary(path, data, head, _PT_INTERP in segments) if _PT_DYNAMIC in segments else None
        except (struct.error, LookupError, ValueError, OverflowError):
            raise DamagedError from None


class Binary:
    def __init__(self, path: Path, data: Bytes, head: Header, has_interpreter: bool) -> None:
        starts = (head.sections_at + index * head.section_size for index in range(head.sections))
        sections = [_Section(*_SECTION.unpack_from(data, at)) for at in starts]
        by_type = {section.type: section for section in sections}

        def table(section: _Section | None, entry_size: int = 1) -> bytes:
            content = data[section.offset : section.offset + section.size] if section else b""
            if section and (len(content) != section.size or section.size % entry_size):
                raise ValueError
            return content

        self.path = path
        self.machine = head.machine
        # Latin-1 keeps offsets, so names are slices of one string.
        self._strings = table(sections[by_type[_DYNAMIC].link]).decode("latin-1")
        self._symbols = table(by_type.get(_DYNSYM), 24)
        self._symbol_versions = table(by_type.get(_VERSYM), 2) or bytes(len(self._symbols) // 12)
        self._defined = dict(self._read_definitions(table(by_type.get(_VERDEF))))
        self._needed = dict(self._read_needs(table(by_type.get(_VERNEED))))

        tags: dict[int, list[str]] = {_NEEDED: [], _SONAME: [], _RPATH: [], _RUNPATH: []}
        for tag, value in struct.iter_unpack("<qQ", table(by_type[_DYNAMIC], 16)):
            if tag == 0:
                break
            if tag in tags:
                tags[tag].append(self._text(value).encode("latin-1").decode(errors="replace"))
        self.needed = tags[_NEEDED]
        self.soname = next(iter(tags[_SONAME]), path.name)
        self.rpath = [entry for text in tags[_RPATH] for entry in text.split(":") if entry]
        self.runpath = [entry for text in tags[_RUNPATH] for entry in text.split(":") if entry]
        self.is_program = has_interpreter and not tags[_SONAME]
        relocations = (table(section, 24) for section in sections if section.type == _RELA and self.is_program)
        copy = _COPY_RELOCATIONS.get(head.machine)
        self._copied = {n for rows in relocations for kind, n in struct.iter_unpack("<8xII8x", rows) if kind == copy}
        self.versions_defined = set(self._defined.values())
        self.versions_needed = list(self._needed.values())

    @cached_property
    def imports(self) -> list[Import]:
        """The symbols without which it does not load. Those that a program copies into itself are among them."""
        return [
            Import(self._text(name), self._needed.get(version))
            for number, ((name, info, section), version) in enumerate(self._entries())
            if name and info >> 4 not in (_LOCAL, _WEAK) and (not section or number in self._copied)
        ]

    @cached_property
    def exports(self) -> dict[str, tuple[str, ...]]:
        """Each symbol that it supplies, with its versions. An empty version satisfies any."""
        found: dict[str, tuple[str, ...]] = {}
        for (name, info, section), version in self._entries():
            if section and info >> 4 != _LOCAL and version not in self._needed:
                text = self._text(name)
                found[text] = (*found.get(text, ()), self._defined.get(version, "") if version > 1 else "")
        return found

    def supplies(self, symbol: Import) -> bool:
        versions = self.exports.get(symbol.name, ())
        return bool(versions) and (symbol.version is None or symbol.version.name in versions or "" in versions)

    def _entries(self) -> Iterator[tuple[tuple[int, int, int], int]]:
        versions = (version & 0x7FFF for (version,) in struct.iter_unpack("<H", self._symbol_versions))
        return zip(struct.iter_unpack("<IBxH16x", self._symbols), versions, strict=False)

    def _text(self, at: int) -> str:
        return self._strings[at : self._strings.find("\0", at)]

    def _read_definitions(self, table: bytes) -> Iterator[tuple[int, str]]:
        for at, (index, names) in _chain(table, 0, "<4xH6xII"):
            yield index, self._text(struct.unpack_from("<I", table, at + names)[0])

    def _read_needs(self, table: bytes) -> Iterator[tuple[int, Version]]:
        for at, (library, versions) in _chain(table, 0, "<4xIII"):
            for _, (flags, index, name) in _chain(table, at + versions, "<4xHHII"):
                yield index & 0x7FFF, Version(self._text(library), self._text(name), bool(flags & _WEAK))


def _chain(table: bytes, at: int, layout: str) -> Iterator[tuple[int, list[int]]]:
    """Walk records whose last field is the distance to the next."""
    step = len(table)
    while step:
        *fields, step = struct.unpack_from(layout, table, at)
        yield at, fields
        at += step
