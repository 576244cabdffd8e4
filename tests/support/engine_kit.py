"""One small recipe in both formats, and projects that can build it."""

import json
from pathlib import Path

from pipeline.base.cache import cache_dir
from pipeline.engines.metayaml.builders import BUILDERS
from support.projects import unpacked

SIMPLE = {
    "recipe.yaml": """
        package:
          name: app
          version: "1.0"
        requirements:
          host:
            - HOST
        tests:
          - script:
              - grep hello $PREFIX/share/app.txt
              - echo the last command
        """,
    "meta.yaml": """
        package:
          name: app
          version: "1.0"
        requirements:
          host:
            - HOST
        test:
          commands:
            - grep hello $PREFIX/share/app.txt
            - echo the last command
        """,
}


def format_of(engine):
    return "recipe.yaml" if engine == "rattler-build" else "meta.yaml"


def with_engines(project, *names):
    """Share this machine's copies of the builders, which take long to install."""
    for name in BUILDERS.keys() & set(names):
        BUILDERS[name].prefix()
    cache = Path(project.env["PIPELINE_CACHE_DIR"])
    cache.mkdir()
    (cache / "tools").symlink_to(cache_dir("tools").parent)
    return project


def write_app(project, file, host="dep", script="echo hello"):
    project.write(f"recipes/app/{file}", SIMPLE[file].replace("HOST", host))
    project.write("recipes/app/build.sh", f"mkdir -p $PREFIX/share\n{script} > $PREFIX/share/app.txt\n")


def info(package, name):
    return json.loads(unpacked(package)[f"info/{name}.json"])
