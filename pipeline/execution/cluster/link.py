"""The client's connection to one worker: calls, and files in both directions."""

import asyncio
import threading
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pipeline.execution.cluster import worker
from pipeline.execution.cluster.blobs import CHUNK_BYTES, Blobs, deposit, messages

T = TypeVar("T")


async def _in_thread(function: Callable[..., T], *arguments: object, dask_worker: object) -> T:
    """`Client.run` needs no free task slot, but runs on the event loop, which must not block."""
    return await asyncio.to_thread(function, dask_worker, *arguments)


class Link:
    def __init__(self, client: Any, address: str, exchange: str) -> None:
        self.client = client
        self.address = address
        self.exchange = exchange
        self._sending = threading.Lock()

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        answers: dict[str, T] = self.client.run(_in_thread, function, *arguments, workers=[self.address])
        return answers[self.address]

    def push(self, files: Mapping[str, Path]) -> None:
        """Give the worker those of `files`, by SHA-256, that it does not have."""
        sender = uuid.uuid4().hex
        with self._sending:  # or two jobs would both send what they share
            direct = {}
            for sha256 in self.call(worker.lacking, list(files)):
                if self.exchange and files[sha256].stat().st_size > CHUNK_BYTES:
                    deposit(self.exchange, files[sha256], sha256)
                    self.call(worker.fetch, self.exchange, sha256, sender)
                else:
                    direct[sha256] = files[sha256]
            for message in messages(direct):
                self.call(worker.receive, message, sender)

    def pull(self, sizes: Mapping[str, int], into: Blobs) -> None:
        """Fetch files by SHA-256, and verify them."""
        wanted: list[tuple[str, int]] = []
        total = 0
        for sha256, size in sizes.items():
            if self.exchange and size > CHUNK_BYTES:
                self.call(worker.hand_over, self.exchange, sha256)
                into.fetch(self.exchange, sha256, "in")
                continue
            for offset in range(0, max(size, 1), CHUNK_BYTES):
                if wanted and total + min(size - offset, CHUNK_BYTES) > CHUNK_BYTES:
                    into.write(self.call(worker.send, wanted), "in")
                    wanted, total = [], 0
                wanted.append((sha256, offset))
                total += min(size - offset, CHUNK_BYTES)
        if wanted:
            into.write(self.call(worker.send, wanted), "in")
