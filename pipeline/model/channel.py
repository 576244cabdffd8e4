"""A channel to solve against."""

import base64
import re
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from pipeline.base.secrets import public_url


class ChannelSource(Struct, frozen=True):
    name: str
    """What the lock calls it: no host and no credential, so that the lock works behind any mirror."""
    location: str
    """A URL, perhaps with credentials, or a channel name for the client to resolve."""

    @property
    def url(self) -> str:
        """The address without credentials, ending in a slash."""
        from rattler import Channel

        return Channel(public_url(self.location)).base_url.rstrip("/") + "/"

    @property
    def authorization(self) -> str | None:
        parts = urlsplit(self.location)
        if parts.username is None:
            return None
        return "Basic " + base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()

    @property
    def token_url(self) -> str:
        """The address with its `/t/TOKEN`, if it has one. `user:password@` travels as a header instead."""
        return re.sub(r"(?<=://)[^/]+@", "", self.location).rstrip("/") + "/" if "://" in self.location else self.url
