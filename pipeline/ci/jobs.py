"""Reads the cells that one job of a workflow builds."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pipeline.base.errors import ConfigError, Problem
from pipeline.base.yamltext import Node
from pipeline.ci import vocabulary
from pipeline.ci.expressions import may_hold, substitute
from pipeline.config.variants import MAX_CELLS, Rule
from pipeline.matrix.expand import expand

Values = dict[str, str]
_RUNNER_OS = {"linux": "Linux", "osx": "macOS", "win": "Windows"}


class Step(NamedTuple):
    """As it runs in one cell."""

    commands: str
    action: str
    inputs: Values
    env: dict[str, Node]

    @property
    def builds(self) -> bool:
        return vocabulary.builds(self.commands, self.action)


class WorkflowJob:
    def __init__(self, name: str, node: Node, workflow_env: dict[str, Node], notes: list[Problem]) -> None:
        self.name = name
        self.node = node
        self.notes = notes
        self.fields = node.mapping(f"the job '{name}'")
        self.needs = [item.text("a job's name") for item in self._field("needs").items()]
        self.env = workflow_env | _mapping(self._field("env"))
        self.strategy = _mapping(self._field("strategy")).get("matrix", node._replace(value=""))
        self.axes: dict[str, list[str]] = {}
        """The matrix in the workflow's own names. A value that is a list or a mapping is JSON."""
        self.exclude: list[Rule] = []
        self.cells: list[Values] = []
        if "uses" in self.fields:
            self._note(node, f"left out: it calls {self.fields['uses'].value}; import that file")
        elif "${{" in json.dumps(self.strategy.plain()) and not self._is_static():
            self._note(self.strategy, "left out: its matrix is computed during the run")
        else:
            self._read_cells()

    def key_of(self, axis: str) -> str:
        """The key that an axis of the workflow has become."""
        return "platform" if self._chooses_runner(axis) and not self._is_known(axis) else self._key(axis)

    def _read_cells(self) -> None:
        distinct: dict[frozenset[tuple[str, str]], Values] = {}
        for row in self._rows():
            found = {frozenset(cell.items()): cell for cell in self._cells(_flattened(row))}
            if found.keys() & distinct.keys():
                self._note(
                    self.node, "some of its runs give the same cell, such as on two Linux images: they are merged"
                )
            distinct |= found
        self.cells = list(distinct.values())
        if not self.cells:
            self._note(self.node, "left out: it builds nothing")
            return
        for name in ("if", "container", "services", "continue-on-error", "timeout-minutes"):
            if name in self.fields:
                self._note(self.fields[name], f"`{name}` has no counterpart")
        steps = [_mapping(step) for step in self._field("steps").items()]
        actions = dict.fromkeys(str(step["uses"].value).partition("@")[0] for step in steps if "uses" in step)
        used = ", ".join(action for action in actions if action != "actions/checkout")
        self._note(self.node, "its steps are the recipe's work" + (f", and what these install: {used}" if used else ""))

    def _is_static(self) -> bool:
        """An expression inside an included value spoils that value alone."""
        parts = _mapping(self.strategy)
        entries = (entry for name in ("include", "exclude") if name in parts for entry in parts[name].items())
        axes = [node.plain() for name, node in parts.items() if name != "include"]
        return bool(parts) and "${{" not in json.dumps(axes) and all(isinstance(e.value, dict) for e in entries)

    def _rows(self) -> list[Values]:
        parts = dict(self.strategy.mapping("`matrix`"))
        include, exclude = (parts.pop(name).items() if name in parts else [] for name in ("include", "exclude"))
        self.axes = {name: list(dict.fromkeys(map(_encoded, node.items()))) for name, node in parts.items()}
        if math.prod(map(len, self.axes.values())) > MAX_CELLS:
            raise ConfigError(self.strategy.problem(f"this matrix has more than {MAX_CELLS:,} cells"))
        for entry in exclude:
            given = entry.mapping("an entry of `exclude`", self.axes)
            fitting = {key: tuple(v for v in self.axes[key] if _fits(node, v)) for key, node in given.items()}
            self.exclude.append(Rule(fitting, entry))
        added = [{k: _encoded(v) for k, v in entry.mapping("an entry of `include`").items()} for entry in include]
        return [row.values for row in expand(self.axes, self.exclude, added, "") if not row.excluded_by]

    def _cells(self, row: Values) -> Iterator[Values]:
        context = {f"matrix.{key.lower()}": value for key, value in row.items()}
        labels = substitute(_words(self._field("runs-on").plain()), context)
        platform = vocabulary.platform_of(labels)
        context["runner.os"] = _RUNNER_OS[(platform or "linux").partition("-")[0]]
        context |= {f"env.{name.lower()}": substitute(_words(n.plain()), context) for name, n in self.env.items()}
        steps = list(self._steps(context))
        if not row and not any(step.builds for step in steps):
            return
        if not platform:
            self._note(self._field("runs-on"), f"the runner '{labels}' names no system: linux-64 is assumed")
        container = self._field("container")
        image = substitute(_words(_mapping(container).get("image", container).plain()), context)
        cell = {"platform": platform or "linux-64"} | self._matrix_values(row)
        values: Values = {}
        for key, value in (*self._step_values(steps, context), *vocabulary.versions_in(f"{labels} {image}")):
            values.setdefault(key, vocabulary.value_for(key, value))
        if "cuda" not in values | cell and any("cuda-toolkit" in step.action for step in steps):
            values["cuda"] = vocabulary.ASSUMED_CUDA
            self._note(self.node, f"it installs CUDA and names no version: {values['cuda']} is assumed")
        for chosen in self._command_values("\n".join(step.commands for step in steps)):
            # The matrix comes first, and wins.
            yield cell | chosen | {key: value for key, value in values.items() if key not in chosen} | cell

    def _command_values(self, commands: str) -> list[Values]:
        """One entry for each set of Cargo features that the commands build."""
        architectures, features = vocabulary.kokkos_architectures(commands), vocabulary.cargo_features(commands)
        if options := [*vocabulary.other_options(commands), *(f"Kokkos_ARCH_{name}" for name in architectures[1:])]:
            self._note(self.node, f"these options belong in the recipe's script: {', '.join(options)}")
        if any("$" in feature for feature in features):
            self._note(self.node, "some Cargo features are known only in a run: set `feature` yourself")
        values = {"kokkos_arch": architectures[0]} if architectures else {}
        return [values | {"feature": feature} for feature in features if "$" not in feature] or [values]

    def _steps(self, context: Values) -> Iterator[Step]:
        for node in self._field("steps").items():
            step = node.mapping("a step")
            text = {name: _words(step[name].plain()) if name in step else "" for name in ("if", "run", "uses")}
            if may_hold(text["if"], context):
                env = _mapping(step["env"]) if "env" in step else {}
                variables = {name: substitute(_words(n.plain()), context) for name, n in (self.env | env).items()}
                seen = context | {f"env.{name.lower()}": value for name, value in variables.items()}
                inputs = _mapping(step["with"]) if "with" in step else {}
                commands = _as_run(substitute(text["run"], seen), variables)
                yield Step(
                    commands, text["uses"], {k: substitute(_words(v.plain()), seen) for k, v in inputs.items()}, env
                )

    def _matrix_values(self, row: Values) -> Values:
        values: Values = {}
        for name, text in row.items():
            if self.key_of(name) == "platform":
                continue
            reason = "" if self._is_known(name) or name in self.axes else self._why_unused(name)
            if reason := reason or vocabulary.why_not_a_value("", text):
                self._note(self.strategy, f"the matrix key {name} is left out: {reason}")
            else:
                key = self._key(name)
                key = re.sub(r"\W", "_", name) if key in values else key
                values[key] = vocabulary.value_for(key, text)
        return values

    def _why_unused(self, name: str) -> str:
        """A value that `include` adds only to parameterize an action, such as the patch level of an installer."""
        steps = [_mapping(step) for step in self._field("steps").items()]
        inputs, everything = (
            json.dumps([s["with"].plain() for s in steps if "with" in s]),
            json.dumps(self.node.plain()),
        )
        uses = [len(re.findall(rf"matrix\.{re.escape(name)}(?![\w-])", text)) for text in (inputs, everything)]
        decides_nothing = bool(self.axes) and name.partition(".")[0] not in self.axes
        return "only an action's input reads it" if decides_nothing and 0 < uses[0] == uses[1] else ""

    def _step_values(self, steps: list[Step], context: Values) -> Iterator[tuple[str, str]]:
        """The first value of a key wins, so the build steps' variables come before the job's."""
        building = [step for step in steps if step.builds] or steps
        for env in (*(step.env for step in building), self.env):
            for name, node in env.items():
                text = substitute(_words(node.plain()), context)
                if reason := vocabulary.why_not_a_value(name, text):
                    self.notes.append(node.problem(f"the variable {name} is left out: {reason}"))
                else:
                    yield vocabulary.key_for(name), text
        for step in steps:
            for name, node in {} if step in building else step.env.items():
                self.notes.append(node.problem(f"the variable {name} is left out: its step builds nothing"))
            if "cuda" in step.action and re.match(r"\d", version := step.inputs.get("cuda", "")):
                yield "cuda", version
            if re.fullmatch(r"3\.\d+", version := step.inputs.get("python-version", "")) and any(
                re.search(r"python|pip|maturin", other.commands) for other in building
            ):
                yield "python", version

    def _key(self, name: str) -> str:
        return vocabulary.key_for(name.rpartition(".")[2])

    def _is_known(self, name: str) -> bool:
        return vocabulary.is_known(self._key(name))

    def _chooses_runner(self, name: str) -> bool:
        named = re.findall(r"matrix\.([\w.-]+)", _words(self._field("runs-on").plain()).lower())
        return name.lower() in named

    def _field(self, name: str) -> Node:
        return self.fields.get(name, self.node._replace(value=""))

    def _note(self, node: Node, text: str) -> None:
        self.notes.append(node.problem(f"{self.name}: {text}"))


def _mapping(node: Node) -> dict[str, Node]:
    return node.value if isinstance(node.value, dict) else {}


def _words(value: Any) -> str:
    return (
        value if isinstance(value, str) else " ".join(map(_words, value.values() if isinstance(value, dict) else value))
    )


def _as_run(script: str, variables: Values) -> str:
    """One command a line, with no comments, and with the workflow's variables filled in."""
    script = re.sub(r"[\\`^]\n\s*", " ", re.sub(r"(?m)(^|\s)#.*", "", script))
    return re.sub(r"\$(?:env:)?(?:\{(\w+)\}|(\w+))", lambda name: variables.get(name[1] or name[2], name[0]), script)


def _encoded(node: Node) -> str:
    return node.value if isinstance(node.value, str) else "\0" + json.dumps(node.plain())


def _decoded(text: str) -> Any:
    return json.loads(text[1:]) if text.startswith("\0") else text


def _fits(pattern: Node, encoded: str) -> bool:
    """GitHub excludes a mapping by any part of it."""
    wanted, value = pattern.plain(), _decoded(encoded)
    return wanted.items() <= value.items() if isinstance(wanted, dict) and isinstance(value, dict) else wanted == value


def _flattened(row: Values) -> Values:
    """`config: {os: x}` becomes `config.os`."""
    flat: Values = {}
    for name, value in ((name, _decoded(text)) for name, text in row.items()):
        parts = {f"{name}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {name: value}
        flat |= {key: _words(part) for key, part in parts.items()}
    return flat
