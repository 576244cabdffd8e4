"""The shipped torch matrix. Windows cells are locked against local stand-ins for both of their channels."""

import asyncio
from collections import Counter

import pytest
from rattler.index import index_fs

from pipeline.formats.conda import write_placeholder
from support.torch_project import with_shipped

TEN = "3.7 5.0 6.0 6.1 6.2 7.0 7.2 7.5 8.0 8.6+PTX"
ARCHS = {"10.2": "3.7 5.0 6.0 6.1 6.2 7.0 7.2 7.5+PTX", "11.3": TEN, "11.6": TEN}
CUDAS = {"1.9": ["10.2"], "1.10": ["10.2", "11.3"], "1.11": ["10.2", "11.3"], "1.12": ["10.2", "11.3", "11.6"]}
PYTHONS = ["3.6", "3.7", "3.8", "3.9"]
THE_27 = sorted(
    (python, torch, cuda)
    for torch, cudas in CUDAS.items()
    for cuda in cudas
    for python in (PYTHONS if torch in ("1.9", "1.10") else PYTHONS[1:])
)


@pytest.fixture
def project(tmp_path):
    return with_shipped(tmp_path, "torch-extension", "torch-scatter")


def cells(project, *selectors):
    return [cell["values"] for cell in project.cells(*selectors)]


def axes(values):
    return sorted((cell["python"], cell["pytorch"], cell["cuda"]) for cell in values)


def write_index(channel, records):
    for name, version, build, *depends in records:
        index = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": "win-64"}
        write_placeholder(channel / "win-64", index | {"depends": depends}, {})
    asyncio.run(index_fs(channel, write_zst=False, write_shards=False))


def test_windows_has_exactly_the_27_cells(project):
    found = cells(project, "--platform", "win-64")
    assert len(THE_27) == 27 and axes(found) == THE_27
    assert all(cell["cuda_arch_list"] == ARCHS[cell["cuda"]] and cell["cxx_compiler"] == "vs2019" for cell in found)
    for name, cuda in (("cuda102", "10.2"), ("cuda113", "11.3"), ("cuda116", "11.6")):
        assert axes(cells(project, "--platform", "win-64", "--variant", name)) == [c for c in THE_27 if c[2] == cuda]


def test_linux_has_the_same_cells_with_their_gcc(project):
    found = cells(project, "--platform", "linux-64", "--variant", "torch-linux")
    assert axes(found) == THE_27
    assert {(c["cuda"], c["gcc"], c["cuda_arch_list"]) for c in found} == {
        (cuda, "8" if cuda == "10.2" else "10", archs) for cuda, archs in ARCHS.items()
    }


def test_cuda116_adds_three_required_cells_and_leaves_torch_scatter_out(project):
    found = cells(project, "--platform", "linux-64", "--variant", "cuda116")
    assert Counter((cell["pytorch"], cell["cuda_arch_list"]) for cell in found) == {("1.11", TEN): 3, ("1.12", TEN): 3}


def test_each_windows_cell_locks_its_own_build_of_torch(project):
    torches = [
        ("pytorch", f"{torch}.1", f"py{python}_{flavour}_0", f"python {python}.*", *runtime)
        for python in PYTHONS
        for torch, cudas in CUDAS.items()
        for flavour, *runtime in [("cpu",), *((f"cuda{cuda}_cudnn8", f"cudatoolkit {cuda}.*") for cuda in cudas)]
    ]
    tools = [(name, "1.0", "0") for name in ("vs2019_win-64", "vs_win-64", "ninja", "pip", "wheel", "setuptools")]
    pythons = [("python", f"{python}.9", "0_cpython") for python in (*PYTHONS, "3.10")]
    runtimes = [("cudatoolkit", f"{cuda}.0", "0") for cuda in (*ARCHS, "11.8")]
    write_index(project.root / "mirror/pytorch", torches)
    write_index(project.root / "mirror/conda-forge", [*tools, *pythons, *runtimes, ("pytest", "7.0", "0")])
    project.write(
        "pyproject.toml",
        '[tool.pipeline.channel-mirrors]\npytorch = "./mirror/pytorch"\nconda-forge = "./mirror/conda-forge"\n',
    )

    project.run("lock", "--platform", "win-64")

    lock = (project.root / "pipeline.lock").read_text()
    for python, torch, cuda in THE_27:
        assert f"pytorch/win-64/pytorch-{torch}.1-py{python}_cuda{cuda}_cudnn8_0.tar.bz2" in lock
    assert "_cpu_" not in lock and "cudatoolkit-11.8" not in lock and str(project.root) not in lock
