"""rustc, for a library crate."""

from pipeline.compilecache.shim.allowed import Variables, Words

TAKES_VALUE = Words("""
    -C -L -l -Z -A -W -D -F --extern --crate-name --crate-type --out-dir --emit --target --cfg --check-cfg --edition
    --cap-lints --allow --warn --force-warn --deny --forbid --error-format --json --color --diagnostic-width
    --remap-path-prefix --sysroot
""")
"""Their value may be the next argument. Being here does not allow an option."""

IGNORED = Words("-L --out-dir --diagnostic-width -Clinker -Clink-arg -Clink-args")
"""A library crate is not linked, and what it takes from the search path enters the key by content."""
_KEYED = Words("""
    -l -A -W -D -F -O -g --extern --crate-name --crate-type --emit --target --cfg --check-cfg --edition --cap-lints
    --allow --warn --force-warn --deny --forbid --error-format --json --color --remap-path-prefix --verbose
    -Copt-level -Cdebuginfo -Cdebug-assertions -Coverflow-checks -Cpanic -Cmetadata -Cextra-filename -Cembed-bitcode
    -Ccodegen-units -Clto -Clinker-plugin-lto -Cstrip -Ctarget-cpu -Ctarget-feature -Crelocation-model -Ccode-model
    -Cforce-frame-pointers -Cforce-unwind-tables -Cprefer-dynamic -Crpath -Csymbol-mangling-version -Csplit-debuginfo
    -Cno-redzone -Crelro-level -Clink-dead-code -Cdefault-linker-libraries -Clink-self-contained -Cdwarf-version
""")

VARIABLES = Variables(
    keyed=Words("RUSTC_* LLVM_*"),
    refused=Words("RUST_TARGET_PATH"),
    ignored=Words("RUSTC_WRAPPER RUSTC_WORKSPACE_WRAPPER RUSTC_LINKER"),  # these are Cargo's
)
"""rustc itself reports the variables that a crate reads."""


def understands(name: str, value: str) -> bool:
    """A `-C` option is named with its setting, as in `-Copt-level`."""
    match name:
        case "-Ctarget-cpu":
            return value != "native"
        case "-Csplit-debuginfo":
            return value == "off"
        case "--target":
            return not value.endswith(".json")
    return name in _KEYED or name in IGNORED
