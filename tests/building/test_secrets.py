"""A marked value in every kind of secret, through a build, its checks and its release. It must turn up nowhere."""

import base64
import gzip
import hashlib
import io
import json
import zipfile

import pytest
import requests

from support.channel_kit import Server
from support.engine_kit import with_engines
from support.projects import unpacked
from support.small_packages import fake_cuda_driver, fatbin, junit, needing_the_device
from support.web import serving

MARK = "M4rked"
CHANNEL, SOURCE = f"{MARK}0fTheChannel", f"{MARK}0fTheSource"
VARIABLES = {
    # Secret by origin: nothing in these names says so.
    "DOOR": CHANNEL,
    "BLOB": f"{MARK}/Declared+1",
    "PEM": f"-----BEGIN THING-----\n{MARK}FirstLine\n{MARK}SecondLine\n-----END THING-----",
    "PIP_INDEX_URL": f"http://me:{MARK}0fTheIndex@127.0.0.1:9/simple",
    # By name, and by shape.
    "GH_PAT": f"{MARK}Personal",
    "DL_TOKEN": SOURCE,
    "CI_JOB_TOKEN": f"{MARK}NeverRead",
    "HANDLE": f"ghp_{MARK}{'a1' * 15}",
}
FILES = {
    "NETRC": f"machine example.org login me password {MARK}0fNetrc",
    "RATTLER_AUTH_FILE": json.dumps({"example.org": {"BearerToken": f"{MARK}0fRattler"}}),
    "AWS_SHARED_CREDENTIALS_FILE": f"[default]\naws_secret_access_key = {MARK}0fAws",
}
RECIPES = {
    "recipe.yaml": """
        context: {pat: '${{ env.get("GH_PAT") }}'}
        package: {name: app, version: "1.0"}
        source: {url: '@SOURCE@?private_token=${{ env.get("DL_TOKEN") }}', sha256: @SHA256@}
        build:
          script:
            secrets: [BLOB, PEM]
            env: {AUTH: '${{ pat }}', OTHER: '${{ env.get("HANDLE") }}'}
            content: bash $RECIPE_DIR/talk.sh '${{ env.get("GH_PAT") }}'
        requirements: {host: [dep], run: [dep, __cuda >=12]}
        tests: [{script: env}]
        extra: {pipeline: {gpu: {device: cuda, archs: "8.6", test: bash $CONDA_PREFIX/share/suite}}}
        """,
    "meta.yaml": """
        package:
          name: app
          version: "1.0"
        source:
          url: @SOURCE@?private_token={{ environ["DL_TOKEN"] }}
          fn: data.txt
          sha256: @SHA256@
        build:
          script_env:
            - GH_PAT
            - HANDLE
          script: bash $RECIPE_DIR/talk.sh '{{ environ["GH_PAT"] }}'
        requirements:
          host:
            - dep
          run:
            - dep
            - __cuda >=12
        test:
          commands:
            - env
        extra:
          pipeline:
            gpu: {device: cuda, archs: "8.6", test: bash $CONDA_PREFIX/share/suite}
        """,
}
TALK = """
    set -x
    echo "$1" | grep -q Personal  # the script gets the real value
    env
    printf 'me:%s' "$1" | base64
    mkdir -p $PREFIX/share
    cp $RECIPE_DIR/suite $RECIPE_DIR/code.fatbin $PREFIX/share
    cat $PREFIX/conda-meta/dep-*.json > $PREFIX/share/dependency.json
    cp $RECIPE_DIR/*.whl $PIPELINE_WHEELS
"""


@pytest.fixture
def planted(project, tmp_path):
    """A project whose channel and source take tokens, on a machine that is full of secrets."""
    project.channel.add("dep", "1.0")
    (tmp_path / "www/repo").mkdir(parents=True)
    (tmp_path / "www/repo/main").symlink_to(project.channel.root)
    (tmp_path / "www/data.txt").write_text("data")
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    project.env |= VARIABLES | {name: str(tmp_path / name) for name in FILES}
    with serving(tmp_path / "www", password=CHANNEL) as private, serving(tmp_path / "www") as public:
        project.write("pyproject.toml", f'[tool.pipeline]\nchannels = ["{private}/repo/t/$DOOR/main"]')
        project.source = f"{public}/data.txt"
        yield project


def contents(folders):
    """Every file there, and every file in a package or a wheel there."""
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        yield str(path), path.read_bytes()
        if path.suffix == ".conda":
            yield from ((f"{path}:{name}", data) for name, data in unpacked(path).items())
        elif path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                yield from ((f"{path}:{name}", wheel.read(name)) for name in wheel.namelist())


def marked(files):
    forms = [MARK.encode(), base64.b64encode(MARK.encode())]
    return [name for name, data in files if any(form in data for form in forms)]


def wheel_of(text):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("app.py", text)
    return data.getvalue()


@pytest.mark.parametrize("file", RECIPES)
def test_no_secret_is_in_anything_that_is_kept_or_shown(planted, file, tmp_path):
    project = with_engines(planted, *(["conda-build"] if file == "meta.yaml" else []))
    recipe = RECIPES[file].replace("@SOURCE@", project.source).replace("@SHA256@", hashlib.sha256(b"data").hexdigest())
    folder = project.write(f"recipes/app/{file}", recipe).parent
    project.write("recipes/app/talk.sh", TALK)
    project.write("recipes/app/suite", f"env\n{needing_the_device(junit(passed=1))}\n")
    (folder / "code.fatbin").write_bytes(fatbin("sm_86"))
    (folder / "app-1.0-py3-none-any.whl").write_bytes(wheel_of(""))
    project.write("variants/cuda.yaml", "recipes: [app]\nmatrix: {cuda: [12.2]}")
    driver = fake_cuda_driver(tmp_path / "driver")
    project.env |= {"LD_LIBRARY_PATH": str(driver), "CUDA_FAKE_VERSION": "12020", "CUDA_FAKE_CARDS": "86"}
    project.env |= {"GITHUB_STEP_SUMMARY": str(project.root / "summary.md"), "GITHUB_ACTIONS": "true"}

    with Server(tmp_path / "served") as server:
        project.env["PIPELINE_TOKEN"] = server.write
        commands = ["matrix --json", "build", "build --json --locked", "test", "report", f"publish {server.url}"]
        runs = [project.run(*command.split()) for command in (*commands, f"which {server.url} app")]
        page = requests.get(f"{server.url}/t/{server.read}/").content

    shown = [(" ".join(run.args[3:]), (run.stdout + run.stderr).encode()) for run in runs]
    kept = [*contents([project.root, server.root]), *shown, ("page", page), ("server log", server.log.read_bytes())]
    assert marked(kept) == []
    assert [name for name, data in kept if server.write.encode() in data] == []
    assert any(b"+ grep -q Personal" in data for _, data in kept) and b"app" in page


def test_a_changed_token_leaves_the_lock_as_it_is(planted):
    planted.recipe("app", "requirements: {host: [dep]}")
    planted.build()
    planted.env["DOOR"] = f"{MARK}Rotated"
    assert planted.statuses("--locked") == {"app": "cached"}
    assert '"repo/main/linux-64/dep-' in (planted.root / "pipeline.lock").read_text()


def test_a_secret_that_reaches_a_package_or_a_wheel_fails_the_build(planted):
    scripts = {
        "declared": 'echo "$BLOB"',
        "compressed": 'echo "$BLOB" | gzip',
        "line": 'echo "$PEM" | sed -n 3p',
        "index": 'echo "$PIP_INDEX_URL"',
        "copied": "cat $RECIPE_DIR/copy.gz",
        "wheel": "base64 -d $RECIPE_DIR/wheel.txt > $PIPELINE_WHEELS/app-1.0-py3-none-any.whl",
    }
    for name, script in scripts.items():
        settings = {"secrets": ["BLOB", "PEM"], "file": "build.sh"}
        planted.recipe(
            name, f"build: {{script: {json.dumps(settings)}}}\nextra: {{pipeline: {{network: true}}}}", script
        )
    (planted.root / "recipes/copied/copy.gz").write_bytes(gzip.compress(CHANNEL.encode()))
    # As text, so that the copy of the recipe in the package does not give it away first.
    planted.write("recipes/wheel/wheel.txt", base64.b64encode(wheel_of(f"{MARK}0fNetrc " * 9)).decode())
    jobs = planted.build(code=1)
    assert {name: "credential" in job["reason"] for name, job in jobs.items()} == dict.fromkeys(scripts, True)
    assert MARK not in json.dumps(jobs) and not list(planted.output.glob("wheels/**/*.whl"))
