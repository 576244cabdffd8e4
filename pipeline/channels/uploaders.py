"""Quetz, Artifactory, prefix and Anaconda. They take package files, and keep their own indexes."""

from pathlib import Path
from typing import NamedTuple

from pipeline.base.errors import ConfigError, NetworkError
from pipeline.base.secrets import public_url, redact
from pipeline.channels.layout import MAIN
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
    """These services hold packages and indexes only, and some answer other paths with a web page."""

    def read(self, name: str) -> bytes | None:
        return super().read(name) if name.endswith("repodata.json") and not name.startswith("label/") else None


class Uploader:
    def __init__(self, kind: str, url: str, token: str | None) -> None:
        self.kind, self.token, service = kind, token, SERVICES[kind]
        self.server, _, self.name = url.rstrip("/").rpartition("/")
        if "://" not in self.server:
            raise ConfigError(f"name the channel too: {kind}+https://SERVER/CHANNEL")
        if public_url(url) != url:
            raise ConfigError(f"give the token for {kind} in ${TOKEN_VARIABLE}, and not in the address")
        downloads = self.server
        if kind == "anaconda":  # its API is at api.HOST or HOST/api, and its channels at conda.HOST or HOST/conda
            downloads = downloads.replace("://api.", "://conda.", 1)
            downloads = downloads.removesuffix("/api") + "/conda" if downloads.endswith("/api") else downloads
        self.address = f"{downloads}/{service.downloads}{self.name}"
        self.files = _Packages(self.address, {service.header: service.scheme + token} if token else None)

    def upload(self, package: Path) -> None:
        from rattler_build import RattlerBuildError, upload

        files, url = [str(package)], f"{self.server}/"
        try:
            if self.kind == "quetz":
                upload.upload_package_to_quetz(files, url, self.name, api_key=self.token)
            elif self.kind == "artifactory":
                upload.upload_package_to_artifactory(files, url, self.name, token=self.token)
            elif self.kind == "prefix":
                upload.upload_package_to_prefix(files, url, self.name, api_key=self.token)
            else:
                upload.upload_package_to_anaconda(files, self.name, channel=[MAIN], api_key=self.token, url=url)
        except RattlerBuildError as error:
            message = f"cannot upload {package.name} to {self.address}: {error}\nRun the command again to finish."
            raise NetworkError(redact(message, frozenset({self.token} if self.token else ()))) from None
