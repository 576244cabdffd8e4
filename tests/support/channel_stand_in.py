"""Stand-ins for the hosted channels. Each takes only the paths, headers and forms that its service does."""

import base64
import email
import hashlib
import json
import re
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from pipeline.base.platforms import this_platform
from pipeline.indexes.repodata import describe
from support.web import Reply, answering

TOKEN = "a-hosted-token"
# Kind to its address under the server, and where clients find its packages.
SERVICES = {
    "quetz": ("team", "/get/team/"),
    "artifactory": ("artifactory/team", "/artifactory/team/"),
    "prefix": ("org/team", "/org/team/"),
    "anaconda": ("api/team", "/conda/team/"),
}
_ACCEPTED = {
    "quetz": ("X-API-Key", [TOKEN]),
    "artifactory": ("Authorization", [f"Bearer {TOKEN}", f"Basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode()}"]),
    "prefix": ("Authorization", [f"Bearer {TOKEN}"]),
    "anaconda": ("Authorization", [f"token {TOKEN}"]),
}


@contextmanager
def hosting(kind, folder):
    with answering(service := StandIn(kind, folder)) as url:
        service.url, service.address = url, f"{kind}+{url}/{SERVICES[kind][0]}"
        yield service


class StandIn:
    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        self.received, self.rejected = [], set()
        self.records, self.staged = {}, None  # Anaconda's packages and releases, by path
        self.private_packages = "kept"  # or "refused", or "made public"

    def __call__(self, request):
        path = unquote(urlsplit(request.path).path)
        if self.kind == "anaconda" and not path.startswith("/api/"):
            return self.storage(request) if path == "/storage" else self.anaconda_channel(path)
        header, accepted = _ACCEPTED[self.kind]
        if request.headers[header] not in accepted:
            return Reply(401)
        if request.method == "GET" and path.startswith(SERVICES[self.kind][1]):
            return self.download(path, self.received)
        return getattr(self, self.kind)(request, path) or Reply(404)

    def quetz(self, request, path):
        if request.method == "POST" and (match := re.fullmatch(r"/api/channels/team/upload/([^/]+)", path)):
            return self.take(match[1], request.body, parse_qs(urlsplit(request.path).query)["sha256"][0])
        return None

    def artifactory(self, request, path):
        if request.method == "PUT" and (match := re.fullmatch(rf"/artifactory/team/{this_platform()}/([^/]+)", path)):
            return self.take(match[1], request.body)
        return None

    def prefix(self, request, path):
        if (request.method, path) == ("POST", "/api/v1/upload/org/team"):
            file = _form(request)["file"]
            return self.take(file["X-File-Name"], file.get_payload(decode=True), file["X-File-SHA256"])
        return None

    def anaconda(self, request, path):
        action, _, subject = path.removeprefix("/api/").partition("/")
        if request.method == "GET":
            return Reply(200, json.dumps(self.records[subject]).encode()) if subject in self.records else None
        posted = json.loads(request.body)
        if action != "package" and "/".join(subject.split("/")[: 2 if action == "release" else 3]) not in self.records:
            return None
        if action == "stage":
            self.staged = posted
            form = {"post_url": f"{self.url}/storage", "form_data": {"policy": "signed"}, "dist_id": "7"}
            return Reply(200, json.dumps(form).encode())
        if action == "commit" and posted == {"dist_id": "7"}:
            return self.take(subject.rpartition("/")[2], self.staged["content"], self.staged["sha256"])
        if action == "package" and not posted["public"] and self.private_packages != "kept":
            if self.private_packages == "refused":
                return Reply(402, b'{"error": "upgrade your plan"}')
            posted["public"] = True
        self.records[subject] = posted
        return Reply(200, b"{}")

    def storage(self, request):
        *fields, (last, file) = _form(request).items()
        fields, content = {name: part.get_payload() for name, part in fields}, file.get_payload(decode=True)
        md5 = base64.b64encode(hashlib.md5(content).digest()).decode()
        expected = {"policy": "signed", "Content-Length": str(len(content)), "Content-MD5": md5}
        if last != "file" or fields != expected or "Authorization" in request.headers:
            return Reply(400)
        self.staged["content"] = content
        return Reply(201)

    def anaconda_channel(self, path):
        if path.startswith(f"/conda/t/{TOKEN}/team/"):
            return self.download(path, self.received)
        public = [file for file in self.received if self.records[f"team/{describe(file)['name']}"]["public"]]
        return self.download(path, public) if path.startswith("/conda/team/") else Reply(401)

    def download(self, path, files):
        if path.endswith(f"/{this_platform()}/repodata.json"):
            return Reply(200, json.dumps({"packages": {file.name: describe(file) for file in files}}).encode())
        return next((Reply(200, file.read_bytes()) for file in files if path.endswith(f"/{file.name}")), Reply(404))

    def take(self, name, content, sha256=None):
        if name in self.rejected or sha256 not in (None, hashlib.sha256(content).hexdigest()):
            return Reply(400)
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(content)
        self.received.append(self.folder / name)
        return Reply(201)


def _form(request):
    message = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body)
    return {part.get_param("name", header="Content-Disposition"): part for part in message.get_payload()}
