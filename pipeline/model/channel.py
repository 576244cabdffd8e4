"""A channel to solve against."""

import re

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
        return _base_url(public_url(self.location))

    @property
    def token_url(self) -> str:
        """The address with the tokens in its path. `user:password@` travels as a header instead."""
        return _base_url(re.sub(r"(?<=://)[^/]+@", "", self.location))


def _base_url(location: str) -> str:
    from rattler import Channel

    return Channel(location).base_url.rstrip("/") + "/"
