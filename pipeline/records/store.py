"""A folder of packages with the evidence on each: `output/`, a finished build, or another machine's output."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from pipeline.base.errors import ConfigError, PipelineError
from pipeline.base.files import digest, link_or_copy, locked, read_json, write_json
from pipeline.base.platforms import PLATFORMS
from pipeline.model.package import Evidence, Receipt

_INDEXED = ".indexed"


def evidence_name(subdir: str, filename: str) -> str:
    """Where a package's evidence lies, from the root of a store or a channel."""
    return f"evidence/{subdir}/{filename}.json"


class Store:
    """Packages lie in `<subdir>/`, as in any channel. Failed ones lie in `broken/<subdir>/`, where no client looks."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, evidence: Evidence) -> Path:
        return self.root / ("broken" if evidence.failure else "") / evidence.subdir / evidence.filename

    def all(self) -> list[Evidence]:
        found = (self.get(p.parent.name, p.stem) for p in sorted(self.root.glob(evidence_name("*", "[!.]*"))))
        return [evidence for evidence in found if evidence]

    def get(self, subdir: str, filename: str) -> Evidence | None:
        """Damaged evidence counts as none, so its package is built or checked again."""
        try:
            return read_json(self.root / evidence_name(subdir, filename), Evidence)
        except ConfigError:  # a later format, which must not be overwritten
            raise
        except (PipelineError, FileNotFoundError):
            return None

    def put(self, evidence: Evidence, package: Path) -> Evidence:
        """Add or update a package. Receipts already held for the same bytes are kept."""
        with locked(self.root / ".store.lock"):
            old = self.get(evidence.subdir, evidence.filename)
            if old and old.sha256 == evidence.sha256:
                receipts = (*old.receipts, *(r for r in evidence.receipts if r not in old.receipts))
                evidence = msgspec.structs.replace(evidence, receipts=receipts)
            link_or_copy(package, self.path(evidence))
            write_json(self.root / evidence_name(evidence.subdir, evidence.filename), evidence)
            if old and self.path(old) != self.path(evidence):
                self.path(old).unlink(missing_ok=True)
        return evidence

    def add_receipts(self, evidence: Evidence, receipts: Iterable[Receipt]) -> Evidence:
        return self.put(
            msgspec.structs.replace(evidence, receipts=(*evidence.receipts, *receipts)), self.path(evidence)
        )

    def discard(self, evidence: Evidence) -> None:
        (self.root / evidence_name(evidence.subdir, evidence.filename)).unlink(missing_ok=True)
        self.path(evidence).unlink(missing_ok=True)

    def index(self) -> None:
        """Bring `repodata.json` into step with the packages, so that conda can install from here."""
        (self.root / "noarch").mkdir(parents=True, exist_ok=True)
        subdirs = [self.root / name for name in ("noarch", *PLATFORMS) if (self.root / name).is_dir()]
        if stale := [subdir for subdir in subdirs if _listing(subdir) != _indexed_listing(subdir)]:
            import asyncio

            from rattler import Subdir
            from rattler.index import index_fs

            with locked(self.root / ".store.lock"):
                for subdir in stale:
                    listing = _listing(subdir)
                    # `force`, because py-rattler would keep the old hash of a file that was replaced.
                    indexing = index_fs(self.root, Subdir(subdir.name), write_zst=False, write_shards=False, force=True)
                    try:
                        asyncio.run(indexing)
                    except Exception as error:  # py-rattler's errors share no base class
                        raise PipelineError(f"cannot write the index of {subdir}: {error}") from None
                    (subdir / _INDEXED).write_text(listing)


def _listing(subdir: Path) -> str:
    files = ((path.name, path.stat()) for path in subdir.glob("*.conda"))
    return digest(sorted((name, status.st_size, status.st_mtime_ns, status.st_ino) for name, status in files))


def _indexed_listing(subdir: Path) -> str | None:
    return (
        (subdir / _INDEXED).read_text()
        if (subdir / _INDEXED).exists() and (subdir / "repodata.json").exists()
        else None
    )
