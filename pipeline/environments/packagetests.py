"""The environments that a package's host tests ask for."""

import re
from collections.abc import Iterator, Sequence

from pipeline.base.errors import ConfigError
from pipeline.model.job import Document

BUILD_TOOLS = "-build"
"""Ends the label of the environment that holds a test's `build` requirements."""


def test_environments(tests: Sequence[Document], package: str) -> Iterator[tuple[str, list[str]]]:
    """The label and the specs of each environment that a package's tests make. `package` is its own spec."""
    for number, test in enumerate(tests, 1):
        requirements = test.get("requirements", {})
        if requirements.get("build"):
            yield f"{number}{BUILD_TOOLS}", list(requirements["build"])
        if python := test.get("python"):
            versions = python.get("python_version") or [""]
            for version in [versions] if isinstance(versions, str) else versions:
                specs = [package, with_value("python", version) if version else "python"]
                yield f"{number}{version and '-'}{version}", specs + ["pip"] * python.get("pip_check", True)
        elif "downstream" in test:
            raise ConfigError("`downstream` tests are not run: add the downstream recipe to the project instead")
        elif "package_contents" not in test:
            interpreter = [name for key, name in (("perl", "perl"), ("r", "r-base"), ("ruby", "ruby")) if key in test]
            yield str(number), [package, *interpreter, *requirements.get("run", ())]


def with_value(name: str, value: str) -> str:
    return f"{name} {value}.*" if re.fullmatch(r"[\w.]+", value) else f"{name} {value}"
