"""Puts a release through the gate and the users' solves, and then onto a channel. No checkout is needed."""

import getpass
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from pipeline.base.errors import ConfigError
from pipeline.base.events import Progress, silent
from pipeline.channels.contents import Contents
from pipeline.channels.manifest import Outcome, Promotion, Publication
from pipeline.channels.protocol import Channel
from pipeline.environments.channels import ChannelSource
from pipeline.indexes.repodata import Record
from pipeline.model.package import Waiver
from pipeline.release import downstream
from pipeline.release.admission import verified_record


def waiver(reason: str) -> Waiver:
    if not reason.strip():
        raise ConfigError("--waive-gpu needs a reason, which is published beside the packages")
    try:
        user = os.environ.get("GITHUB_ACTOR") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return Waiver(reason.strip(), user, datetime.now(UTC).isoformat(timespec="seconds"))


def release(
    channel: Channel,
    request: Publication,
    packages: Mapping[str, Path],
    configured: Sequence[ChannelSource] = (),
    progress: Progress = silent,
) -> Outcome:
    """`packages` gives the release's files by SHA-256."""
    request = replace(request, address=channel.address)
    preview = channel.publish(replace(request, dry_run=True), packages)
    records = {e.sha256: verified_record(e, packages[e.sha256]) for e in preview.uploads}
    _check_downstream(channel, preview, records, configured, progress)
    return preview if request.dry_run else channel.publish(request, packages, progress)


def promote(
    channel: Channel, request: Promotion, configured: Sequence[ChannelSource] = (), progress: Progress = silent
) -> Outcome:
    request = replace(request, address=channel.address)
    preview = channel.promote(replace(request, dry_run=True))
    _check_downstream(channel, preview, {}, configured, progress)
    if request.dry_run or not preview.releases:
        return preview
    # Only what was just checked: another release may have been staged meanwhile.
    outcome = channel.promote(replace(request, releases=tuple(each.id for each in preview.releases)))
    return replace(outcome, notes=preview.notes)


def _check_downstream(
    channel: Channel,
    outcome: Outcome,
    records: Mapping[str, Record],
    configured: Iterable[ChannelSource],
    progress: Progress,
) -> None:
    if not any(package.new for package in outcome.packages):
        return
    contents = Contents(channel.files)
    evidence = {package.evidence.sha256: package.evidence for package in outcome.packages}
    builds = []
    for cell in (cell for each in outcome.releases for cell in each.cells):
        # The check brings its own copy of this channel's index, and so needs no token for it.
        cell = replace(
            cell, channels={n: url for n, url in cell.channels.items() if url.rstrip("/") != channel.address}
        )
        for file in cell.files:
            held = () if file.sha256 in records else contents.find(file.subdir, file.filename).values()
            if record := next((listed.record for listed in held), records.get(file.sha256)):
                builds.append(downstream.Build(file.subdir, file.filename, record, cell, evidence[file.sha256]))
    downstream.check(channel.files, builds, configured, progress)
