"""Checks and releases of what conda-build and boa built."""

from support.engine_kit import with_engines, write_app


def test_a_package_that_boa_built_is_tested_and_published(project, tmp_path):
    with_engines(project, "conda-build", "boa")
    project.channel.add("dep", "1")
    write_app(project, "meta.yaml")
    project.build("--engine", "boa")
    project.run("test")
    assert "published" in project.run("publish", tmp_path / "channel").stdout


def test_each_output_has_its_own_declaration(project, tmp_path):
    with_engines(project, "conda-build")
    project.write(
        "recipes/pair/meta.yaml",
        """
        package: {name: pair, version: 1}
        outputs:
          - name: first
            script: install.sh
            test:
              commands:
                - "true"
          - name: second
            script: install.sh
            extra:
              pipeline:
                gpu: {device: metal, test: run-suite}
        """,
    )
    project.write("recipes/pair/install.sh", "touch $PREFIX/$PKG_NAME")
    assert project.build()["pair"]["tests"]["gpu"] == "pending"
    refusal = project.run("publish", tmp_path / "channel", code=3).stderr
    assert "second-1" in refusal and "first-1" not in refusal
