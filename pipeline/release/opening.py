"""Turns what a user calls a channel into one."""

import os
from pathlib import Path

from pipeline.base.errors import ConfigError, Problem, unknown
from pipeline.base.files import url_path
from pipeline.base.secrets import public_url
from pipeline.channels.layout import LABEL_SUFFIX
from pipeline.channels.protocol import Channel
from pipeline.release.stored import StoredChannel
from pipeline.storage.folder import Folder


def open_channel(text: str, base: Path = Path()) -> Channel:
    """A folder from `base`, `file://`, `http(s)://`, `s3://` or `KIND+https://`. Nothing is read or made yet."""
    scheme, separator, rest = text.partition("://")
    if not text.strip():
        raise ConfigError("the channel is empty text; name a folder or a URL")
    if label := LABEL_SUFFIX.search(text):
        raise ConfigError(f"{text} is one label of a channel: name the channel, without {label[0]}")
    if not separator or scheme == "file":
        path = url_path(text) if separator else text
        root = (base / Path(path).expanduser()).resolve()
        if root.is_file():
            raise ConfigError(Problem("this is a file, and a channel is a folder", root))
        return StoredChannel(str(root), Folder(root))
    if scheme == "s3":
        try:
            from pipeline.storage.s3 import Bucket
        except ModuleNotFoundError:
            raise ConfigError("S3 channels need boto3: install the pipeline with its `s3` extra") from None
        if public_url(text) != text:
            raise ConfigError("give S3 credentials as the AWS tools take them, and not in the address")
        return StoredChannel(text.rstrip("/"), Bucket(text))

    from pipeline.channels.uploaders import SERVICES
    from pipeline.release.hosted import HostedChannel
    from pipeline.release.remote import ServedChannel
    from pipeline.storage.web import TOKEN_VARIABLE

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    kind, _, transport = scheme.partition("+")
    if scheme in ("http", "https"):
        return ServedChannel(text, token)
    if kind in SERVICES and transport in ("", "http", "https"):
        return HostedChannel(kind, f"{transport or 'https'}://{rest}", token)
    raise ConfigError(unknown("kind of channel", scheme, ["file", "https", "s3", *(f"{s}+https" for s in SERVICES)]))
