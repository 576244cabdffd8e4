"""A project that holds copies of the shipped torch recipes."""

import shutil

from support.projects import REPOSITORY, Project


def with_shipped(folder, *recipes):
    project = Project(folder)
    shutil.copy(REPOSITORY / "conda_build_config.yaml", project.root)
    for recipe in recipes:
        shutil.copytree(REPOSITORY / "recipes" / recipe, project.root / "recipes" / recipe)
        for file in (REPOSITORY / "variants").glob("torch*.yaml"):
            if f"[{recipe}]" in file.read_text():
                project.write(f"variants/{file.name}", file.read_text())
    return project
