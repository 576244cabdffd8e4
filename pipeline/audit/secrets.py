"""The rule that a package or a wheel holds no secret of the build."""

import os
import re
from pathlib import Path

from pipeline.audit.contents import WINDOW, Contents, Data, Member
from pipeline.base import secretshapes as shapes
from pipeline.base.secrets import known, redact, secrets_in
from pipeline.isolation.placeholders import PLACEHOLDER
from pipeline.model.package import Finding

# Where the builders record what they were given. Elsewhere, what only looks like a secret is nearly always an example
# or a library's test key, so there only the secrets that are known to be real count.
_RECORDS_OF_THE_BUILD = re.compile(r"info/(about\.json|index\.json|recipe/([^/]+\.yaml|(build|bld)\.(sh|bat)))")
_PLACEHOLDER = re.compile(rf"[${{}}<>*]|%\w+%$|{PLACEHOLDER.pattern}")
# Addresses that only look as if they held a token: a topic on a forum, and a badge.
_INNOCENT = re.compile(r"/t/[\w-]+/\d+(?![\w-])|\.svg\?[^\s'\"]*")
_REMEDY = "keep that out of the recipe, its addresses and what its scripts install, and revoke it"


class Leaks:
    """Gathers one finding for each file that holds a secret."""

    def __init__(self) -> None:
        secrets = [secret.encode(errors="surrogateescape") for secret in known()]
        self._texts = [secret for secret in secrets if len(secret) >= shapes.DISTINCT_LENGTH]
        short = (secret for secret in secrets if secret not in self._texts)
        self._words = {word: re.compile(os.fsencode(shapes.as_a_word(os.fsdecode(word)))) for word in short}
        self._overlap = 2 * max(map(len, secrets), default=0) + 2
        self._found: dict[str, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def search(self, member: Member) -> None:
        if member.name not in self._found and (place := self._place(member)):
            within = f" ({member.inner})" if member.inner else ""
            message = f"{place}{within} holds a token or a password; {_REMEDY}"
            self._found[member.name] = Finding("credential", redact(message), redact(member.name))

    def _place(self, member: Member) -> str | None:
        if self._holds(os.fsencode(member.inner or member.name)):
            return "its name"
        if self._holds(os.fsencode(member.link)):
            return "the link's target"
        if self._holds(member.data):
            return "it"
        if _RECORDS_OF_THE_BUILD.fullmatch(member.name) and _looks_secret(
            member.data[:WINDOW].decode(errors="replace")
        ):
            return "it"
        return None

    def _holds(self, data: Data) -> bool:
        wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # UTF-16, as PowerShell writes
        for at in range(0, len(data) if self._texts or self._words else 0, WINDOW):
            window = data[at : at + WINDOW + self._overlap]
            window = window.replace(b"\0", b"") if wide else window
            if any(text in window for text in self._texts):
                return True
            if any(word in window and alone.search(window) for word, alone in self._words.items()):
                return True
        return False


def _looks_secret(text: str) -> bool:
    in_addresses = secrets_in(_INNOCENT.sub("", text))
    return bool(shapes.TOKEN.search(text)) or any(not _PLACEHOLDER.search(secret) for secret in in_addresses)


def leaks_in_wheel(path: Path) -> list[Finding]:
    leaks = Leaks()
    leaks.search(Member(path.name))
    for member in Contents(path):
        leaks.search(member)
    return leaks.findings
