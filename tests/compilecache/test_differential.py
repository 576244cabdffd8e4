"""After any edit, a build with the cache behaves as one without it.

PIPELINE_TEST_EDITS sets the number of random edits for each compiler, and PIPELINE_TEST_SEED their seed.
"""

import os
import random
from collections import Counter

import pytest

from pipeline.base.files import remove
from pipeline.environments import installing
from support import compile_samples as samples
from support.compile_jobs import GCC, BuildJob, cuda_toolbox, serving

EDITS = int(os.environ.get("PIPELINE_TEST_EDITS", "6"))
SEED = os.environ.get("PIPELINE_TEST_SEED", "0")
SAMPLES = {
    "gcc": samples.C | samples.GCC_ONLY,
    "clang": samples.C | samples.CLANG_ONLY,
    "rustc": samples.RUST,
    "nvcc": samples.CUDA,
}
TOOLS = {"gcc": GCC, "clang": ["clangxx 19.*"], "rustc": ["rust_linux-64"]}
MARKS = {"clang": pytest.mark.slow, "nvcc": pytest.mark.cuda}


class Bench:
    """Builds each state of a sample in one of two cells, and compares it with a build that has no cache."""

    def __init__(self, compiler, folder, toolbox, endpoint):
        self.compiler, self.endpoint = compiler, endpoint
        self.plain, *self.cells = (BuildJob(folder / name, toolbox, {}) for name in ("plain", "one", "another"))
        self.expected = {}

    def check(self, sample, values):
        """Returns the cell that built it."""
        sample = sample.filled(values)
        if (state := repr(sample)) not in self.expected:
            self.expected[state] = self._behaviour(self.plain, sample, None)
        self.cells.reverse()
        assert self._behaviour(self.cells[0], sample, self.endpoint) == self.expected[state], values
        return self.cells[0]

    def _behaviour(self, cell, sample, endpoint):
        for folder in (cell.work, cell.host):
            remove(folder)
            folder.mkdir()
        cell.write(sample.files)
        cell.run(endpoint, f"C={'clang' if self.compiler == 'clang' else '$CC'}\n{sample.script}", status=None)
        return cell.status, cell.output.replace(str(cell.folder), "")


@pytest.fixture
def bench(compiler, tmp_path, monkeypatch):
    toolbox = cuda_toolbox("12.9")[0] if compiler == "nvcc" else installing.tool(TOOLS[compiler])
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))
    with serving() as endpoint:
        yield Bench(compiler, tmp_path, toolbox, endpoint)


@pytest.mark.parametrize(
    ("compiler", "name"),
    [pytest.param(compiler, name, marks=MARKS.get(compiler, ())) for compiler in SAMPLES for name in SAMPLES[compiler]],
)
def test_each_input_is_seen(bench, compiler, name):
    sample = SAMPLES[compiler][name]
    values = dict.fromkeys(sample.inputs, 1)
    first = bench.check(sample, values)
    assert first.status == 0, first.output
    before = first.output
    if sample.cached:
        again = bench.check(sample, values).stats
        assert (again.hits > 0, again.misses, again.notes) == (True, 0, ())
    else:
        assert "did not reach the cache" in first.stats.notes[0]
    for edited in sample.inputs:
        assert bench.check(sample, values | {edited: 2}).output != before, f"{edited} changes nothing"


@pytest.mark.parametrize("compiler", [pytest.param(each, marks=MARKS.get(each, ())) for each in SAMPLES])
def test_random_edits(bench, compiler):
    chance, totals = random.Random(f"{SEED} {compiler}"), Counter()
    states = {name: dict.fromkeys(sample.inputs, 1) for name, sample in SAMPLES[compiler].items()}
    inputs = [(name, each) for name, values in states.items() for each in values]
    for number in range(EDITS):
        if number % 3 == 0:  # a few edits in a row go to one sample, so that even a short run has results to reuse
            name, _ = chance.choice(inputs)
        values = states[name]
        edited = chance.choice(sorted(values))
        values[edited] = chance.choice([value for value in (1, 2, 3) if value != values[edited]])
        stats = bench.check(SAMPLES[compiler][name], values).stats
        totals.update(hits=stats.hits, misses=stats.misses, partly_uncached=bool(stats.notes))
    print(f"{compiler}: {EDITS} edits, {len(bench.expected)} states, {dict(totals)}")
    assert totals.total() > 0
