import os

import pytest

from pipeline.base.errors import ConfigError
from pipeline.config.project import find_project


def test_a_project_whose_path_is_not_utf8_is_refused(tmp_path):
    root = tmp_path / os.fsdecode(b"caf\xe9")
    (root / "recipes").mkdir(parents=True)
    with pytest.raises(ConfigError, match="is not UTF-8"):
        find_project(root)
    assert find_project(root.rename(tmp_path / "café")).root.name == "café"
