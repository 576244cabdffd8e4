"""A channel's files over HTTP."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import requests

from pipeline.base.errors import ConfigError, NetworkError, RefusedError
from pipeline.base.secrets import public_url, redact

TOKEN_VARIABLE = "PIPELINE_TOKEN"
_CONNECT_SECONDS, _ANSWER_SECONDS = 30, 900  # an answer may wait for other publishers
_ERRORS = {400: ConfigError, 409: RefusedError, 413: RefusedError}


class Failure(msgspec.Struct):
    """The body of an error from `pipeline serve`."""

    error: str


class Web:
    """Credentials come from the URL, or else from `headers`, or else from `.netrc`."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self.url = url.rstrip("/")
        self.address = public_url(self.url)
        self.headers = headers if self.url == self.address else None
        self.session = requests.Session()
        if os.environ.get("SSL_CERT_FILE"):  # which rattler obeys, and requests does not
            self.session.verify = ssl.get_default_verify_paths().cafile or True

    def read(self, name: str) -> bytes | None:
        with self.request("GET", name, missing_ok=True) as response:
            return response.content if response.ok else None

    def download(self, name: str, target: Path) -> None:
        with self.request("GET", name) as response, target.open("wb") as stream:
            stream.writelines(response.iter_content(1 << 20))

    def names(self, folder: str) -> list[str]:
        """Only `pipeline serve` lists folders."""
        try:
            return msgspec.json.decode(self.read(f"api/names/{folder}") or b"[]", type=list[str])
        except msgspec.DecodeError:  # some servers answer every path with a page
            return []

    @contextmanager
    def request(
        self, method: str, name: str, data: Any = None, missing_ok: bool = False
    ) -> Iterator[requests.Response]:
        try:
            with self.session.request(
                method,
                f"{self.url}/{quote(name)}",
                data=data,
                auth=self._authorize if self.headers else None,
                stream=True,
                timeout=(_CONNECT_SECONDS, _ANSWER_SECONDS),
            ) as response:
                if not (response.ok or (missing_ok and response.status_code == 404)):
                    raise self._error(name, response)
                yield response
        except requests.RequestException as error:
            # requests quotes the path without the host, a form in which `redact` would not know the token.
            token = self.url.partition("/t/")[2].partition("/")[0]
            detail = redact(str(error), frozenset({token} if token else ()))
            raise NetworkError(f"cannot reach {self.address}: {detail}") from None

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers.update(self.headers or {})
        return request

    def _error(self, name: str, response: requests.Response) -> Exception:
        try:
            detail = msgspec.json.decode(response.content, type=Failure).error
            if kind := _ERRORS.get(response.status_code):
                return kind(detail)
        except msgspec.DecodeError:
            detail = response.reason
        if response.status_code in (401, 403):
            token = "token that may write" if response.status_code == 403 else "token"
            detail += f"; put a {token} in ${TOKEN_VARIABLE}, or in the address as /t/TOKEN"
        elif name.startswith("api/") and response.status_code in (404, 405, 501):
            detail += (
                "; this is not a `pipeline serve`. A hosted channel's address starts with its kind: quetz+https://"
            )
        return NetworkError(f"{self.address}/{name} answered {response.status_code}: {detail}")
