"""Small projects that each print what their inputs held. Together they use every way in which a compiler reads.

`@name@` is an input, and stands for 1, 2 or 3. `@_name@` stands for that many spaces. In a file's name, an input makes
the file come and go. Going from 1 to 2 in any input changes what the script prints.
"""

import re
from typing import NamedTuple

_INPUT = re.compile(r"@(_?)([a-z]+)@")


class Sample(NamedTuple):
    script: str
    files: dict[str, str]
    cached: bool = True
    """Whether a second build with the same inputs takes all its compiles from the cache."""

    @property
    def inputs(self):
        return sorted({name for _, name in _INPUT.findall(repr(self))})

    def filled(self, values):
        def fill(text):
            return _INPUT.sub(lambda found: " " * values[found[2]] if found[1] else str(values[found[2]]), text)

        return Sample(fill(self.script), {fill(name): fill(text) for name, text in self.files.items()})


def program(source, flags="", files=None, *, before="", name="a.c", cached=True):
    """`source` defines `int v`, which is printed. `$C` is the compiler."""
    main = 'extern int v; int printf(const char*, ...); int main(void) { printf("%d\\n", v); }'
    script = f"{before}\n$C $CFLAGS {flags} -c {name} -o a.o; $C -c main.c; $C main.o [am].o; ./a.out"
    return Sample(script, {name: source + "\n", "main.c": main} | (files or {}), cached)


def assembled(directive):
    source = f'__asm__(".data\\n.globl v\\nv:\\n" {directive} "\\n.zero 4\\n.text");'
    return program(source, files={"blob": "@blob@", "more.s": ".byte @blob@\n"}, cached=False)


V_H = "#include <v.h>\nint v = V;"
C = {
    "headers": program(
        '#include <a.h>\n#include "b2.h"\nint v = A + 10 * B + 100 * @source@ + 1000 * D;',
        "-Iearly -I$PREFIX/include -DD=@define@",
        {
            "$PREFIX/include/a.h": "#define A @header@\n",
            "$PREFIX/include/b2.h": "#define B 1\n",
            "early/b@shadow@.h": "#define B 2\n",
        },
    ),
    "header outside the job": program(
        V_H, "-I../../outside", before="mkdir -p ../../outside; echo '#define V @header@' > ../../outside/v.h"
    ),
    "search variable": program(
        V_H, files={f"d{n}/v.h": f"#define V {n}\n" for n in (1, 2, 3)}, before="export CPATH=d@folder@"
    ),
    "response file": program("int v = V;", "@options", {"options": "'-DV=@value@'"}),
    "column in debug information": Sample(
        "$C -g -c a.c; readelf --debug-dump=rawline a.o | grep -i 'set column'",
        {"a.c": '#include "é.h"\n', "é.h": "int f(int x) {@_space@return x; }\n"},
    ),
    "clock": program("int v = __DATE__[5];", before="export SOURCE_DATE_EPOCH=$((86400 * @day@))"),
    "incbin": assembled(r'".incbin \"blob\""'),
    "incbin in pieces": assembled(r'".IN" "\x43" "BIN \"blob\""'),
    "incbin through a macro": assembled(r'".macro go what\n.inc\\what \"blob\"\n.endm\ngo bin"'),
    "include before a tab": assembled(r'"\t.include\t\"more.s\""'),
    "assembly file": program(
        '.data\n.globl v\nv: .INCBIN "blob"\n.zero 4', files={"blob": "@blob@"}, name="a.S", cached=False
    ),
}
GCC_ONLY = {
    "assembler symbol": program('__asm__(".data\\n.globl v\\nv: .long N\\n.text");', "-Wa,--defsym,N=@value@"),
    "incbin under LTO": assembled(r'".incbin \"blob\""')._replace(
        script="$C -flto -ffat-lto-objects -c a.c; $C -c main.c; $C -fno-lto main.o a.o; ./a.out"
    ),
    "comment that silences a warning": Sample(
        "$C -Wimplicit-fallthrough -Werror -c a.c 2>/dev/null && echo built || echo refused",
        {"a.c": "int f(int x) { switch (x) { case 1: x++; /* fall@_space@through */\ndefault: return x; } }"},
    ),
    "specs": program("int v = V;", "-specs=own", {"own": "*cc1:\n+ -DV=@value@\n\n"}, cached=False),
    "another assembler": program(
        '__asm__(".data\\n.globl v\\nv: .long N\\n.text");',
        "-Btools/",
        {"tools/as": '#!/bin/sh\nexec $AS --defsym N=$(cat value) "$@"\n', "value": "@value@"},
        before="chmod +x tools/as",
        cached=False,
    ),
    "precompiled header on the path": program(
        V_H,
        "-Ip -Iq",
        {"real.h": "#define V @header@\n", "q/v.h": "#define V 0\n"},
        before="mkdir p; $C $CFLAGS -x c-header real.h -o p/v.h.gch",
        cached=False,
    ),
    "source_location": program(
        "#include <source_location>\nint v =@_space@std::source_location::current().column();",
        "-std=c++20",
        name="a.cpp",
    ),
    "module": program(
        "import m;\nint v = V;",
        "-std=c++20 -fmodules-ts",
        {"m.cpp": "export module m;\nexport inline constexpr int V = @value@;\n"},
        before="$C $CFLAGS -std=c++20 -fmodules-ts -c m.cpp",
        name="a.cpp",
        cached=False,
    ),
}
CLANG_ONLY = {
    "embed": program('int v =\n#embed "blob"\n;', "-std=c23", {"blob": "@blob@"}),
    "column builtin": program("int v =@_space@__builtin_COLUMN();"),
    "precompiled header beside an include": program(
        "int v = V;",
        "-include p.h",
        {"real.h": "#define V @header@\n", "p.h": "#define V 0\n"},
        before="$C $CFLAGS -x c-header real.h -o p.h.pch",
        cached=False,
    ),
    "prebuilt module": program(
        "import m;\nint v = V;",
        "-std=c++20 -fprebuilt-module-path=.",
        {"m.cppm": "export module m;\nexport inline constexpr int V = @value@;\n"},
        before="$C $CFLAGS -std=c++20 --precompile m.cppm -o m.pcm; $C -c m.pcm",
        name="a.cpp",
        cached=False,
    ),
    "option for LLVM": Sample(
        "$C -O2 -mllvm -licm-max-num-uses-traversed=8 -mllvm -align-all-functions=$((4 + @value@)) -c a.c\n"
        "readelf -SW a.o | grep ' .text'",
        {"a.c": "void f(void) {}"},
        cached=False,
    ),
}


def kernel(source, flags="", files=None, *, before="", cached=True):
    """`source` defines `V`. The script prints the device code's value for it, and then the host's."""
    source += "\n__device__ int on_device = 7000 + V;\nint on_host = 7000 + V;\n"
    script = f"{before}\nnvcc -arch=compute_75 -Wno-deprecated-gpu-targets {flags} -c $SRC_DIR/k.cu\n"
    script += "cuobjdump -ptx k.o | grep on_device; $READELF -x .data k.o"
    return Sample(script, {"k.cu": source} | (files or {}), cached)


def asked(test, macros=""):
    source = f"{macros}\n#if {test}\n#define V 2\n#else\n#define V 1\n#endif"
    return kernel(source, "-I$PREFIX/include", {"$PREFIX/include/new/flag@appears@.h": ""})


CUDA = {
    "headers": kernel(
        '#include <a.h>\n#include "b2.h"\n#ifdef __CUDA_ARCH__\n#define V A + 10 * B + 100 * @device@\n'
        "#else\n#define V @host@\n#endif",
        "-I$PREFIX/include",
        {
            "$PREFIX/include/a.h": "#define A @header@\n",
            "$PREFIX/include/b2.h": "#define B 1\n",
            "b@beside@.h": "#define B 2\n",
        },
    ),
    "header named by a macro": kernel(
        "#define NAME(stem) <stem##ing2.h>\n#include NAME(tun)",
        "-Iearly -Ilate",
        {"late/tuning2.h": "#define V 1\n", "early/tuning@shadow@.h": "#define V 2\n"},
    ),
    "header in a folder named like the job's": kernel(
        "#include <v.h>",
        "-I$SRC_DIR-more",
        before="mkdir -p $SRC_DIR-more; echo '#define V @header@' > $SRC_DIR-more/v.h",
    ),
    "copy of a header under pragma once": kernel(
        '#include "a/h1.h"\n#include "b/h1.h"',
        files={
            "a/h1.h": "#pragma once\n#undef V\n#define V 1\n",
            "b/h1.h": "#pragma once\n#undef V\n#define V @copy@\n",
        },
        before="touch -d 2020-01-01 ?/h1.h",
    ),
    "working folder": kernel(
        "#include <v.h>", "-I.", {f"d{n}/v.h": f"#define V {n}\n" for n in (1, 2, 3)}, before="cd d@folder@"
    ),
    "has_include": asked("__has_include(<new/flag2.h>)"),
    "has_include through a macro": asked("1 && \\\n HAS(<new/flag2.h>)", "#define HAS(x) __has_include(x)"),
    "has_include of a pasted name": asked("HAS(2)", "#define HAS(n) __has_include(<new/flag##n.h>)"),
    "has_include in a macro's folder": asked("HAS(<DIR/flag2.h>)", "#define DIR new\n#define HAS(x) __has_include(x)"),
    "clock through an option": kernel(
        "#define V X[5]", "-DX=__DATE__", before="export SOURCE_DATE_EPOCH=$((86400 * @day@))"
    ),
    "options from a variable and a file": kernel(
        "#define V A + 10 * B",
        "--options-file more",
        {"more": "-DB=@file@"},
        before="export NVCC_APPEND_FLAGS=-DA=@variable@",
    ),
    "incbin": kernel('#define V 0\nasm(".data\\n.incbin \\"blob\\"\\n.text");', files={"blob": "@blob@"}, cached=False),
}


def manifest(name, *dependencies):
    """Dependencies are given by their paths."""
    lines = (f'{path.rpartition("/")[2]} = {{ path = "{path}" }}\n' for path in dependencies)
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\n' + "".join(lines)


def crate(source, files=None, *uses, before="", cached=True):
    """`source` is that of a library with a function `v`, whose value a program prints."""
    common = {
        "Cargo.toml": manifest("app", *uses),
        "src/lib.rs": source,
        "src/main.rs": 'fn main() { println!("{:?}", app::v()); }',
    }
    script = f"{before}\nCARGO_HOME=$PWD/.cargo cargo run --offline --quiet --config profile.dev.debug=0"
    return Sample(script, common | (files or {}), cached)


MACRO = {
    "reader/Cargo.toml": manifest("reader") + "[lib]\nproc-macro = true\n",
    "reader/src/lib.rs": """use {proc_macro::TokenStream, std::{env, fs}};
        #[proc_macro] pub fn read(_: TokenStream) -> TokenStream {
            let listed: Vec<_> = fs::read_dir("plugins").unwrap().map(|entry| entry.unwrap().file_name()).collect();
            let files = [".hidden/query", "../outside"].map(|name| fs::read_to_string(name).unwrap());
            format!("{:?}", format!("{listed:?} {files:?} {:?}", env::var("FLAVOUR"))).parse().unwrap()
        }""",
    "facade/Cargo.toml": manifest("facade", "../reader"),
    "facade/src/lib.rs": "pub use reader::read;",
    "plugins/p@listing@.rs": "",
    ".hidden/query": "@hidden@",
    "../outside": "@outside@",
}
ANSWER = 'extern "C" { fn answer() -> i32; }\npub fn v() -> i32 { unsafe { answer() } }'
ARCHIVE = "$CC -fPIC -c answer.c; mkdir -p $PREFIX/lib; $AR rcsD $PREFIX/lib/libanswer.a answer.o"


def linked(attribute, instruction=""):
    search = 'println!("cargo:rustc-link-search={}/lib", std::env::var("PREFIX").unwrap());'
    files = {
        "answer.c": "int answer(void) { return @library@; }",
        "build.rs": f"fn main() {{ {search} {instruction} }}",
    }
    return crate(attribute + ANSWER, files, before=ARCHIVE)


RUST = {
    "reported inputs": crate(
        """mod part;
        pub fn v() -> impl std::fmt::Debug {
            let made = include!(concat!(env!("OUT_DIR"), "/made"));
            (part::V, include_str!("../.data"), option_env!("SETTING"), made, base::v())
        }""",
        {
            "src/part.rs": "pub const V: u8 = @module@;",
            ".data": "@data@",
            "build.rs": 'fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made", "@made@").unwrap(); }',
            "base/Cargo.toml": manifest("base"),
            "base/src/lib.rs": "#[inline] pub fn v() -> u8 { @dependency@ }",
        },
        "base",
        before="export SETTING=@variable@",
    ),
    "second file for a module": crate(
        "mod part2;\npub fn v() {}", {"src/part2.rs": "", "src/part@appears@/mod.rs": ""}, before="exec 2>/dev/null"
    ),
    "macro": crate(
        "pub fn v() -> &'static str { reader::read!() }",
        MACRO,
        "reader",
        before="export FLAVOUR=@variable@",
        cached=False,
    ),
    "macro of a dependency": crate(
        "pub fn v() -> &'static str { facade::read!() }",
        {name.replace("@listing@", "1"): text.replace("@hidden@", "1") for name, text in MACRO.items()},
        "facade",
        cached=False,
    ),
    "static library by attribute": linked('#[link(name = "answer", kind = "static")]\n'),
    "static library by option": linked("", 'println!("cargo:rustc-link-lib=static=answer");'),
    "static library by its path": linked(
        '#[link(name = "../answer.a", kind = "static", modifiers = "+verbatim")]\n',
        'std::fs::rename(std::env::var("PREFIX").unwrap() + "/lib/libanswer.a", std::env::var("PREFIX").unwrap()\n'
        '+ "/answer.a").unwrap();',
    )._replace(cached=False),
    "incbin": crate(
        """std::arch::global_asm!(".data", ".globl blob", concat!("blob: .inc", "bin \\"blob\\""), ".text");
        extern "C" { static blob: u8; }
        pub fn v() -> u8 { unsafe { blob } }""",
        {"blob": "@blob@"},
        cached=False,
    ),
}
