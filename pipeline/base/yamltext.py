"""YAML in which every value stays the text that was typed, and knows its line. `3.10` is never `3.1`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pipeline.base.errors import ConfigError, Problem, Problems, unknown
from pipeline.base.files import read_text

MAX_BYTES = 8 << 20
MAX_VALUES = 500_000
MAX_DEPTH = 50
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"


class Node(NamedTuple):
    value: "str | list[Node] | dict[str, Node]"
    file: Path
    line: int
    """For a value in a mapping, the line of its key."""

    def problem(self, message: str) -> Problem:
        return Problem(message, self.file, self.line)

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise ConfigError(self.problem(f"{what} must be one value, not a list or a mapping"))
        return self.value

    def items(self) -> "list[Node]":
        """The entries of a list. One value in place of a list is a list of one, and nothing is an empty one."""
        return self.value if isinstance(self.value, list) else [] if self.value == "" else [self]

    def mapping(self, what: str, keys: Iterable[str] | None = None) -> "dict[str, Node]":
        if self.value == "":
            return {}
        if not isinstance(self.value, dict):
            raise ConfigError(
                self.problem(f"{what} must be a mapping: write `key: value`, with a space after the colon")
            )
        if keys is not None:
            known = set(keys)
            with Problems() as problems:
                problems += (v.problem(unknown("key", k, known)) for k, v in self.value.items() if k not in known)
        return self.value

    def plain(self) -> Any:
        """The same data as ordinary strings, lists and dictionaries."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return self.value if isinstance(self.value, str) else [node.plain() for node in self.value]


def encoding_of(path: Path) -> str:
    """YAML and JSON have the same rule for telling UTF-8 from UTF-16."""
    with path.open("rb") as stream:
        return json.detect_encoding(stream.read(4))


def read(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(Problem(f"a YAML file may hold at most {MAX_BYTES >> 20} MB", path))
    return read_text(path, encoding_of(path))


def load(path: Path) -> Node:
    return parse(read(path), path)


def parse(source: str | bytes, path: Path) -> Node:
    try:
        root = yaml.compose(source, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        message = ", ".join(filter(None, (error.context, error.problem)))
        if mark and "cannot start any token" in message:
            message += "; indent with spaces, not tabs, remove any ``` line, and quote values that start with @ or %"
        elif "\xa0".encode() in (source.encode() if isinstance(source, str) else source):
            message += "; the file has a no-break space, as text copied from a web page does: retype it"
        raise ConfigError(Problem(f"not valid YAML: {message}", path, mark.line + 1 if mark else None)) from None
    except yaml.YAMLError as error:
        raise ConfigError(Problem(f"not UTF-8 text ({str(error).splitlines()[0]}); save it as UTF-8", path)) from None
    if root is None:
        return Node("", path, 1)
    with Problems() as problems:
        return _Converter(path, problems).convert(root, root.start_mark.line + 1, 0)


class _Converter:
    def __init__(self, path: Path, problems: Problems) -> None:
        self.path = path
        self.problems = problems
        self.count = 0

    def convert(self, node: yaml.Node, line: int, depth: int) -> Node:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            limit = f"with its aliases expanded, a file may hold {MAX_VALUES:,} values, {MAX_DEPTH} levels deep"
            raise ConfigError(Problem(limit, self.path, line))
        if isinstance(node, yaml.ScalarNode):
            return Node("" if node.tag == _NULL and node.value == "~" else node.value, self.path, line)
        if isinstance(node, yaml.SequenceNode):
            return Node([self.convert(v, v.start_mark.line + 1, depth + 1) for v in node.value], self.path, line)
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in node.value:
            converted = self.convert(value, key.start_mark.line + 1, depth + 1)
            if key.tag == _MERGE:
                for source in converted.items():
                    merged = source.mapping("what `<<` merges") | merged
            elif not isinstance(key, yaml.ScalarNode):
                self.problems.append(converted.problem("a key must be plain text; quote values that start with `{`"))
            elif "\xa0" in key.value:
                self.problems.append(converted.problem(f"the key '{key.value}' holds a no-break space: retype it"))
            elif first := own.get(key.value):
                self.problems.append(converted.problem(f"'{key.value}' is already set on line {first.line}; keep one"))
            else:
                own[key.value] = converted
        return Node(merged | own, self.path, line)
