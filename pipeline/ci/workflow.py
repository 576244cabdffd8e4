"""The generated workflow. It holds settings and no cells: those come from its plan job, on each run."""

import json
import os
import re
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

import jinja2

from pipeline.base.errors import ConfigError, Problem, Problems
from pipeline.base.files import read_text, url_path, write_bytes
from pipeline.base.secrets import public_url
from pipeline.ci.grouping import STAGES
from pipeline.ci.runners import build_labels
from pipeline.config.project import Project

_MARK = "# Written by `pipeline ci`."


class Workflow(NamedTuple):
    path: Path
    text: str
    requirement: str
    """Empty if the workflow has to take it from a variable of the repository."""

    @property
    def is_current(self) -> bool:
        return self.path.exists() and read_text(self.path) == self.text

    def write(self) -> None:
        if self.path.exists() and not read_text(self.path).startswith(_MARK):
            raise ConfigError(
                Problem("`pipeline ci` did not write this, and will not replace it: rename it", self.path)
            )
        write_bytes(self.path, self.text.encode())


def generate(project: Project) -> Workflow:
    settings, root = project.settings.ci, project.root
    repository = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    folder = root.relative_to(repository).as_posix()
    requirement = settings.requirement or installed_from(
        metadata.distribution("pipeline").read_text("direct_url.json"), project, repository
    )
    labels = build_labels(settings, "linux-64")
    _check(project, [requirement, settings.channel, settings.environment, folder, *labels])
    jinja = jinja2.Environment("<%", "%>", "<<", ">>", "<#", "#>", trim_blocks=True, undefined=jinja2.StrictUndefined)
    jinja.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False)
    text = jinja.from_string(resources.files("pipeline.ci").joinpath("workflow.yml.j2").read_text("utf-8")).render(
        mark=_MARK,
        settings=settings,
        requirement=requirement,
        folder=folder,
        plan_runner=labels,
        jobs=["plan", *STAGES],
        publish_secrets=settings.read_secrets | settings.publish_secrets,
    )
    return Workflow(repository / ".github" / "workflows" / "packages.yml", text, requirement)


def installed_from(direct_url: str | None, project: Project, repository: Path) -> str:
    """A requirement that gives a runner this same pipeline, from the installer's record (PEP 610), or nothing."""
    origin = json.loads(direct_url or "{}")
    url, extras = origin.get("url", ""), "[s3]" if project.settings.ci.channel.startswith("s3://") else ""
    if url.startswith("file:"):
        path = url_path(url).resolve()
        if "vcs_info" in origin or not path.is_relative_to(repository):
            return ""
        return f"./{Path(os.path.relpath(path, project.root)).as_posix()}".removesuffix("/.") + extras
    if not url:
        return ""
    if not url.startswith("ssh:"):  # where the user name is part of the address
        url = public_url(url)
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    parts = {"sha256": origin.get("archive_info", {}).get("hashes", {}).get("sha256")}
    parts["subdirectory"] = origin.get("subdirectory")
    fragment = "&".join(f"{name}={value}" for name, value in parts.items() if value)
    return f"pipeline{extras} @ {url}#{fragment}".removesuffix("#")


def _check(project: Project, texts: list[str]) -> None:
    settings = project.settings.ci
    reasons: list[str] = []
    reasons += (
        f"GitHub would evaluate {text!r}: remove the `${{{{`" for text in texts if re.search(r"\$\{\{|\n", text)
    )
    if settings.requirement and not re.match(r"[./]|[^-].*://", settings.requirement):
        reasons.append(
            "`requirement` must be a path (./tools/pipeline) or a URL (pipeline @ git+https://...): "
            "by name alone, pip would install an unrelated project"
        )
    for name, address in (("channel", settings.channel), ("requirement", settings.requirement)):
        if public_url(address) != address and "ssh://" not in address:
            reasons.append(f"`{name}` holds a credential, which the workflow would publish: keep it in a secret")
    if shared := set(settings.read_secrets.values()) & set(settings.publish_secrets.values()):
        reasons.append(f"every job sees `read-secrets`, so {min(shared)} cannot also be one of `publish-secrets`")
    with Problems() as problems:
        problems += (Problem(f"[tool.pipeline.ci]: {reason}", project.root / "pyproject.toml") for reason in reasons)
