"""Changes a channel all at once. The whole change is written down first, so the next writer finishes it if need be."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from pipeline.base.files import decode
from pipeline.channels.contents import Contents
from pipeline.channels.layout import JOURNAL, MAIN, UPLOADS, labelled
from pipeline.indexes.repodata import Entry, Index
from pipeline.storage.protocol import Storage

_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600


class Change(Struct):
    """An edit of one index. Making it twice is the same as making it once."""

    label: str
    subdir: str
    add: dict[str, Entry] = {}
    drop: list[str] = []
    yank: list[str] = []

    def apply(self, storage: Storage) -> None:
        index = Index.read(storage, labelled(self.label, self.subdir))
        for filename, entry in self.add.items():
            index[filename] = entry
        for filename in (*self.drop, *self.yank):
            del index[filename]
        index.removed.update(self.yank)
        index.write(storage, (*self.add, *self.drop, *self.yank))


class Transaction(Struct):
    """The steps, in the order in which they are made: an index names only what is already there."""

    schema: int = 1
    copies: dict[str, str] = {}
    """New name to the file that gets it."""
    documents: dict[str, str] = {}
    changes: list[Change] = []
    deletions: list[str] = []

    def put(self, name: str, value: object) -> None:
        self.documents[name] = msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"

    def change(self, label: str, subdir: str) -> Change:
        if not (found := next((c for c in self.changes if (c.label, c.subdir) == (label, subdir)), None)):
            self.changes.append(found := Change(label, subdir))
        return found


@contextmanager
def transaction(storage: Storage) -> Iterator[tuple[Contents, Transaction]]:
    """Lock the channel, and yield its contents and a transaction to fill in. An error in the block changes nothing."""
    with storage.locked():
        if (unfinished := storage.read(JOURNAL)) is not None:
            _finish(decode(unfinished, Transaction, f"the channel's {JOURNAL}"), storage)
        yield Contents(storage), (steps := Transaction())
        if steps != Transaction():
            storage.write(JOURNAL, msgspec.json.encode(steps))
            _finish(steps, storage)
            storage.delete_older(UPLOADS, _ABANDONED_AFTER_SECONDS)


def _finish(steps: Transaction, storage: Storage) -> None:
    for name, source in steps.copies.items():
        if not storage.exists(name):
            storage.copy(source, name)
    for name, text in steps.documents.items():
        storage.write(name, text.encode())
    # Main gains a package before staging loses it, and noarch dependencies come before the packages that need them.
    for change in sorted(steps.changes, key=lambda change: (change.label != MAIN, change.subdir != "noarch")):
        change.apply(storage)
    for name in steps.deletions:
        storage.delete(name)
    storage.delete(JOURNAL)
