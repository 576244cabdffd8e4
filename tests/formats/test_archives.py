"""Archives that others made stay inside their folders and their limits."""

import hashlib
import json
import tarfile
import zipfile

import pytest

from pipeline.base.errors import PipelineError
from pipeline.formats.archives import MAX_BYTES, extract_tar, require_within_limits
from pipeline.formats.conda import read_info

INDEX = {"name": "odd", "version": "1", "build": "0", "build_number": 0, "subdir": "linux-64", "depends": []}


def write_tar(path, *members):
    """Each member is its header's fields. Those of a false size end the archive."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, f"w:{path.suffix[1:]}") as tar:
        for fields in members:
            member, data = tarfile.TarInfo(), fields.get("data", b"")
            for name, value in ({"size": len(data)} | fields).items():
                if name != "data":
                    setattr(member, name, value)
            tar.fileobj.write(member.tobuf() + data + bytes(-len(data) % 512))
    return path


def escapes(outside):
    link = {"name": "link", "type": tarfile.SYMTYPE, "linkname": str(outside)}
    return {
        "parent": [{"name": "../" * 30 + f"{outside}/escaped"}],
        "absolute": [{"name": f"{outside}/escaped"}],
        "link": [link, {"name": "link/escaped"}],
    }


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_nothing_is_written_outside_the_folder(project, tmp_path, way):
    (outside := tmp_path / "outside").mkdir()
    members = escapes(outside)[way]
    source = write_tar(tmp_path / "source.tar.gz", *members)
    with pytest.raises(PipelineError, match="leads out of its folder"):
        extract_tar(source, tmp_path / "into")

    sha256 = hashlib.sha256(source.read_bytes()).hexdigest()
    project.recipe("app", f"source: {{url: '{source.as_uri()}', sha256: '{sha256}'}}")
    project.start("build").communicate()
    index = {"name": "info/index.json", "data": json.dumps(INDEX).encode()}
    project.run("audit", write_tar(tmp_path / "odd-1-0.tar.bz2", index, *members), code=1)
    assert not list(outside.iterdir())


def test_a_package_cannot_name_a_path_outside_the_prefix(project, tmp_path):
    escaped = tmp_path / "escaped"
    paths = [{"_path": "../" * 30 + str(escaped), "path_type": "directory"}]
    documents = {"index": INDEX, "paths": {"paths_version": 1, "paths": paths}}
    members = ({"name": f"info/{name}.json", "data": json.dumps(value).encode()} for name, value in documents.items())
    project.run("audit", write_tar(tmp_path / "odd-1-0.tar.bz2", *members), code=1)
    assert not escaped.exists()


def test_a_source_past_the_limit_is_refused_by_its_header(project, tmp_path):
    source = write_tar(tmp_path / "huge.tar.gz", {"name": "huge", "size": MAX_BYTES + 1})
    sha256 = hashlib.sha256(source.read_bytes()).hexdigest()
    project.recipe("app", f"source: {{url: '{source.as_uri()}', sha256: '{sha256}'}}")
    assert "huge.tar.gz unpacks to more than 64 GB" in project.build(code=1)["app"]["reason"]


def test_a_zip_file_has_the_same_limit(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "huge.zip", "w") as zipped:
        zipped.writestr("huge", "")
        zipped.infolist()[0].file_size = MAX_BYTES + 1
    with pytest.raises(PipelineError, match="more than 64 GB"):
        require_within_limits(path)


def test_a_package_past_a_limit_is_refused_by_its_header(project, tmp_path):
    package = write_tar(tmp_path / "odd-1-0.tar.bz2", {"name": "lib/huge", "size": MAX_BYTES + 1})
    assert "more than 64 GB" in project.run("audit", package, code=1).stdout
    with pytest.raises(PipelineError, match="more than 1 GB"):
        read_info(write_tar(package, {"name": "info/about.json", "size": 2**30 + 1}))
