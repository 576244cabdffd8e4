"""A project's cells, rendered. A recipe is rendered for a platform when something first asks for it."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pipeline.base.errors import Problem, Problems
from pipeline.base.secrets import redact
from pipeline.config.project import Project
from pipeline.config.recipes import Recipe
from pipeline.engines.choice import engine_for
from pipeline.matrix.candidates import Candidate, Matrix, identify
from pipeline.model.cell import Cell
from pipeline.model.job import Rendered


class Entry(NamedTuple):
    cell: Cell
    rendered: Rendered
    candidate: Candidate


class Removed(NamedTuple):
    cell: Cell
    reason: str
    candidate: Candidate


class RecipeCells(NamedTuple):
    entries: list[Entry]
    removed: list[Removed]


class Catalog:
    def __init__(self, project: Project, engine: str | None = None) -> None:
        self.project = project
        self.engine = engine
        self.matrix = Matrix(project)
        self.cells = cache(self._cells)
        self.providers = cache(self._providers)

    def _cells(self, name: str, platform: str, also_used: frozenset[str] = frozenset()) -> RecipeCells:
        recipe = self.matrix.recipes[name]
        foreseen = recipe.keys | also_used
        distinct: dict[frozenset[tuple[str, str]], tuple[Candidate, Rendered]] = {}
        removed: list[tuple[Candidate, str]] = []
        engine = engine_for(recipe, self.engine)
        asked = [(c, _cell("", recipe, platform, c)) for c in self.matrix.candidates(recipe, platform, foreseen)]
        engine.expect(recipe, [cell for candidate, cell in asked if not candidate.excluded_by])
        with Problems() as problems:
            for candidate, cell in asked:
                if rule := candidate.excluded_by:
                    removed.append((candidate, redact(f"exclude {rule} at {rule.node.file.name}:{rule.node.line}")))
                    continue
                with problems.gather():
                    if not (rendered := engine.render(recipe, cell)):
                        removed.append((candidate, f"`skip` in {recipe.file.name}"))
                        continue
                    used = rendered.variant
                    candidate.chosen = {key: value for key, value in candidate.chosen.items() if key in used}
                    if any(not candidate.chosen.keys() <= output.variant.keys() for output in rendered.outputs):
                        candidate.separate = True  # or several cells would build one and the same library
                        rendered = engine.render(recipe, _cell("", recipe, platform, candidate)) or rendered
                    identity = frozenset((candidate.values | candidate.chosen).items())
                    distinct.setdefault(identity, (candidate, rendered))[0].merge(candidate)
        varied = {key for key, values in self.matrix.pins(recipe, platform).values.items() if len(values) > 1}
        if missed := {key for _, rendered in distinct.values() for key in rendered.variant} & varied - foreseen:
            return self._cells(name, platform, foreseen | missed)  # the engine found a use that the text did not show
        kept_ids = identify(name, platform, [candidate for candidate, _ in distinct.values()])
        entries = [
            Entry(_cell(cell_id, recipe, platform, candidate), rendered, candidate)
            for cell_id, (candidate, rendered) in zip(kept_ids, distinct.values(), strict=True)
        ]
        refuse_collisions(entries)
        removed_ids = identify(name, platform, [candidate for candidate, _ in removed])
        return RecipeCells(
            entries,
            [
                Removed(_cell(cell_id, recipe, platform, candidate), reason, candidate)
                for cell_id, (candidate, reason) in zip(removed_ids, removed, strict=True)
            ],
        )

    def _providers(self, package: str, platform: str) -> list[Entry]:
        """The cells that build a package of this name."""
        recipes = (name for name, recipe in self.matrix.recipes.items() if recipe.may_build(package))
        entries = (entry for name in recipes for entry in self.cells(name, platform).entries)
        return [entry for entry in entries if any(output.name == package for output in entry.rendered.outputs)]


def _cell(cell_id: str, recipe: Recipe, platform: str, candidate: Candidate) -> Cell:
    return Cell(
        id=cell_id,
        recipe=recipe.name,
        platform=platform,
        values=candidate.values | candidate.chosen,
        variant=candidate.variant,
        names=frozenset(candidate.names),
        optional=candidate.optional,
        forced=tuple(sorted(_forced(recipe, candidate))),
        channels=candidate.channels,
    )


def _forced(recipe: Recipe, candidate: Candidate) -> set[str]:
    unseen_by_renderer = recipe.script_variables | recipe.extra_names
    chosen = set(candidate.chosen) if candidate.separate else recipe.constrained.intersection(candidate.chosen)
    given = {key.replace("-", "_") for key in candidate.values}
    return given | chosen | unseen_by_renderer.intersection(candidate.variant)


def refuse_collisions(entries: list[Entry]) -> None:
    """Two cells with one file name would overwrite each other."""
    first: dict[tuple[str, str], Entry] = {}
    with Problems() as problems:
        for entry, path in _files(entries):
            if (other := first.setdefault((entry.cell.platform, path), entry)) is not entry:
                mark = "${{ hash }}" if entry.rendered.engine.startswith("rattler") else "h{{ PKG_HASH }}"
                remedy = f"put `{mark}` in build.string, or remove one of the cells"
                message = f"{other.cell.id} and {entry.cell.id} both render {path}: {remedy}"
                problems.append(Problem(message, entry.candidate.origin))


def _files(entries: list[Entry]) -> Iterator[tuple[Entry, str]]:
    return ((entry, f"{o.subdir}/{o.filename}") for entry in entries for o in entry.rendered.outputs)
