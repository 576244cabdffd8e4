"""The local files that a job reads. Each is hashed once, however many jobs read it."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pipeline.base.cache import cache_dir
from pipeline.base.errors import ConfigError, Problem
from pipeline.base.files import url_path
from pipeline.config.project import Project
from pipeline.config.recipes import Recipe
from pipeline.model.job import Document, Rendered, Tree
from pipeline.sources import remote, trees

# These reach the key in their rendered form, so that an edit to one cell's part of them rebuilds no other cell.
_RENDERED = ("recipe.yaml", "meta.yaml", "conda_build_config.yaml", "variants.yaml")


class Files:
    def __init__(self, project: Project) -> None:
        self._without = {project.output, project.lock_file, cache_dir()}
        self.scan = cache(self._scan)

    def _scan(self, path: Path, gitignore: bool = True) -> Tree:
        return trees.scan(path, gitignore=gitignore, without=self._without)

    def recipe(self, recipe: Recipe, rendered: Rendered) -> Tree:
        """The recipe's folder without other cells' patches, and the files outside it that the recipe names."""
        texts = list(_strings(rendered.documents))
        named = (text for text in texts if text.startswith("../") and "\n" not in text)
        outside = {text: trees.describe(recipe.folder / text) for text in named if (recipe.folder / text).is_file()}

        def is_for_other_cells(name: str) -> bool:
            listed = name.endswith((".patch", ".diff")) and name in recipe.text
            return listed and "RECIPE_DIR" not in recipe.script_variables and not any(name in text for text in texts)

        inside = {name: value for name, value in self.scan(recipe.folder).files.items() if not is_for_other_cells(name)}
        return Tree(str(recipe.folder), inside | outside)

    def source(self, recipe: Recipe, source: Document, replacement: Path | None) -> Tree | None:
        """None for a source that is downloaded."""
        local_urls = [url for url in remote.urls(source) if url.startswith("file:") and not source.get("sha256")]
        written = replacement or source.get("path") or (local_urls and url_path(local_urls[0]))
        if not written:
            return None
        if not (path := Path(os.path.normpath(recipe.folder / written))).exists():
            raise ConfigError(Problem(f"the source {path} does not exist", recipe.file))
        return self.scan(path, source.get("use_gitignore", True))


def keyed_files(tree: Tree, rendered: Rendered, platform: str) -> dict[str, str]:
    """The files of a recipe's folder that can affect one cell. The other platform's script is only packaged."""
    foreign = {"build.sh"} if platform.startswith("win") else {"build.bat", "bld.bat"}
    unkeyed = {*_RENDERED, *foreign.difference(_strings(rendered.documents))}
    return {name: value for name, value in tree.files.items() if name not in unkeyed}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
