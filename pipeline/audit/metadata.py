"""The rules that read a package's `info/` folder."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.base import yamltext
from pipeline.base.secrets import secrets_in
from pipeline.environments.prefixes import Record
from pipeline.model.package import Finding

# Where the builders record the addresses of channels and sources.
_RECORDS_OF_THE_BUILD = re.compile(r"info/(about\.json|index\.json|recipe/[^/]+\.yaml)")
_PLACEHOLDER = re.compile(r"[${}<>*]")
_DEFAULT_SCRIPTS = ("info/recipe/build.sh", "info/recipe/build.bat", "info/recipe/bld.bat")


def holds_url_credential(name: str, data: bytes) -> bool:
    """Elsewhere such addresses are nearly always examples, so only secrets known to be real count there."""
    found = secrets_in(data.decode(errors="replace")) if _RECORDS_OF_THE_BUILD.fullmatch(name) else ()
    return any(not _PLACEHOLDER.search(secret) for secret in found)


def check_not_empty(record: Record, info: dict[str, bytes]) -> Iterator[Finding]:
    if record.files:
        return
    if _was_meant_to_install(info):
        yield Finding("package-empty", "the build installed nothing; the script must put its files under $PREFIX")
    elif not record.depends:
        yield Finding("package-empty", "it has neither files nor dependencies; add a build script or run requirements")


def _was_meant_to_install(info: dict[str, bytes]) -> bool:
    if rendered := _load(info, "info/recipe/rendered_recipe.yaml"):
        recipe = rendered.get("recipe") or {}
        shares_sources = len((rendered.get("build_configuration") or {}).get("subpackages") or ()) > 1
    else:
        recipe = _load(info, "info/recipe/meta.yaml")
        shares_sources = any(name.startswith("info/recipe/parent/") for name in info)
    script = (recipe.get("build") or {}).get("script")
    if isinstance(script, dict):
        script = script.get("content") or script.get("file")
    # An output inherits its recipe's sources and folder, whether or not it has a use for them.
    inherited = recipe.get("source") or any(name in info for name in _DEFAULT_SCRIPTS)
    return bool(script or (inherited and not shares_sources))


def _load(info: dict[str, bytes], name: str) -> dict[str, Any]:
    content = yamltext.parse(info.get(name, b""), Path(name)).plain()
    return content if isinstance(content, dict) else {}
