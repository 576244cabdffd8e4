"""`pipeline audit`, and the audit inside a build."""

import json

from support.small_packages import compile_c, package


def audited(project, *files, code=0):
    return json.loads(project.run("audit", "--json", *files, code=code).stdout)["packages"]


def test_dependencies_come_from_siblings_and_the_projects_channels(project, tmp_path):
    library = compile_c(tmp_path, "libf.so", "int f(void) { return 0; }")
    program = compile_c(tmp_path, "p", "int f(); int main() { return f(); }", "-lf", "-Wl,-rpath,$ORIGIN/../lib")
    project.channel.add("base", "1")
    package(tmp_path / "files", "libf", {"lib/libf.so": library}, depends=["base"])
    package(tmp_path / "files", "libf", {"lib/other": "not this version"}, version="2.0")
    good = package(tmp_path / "files", "good", {"bin/p": program}, depends=["libf 1.*", "__cuda >=12"])
    bad = package(tmp_path / "files", "bad", {"bin/p": program})
    results = audited(project, good.rename(good.with_name("download (1).tar.bz2")), bad, code=1)
    assert [(r["status"], [f["id"] for f in r["findings"]]) for r in results] == [
        ("passed", []),
        ("failed", ["library-missing"]),
    ]


def test_a_file_that_cannot_be_audited_fails_and_the_rest_go_on(project, tmp_path):
    junk = project.write("junk-1-0.conda", "junk")
    unsolvable = package(tmp_path, "lonely", {"a": "a"}, depends=["absent"])
    results = audited(project, junk, unsolvable, package(tmp_path, "fine", {"a": "a"}), code=1)
    assert [result["status"] for result in results] == ["failed", "failed", "passed"]
    assert "not a readable conda package" in results[0]["error"]
    assert "absent" in results[1]["error"]
    assert "not a .conda" in project.run("audit", "pyproject.toml", code=2).stderr


def test_none_of_the_packages_programs_is_run(project, tmp_path):
    scripted = package(tmp_path, "scripted", {"bin/.scripted-post-link.sh": f"touch {tmp_path}/ran"})
    assert project.run("audit", scripted).stdout.startswith("passed")
    assert not (tmp_path / "ran").exists()


def test_a_build_fails_if_it_installs_nothing_or_lacks_its_device_code(project):
    project.channel.add("base", "1")
    head = 'package: {name: NAME, version: "1"}\nrequirements: {run: [base]}\n'
    project.write("recipes/meta/recipe.yaml", head.replace("NAME", "meta"))
    project.write("recipes/inline/recipe.yaml", head.replace("NAME", "inline") + "build: {script: echo}")
    project.write("recipes/file/recipe.yaml", head.replace("NAME", "file"))
    project.write("recipes/file/build.sh", "echo")
    project.recipe("cpuonly", "extra: {pipeline: {gpu: {device: cuda, archs: 8.6}}}")
    found = {name: job["reason"].partition("\n  ")[2].split(":")[0] for name, job in project.build(code=1).items()}
    assert found == {"meta": "", "inline": "package-empty", "file": "package-empty", "cpuonly": "device-code-missing"}
