"""Cargo through the compile cache, with conda's flags, a build script and a macro."""

# ruff: noqa: F401, F811 - fixtures are imported

from support.compile_jobs import endpoint, job, private_cache, toolbox

TOOLS = ["rust_linux-64"]


def manifest(name, rest=""):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{rest}\n'


FILES = {
    "Cargo.toml": manifest("app", '[features]\ngpu = []\n[dependencies]\ntop = { path = "top" }'),
    "src/main.rs": 'fn main() { println!("{}", top::text()); }',
    "top/Cargo.toml": manifest("top", '[dependencies]\nbase = { path = "../base" }\nshader = { path = "../shader" }'),
    "top/src/lib.rs": 'pub fn text() -> String { format!("{} {}", base::text(), shader::load!()) }',
    "top/kernel.glsl": "1",
    "base/Cargo.toml": manifest("base"),
    "base/build.rs": """fn main() {
        let file = std::env::var("OUT_DIR").unwrap() + "/made.rs";
        std::fs::write(file, std::env::var("MADE").unwrap_or("1".into())).unwrap();
    }""",
    "base/src/lib.rs": """mod part;
        pub fn text() -> String {
            let made = include!(concat!(env!("OUT_DIR"), "/made.rs"));
            format!("{} {} {}", part::VALUE, made, option_env!("SETTING").unwrap_or("1"))
        }""",
    "base/src/part.rs": "pub const VALUE: u8 = 1;",
    "shader/Cargo.toml": manifest("shader", "[lib]\nproc-macro = true"),
    "shader/src/lib.rs": """#[proc_macro]
        pub fn load(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
            std::fs::read_to_string("top/kernel.glsl").unwrap().parse().unwrap()
        }""",
}
RUN = "CARGO_HOME=$PWD/.cargo cargo run --release --offline --quiet"


def test_crates_are_shared_between_features_and_never_stale(endpoint, job):
    first = job("none", FILES).run(endpoint, RUN)
    assert (first.counts, first.output, first.stats.notes) == ((0, 2), "1 1 1 1\n", ())
    gpu = f"export CARGO_TARGET_${{CONDA_RUST_TARGET}}_LINKER=$GCC; {RUN} --features gpu"  # with a linker of its own
    second = job("gpu", FILES).run(endpoint, gpu)
    assert (second.counts, second.output) == ((2, 0), "1 1 1 1\n")
    assert second.run(endpoint, gpu).counts == (0, 0), "Cargo finds the restored files fresh"

    for name, change, variables, output in (
        ("module", {"base/src/part.rs": "pub const VALUE: u8 = 2;"}, "", "2 1 1 1\n"),
        ("generated", {}, "MADE=2", "1 2 1 1\n"),
        ("variable", {}, "SETTING=2", "1 1 2 1\n"),
        ("read-by-macro", {"top/kernel.glsl": "2"}, "", "1 1 1 2\n"),
    ):
        assert job(name, FILES | change).run(endpoint, f"{variables} {RUN}").output == output
