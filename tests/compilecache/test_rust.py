"""Cargo through the compile cache, with conda's flags, a build script and a macro."""

# ruff: noqa: F401, F811 - fixtures are imported

import pytest

from pipeline.base import secrets
from support.compile_jobs import endpoint, job, private_cache, toolbox
from support.compile_samples import manifest

TOOLS = ["rust_linux-64"]


FILES = {
    "Cargo.toml": manifest("app", "top", "shaded") + "[features]\ngpu = []\n",
    "src/main.rs": 'fn main() { println!("{} {}", top::text(), shaded::VALUE); }',
    "top/Cargo.toml": manifest("top", "../base"),
    "top/src/lib.rs": "pub fn text() -> u8 { base::MADE }",
    "base/Cargo.toml": manifest("base"),
    "base/build.rs": 'fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", "1").unwrap(); }',
    "base/src/lib.rs": 'pub const MADE: u8 = include!(concat!(env!("OUT_DIR"), "/made.rs"));',
    "shaded/Cargo.toml": manifest("shaded", "../shader"),
    "shaded/src/lib.rs": "pub const VALUE: u8 = shader::load!();",
    "shader/Cargo.toml": manifest("shader") + "[lib]\nproc-macro = true\n",
    "shader/src/lib.rs": """use proc_macro::TokenStream;
        #[proc_macro] pub fn load(_: TokenStream) -> TokenStream { "2".parse().unwrap() }""",
}
RUN = "CARGO_HOME=$PWD/.cargo cargo run --release --offline --quiet"


def test_crates_without_macros_are_shared_between_features(endpoint, job):
    first = job("none", FILES).run(endpoint, RUN)
    note = "1 compile did not reach the cache: it uses a procedural macro, which can read anything"
    assert (first.counts, first.output, first.stats.notes) == ((0, 2), "1 2\n", (note,))
    gpu = f"export CARGO_TARGET_${{CONDA_RUST_TARGET}}_LINKER=$GCC; {RUN} --features gpu"  # with a linker of its own
    second = job("gpu", FILES).run(endpoint, gpu)
    assert (second.counts, second.output) == ((2, 0), "1 2\n")
    assert second.run(endpoint, gpu).counts == (0, 0), "Cargo finds the restored files fresh"


def test_an_option_that_is_not_understood_is_named(endpoint, job):
    files = {"Cargo.toml": manifest("a"), "src/lib.rs": ""}
    cell = job("a", files).run(endpoint, "cargo rustc --offline -- -Cllvm-args=-inline-threshold=9")
    assert cell.counts == (0, 0)
    assert "the option -Cllvm-args -inline-threshold=9 is not understood" in cell.stats.notes[0]


@pytest.mark.parametrize(
    "command",
    [
        "mkdir .cargo; cp own.toml .cargo/config.toml; cargo",
        "cargo --config $PWD/own.toml",
        "CARGO_BUILD_RUSTC_WRAPPER=$PWD/wrap cargo",
    ],
)
def test_a_projects_own_wrapper_runs(endpoint, job, command):
    cell = job("a", {"Cargo.toml": manifest("a"), "src/lib.rs": "", "wrap": '#!/bin/sh\ntouch ran\nexec "$@"\n'})
    cell.write({"own.toml": f'[build]\nrustc-wrapper = "{cell.work}/wrap"\n'})
    cell.run(endpoint, f"chmod +x wrap; {command} check --offline; test -e ran")
    assert ["a rustc wrapper of its own" in note for note in cell.stats.notes] == [True]


def test_a_crate_that_reads_a_secret_is_not_stored(endpoint, job, monkeypatch):
    monkeypatch.setenv("KEY", value := "made-up-for-a-crate")
    secrets.remember(value)
    files = {"Cargo.toml": manifest("a"), "src/lib.rs": 'pub const FIRST: u8 = env!("KEY").as_bytes()[0];'}
    cell = job("a", files).run(endpoint, f"KEY={value} cargo build --release --offline")
    assert (cell.counts, "a secret" in cell.stats.notes[0]) == ((0, 0), True)
