"""What the cache understands of options, and what it can tell from the text of headers."""

import shlex
from pathlib import Path

import pytest

from pipeline.compilecache.shim import c, lookups
from pipeline.compilecache.shim.allowed import nvcc
from pipeline.compilecache.shim.job import Uncacheable

USUAL = {
    "conda": "-fvisibility-inlines-hidden -fmessage-length=0 -march=nocona -mtune=haswell -ftree-vectorize -fPIC"
    " -fstack-protector-strong -fno-plt -O2 -ffunction-sections -pipe -fno-merge-constants -isystem /p/include"
    " -Og -g -Wall -fvar-tracking-assignments -fstack-protector-all -mcpu=power8 -mpower8-fusion -Wl,-z,now -L/p/lib",
    "setuptools": "-pthread -B /p/compiler_compat -Wl,--sysroot=/ -Wsign-compare -DNDEBUG -fwrapv -Wstrict-prototypes"
    " -fno-strict-overflow -fuse-linker-plugin -ffat-lto-objects -flto-partition=none -flto",
    "torch": "-MMD -MF a.o.d -DTORCH_API_INCLUDE_EXTENSION_H '-DPYBIND11_COMPILER_TYPE=\"_gcc\"' -std=c++14 -fopenmp",
    "cmake": "-MD -MT a.o -MF a.o.d -std=gnu++17 -fPIE -fvisibility=hidden -flto=auto -fno-fat-lto-objects"
    " --sysroot=/s --target=x86_64-conda-linux-gnu --gcc-toolchain=/b -fdiagnostics-color=always -Winvalid-pch",
    "meson": "-Ia.p -fdiagnostics-color=always -D_FILE_OFFSET_BITS=64 -Wpedantic -O3 -MD -MQ a.o -MF a.o.d -mavx512f",
    "cc-rs": "-O3 -ffunction-sections -fdata-sections -gdwarf-4 -fno-omit-frame-pointer -m64 -I include -w -o a.o",
}
USUAL_FOR_NVCC = {
    "torch": "--generate-dependencies-with-compile --dependency-output a.d -ccbin gcc --expt-relaxed-constexpr"
    " --compiler-options '-fPIC' -gencode=arch=compute_80,code=sm_80 -std=c++17 --use_fast_math -Xfatbin -compress-all",
    "cmake": "-forward-unknown-to-host-compiler -isystem=/p -isystem /q --generate-code=arch=compute_80,code=[sm_80]"
    " -Xcompiler=-fPIC -pthread -MD -MT a.o -MF a.o.d -x cu -rdc=true -Wall",
    "kokkos": "-ccbin g++ -arch=sm_90 -extended-lambda -Wext-lambda-captures-this --relocatable-device-code=true"
    " -Xcudafe --diag_suppress=esa_on_defaulted_function_ignored -Xcompiler -fPIC,-O3 -lineinfo -Xptxas -v -x cu",
}


@pytest.mark.parametrize("tool", USUAL)
def test_the_usual_options_are_understood(tool):
    arguments = shlex.split(USUAL[tool])
    assert [part for option in c.understood(arguments) for part in option] == arguments


@pytest.mark.parametrize("tool", USUAL_FOR_NVCC)
def test_nvccs_usual_options_are_understood(tool):
    assert ("-o", "k.o") in nvcc.check(shlex.split(f"{USUAL_FOR_NVCC[tool]} -c k.cu -o k.o"), {}, Path())


@pytest.mark.parametrize(
    "option",
    [
        "-mllvm -licm-mssa-optimization-cap=1",
        "-fnot-invented-yet",
        "-mnot-invented-yet",
        "-fprofile-use",
        "-fsanitize-ignorelist=list",
        "-gsplit-dwarf",
        "-mtune=native",
        "-Xclang -load",
        "-x c-header",
        "-object-file-name=a",
        "-Wa,-I,folder",
        "-Wp,-DA,-include,a.h",
        "@absent",
    ],
)
def test_any_other_option_is_named(option):
    with pytest.raises(Uncacheable, match=f"^the option {option} is not understood$"):
        c.understood(["-O2", *option.split(), "-c", "a.c"])


HAS = "#define HAS(name) __has_include(name)\n"


@pytest.mark.parametrize(
    "text",
    [
        "#if defined(__has_include) && __has_include(<a/b.h>) // or __has_include(OTHER)",
        '\ufeff/* first */ %:if __has_\\\r\ninclude /* ( */ ("a/b.h")',
        HAS + "#define ALSO(...) HAS(__VA_ARGS__)\n#ifdef ALSO\n#elif ALSO(<a/b.h>)",
        "#define HAS_B __has_include(<a/b.h>)",
    ],
)
def test_a_header_that_is_only_asked_about_is_listed(text):
    assert "a/b.h" in lookups.names([text.encode()], [])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#if __has_include(NAME)", []),
        ("#define HAS(stem) __has_include(<stem.h>)", []),
        ("#define HAS(stem) __has_include(#stem)", []),
        ("#define HAS __has_include", []),
        ("#if JOIN(__has_, include)(NAME)", []),
        (HAS + "#if HAS(<linux/a.h>)", []),
        (HAS + "#if HAS(<FOLDER/a.h>)", ["-DFOLDER=new"]),
        ("#if HAS(NAME)", ["-DHAS(x)=__has_include(x)"]),
        ("#  embed NAME", []),
        ('#if __has_embed("blob")', []),
    ],
)
def test_a_name_that_cannot_be_told_turns_direct_mode_off(text, options):
    with pytest.raises(lookups.Untrackable):
        lookups.names([text.encode()], options)
