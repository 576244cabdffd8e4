"""What a `meta.yaml`'s scripts are told about a git source. The sandbox may have no git to ask."""

import re
from pathlib import Path

from pipeline.base.errors import PipelineError
from pipeline.base.gitcommand import attempt, git
from pipeline.config.recipes import Recipe
from pipeline.engines.protocol import Workspace

_OF_GIT = re.compile(r"GIT_(DESCRIBE_(TAG|TAG_PEP440|NUMBER|HASH)|FULL_HASH|BUILD_STR)")


def first_checkout(workspace: Workspace) -> dict[str, str] | None:
    """The first source, if it is a git checkout, for the `GIT_*` variables of the scripts."""
    if not (first := next(iter(workspace.job.sources.values()), None)):
        return None
    if "git" in first.written and first.locked:
        return _describe(Path(next(each for sources in workspace.sources.values() for each in sources)["path"]))
    recipe = Recipe(Path(workspace.recipe_file))
    given = {
        each.partition("=")[0] for d in workspace.job.rendered.documents for each in d["build"].get("script_env", ())
    }
    if "url" not in first.written and (read := sorted(filter(_OF_GIT.fullmatch, recipe.script_variables - given))):
        raise PipelineError(
            f"the script reads {read[0]}, but the source is a copy of a folder, without its history: "
            "name the repository with `git_url`, or pass the value in with `script_env`"
        )
    return None


def _describe(clone: Path) -> dict[str, str]:
    """The commit of a checkout, its short name and, if a tag leads to it, its long description."""
    return {
        "commit": git("rev-parse", "HEAD", cwd=clone),
        "short": git("rev-parse", "--short", "HEAD", cwd=clone),
        "description": attempt("describe", "--tags", "--long", "HEAD", cwd=clone) or "",
    }
