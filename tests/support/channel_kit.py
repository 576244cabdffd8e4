"""Small real packages with evidence, real servers to publish them to, and the check that a channel is sound."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import boto3
import msgspec
import requests
from botocore.config import Config

from pipeline.base.files import sha256_file
from pipeline.base.platforms import this_platform
from pipeline.channels.contents import Contents
from pipeline.channels.layout import SUBDIRS, labelled
from pipeline.channels.manifest import File, NewReceipts, Publication, Release, ReleasedCell
from pipeline.environments.installing import tool
from pipeline.formats.conda import write_placeholder
from pipeline.indexes.repodata import zstd
from pipeline.model import package as model
from pipeline.release.opening import open_channel
from pipeline.release.stored import StoredChannel
from pipeline.server.tokens import Tokens
from pipeline.storage.s3 import Bucket

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

PLATFORM = this_platform()
WAIVER = model.Waiver("no GPU until March", "tester", "2026-01-01T00:00:00+00:00")
CUDA = model.GpuSuite("cuda", test="run-suite")
A100 = model.Device("cuda", "A100", arch="8.0", driver="550.1", cuda="12.4")
S3_KEYS = {"aws_access_key_id": "test-access-key", "aws_secret_access_key": "test-secret-key"}


class Package(NamedTuple):
    path: Path
    evidence: model.Evidence

    @property
    def filename(self):
        return self.path.name

    def having(self, **fields):
        return Package(self.path, msgspec.structs.replace(self.evidence, **fields))

    def receipt(self, *outcomes, device=A100, passed=None, finished="2026-01-02T00:00:00+00:00"):
        cases = tuple(model.TestCase(f"case{n}", outcome) for n, outcome in enumerate(outcomes))
        return model.Receipt(
            filename=self.filename,
            sha256=self.evidence.sha256,
            device=device,
            environment=(),
            passed="failed" not in outcomes if passed is None else passed,
            cases=cases,
            finished=finished,
            seconds=1.0,
            log="",
        )

    def tested(self, *outcomes, **options):
        return self.having(receipts=(*self.evidence.receipts, self.receipt(*outcomes, **options)))

    def report(self, channel, *outcomes, **options):
        channel.add_receipts(NewReceipts(self.evidence.subdir, self.filename, (self.receipt(*outcomes, **options),)))


def make(folder, name="tool", version="1.0", build="h0", number=0, *, subdir=PLATFORM, depends=(), **details):
    """A package that passed its audit and host tests. The same arguments give the same bytes."""
    source, values = details.get("source", "a"), details.get("values", {})
    built = model.Provenance(
        job=f"{name}-{build}",
        recipe=details.get("recipe", name),
        platform=PLATFORM if subdir == "noarch" else subdir,
        values=values,
        key=f"{name}-{version}-{build}-{subdir}-{source}",
        inputs={"source": source, "script": "same"},
    )
    declared = model.Declaration(gpu=details.get("gpu"), no_tests=details.get("no_tests", ""), built=built)
    index = {"name": name, "version": version, "build": f"{build}_{number}", "build_number": number}
    index |= {"subdir": subdir, "depends": list(depends), **details.get("index", {})}
    files = {
        f"share/{name}.txt": details.get("text", build),
        "info/about.json": json.dumps({"extra": {"pipeline": msgspec.to_builtins(declared)}}),
    }
    path = write_placeholder(Path(folder, uuid.uuid4().hex), index, files)
    audit = model.AuditReport(archs=details.get("archs", ()))
    evidence = model.Evidence(
        subdir=subdir, filename=path.name, sha256=sha256_file(path), declaration=declared, audit=audit, host="passed"
    )
    return Package(path, evidence)


def publication(*packages, channels=None, **options):
    """The request that releases `packages`, and their files."""
    cells = []
    for _, evidence in packages:
        built, file = evidence.declaration.built, File(evidence.subdir, evidence.filename, evidence.sha256)
        cells.append(ReleasedCell(built.job, built.platform, built.values, built.key, (file,), channels or {}))
    request = Publication(release=Release(cells=tuple(cells)), evidence=tuple(p.evidence for p in packages), **options)
    return request, {package.evidence.sha256: package.path for package in packages}


def publish(channel, *packages, **options):
    return channel.publish(*publication(*packages, **options))


def listed(channel, label="main"):
    return sorted(package.filename for package in Contents(channel.files).packages(label))


def evidence_on(channel, package):
    return Contents(channel.files).evidence(package.evidence.subdir, package.filename)


def index_forms(files, folder):
    """What a client finds through each form of an index: file name to SHA-256, or to None if it is yanked."""

    def entries(document):
        records = document["packages"] | document["packages.conda"]
        hashes = {name: record["sha256"] for name, record in records.items()}
        yanked = dict.fromkeys(document.get("removed", ()))
        return {name: value.hex() if isinstance(value, bytes) else value for name, value in hashes.items()} | yanked

    forms = []
    if plain := files.read(f"{folder}/repodata.json"):
        forms.append(entries(json.loads(plain)))
    if packed := files.read(f"{folder}/repodata.json.zst"):
        forms.append(entries(json.loads(zstd.decompress(packed))))
    if sharded := files.read(f"{folder}/repodata_shards.msgpack.zst"):
        forms.append({})
        for digest in msgspec.msgpack.decode(zstd.decompress(sharded))["shards"].values():
            shard = files.read(f"{folder}/shards/{digest.hex()}.msgpack.zst")
            assert hashlib.sha256(shard).digest() == digest
            forms[-1] |= entries(msgspec.msgpack.decode(zstd.decompress(shard)))
    return forms


def assert_sound(channel, in_step=True):
    """No form of any index names a missing or different file. Returns the forms, by folder."""
    found = {}
    for folder in (labelled(label, subdir) for label in ("main", "staging") for subdir in SUBDIRS):
        found[folder] = forms = index_forms(channel.files, folder)
        for filename, sha256 in {entry for form in forms for entry in form.items()}:
            data = channel.files.read(f"{folder}/{filename}")
            assert data and sha256 in (None, hashlib.sha256(data).hexdigest()), f"{folder}/{filename}"
        if in_step and forms:
            assert forms == [forms[0]] * 3, folder
    return found


def connect(address, endpoint=None):
    """Open a channel. An S3 one is at a loopback `endpoint`, with the tests' own credentials."""
    if not endpoint:
        return open_channel(address)
    return StoredChannel(address, Bucket(address, s3_client(endpoint), lease_seconds=2))


def s3_client(endpoint):
    config = Config(proxies={}, defaults_mode="standard", s3={"addressing_style": "path"})
    return boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", config=config, **S3_KEYS)


def new_bucket(endpoint):
    s3_client(endpoint).create_bucket(Bucket=(name := f"b{uuid.uuid4().hex}"))
    return f"s3://{name}/team/channel"


class Server:
    """`pipeline serve` in a process of its own."""

    def __init__(self, root, *options):
        self.root, self.options = root, options
        self.log = root.with_name(root.name + ".log")
        self.write, self.read = Tokens(root).create("write"), Tokens(root).create("read")

    def __enter__(self):
        argv = [sys.executable, "-m", "pipeline", "serve", self.root, "--port", "0", *self.options]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=log, text=True)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    @property
    def address(self):
        return f"{self.url}/t/{self.write}"


@contextmanager
def minio(folder):
    """Yields the endpoint of a real S3 server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    user, password = S3_KEYS.values()
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    argv = [tool(["minio-server"]) / "bin/minio", "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(argv, env={"HOME": str(folder), **settings}, stdout=subprocess.DEVNULL) as server:
        try:
            while not _answers(f"http://{address}/minio/health/cluster"):
                assert server.poll() is None, "MinIO did not start"
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.kill()


def _answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=30).ok
    return False
