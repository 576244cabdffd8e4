"""Small git repositories."""

import subprocess


def git(folder, *arguments):
    settings = ("user.name=test", "user.email=test@localhost", "protocol.file.allow=always", "init.defaultBranch=main")
    argv = ["git", *(word for setting in settings for word in ("-c", setting)), *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit(folder, files):
    """Commit `files`, ignored or not, to a repository that is made if need be. Returns the commit."""
    git(write_files(folder, files), "init", "--quiet")
    git(folder, "add", "--force", "--", *files)
    git(folder, "commit", "--quiet", "--message", "edit")
    return git(folder, "rev-parse", "HEAD")
