"""The page that lists a channel: its packages, their variants and receipts, and how to install them."""

import shlex
from itertools import islice
from typing import NamedTuple

import jinja2
from rattler import Version

from pipeline.channels.contents import Contents, Listed
from pipeline.channels.layout import MAIN, SUBDIRS, labelled
from pipeline.model.lock import package_name
from pipeline.records.reading import evidence_name
from pipeline.records.receipts import summary
from pipeline.records.state import State

MAX_FILES = 500
"""For each label. The page reads the record of every file that it shows."""

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pipeline.server", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


class _Row(NamedTuple):
    listed: Listed
    state: State | None


class _Package(NamedTuple):
    name: str
    install: str
    rows: list[_Row]


class _Label(NamedTuple):
    name: str
    packages: list[_Package]
    not_shown: int
    yanked: list[str]


def render(contents: Contents, title: str, address: str, query: str) -> str:
    labels = [_label(contents, label, address, query) for label in reversed(contents.labels)]
    return _TEMPLATES.get_template("page.html").render(
        title=title, query=query, labels=labels, summary=summary, evidence_name=evidence_name
    )


def _label(contents: Contents, label: str, address: str, query: str) -> _Label:
    indexes = {subdir: contents.index(label, subdir) for subdir in SUBDIRS}
    found = sorted(
        (package_name(name), name, subdir) for subdir in SUBDIRS for name in indexes[subdir] if query in name
    )
    channels = dict.fromkeys(f"{address}/{labelled(each)}".rstrip("/") for each in (label, MAIN))
    command = " ".join(["conda install", *(f"-c {channel}" for channel in channels), "-c conda-forge"])
    packages: dict[str, _Package] = {}
    for name, filename, subdir in islice(found, MAX_FILES):
        record = contents.stored(subdir, filename)
        row = _Row(Listed(label, subdir, filename, indexes[subdir][filename]), State(record) if record else None)
        packages.setdefault(name, _Package(name, f"{command} {shlex.quote(name)}", [])).rows.append(row)
    for package in packages.values():
        package.rows.sort(key=lambda row: Version(row.listed.entry["version"]), reverse=True)
    yanked = sorted(f"{subdir}/{name}" for subdir in SUBDIRS for name in indexes[subdir].removed if query in name)
    return _Label(label, list(packages.values()), max(0, len(found) - MAX_FILES), yanked)
