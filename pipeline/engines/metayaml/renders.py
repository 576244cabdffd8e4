"""Renders one recipe's cells for one platform, all in one process, and keeps them for as long as they hold."""

import difflib
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pipeline.base.cache import cache_dir
from pipeline.base.errors import ConfigError, PipelineError, Problem, nearest
from pipeline.base.files import digest, read_json, sha256_file, write_bytes
from pipeline.config.recipes import Recipe
from pipeline.config.selectors import load_for
from pipeline.engines.metayaml.builders import HERE, Builder
from pipeline.formats.conda import parse_declaration
from pipeline.isolation.launch import Launch
from pipeline.isolation.recipevariables import recipe_variables, refuse_stored_secrets
from pipeline.model.cell import Cell
from pipeline.model.job import Document, Output, Rendered, Step

_DIRECTIVES = ("pin_run_as_build", "ignore_version", "ignore_build_only_deps")


class Failure(Struct, frozen=True):
    message: str
    source_line: str = ""
    """The text of the line at fault, after selectors and perhaps after Jinja."""
    known: tuple[str, ...] = ()
    """If the message quotes an unknown name, the names that exist."""


class Answer(Struct, frozen=True):
    """What `in_builder_env.rendering` says of one cell. A skipped cell has no outputs."""

    staging: tuple[Step, ...] = ()
    outputs: tuple[Output, ...] = ()
    documents: list[Document] = []
    failure: Failure | None = None


class Answers(Struct, frozen=True):
    schema: int = 1
    reads: dict[str, str] = {}
    """Each file that rendering opened or tried to, relative to the recipe's folder, with its hash."""
    cells: dict[str, Answer] = {}


class Renders:
    def __init__(self, builder: Builder, recipe: Recipe, platform: str) -> None:
        self.builder = builder
        self.recipe = recipe
        self.request = {"platform": platform, "directives": _directives(recipe, platform)}
        listing = sorted(path.name for path in recipe.folder.iterdir())
        inputs = [builder.version, _own_code(), recipe.text, listing, self.request]
        self.file = cache_dir("renders", f"{digest(inputs)[:32]}.json")
        self.answers = self._stored()

    def get(self, cell: Cell) -> Rendered | None:
        if (key := self._key(cell)) not in self.answers.cells:
            self.fill([cell])
        answer = self.answers.cells[key]
        if answer.failure:
            raise ConfigError(_located(self.recipe, answer.failure))
        if not answer.outputs:
            return None
        refuse_stored_secrets(answer.documents, self.recipe)
        return Rendered(
            engine=self.builder.version,
            staging=answer.staging,
            outputs=tuple(
                msgspec.structs.replace(output, declaration=parse_declaration(document["extra"], self.recipe.file))
                for output, document in zip(answer.outputs, answer.documents, strict=True)
            ),
            documents=answer.documents,
        )

    def fill(self, cells: Sequence[Cell]) -> None:
        if not (missing := {key: cell for cell in cells if (key := self._key(cell)) not in self.answers.cells}):
            return
        new = self._ask(missing)
        self.answers = Answers(reads=self.answers.reads | new.reads, cells=self.answers.cells | new.cells)
        if not self.recipe.template_names & {"time", "datetime"}:
            sound = {key: answer for key, answer in self.answers.cells.items() if not answer.failure}
            write_bytes(self.file, msgspec.json.encode(Answers(reads=self.answers.reads, cells=sound)))

    def _stored(self) -> Answers:
        with suppress(OSError, PipelineError):
            stored = read_json(self.file, Answers)
            if all(_hash(self.recipe.folder / name) == sha256 for name, sha256 in stored.reads.items()):
                return stored
        return Answers()

    def _ask(self, cells: dict[str, Cell]) -> Answers:
        questions = {key: self._question(cell) for key, cell in cells.items()}
        request = {**self.request, "recipe": str(self.recipe.folder), "cells": questions}
        with tempfile.TemporaryDirectory() as folder:
            done = self.builder.run("render", request, Launch(folder=Path(folder)))
            if done.returncode:
                raise PipelineError(f"{self.builder.name} could not render {self.recipe.file}:\n{done.output[-2000:]}")
            return read_json(Path(folder, "answers.json"), Answers)

    def _question(self, cell: Cell) -> dict[str, object]:
        environ = {name: value for name, value in recipe_variables(self.recipe, cell).items() if value is not None}
        return {"variant": cell.variant, "forced": cell.forced, "varied": sorted(cell.values), "environ": environ}

    def _key(self, cell: Cell) -> str:
        return digest(self._question(cell))[:32]


def _hash(path: Path) -> str:
    return sha256_file(path) if path.is_file() else ""


@cache
def _own_code() -> list[str]:
    return [sha256_file(path) for path in sorted(HERE.glob("in_builder_env/*.py"))]


def _directives(recipe: Recipe, platform: str) -> dict[str, Any]:
    """The entries of the project's and the recipe's pins that steer conda-build. The cell holds all the others."""
    found: dict[str, Any] = {}
    for file in (folder / "conda_build_config.yaml" for folder in (recipe.folder.parent.parent, recipe.folder)):
        for name, node in load_for(file, platform).mapping("a pins file").items() if file.is_file() else ():
            if name == "pin_run_as_build":
                found[name] = found.get(name, {}) | {k: pin.plain() for k, pin in node.mapping(name).items()}
            elif name in _DIRECTIVES:
                found[name] = [*found.get(name, ()), *(item.text(name) for item in node.items())]
    return found


def _located(recipe: Recipe, failure: Failure) -> Problem:
    """conda-build counts lines after selectors and Jinja have removed some, so look the line up in the user's file."""
    lines = recipe.text.splitlines()
    message, quoted = failure.message, re.findall(r"'([^'\n]+)'", failure.message)
    if quoted and (meant := nearest(quoted[0], failure.known, cutoff=0.75)):
        message += f"; did you mean '{meant}'?"
    elif failure.known:
        message += "; set it in a variant file or in conda_build_config.yaml"
    if wanted := failure.source_line:
        candidates = [line for line in lines if line.startswith(wanted)] or difflib.get_close_matches(wanted, lines, 1)
    else:
        candidates = [line for text in reversed(quoted) for line in lines if text in line.partition("#")[0]]
    return Problem(message, recipe.file, lines.index(candidates[0]) + 1 if candidates else None)
