"""Quetz, Artifactory, prefix and Anaconda. They take package files, and keep their own indexes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from pipeline.base.credentials import AccessError, Credential, in_userinfo, stored_for
from pipeline.base.errors import ConfigError, NetworkError
from pipeline.base.files import sha256_file
from pipeline.base.http import SLOW_ANSWER_SECONDS, Body, Client, refusal
from pipeline.base.secrets import public_url, remember_address
from pipeline.channels.anaconda import Anaconda
from pipeline.channels.forms import Form
from pipeline.formats.conda import read_info_json
from pipeline.storage.web import TOKEN_VARIABLE, Web


class Service(NamedTuple):
    downloads: str
    """The folder of the server under which clients find a channel."""
    header: str
    scheme: str


SERVICES = {
    "quetz": Service("get/", "X-API-Key", ""),
    "artifactory": Service("", "Authorization", "Bearer "),
    "prefix": Service("", "Authorization", "Bearer "),
    "anaconda": Service("", "Authorization", "token "),
}


class _Packages(Web):
    """These services hold packages and indexes only, and some answer other paths with a web page.

    `private` is asked first: Anaconda lists private packages only under `/t/TOKEN`, and leaves them out in silence.
    """

    def __init__(self, url: str, headers: Mapping[str, str], private: Web | None) -> None:
        super().__init__(url, headers)
        self._private, self._listed_privately = private, False

    def read(self, name: str) -> bytes | None:
        if not name.endswith("repodata.json") or name.startswith("label/"):
            return None
        with suppress(AccessError):  # a token for uploads may lack the scope for downloads
            if self._private and (index := self._private.read(name)):
                self._listed_privately = True
                return index
        return super().read(name)

    def download(self, name: str, target: Path) -> None:
        if self._private and self._listed_privately:
            self._private.download(name, target)
        else:
            super().download(name, target)


class Uploader:
    """The credential comes from the address, or else from `token`, or else from the machine's files."""

    def __init__(self, kind: str, url: str, token: str | None) -> None:
        url, _, option = url.partition("?")
        self.kind, self._public = kind, option in ("public", "public=true")
        if option and not (kind == "anaconda" and self._public):
            raise ConfigError("a hosted channel's address takes no option but `?public`, and that only for Anaconda")
        remember_address(url)
        address = public_url(url).rstrip("/")
        # prefix is at the root of its host, and its channels may be called ORGANISATION/NAME.
        self.name = urlsplit(address).path.lstrip("/") if kind == "prefix" else address.rpartition("/")[2]
        self.server = address.removesuffix(f"/{self.name}")
        if not self.name or "://" not in self.server:
            raise ConfigError(f"name the channel too: {kind}+https://SERVER/CHANNEL")
        credential = _in_address(url) or (Credential(token) if token else stored_for(address))
        self._client = Client(headers := _headers(kind, credential), SLOW_ANSWER_SECONDS)
        downloads, private = self.server, None
        if kind == "anaconda":  # its API is at api.HOST or HOST/api, and its channels at conda.HOST or HOST/conda
            downloads = downloads.replace("://api.", "://conda.", 1)
            downloads = downloads.removesuffix("/api") + "/conda" if downloads.endswith("/api") else downloads
            private = Web(f"{downloads}/t/{quote(credential.secret, safe='')}/{self.name}") if credential else None
        self.address = f"{downloads}/{SERVICES[kind].downloads}{self.name}"
        self.files = _Packages(self.address, headers, private)

    def upload(self, package: Path) -> None:
        name = quote(package.name)
        with self._reporting(package), package.open("rb") as stream:
            if self.kind == "anaconda":
                Anaconda(self._client, self.server, self.name, self._public).upload(package)
            elif self.kind == "artifactory":
                self._send("PUT", f"{self.name}/{read_info_json(package, 'index.json')['subdir']}/{name}", stream)
            elif self.kind == "quetz":
                options = f"force=false&sha256={sha256_file(package)}"
                self._send("POST", f"api/channels/{self.name}/upload/{name}?{options}", stream)
            else:
                described = {"X-File-Name": package.name, "X-File-SHA256": sha256_file(package)}
                form = Form({}, package, described | {"Content-Length": str(package.stat().st_size)})
                self._send("POST", f"api/v1/upload/{self.name}", form, form.headers)

    def _send(self, method: str, path: str, body: Body, headers: Mapping[str, str] | None = None) -> None:
        with self._client.request(method, f"{self.server}/{path}", body, headers) as response:
            if response.status_code >= 300:
                raise refusal(response)

    @contextmanager
    def _reporting(self, package: Path) -> Iterator[None]:
        try:
            yield
        except NetworkError as error:
            refused = isinstance(error, AccessError)
            remedy = (
                f"Put a token that may write in ${TOKEN_VARIABLE}." if refused else "Run the command again to finish."
            )
            raise NetworkError(f"cannot upload {package.name} to {self.address}: {error}\n{remedy}") from None


def _in_address(url: str) -> Credential | None:
    token = re.search(r"/t/([^/]+)", url) if public_url(url) != url else None
    return in_userinfo(url) or (Credential(unquote(token[1])) if token else None)


def _headers(kind: str, credential: Credential | None) -> dict[str, str]:
    """Only Artifactory knows user names. For the others, a password is the token."""
    if not credential:
        return {}
    if kind == "artifactory" and credential.user is not None:
        return credential.headers
    return {SERVICES[kind].header: SERVICES[kind].scheme + (credential.secret or credential.user or "")}
