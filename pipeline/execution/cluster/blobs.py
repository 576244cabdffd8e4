"""Files by content hash: how they are kept on a worker, and how they travel in either direction."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pipeline.base.errors import PipelineError
from pipeline.base.files import link_or_copy, sha256_file
from pipeline.storage.opening import open_storage

CHUNK_BYTES = 8 << 20
"""The most that one message carries, and so the most of a file that the scheduler ever holds."""

Piece = tuple[str, int, bytes, bool]
"""SHA-256, offset, data, and whether the file ends here."""


class Blobs(NamedTuple):
    folder: Path

    def path(self, sha256: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise PipelineError(f"'{sha256}' is not a SHA-256")
        return self.folder / sha256

    def holds(self, sha256: str) -> bool:
        """A file that was damaged here is not held, so it is sent again."""
        return (file := self.path(sha256)).is_file() and sha256_file(file) == sha256

    def add(self, file: Path) -> str:
        link_or_copy(file, self.path(sha256 := sha256_file(file)))
        return sha256

    def write(self, pieces: Iterable[Piece], sender: str) -> None:
        """`sender` keeps apart two transfers of the same file."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for sha256, offset, data, last in pieces:
            partial = self.path(sha256).with_suffix(f".{sender}")
            with partial.open("ab" if offset else "wb") as stream:
                stream.write(data)
            if last:
                self._accept(partial, sha256)

    def fetch(self, exchange: str, sha256: str, sender: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        open_storage(exchange).download(f"blobs/{sha256}", partial := self.path(sha256).with_suffix(f".{sender}"))
        self._accept(partial, sha256)

    def place(self, files: Mapping[str, str], root: Path) -> None:
        """Lay out `files`, which maps relative paths to hashes."""
        for name, sha256 in files.items():
            link_or_copy(self.path(sha256), Path(os.path.normpath(root / name)))

    def _accept(self, partial: Path, sha256: str) -> None:
        if sha256_file(partial) != sha256:
            partial.unlink()
            raise PipelineError(f"a file changed or was damaged on its way (SHA-256 {sha256}): build again")
        partial.replace(self.path(sha256))


def deposit(exchange: str, file: Path, sha256: str) -> None:
    if not (storage := open_storage(exchange)).exists(f"blobs/{sha256}"):
        storage.upload(file, f"blobs/{sha256}")


def pieces(sha256: str, file: Path, start: int = 0) -> Iterator[Piece]:
    size = file.stat().st_size
    with file.open("rb") as stream:
        for offset in range(start, max(size, 1), CHUNK_BYTES):
            stream.seek(offset)
            yield sha256, offset, stream.read(CHUNK_BYTES), offset + CHUNK_BYTES >= size


def messages(files: Mapping[str, Path]) -> Iterator[list[Piece]]:
    """Small files together, and large ones in parts."""
    message: list[Piece] = []
    size = 0
    for piece in (piece for sha256, file in files.items() for piece in pieces(sha256, file)):
        if message and size + len(piece[2]) > CHUNK_BYTES:
            yield message
            message, size = [], 0
        message.append(piece)
        size += len(piece[2])
    if message:
        yield message
