import os
from pathlib import Path

import pytest

from support.projects import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _outside_actions():
    """Or, when the tests run under GitHub Actions, each build that fails on purpose would annotate the real run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GITHUB_ACTIONS", raising=False)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)  # for helpers run as programs
        yield
