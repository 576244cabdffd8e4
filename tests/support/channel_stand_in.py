"""A stand-in for a hosted channel: `KIND FOLDER`. It needs a process of its own, since the uploaders block threads."""

import email
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pipeline.base.platforms import this_platform
from pipeline.indexes.repodata import describe

PLATFORM = this_platform()
TOKEN = "a-hosted-token"
# Kind to its address under the server, where packages are sent, and where clients find them.
SERVICES = {
    "quetz": ("team", "/api/channels/team/upload/", "/get/team/"),
    "artifactory": ("artifactory/team", f"/artifactory/team/{PLATFORM}/", "/artifactory/team/"),
    "prefix": ("team", "/api/v1/upload/team", "/team/"),
    "anaconda": ("api/team", "/storage", "/conda/team/"),
}


def received(folder):
    return [folder / name for name in (folder / "received").read_text().split()]


class StandIn(BaseHTTPRequestHandler):
    def answer(self, status, body=b"{}"):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = []
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            chunks.append(self.rfile.read(size + 2)[:-2])
        return b"".join(chunks)

    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        if TOKEN not in str(self.headers):
            self.answer(401)
        elif self.path == f"{server.downloads}{PLATFORM}/repodata.json":
            self.answer(200, json.dumps({"packages": {p.name: describe(p) for p in received(server.folder)}}).encode())
        elif self.path.startswith(server.downloads) and (server.folder / name).is_file():
            self.answer(200, (server.folder / name).read_bytes())
        else:
            self.answer(404)

    def do_POST(self):
        server, body = self.server, self.body()
        name = self.path.rpartition("/")[2].partition("?")[0]
        if self.path != "/storage" and TOKEN not in str(self.headers):
            return self.answer(401)
        if not self.path.startswith(server.uploads):  # Anaconda's API hands out the address that takes the file
            server.staged = name
            stage = {"post_url": f"{server.url}/storage", "form_data": {}, "dist_id": "1"}
            return self.answer(200, json.dumps(stage).encode())
        if self.headers.get_content_maintype() == "multipart":
            form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
            file = form.get_payload()[-1]
            name, body = file.get_filename() or server.staged, file.get_payload(decode=True)
        if (server.folder / f"reject {name}").exists():
            return self.answer(400)
        (server.folder / name).write_bytes(body)
        with (server.folder / "received").open("a") as log:
            print(name, file=log)
        return self.answer(201)

    do_PUT = do_PATCH = do_POST


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    name, server.uploads, server.downloads = SERVICES[sys.argv[1]]
    server.url, server.folder = f"http://127.0.0.1:{server.server_port}", Path(sys.argv[2])
    (server.folder / "received").touch()
    print(f"{sys.argv[1]}+{server.url}/{name}", flush=True)
    server.serve_forever()
