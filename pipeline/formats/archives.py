"""Archives that others made: how large they may be, and unpacking them inside one folder."""

import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from pipeline.base.errors import PipelineError

MAX_BYTES = 64 << 30
MAX_FILES = 2_000_000


class SizeLimit:
    """What one archive may still unpack to. Headers give the sizes, so a file is refused before it is read."""

    def __init__(self, archive: Path, most_bytes: int = MAX_BYTES) -> None:
        self.archive = archive
        self.most_bytes = most_bytes
        self.bytes = self.files = 0

    def take(self, size: int) -> None:
        self.bytes += size
        self.files += 1
        if self.bytes > self.most_bytes or self.files > MAX_FILES:
            limit = f"{self.most_bytes >> 30} GB or {MAX_FILES:,} files"
            raise PipelineError(f"{self.archive.name} unpacks to more than {limit}, which is the limit: split it")


def require_within_limits(archive: Path) -> None:
    """For a download that an engine will unpack. Any other kind of file passes, and so does a damaged archive."""
    limit = SizeLimit(archive)
    with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError, OSError):
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                for member in tar:
                    limit.take(member.size)
        else:
            with zipfile.ZipFile(archive) as zipped:
                for entry in zipped.infolist():
                    limit.take(entry.file_size)


def extract_tar(archive: Path, target: Path) -> None:
    """Unpack what stays inside `target`. Python has its own filter for this only from 3.11.4."""
    target.mkdir(parents=True, exist_ok=True)
    root = target.resolve()
    with tarfile.open(archive) as opened:
        opened.extraction_filter = lambda member, _: member
        for member in opened:
            path = root / member.name
            linked = (path.parent if member.issym() else root) / member.linkname
            if member.isdev() or not all(each.resolve().is_relative_to(root) for each in (path, linked)):
                raise PipelineError(f"{archive.name} holds '{member.name}', which leads out of its folder")
            member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
            member.uid, member.gid, member.uname, member.gname = -1, -1, "", ""
            opened.extract(member, root)
