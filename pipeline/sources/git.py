"""Git sources, locked to a commit."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from pipeline.base import process
from pipeline.base.cache import cache_dir, made_once
from pipeline.base.errors import ConfigError, NetworkError, PipelineError
from pipeline.base.files import digest, remove
from pipeline.base.secrets import public_url, redact

# git sets these for its hooks. Left in place, they would point every command at the hook's repository.
_OF_ANOTHER_REPOSITORY = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|PREFIX|NAMESPACE|\w*OBJECT_DIRECTOR\w+|\w+_PATHSPECS)"
)
# A commit gives the same files whatever the user's settings, and nothing changes the clone once it is sealed.
_SETTINGS = (
    "core.autocrlf=false",
    "core.eol=lf",
    f"core.attributesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
)


class Options(NamedTuple):
    submodules: bool = True
    lfs: bool = False
    depth: int = 0
    """How many commits of history to keep. All, if it is not above 0."""


def git_environ() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)}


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
        raise ConfigError(redact(f"{public_url(url)} has no branch or tag '{revision}'"))
    return _git("rev-parse", "HEAD", cwd=checkout(url, revision, Options(submodules=False))).strip()


def checkout(url: str, commit: str, options: Options) -> Path:
    """A cached clone at `commit`."""

    def clone(target: Path) -> None:
        shallow = [f"--depth={options.depth}"] if options.depth > 0 else []
        everything = ["--no-local", "--no-single-branch", "--origin=origin", "--template="]
        _git("clone", "--quiet", "--no-checkout", *everything, *shallow, "--", url, str(target))
        if shallow and not _succeeds("fetch", "--quiet", *shallow, "origin", commit, cwd=target):
            _git("fetch", "--quiet", "--unshallow", cwd=target)  # not every server hands out a single commit
        if not _succeeds("cat-file", "-e", commit, cwd=target):
            _git("fetch", "--quiet", "origin", commit, cwd=target)
        _git("checkout", "--quiet", "--detach", commit, cwd=target)
        if options.submodules:
            local = ["-c", "protocol.file.allow=always"] if is_local(url) else []  # as conda-build allows
            _git(*local, "submodule", "update", "--quiet", "--init", "--recursive", cwd=target)
        if options.lfs:
            _pull_large_files(target)
        _forget_addresses(target / ".git")

    name = commit if len(commit) == 40 else [public_url(url), commit]  # a short name is unique in one repository only
    return made_once(cache_dir("sources", "git", digest([name, options])[:24]), clone)


def is_local(url: str) -> bool:
    return url.startswith("file:") or ":" not in url or Path(url).is_absolute()


def _pull_large_files(clone: Path) -> None:
    for repository in [dot_git.parent for dot_git in clone.rglob(".git")]:
        if _succeeds("grep", "--quiet", "filter=lfs", "--", "*.gitattributes", cwd=repository):
            path = _path_with_git_lfs()
            _git("lfs", "install", "--local", "--skip-repo", cwd=repository, PATH=path)
            _git("lfs", "pull", "--include=", "--exclude=", cwd=repository, PATH=path)


def _path_with_git_lfs() -> str:
    from pipeline.environments.installing import tool

    own = [] if shutil.which("git-lfs") else [str(next(tool(["git-lfs"]).rglob("bin/git-lfs*")).parent)]
    return os.pathsep.join([*os.get_exec_path(), *own])


def _forget_addresses(git_folder: Path) -> None:
    """An address may hold a password, which a submodule's relative address inherits. The build can read `.git`."""
    for config in [git_folder / "config", *git_folder.glob("modules/**/config")]:
        if config.with_name("objects").is_dir():
            text = config.read_bytes()
            config.write_bytes(re.sub(rb'(?m)^\[lfs ".*\n(\s.*\n)*|^\s*url = .*\n', b"", text))
            for name in ("logs", "FETCH_HEAD", "lfs/logs"):
                remove(config.parent / name)


def _succeeds(*arguments: str, cwd: Path) -> bool:
    try:
        _git(*arguments, cwd=cwd)
    except NetworkError:
        return False
    return True


def _git(*arguments: str, cwd: Path | None = None, **variables: str) -> str:
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    environ = git_environ() | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"} | variables
    try:
        return process.run(["git", *settings, *arguments], cwd=cwd, env=environ).output
    except PipelineError as error:
        raise NetworkError(str(error)) from None
