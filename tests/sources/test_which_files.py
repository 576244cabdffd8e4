"""Which files of a path source and of a recipe's folder reach the build, the key and the package."""

import os
import random
import sys

import pytest
import rattler_build

from pipeline.base.errors import ConfigError
from pipeline.sources import trees
from pipeline.sources.filters import Filter
from pipeline.sources.ignoring import rules_of
from support.projects import text_of, unpacked
from support.repositories import commit, git, write_files

LIST_FILES = "find . -type f | grep -v 'build_env\\|conda_build\\|source_info' | cut -c3- | sort"


def counted(folder, project, **options):
    return set(trees.scan(folder, rules=rules_of(folder, project, **options)).files)


def test_git_decides_for_the_source_and_for_the_recipes_folder(project):
    project.recipe("app", "source: {path: ../../src}", script=LIST_FILES)
    commit(project.root, {".gitignore": "*.o\n*.json\nsecrets.env\nbuild*\n", "src/tracked.json": "1"})
    write_files(project.root, dict.fromkeys(("src/new.c", "src/stale.o", "recipes/app/secrets.env"), "1"))
    job = project.build()["app"]
    assert text_of(job, "app").split() == ["new.c", "tracked.json"]  # and build.sh ran, though git ignores it
    assert not any("secrets.env" in name for name in unpacked(job["packages"][0]))

    write_files(project.root, {"src/stale.o": "2", "recipes/app/secrets.env": "2"})
    assert project.statuses() == {"app": "cached"}
    project.write("src/tracked.json", "2")
    assert project.statuses() == {"app": "built"}


def test_submodules_and_nested_repositories_decide_for_themselves(tmp_path):
    commit(tmp_path / "library", {".gitignore": "*.tmp\n", "kept.tmp": "", "code.o": ""})
    commit(root := tmp_path / "root", {".gitignore": "*.o\n", "deleted": ""})
    git(root, "submodule", "add", tmp_path / "library", "sub")
    git(root, "clone", tmp_path / "library", "nested")
    write_files(root, dict.fromkeys(("sub/a.tmp", "nested/a.tmp", "a.tmp"), ""))
    (root / "deleted").unlink()
    inner = {f"{folder}/{name}" for folder in ("sub", "nested") for name in (".gitignore", "kept.tmp", "code.o")}
    assert counted(root, root) == {".gitignore", ".gitmodules", "a.tmp", *inner}

    git(root, "submodule", "deinit", "--force", "sub")
    assert "sub" in counted(root, root) and counted(root / "sub", root) == set()


@pytest.mark.parametrize("outer", ["scratch/", "*", "scratch/**", None])
def test_a_project_in_an_ignored_folder_or_no_repository_obeys_its_own_gitignore(tmp_path, outer):
    if outer:
        commit(tmp_path, {".gitignore": f"{outer}\n*.c\n"})
    files = ("src/a.c", "src/a.o", "prebuilt/a.o", "recipes/private/build.sh", "recipes/private/secrets.env")
    root = write_files(tmp_path / "scratch/project", dict.fromkeys(files, ""))
    (root / ".gitignore").write_text("*.o\n*.env\n/prebuilt/\nprivate/\n!\n")
    assert counted(root / "src", root) == {"a.c"}
    assert counted(root / "prebuilt", root) == {"a.o"}
    assert counted(root / "recipes/private", root, is_recipe=True) == {"build.sh"}


def test_what_one_user_ignores_is_out_of_the_build_unless_it_is_tracked(tmp_path, monkeypatch):
    commit(root := tmp_path / "root", {"src/tracked.env": ""})
    write_files(tmp_path, {"ignore": "*.env", "config": f"[core]\nexcludesFile = {tmp_path.as_posix()}/ignore"})
    write_files(root, {"src/mine.env": "", "only/mine.env": ""})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "as in a hook"))
    assert (counted(root / "src", root), counted(root / "only", root)) == ({"tracked.env"}, set())


def test_nothing_is_guessed_where_git_cannot_answer(tmp_path, monkeypatch):
    commit(tmp_path, {"a": ""})
    with monkeypatch.context() as patch:
        patch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        with pytest.raises(ConfigError, match=r"safe\.directory"):
            counted(tmp_path, tmp_path)
    (tmp_path / ".git/index").write_text("damaged")
    with pytest.raises(ConfigError, match="git cannot say"):
        counted(tmp_path, tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="install git"):
        counted(tmp_path, tmp_path)


def test_a_link_that_leaves_the_tree_and_comes_back_is_copied(tmp_path):
    root = write_files(tmp_path / "src", {"a": "1"})
    (root / "b").symlink_to("../src/a")
    trees.copy(trees.scan(root), tmp_path / "work")
    assert (tmp_path / "work/b").read_text() == "1" and not (tmp_path / "work/b").is_symlink()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_is_not_utf8_is_refused_unless_it_is_left_out(project):
    project.recipe("app", "source: {path: ../../src}")
    project.write(os.fsdecode(b"src/caf\xe9.txt"), "")
    assert r"caf\xe9.txt has a name" in project.run("lock", code=2).stderr
    project.edit("recipes/app/recipe.yaml", "src}", "src, filter: {exclude: ['caf*']}}")
    assert project.statuses() == {"app": "built"}


@pytest.mark.parametrize(("path", "folder"), [("../../src", "src"), ("src", "recipes/app/src"), (".", "recipes/app")])
def test_a_filter_narrows_the_key(project, path, folder):
    project.recipe("app", f"source: {{path: {path}, filter: ['*.c']}}", script=LIST_FILES)
    write_files(project.root / folder, {"a.c": "1", "docs/notes": "1"})
    assert text_of(project.build()["app"], "app") == "a.c"
    project.write(f"{folder}/docs/notes", "2")
    assert project.statuses() == {"app": "cached"}
    project.write(f"{folder}/a.c", "2")
    assert project.statuses() == {"app": "built"}


def test_channels_and_caches_inside_the_source_do_not_count(project):
    project.recipe("app", "source: {path: ../..}\ntests: [{script: 'true'}]")
    project.env |= {"PIPELINE_CACHE_DIR": str(project.root / "cache"), "RATTLER_CACHE_DIR": str(project.root / "conda")}
    project.channel.add("dep", "1")
    project.edit("recipes/app/recipe.yaml", "tests:", "requirements: {host: [dep]}\ntests:")
    project.build()
    project.run("publish", "./channel", "--label", "staging")
    write_files(project.root, {"served/.tokens.json": "{}", "served/more": "", "conda/pipeline-seals/a": ""})
    assert project.statuses() == {"app": "cached"}


@pytest.mark.skipif(sys.platform == "win32", reason="the script is bash")
def test_random_filters_take_what_the_engine_takes(tmp_path):
    names = ["a.c", "b.h", ".x", "a/a.c", "a/b/b.h", "a/b/.x", "ab/c", "b/a/a.c", "b/[a]", "b/a,b", "é.h"]
    source, rng = write_files(tmp_path / "src", dict.fromkeys(names, "")), random.Random(1)
    pieces = [
        "a",
        "b",
        "*",
        "**",
        "*.c",
        "?.h",
        "??.h",
        "a*",
        "{a,b}",
        "*.{c,h}",
        "[!a]*",
        "[a-b]",
        r"\[a\]",
        ".x",
        "a,b",
    ]

    def globs(least):
        middles = ("/".join(rng.choices(pieces, k=rng.choice((1, 1, 2, 3)))) for _ in range(rng.randint(least, 2)))
        return [rng.choice(("", "", "./")) + middle + rng.choice(("", "", "/")) for middle in middles]

    filters = [{"include": globs(0), "exclude": globs(0)} for _ in range(150)] + [globs(1) for _ in range(30)]
    recipe = {
        "package": {"name": "app", "version": "1"},
        "source": [{"path": str(source), "filter": f, "target_directory": f"f{n}"} for n, f in enumerate(filters)],
        "build": {"script": f"cp -R . {tmp_path}/taken"},
    }
    (rendered,) = rattler_build.Stage0Recipe.from_dict(recipe).render(rattler_build.VariantConfig({}))
    rendered.run_build(output_dir=tmp_path / "output", channels=[])
    for number, written in enumerate(filters):
        taken = trees.scan(tmp_path / f"taken/f{number}").files
        assert trees.scan(source, only=Filter.of({"filter": written})).files == taken, written
