"""Finds a job's packages on the configured channels, so that a new machine builds only what changed."""

from collections.abc import Sequence
from functools import cache

from pipeline.base.errors import NetworkError
from pipeline.channels.contents import Contents, Listed
from pipeline.channels.layout import LABEL_SUFFIX, MARKER
from pipeline.environments.channels import ChannelSource
from pipeline.model.package import Evidence
from pipeline.records.store import Store
from pipeline.release.admission import key_of
from pipeline.release.opening import open_channel
from pipeline.storage.protocol import Files


def fetch(
    channels: Sequence[ChannelSource], wanted: Sequence[tuple[str, str]], key: str, into: Store
) -> list[Evidence] | None:
    """Download the packages `wanted` (subdir, file name) from the first channel that has all of them under `key`."""
    for channel in channels:
        if "://" not in channel.location:  # a bare name is a public channel
            continue
        root = LABEL_SUFFIX.sub("", channel.location)
        files = open_channel(root).files if root.startswith("file:") else _remote_files(root)
        if files is None:
            continue
        contents = Contents(files)
        found = [listed for subdir, filename in wanted if (listed := _built_from(contents, subdir, filename, key))]
        if wanted and len(found) == len(wanted):
            return [contents.fetch(listed, into) for listed in found]
    return None


@cache
def _remote_files(url: str) -> Files | None:
    """None unless the pipeline publishes there. Any other channel is asked once, and not for each job."""
    if url.startswith(("http://", "https://")):
        from pipeline.storage.web import Web

        files: Files = Web(url)  # not `open_channel`, which would show $PIPELINE_TOKEN to every configured channel
    elif url.startswith("s3://"):
        files = open_channel(url).files
    else:
        return None
    try:
        return files if (files.read(MARKER) or b"").startswith(b"{") else None
    except NetworkError:
        return None  # building is always right, and a locked build needs no network


def _built_from(contents: Contents, subdir: str, filename: str, key: str) -> Listed | None:
    evidence = contents.evidence(subdir, filename)
    if not evidence or key_of(evidence) != key:
        return None
    places = contents.find(subdir, filename).values()
    return next((listed for listed in places if listed.record.get("sha256") == evidence.sha256), None)
