"""Anaconda's API. A file belongs to a release, which belongs to a package, and the package is public or private."""

import base64
import hashlib
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from pipeline.base.errors import NetworkError, RefusedError
from pipeline.base.files import sha256_file
from pipeline.base.http import SLOW_ANSWER_SECONDS, Client, refusal
from pipeline.channels.forms import Form
from pipeline.channels.layout import MAIN
from pipeline.formats.conda import read_info_json

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "x-binstar-api-version": "1.12.2"}
_TO_BE_PUBLIC = "to publish for everyone, end the address with `?public`"


class _Staged(msgspec.Struct):
    """Where the file itself goes: a signed form for the service's storage."""

    post_url: str
    form_data: dict[str, str]
    dist_id: str


class Anaconda(NamedTuple):
    client: Client
    server: str
    owner: str
    public: bool
    """Whether the user has asked for packages that anyone can download."""

    def upload(self, package: Path) -> None:
        index, about = (read_info_json(package, name) for name in ("index.json", "about.json"))
        self._require_package(index["name"], about)
        release = f"{self.owner}/{index['name']}/{index['version']}"
        if self._call(f"release/{release}") is None:
            self._call(f"release/{release}", {**about, "requirements": [], "announce": False, "description": None})
        file = f"{release}/{index['subdir']}/{package.name}"
        described = {"distribution_type": "conda", "description": None, "attrs": index, "channels": [MAIN]}
        answer = self._call(f"stage/{file}", described | {"sha256": sha256_file(package)})
        try:
            staged = msgspec.convert(answer, _Staged)
        except msgspec.ValidationError as error:
            raise NetworkError(f"it did not say where the file goes: {error}") from None
        _store(package, staged)
        self._call(f"commit/{file}", {"dist_id": staged.dist_id})

    def _require_package(self, name: str, about: dict[str, Any]) -> None:
        """An existing package is never changed. A new one is read back, since not every account may keep it private."""
        path = f"package/{self.owner}/{name}"
        if (found := self._call(path)) is None:
            attributes = {**about, "name": name, "package_types": ["conda"]}
            try:
                self._call(path, {"public": self.public, "publish": False, "public_attrs": attributes})
            except NetworkError as error:
                if not self.public:
                    error.args = (f"{error}\nPrivate packages need a paid account; {_TO_BE_PUBLIC}.",)
                raise
            found = self._call(path)
        if found and found.get("public", True) and not self.public:
            raise RefusedError(f"{self.owner}/{name} is public on Anaconda: make it private there, or, {_TO_BE_PUBLIC}")

    def _call(self, path: str, posted: object = None) -> dict[str, Any] | None:
        """Post, or else read. None if what is read does not exist."""
        method, body = ("GET", None) if posted is None else ("POST", msgspec.json.encode(posted))
        with self.client.request(method, f"{self.server}/{quote(path)}", body, _HEADERS) as response:
            if response.status_code == 404 and not body:
                return None
            if response.status_code >= 300:
                raise refusal(response)
            try:
                return msgspec.json.decode(response.content or b"{}", type=dict[str, Any])
            except msgspec.DecodeError:
                raise NetworkError(f"{self.server} is not Anaconda's API, which is at api.HOST or HOST/api") from None


def _store(package: Path, staged: _Staged) -> None:
    with package.open("rb") as stream:
        md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).digest()
    described = {"Content-Length": str(package.stat().st_size), "Content-MD5": base64.b64encode(md5).decode()}
    form = Form(staged.form_data | described, package)
    # The storage is another service, and gets no token.
    with Client({}, SLOW_ANSWER_SECONDS).request("POST", staged.post_url, form, form.headers) as response:
        if response.status_code >= 300:
            raise refusal(response)
