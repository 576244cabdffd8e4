import os
from pathlib import Path

import pytest

from pipeline.isolation.bubblewrap import sandbox


@pytest.fixture(autouse=True, scope="session")
def _bubblewrap_on_path(tmp_path_factory):
    """Or each test project, with its empty cache, would fetch it again."""
    folder = tmp_path_factory.mktemp("bubblewrap")
    if program := sandbox().program:
        (folder / "bwrap").symlink_to(Path(program).resolve())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield
