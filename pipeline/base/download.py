"""Fetches one file over HTTP, verified and whole."""

import hashlib
import shutil
from pathlib import Path

from pipeline.base.errors import NetworkError, PipelineError
from pipeline.base.events import Progress, silent
from pipeline.base.files import atomic, url_path
from pipeline.base.secrets import redact

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 120


def download(url: str, target: Path, sha256: str | None, progress: Progress = silent) -> Path:
    """Save `url` as `target`. Proxy, certificate and `.netrc` settings apply."""
    with atomic(target) as partial:
        if url.startswith("file:"):
            shutil.copyfile(url_path(url), partial)
        else:
            _fetch(url, partial, progress)
        verify(partial, "sha256", sha256, url)
    return target


def verify(path: Path, algorithm: str, expected: str | None, origin: str) -> None:
    if expected:
        with path.open("rb") as stream:
            actual = hashlib.file_digest(stream, algorithm).hexdigest()
        if actual != expected.lower():
            raise PipelineError(redact(f"{origin} has {algorithm} {actual}, but {expected} was expected"))


def _fetch(url: str, target: Path, progress: Progress) -> None:
    import requests

    for attempt in range(1, _ATTEMPTS + 1):
        try:
            with requests.get(
                url, stream=True, timeout=_TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"}
            ) as reply:
                reply.raise_for_status()
                total = f"/{int(size) // 10**6}" if (size := reply.headers.get("Content-Length")) else ""
                with target.open("wb") as stream:
                    for chunk in reply.iter_content(4 << 20):
                        stream.write(chunk)
                        progress(f"downloading {stream.tell() // 10**6}{total} MB")
            return
        except requests.RequestException as error:
            refused = error.response is not None and error.response.status_code < 500
            if refused or attempt == _ATTEMPTS:
                raise NetworkError(redact(f"cannot download {url}: {error}")) from None
