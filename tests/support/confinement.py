"""Runs a project's commands with the sandbox, or on a machine that forbids namespaces."""

import io
import json
import tarfile

import pytest

from pipeline.isolation.bubblewrap import sandbox

MODES = ["sandbox", "forbidden"]
PLACEHOLDER = "/opt/where-it-was-built"


def in_mode(project, mode):
    """The kernel really refuses: the commands run in a namespace in which no further one can be made."""
    if not (program := sandbox().program):
        if mode == "sandbox":
            pytest.skip(sandbox().problem)
    elif mode == "forbidden":
        command = project.command
        forbid = [program, "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--"]
        project.command = lambda *arguments: [*forbid, *command(*arguments)]
    return project


def add_package(channel, name, files, build="0"):
    """A package of `files`, which are name to text."""
    index = {"name": name, "version": "1", "build": build, "build_number": 0, "subdir": "linux-64", "depends": []}
    paths = [{"_path": path, "path_type": "hardlink", "size_in_bytes": len(text)} for path, text in files.items()]
    for path in (path for path in paths if PLACEHOLDER in files[path["_path"]]):
        path |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    (channel.root / "linux-64").mkdir(exist_ok=True)
    with tarfile.open(channel.root / f"linux-64/{name}-1-{build}.tar.bz2", "w:bz2") as archive:
        for path, text in (info | files).items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    channel.index()
