"""What every kind of channel does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from pipeline.base.events import Progress, silent
from pipeline.channels.manifest import NewReceipts, Outcome, Promotion, Publication, Yank
from pipeline.storage.protocol import Files


class Channel(Protocol):
    """Every change is checked against the gate, raises `RefusedError` if it fails, and can safely be repeated."""

    @property
    def address(self) -> str:
        """What clients install from, without credentials."""

    @property
    def files(self) -> Files: ...

    def publish(self, request: Publication, packages: Mapping[str, Path], progress: Progress = silent) -> Outcome:
        """`packages` gives the release's files by SHA-256."""

    def promote(self, request: Promotion) -> Outcome: ...

    def yank(self, request: Yank) -> list[str]:
        """Withdraw a file from every label. Returns the folders that had it."""

    def add_receipts(self, request: NewReceipts) -> None: ...
