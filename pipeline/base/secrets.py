"""Keeps tokens and passwords out of everything that is shown or stored."""

import os
import re
from functools import cache
from urllib.parse import unquote

_USERINFO = re.compile(r"(?<=://)([^/\s@'\"]+)@")
_PATH_TOKEN = re.compile(r"(https?://[^/\s]+(?:/conda)?)/t/([^/\s]+)")
_SECRET_NAME = re.compile(r"TOKEN|PASSWORD|PASSWD|SECRET|API_KEY", re.IGNORECASE)
_SHORTEST_SECRET = 8  # anything shorter also occurs in ordinary text
_remembered: set[str] = set()


def public_url(url: str) -> str:
    """`url` without its `user:password@` and its `/t/TOKEN`."""
    return _PATH_TOKEN.sub(r"\1", _USERINFO.sub("", url))


def secrets_in(text: str) -> set[str]:
    """The passwords and tokens in the URLs that `text` holds."""
    found = {userinfo.rpartition(":")[2] for userinfo in _USERINFO.findall(text)}
    found |= {token for _, token in _PATH_TOKEN.findall(text)}
    return {form for secret in found for form in (secret, unquote(secret)) if len(form) >= _SHORTEST_SECRET}


@cache
def environment_secrets() -> frozenset[str]:
    """Secrets that this process was given: those in URLs, such as a proxy's, and those named as secrets."""
    found = {secret for value in os.environ.values() for secret in secrets_in(value)}
    return frozenset(found) | {
        value
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET and not value.startswith("/")
    }


def remember(*values: str) -> None:
    """Treat `values` as secret for the rest of this process."""
    _remembered.update(filter(None, values))


def known() -> frozenset[str]:
    return environment_secrets().union(_remembered)


def redact(text: str, secrets: frozenset[str] = frozenset()) -> str:
    text = _PATH_TOKEN.sub(r"\1/t/***", _USERINFO.sub("***@", text))
    for secret in secrets | known():
        text = text.replace(secret, "***")
    return text
