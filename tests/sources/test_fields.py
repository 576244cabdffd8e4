"""Each field of a source is honoured as its engine would, or refused by name."""

import hashlib
import io
import re
import shutil
import tarfile

import pytest

from pipeline.base.errors import ConfigError
from pipeline.sources import fields, git, remote
from support.engine_kit import with_engines
from support.projects import text_of
from support.repositories import commit, write_files
from support.repositories import git as run_git
from support.web import Reply, answering, serving


@pytest.fixture(scope="module")
def tarball():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("lib-1/inside"))
    return stream.getvalue()


def meta(project, source, script):
    project.write("recipes/app/meta.yaml", f"package:\n  name: app\n  version: '1'\nsource: {source}\n")
    project.write("recipes/app/build.sh", f"mkdir -p $PREFIX/share\n{{\n{script}\n}} > $PREFIX/share/app.txt\n")


def test_a_tag_that_has_left_the_expected_commit_is_refused_locked_or_not(project, tmp_path):
    reviewed, moved = (commit(tmp_path / "up", {"value": text}) for text in ("reviewed", "moved"))
    run_git(tmp_path / "up", "tag", "v1")
    source = f"source: {{git: {tmp_path}/up, tag: v1, expected_commit: '%s'}}"
    project.recipe("app", source % moved, script="cat value")
    project.run("lock")
    project.recipe("app", source % reviewed, script="cat value")
    assert "expected_commit" in project.run("build", "--locked", code=2).stderr
    assert f"is at {moved}, but `expected_commit` is {reviewed}" in project.build(code=1)["app"]["reason"]
    run_git(tmp_path / "up", "tag", "--force", "v1", reviewed)
    assert text_of(project.build()["app"], "app") == "reviewed"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A repository of three commits, with a submodule at a relative address."""
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))
    commit(tmp_path / "library", {"code": "1\n"})
    commit(up := tmp_path / "up", {"value": "1\n"})
    run_git(up, "submodule", "add", "../library", "sub")
    commit(up, {"value": "2\n"})
    commit(up, {"value": "3\n"})
    return up


def fetched(source, folder):
    return remote.fetch(source, remote.pin(source, folder, (), print), folder, print)


def test_submodules_and_depth(upstream):
    whole, bare = (fetched({"git": "."} | more, upstream) for more in ({}, {"submodules": False}))
    assert (whole / "sub/code").exists() and not (bare / "sub/code").exists()
    for revision, text in (("main", "3\n"), (run_git(upstream, "rev-parse", "HEAD^"), "2\n")):
        shallow = fetched({"git": ".", "rev": revision, "git_depth": 1}, upstream)
        assert (run_git(shallow, "rev-list", "--count", "HEAD"), (shallow / "value").read_text()) == ("1", text)


def test_a_checkout_holds_no_address_and_ignores_the_users_line_endings(upstream, tmp_path, monkeypatch):
    write_files(tmp_path, {"config": "[core]\nautocrlf = true\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    for name in ("up", "library"):
        run_git(tmp_path / name, "update-server-info")
        (tmp_path / "site" / name).parent.mkdir(exist_ok=True)
        shutil.copytree(tmp_path / name / ".git", tmp_path / "site" / name)
    with serving(tmp_path / "site", password="made-up-4711") as url:
        monkeypatch.setenv("MY_PAT", "made-up-4711")
        clone = fetched({"git": f"{url}/t/pipeline-secret.MY_PAT.Hidden/up"}, tmp_path)
    assert (clone / "sub/code").read_bytes() == b"1\n"
    assert not [file for file in clone.rglob("*") if file.is_file() and b"made-up-4711" in file.read_bytes()]


def test_large_files_are_fetched_only_where_asked_for(upstream):
    sha256 = hashlib.sha256(b"large").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize 5\n"
    head = commit(upstream, {"data": pointer, ".gitattributes": "data filter=lfs -text\n"})
    write_files(upstream, {f".git/lfs/objects/{sha256[:2]}/{sha256[2:4]}/{sha256}": "large"})
    texts = [
        (git.checkout(upstream.as_uri(), head, git.Options(lfs=lfs)) / "data").read_text() for lfs in (False, True)
    ]
    assert texts == [pointer, "large"]


def test_the_servers_name_decides_only_whether_a_file_is_unpacked(project, tarball):
    def answer(request):
        return Reply(200, tarball, {"Content-Disposition": f'attachment; filename="{request.path.partition("=")[2]}"'})

    paths = ("get.php?n=a.tar.gz", "v1.0.rc1?n=../a.tgz", "get.php?n=a.bin", "model?n=a.npz")
    sha256 = hashlib.sha256(tarball).hexdigest()
    with answering(answer) as url:
        sources = (f"{{url: '{url}/{p}', sha256: {sha256}, target_directory: d{n}}}" for n, p in enumerate(paths))
        project.recipe("app", f"source: [{', '.join(sources)}]", script="echo d?/*")
        assert text_of(project.build()["app"], "app") == "d0/inside d1/inside d2/get.php d3/model"


def test_every_hash_is_checked(project, tmp_path, tarball):
    (file := tmp_path / "a.tar.gz").write_bytes(tarball)
    sha256, wrong = hashlib.sha256(tarball).hexdigest(), "a" * 32
    project.recipe("both", f"source: {{url: {file.as_uri()}, sha256: {sha256}, md5: {wrong}}}")
    project.recipe("local", f"source: {{url: {file.as_uri()}, md5: {wrong}}}")
    project.recipe("path", f"source: {{path: {file}, sha256: {wrong * 2}}}")
    project.recipe("right", f"source: {{path: {file}, sha256: {sha256}}}", script="ls inside")
    jobs = project.build(code=1)
    assert text_of(jobs.pop("right"), "right") == "inside"
    assert [f"{wrong} was expected" in job["reason"] for job in jobs.values()] == [True] * 3


def test_a_field_that_a_later_engine_adds_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="`attestation` is not supported"):
        fields.require_known({"url": "x", "attestation": {}}, tmp_path)


def test_the_fields_of_a_meta_yaml(project, tmp_path, tarball):
    with_engines(project, "conda-build")
    for text in ("1", "2"):
        commit(tmp_path / "up", {"value": text})
    project.write("recipes/app/beside.txt", "")
    sha512, content = hashlib.sha512(tarball).hexdigest(), hashlib.sha256(b"insideF-").hexdigest()
    with answering(lambda _: Reply(200, tarball, {"Content-Disposition": "attachment; filename=a.tgz"})) as url:
        sources = [
            f"url: '{url}/a.tar.gz', sha512: {sha512}, no_hoist: false, folder: d0",
            f"url: '{url}/get.php?a.tar.gz', content_sha256: {content}, folder: d1",
            f"url: '{url}/get.php', sha512: {sha512}, folder: d2",
            f"git_url: {tmp_path}/up, git_branch: main, git_depth: 1, folder: d3",
            "url: beside.txt, folder: d4",
            "folder: d5",
        ]
        written = "".join(f"\n  - {{{source}}}" for source in sources)
        meta(project, written, "echo d?/*; wc -l < d3/.git/shallow")
        expected = ["d0/lib-1", "d1/inside", "d2/get.php", "d3/value", "d4/beside.txt", "1"]
        assert text_of(project.build()["app"], "app").split() == expected
        meta(project, f"{{url: '{url}/a.tar.gz', content_sha256: {'a' * 64}}}", "true")
        assert "content_sha256 mismatch" in project.run("build", code=1).stderr


@pytest.mark.parametrize("field", ["svn_url", "path_via_symlink", "hg_tag", "sha265"])
def test_a_meta_yaml_field_that_cannot_be_honoured_is_refused_with_its_line(project, field):
    meta(with_engines(project, "conda-build"), f"\n  path: .\n  {field}: x", "true")
    assert re.search(f"meta.yaml:6: .*'{field}'", project.run("lock", code=2).stderr)
