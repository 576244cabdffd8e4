"""Git sources, locked to a commit."""

import os
import re
from pathlib import Path

from pipeline.base import process
from pipeline.base.cache import cache_dir, made_once
from pipeline.base.errors import ConfigError, NetworkError, PipelineError
from pipeline.base.files import digest, remove
from pipeline.base.secrets import redact


def resolve(url: str, revision: str) -> str:
    """The commit that a branch, a tag or a hash stands for now."""
    if re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    listed = _git("ls-remote", "--", url, revision, f"{revision}^{{}}")
    refs: dict[str, str] = {name: commit for commit, name in re.findall(r"(?m)^([0-9a-f]{40})\t(.*)$", listed)}
    for name in (revision, f"refs/tags/{revision}", f"refs/heads/{revision}"):
        if commit := refs.get(f"{name}^{{}}") or refs.get(name):
            return commit
    if not re.fullmatch(r"[0-9a-f]{4,}", revision):
        raise ConfigError(redact(f"{url} has no branch or tag '{revision}'"))
    return _git("rev-parse", "HEAD", cwd=checkout(url, revision, lfs=False)).strip()


def checkout(url: str, commit: str, *, lfs: bool) -> Path:
    """A cached clone at `commit`, with its submodules."""

    def clone(target: Path) -> None:
        _git("clone", "--quiet", "--no-checkout", "--", url, str(target))
        if process.run(["git", "cat-file", "-e", commit], cwd=target, check=False).returncode:
            _git("fetch", "--quiet", "origin", commit, cwd=target)
        _git("checkout", "--quiet", "--detach", commit, cwd=target)
        _git("submodule", "update", "--quiet", "--init", "--recursive", cwd=target)
        if lfs:
            _git("lfs", "pull", cwd=target)
        _git("remote", "remove", "origin", cwd=target)  # these three hold the URL, and with it any password
        remove(target / ".git" / "logs")
        remove(target / ".git" / "FETCH_HEAD")

    return made_once(cache_dir("sources", "git", digest([commit, lfs])[:24]), clone)


def _git(*arguments: str, cwd: Path | None = None) -> str:
    try:
        return process.run(["git", *arguments], cwd=cwd, env={**os.environ, "GIT_TERMINAL_PROMPT": "0"}).output
    except PipelineError as error:
        raise NetworkError(str(error)) from None
