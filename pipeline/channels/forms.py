"""`multipart/form-data` that streams its file. requests would hold a package of several GB in memory."""

import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from urllib3.fields import RequestField


class Form:
    """`fields`, and then `file` in a part of that name, which also gets `file_headers`."""

    def __init__(self, fields: Mapping[str, str], file: Path, file_headers: Mapping[str, str] | None = None) -> None:
        boundary = uuid.uuid4().hex
        self.headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        self._file = file

        def start(part: RequestField, kind: str | None = None) -> str:
            part.make_multipart(content_type=kind)
            return f"--{boundary}\r\n{part.render_headers()}"

        texts = "".join(f"{start(RequestField(name, ''))}{value}\r\n" for name, value in fields.items())
        self._head = (
            texts + start(RequestField("file", "", file.name, file_headers), "application/octet-stream")
        ).encode()
        self._tail = f"\r\n--{boundary}--\r\n".encode()

    def __len__(self) -> int:
        return len(self._head) + self._file.stat().st_size + len(self._tail)

    def __iter__(self) -> Iterator[bytes]:
        yield self._head
        with self._file.open("rb") as stream:
            yield from iter(partial(stream.read, 1 << 20), b"")
        yield self._tail
