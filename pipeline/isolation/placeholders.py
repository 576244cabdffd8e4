"""A recipe is rendered with a placeholder for each secret. Only its scripts and downloads get the real value."""

import os
import re

from pipeline.base import secrets

PLACEHOLDER = re.compile(r"pipeline-secret\.(\w+)\.Hidden")
_ADDRESS = re.compile(r"\w+://\S+")


def placeholder(name: str, value: str = "") -> str:
    """What a recipe sees in place of the variable's `value`. An address stays one, without credentials and query."""
    mark = f"pipeline-secret.{name}.Hidden"
    if _ADDRESS.fullmatch(value):
        return secrets.public_url(value).partition("?")[0].replace("://", f"://{mark}@", 1)
    return mark


def reveal(text: str) -> str:
    """`text` with the real values of this process's variables, which are known as secrets from then on."""
    for name in set(PLACEHOLDER.findall(text)):
        value = os.environ.get(name, "")
        remember_variable(value)
        text = text.replace(placeholder(name, value), value)
    return text


def remember_variable(value: str) -> None:
    secrets.remember(value, *secrets.secrets_in(value))
