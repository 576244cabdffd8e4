"""Gives conda-build its environments from the lock, linked by rattler from the packages that it has unpacked."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from conda.models.match_spec import MatchSpec
from conda.models.records import PackageRecord
from conda_build import build, environ, render, utils

from .common import Document
from .patches import around, nothing

_BYTECODE = re.compile(r"__pycache__[/\\]([^./\\]+)\.[^/\\]*pyc$")


class Environments:
    def __init__(self, request: Document) -> None:
        self.request = request
        self.own = {document["package"]["name"] for document in request["documents"]}
        self.packages = {each["pin"]["filename"]: each for held in request["environments"].values() for each in held}
        self.installed: dict[str, set[str]] = {}
        self.solve = environ.get_package_records if request["engine"] == "boa" else None
        self.solved: set[str] = set()

    def take_over(self) -> None:
        places = {"-".join(each["triple"]): each["place"] for each in self.packages.values()}
        environ.get_package_records = self.records
        environ.create_env = self.create
        render.find_pkg_dir_or_file_in_pkgs_dirs = lambda name, *_, **__: places[name]
        render.get_build_index = build.get_build_index = lambda *_, **__: ({}, 0, None)
        build._delegated_update_index = environ.remove_existing_packages = nothing

        @around(utils, "prefix_files")
        def _(original: Any, prefix: str) -> set[str]:
            """rattler compiles no bytecode, so Python leaves some among the dependencies. That is not the package's."""
            before = self.installed.get(str(prefix), ())
            return {name for name in original(prefix) if not _is_bytecode_of(name, before)}

    def records(self, prefix: str, specs: Any, env: str, **options: Any) -> list[Any]:
        # The call does not say which output asks, but each of its callers holds that in `m`.
        meta = sys._getframe(1).f_locals["m"]
        name = f"{meta.name()}/{env}"
        if meta.build_is_host and not self.request["environments"].get(name):
            name = f"{meta.name()}/host"
        if not specs or name not in self.request["environments"]:
            return []
        packages = self.request["environments"][name]
        locked = {each["triple"][0]: _record(each) for each in packages}
        parsed = map(MatchSpec, map(utils.ensure_valid_spec, specs))
        wanted = [spec for spec in parsed if spec.name not in self.own and not spec.name.startswith("__")]
        if unmet := [str(spec) for spec in wanted if spec.name not in locked or not spec.match(locked[spec.name])]:
            raise RuntimeError(f"{name} asks for {', '.join(unmet)} while it builds, which it did not when rendered")
        if self.solve and name not in self.solved and name in self.request["pins"]:
            self.solved.add(name)
            asked = [*wanted, *(locked.keys() - self.own), self.request["pins"][name]]
            self.solve(prefix, asked, env, **options | {"channel_urls": self.request["channels"]})
        return [locked[each["triple"][0]] for each in packages if self._exists(each)]

    def create(self, prefix: str, records: list[Any], **_: Any) -> None:
        if prefix in self.installed or not records:  # the first time, it holds what the pipeline has linked ahead
            utils.rm_rf(prefix)
        if records:
            pins = [self.packages[record.fn]["pin"] for record in records]
            (listed := Path(self.request["folder"], "pins.json")).write_text(json.dumps(pins))
            subprocess.run([*self.request["linker"], prefix, listed], check=True)
        Path(prefix, "conda-meta").mkdir(parents=True, exist_ok=True)
        self.installed.pop(prefix, None)
        self.installed[prefix] = utils.prefix_files(prefix)

    def _exists(self, package: Document) -> bool:
        return package["triple"][0] not in self.own or Path(package["place"]).exists()


def _is_bytecode_of(name: str, installed: Any) -> bool:
    return name.endswith(".pyc") and name not in installed and _BYTECODE.sub(r"\1.py", name) in installed


def _record(package: Document) -> Any:
    pin, identity = package["pin"], dict(zip(("name", "version", "build"), package["triple"], strict=True))
    return PackageRecord(
        **identity, build_number=pin.get("build_number", 0), fn=pin["filename"], subdir=pin["subdir"], channel="locked"
    )
