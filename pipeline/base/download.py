"""Fetches one file over HTTP, verified and whole."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from pipeline.base.errors import PipelineError
from pipeline.base.events import Progress, silent
from pipeline.base.files import atomic, url_path
from pipeline.base.secrets import redact

if TYPE_CHECKING:
    from requests import Response


class Names(NamedTuple):
    """What a server calls a file. Neither name has a folder."""

    given: str
    """In `Content-Disposition`, or empty."""
    final: str
    """At the end of the address that the redirects led to."""


def download(url: str, target: Path, sha256: str | None, progress: Progress = silent) -> Path:
    """Save `url` as `target`."""
    download_named(url, target, sha256, progress)
    return target


def download_named(url: str, target: Path, sha256: str | None, progress: Progress = silent) -> Names:
    with atomic(target) as partial:
        if url.startswith("file:"):
            shutil.copyfile(url_path(url), partial)
            names = _names(url, "")
        else:
            names = _fetch(url, partial, progress)
        verify(partial, "sha256", sha256, url)
    return names


def verify(path: Path, algorithm: str, expected: str | None, origin: str) -> None:
    if expected:
        with path.open("rb") as stream:
            actual = hashlib.file_digest(stream, algorithm).hexdigest()
        if actual != expected.lower():
            raise PipelineError(redact(f"{origin} has {algorithm} {actual}, but {expected} was expected"))


def save(response: "Response", target: Path, progress: Progress = silent) -> None:
    size = response.headers.get("Content-Length", "")
    total = f"/{int(size) // 10**6}" if size.isdecimal() else ""
    with target.open("wb") as stream:
        for chunk in response.iter_content(4 << 20):
            stream.write(chunk)
            progress(f"downloading {stream.tell() // 10**6}{total} MB")


def _fetch(url: str, target: Path, progress: Progress) -> Names:
    from pipeline.base.http import Client, refusal

    def read(response: "Response") -> Names:
        if not 200 <= response.status_code < 300:
            raise refusal(response, f"cannot download {url}: {response.status_code} {response.reason}")
        save(response, target, progress)
        return _names(response.url, response.headers.get("Content-Disposition", ""))

    return Client().get(url, read, {"Accept-Encoding": "identity"})


def _names(url: str, disposition: str) -> Names:
    from email.message import Message

    (header := Message())["Content-Disposition"] = disposition
    paths = (header.get_filename(""), unquote(urlsplit(url).path))
    names = (re.split(r"[/\\:\0]", path)[-1] for path in paths)
    return Names(*(name if name.strip(".") else "" for name in names))
