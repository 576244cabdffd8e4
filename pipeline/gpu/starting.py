"""Starts a GPU suite's command in its environment. Bundles carry this module, and run it without rattler."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pipeline.base import process

# These would let the caller's Python packages or test options stand in for the environment's.
_HIDDEN_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTEST_ADDOPTS")


def start_suite(
    argv: Sequence[str],
    prefix: Path,
    scratch: Path,
    variables: Mapping[str, str],
    timeout: float,
    on_line: Callable[[str], object],
) -> process.Completed:
    """`argv` activates `prefix` and runs the suite. It starts in an empty folder under `scratch`."""
    (folder := scratch / "work").mkdir()
    inherited = {name: value for name, value in os.environ.items() if name not in _HIDDEN_VARIABLES}
    given = {**variables, "PREFIX": str(prefix), "PYTHONNOUSERSITE": "1"}
    return process.run(argv, cwd=folder, env=inherited | given, timeout=timeout, on_line=on_line, check=False)
