"""Hands conda-build the sources that the pipeline has fetched."""

from pathlib import Path
from typing import Any

from conda_build import source

from .common import Document, around


def provide(paths: list[str]) -> None:
    """conda-build still unpacks and patches them. The recipe in the package keeps its own addresses."""

    @around(source, "provide")
    def _(original: Any, meta: Any) -> Any:
        local = meta.copy()
        written = [each for each in meta.get_section("source") if each]
        local.meta["source"] = [_local_source(each, Path(path)) for each, path in zip(written, paths, strict=True)]
        return original(local)


def _local_source(written: Document, path: Path) -> Document:
    kept = {key: value for key, value in written.items() if key in ("folder", "patches", "no_hoist")}
    if path.is_dir() or "url" not in written:
        return kept | {"path": str(path)}
    name = written.get("fn") or path.name
    return kept | {"url": path.as_uri(), "fn": f"{name}.tar.gz" if name.endswith(".crate") else name}
