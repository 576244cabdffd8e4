"""gcc and clang, also as nvcc's host compiler."""

import re

from pipeline.compilecache.shim.allowed import Variables, Words

SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|C|c\+\+|cu|S)")
TAKES_VALUE = Words("""
    -I -D -U -isystem -iquote -idirafter -include -imacros -isysroot --sysroot -MF -MT -MQ -L -l -Xlinker -o -x -B
    --param -target -mllvm -Xclang -Xassembler -Xpreprocessor -include-pch
""")
"""Their value may be the next argument. Being here does not allow an option."""

PREPROCESSOR = Words("""
    -I* -D* -U* -isystem -isystem/* -iquote* -idirafter* -include -imacros -isysroot --sysroot --sysroot=* -nostdinc
    -nostdinc++ -Wp,-D* -Wp,-U*
""")
"""The preprocessed source shows all that these do, so they stay out of its key."""
DEPENDENCY_FILE = Words("-MD -MMD -MP -MF* -MT* -MQ* -Wp,-MD,* -Wp,-MMD,*")
LINKER = Words("-L* -l* -Wl,* -Xlinker -rdynamic -shared -static-libgcc -static-libstdc++ -pie -no-pie -fuse-ld=*")

_GENERAL = Words("""
    -c -o* -xc -xc++ -xassembler-with-cpp -B* -pipe -pthread -ansi -std=* --std=* -stdlib=* -target --target=* -w
    -O -O0 -O1 -O2 -O3 -Os -Oz -Og -Ofast --param --param=* -pedantic -pedantic-errors -Qunused-arguments -nostdlib
    -g -g0 -g1 -g2 -g3 -ggdb -ggdb1 -ggdb2 -ggdb3 -gdwarf -gdwarf-2 -gdwarf-3 -gdwarf-4 -gdwarf-5 -gline-tables-only
    -gcolumn-info -gno-column-info -gstrict-dwarf -static --gcc-toolchain=*
""")
_FEATURES = Words("""
    PIC pic PIE pie plt common semantic-interposition visibility=* visibility-inlines-hidden tls-model=* gnu-unique
    function-sections data-sections merge-constants merge-all-constants zero-initialized-in-bss ident addrsig
    exceptions cxx-exceptions non-call-exceptions rtti unwind-tables asynchronous-unwind-tables threadsafe-statics
    use-cxa-atexit sized-deallocation aligned-new aligned-new=* aligned-allocation permissive operator-names char8_t
    coroutines concepts concepts-diagnostics-depth=* abi-version=* template-depth* template-backtrace-limit=*
    constexpr-depth=* constexpr-steps=* constexpr-ops-limit=* constexpr-loop-limit=* bracket-depth=* elide-constructors
    implicit-templates ext-numeric-literals gnu89-inline gnu-keywords ms-extensions declspec lax-vector-conversions
    signed-char unsigned-char short-enums short-wchar freestanding hosted builtin builtin-* asm check-new
    input-charset=* exec-charset=* dollars-in-identifiers strict-aliasing strict-overflow strict-enums wrapv trapv
    strict-flex-arrays* delete-null-pointer-checks lifetime-dse* omit-frame-pointer optimize-sibling-calls
    inline inline-functions inline-functions-called-once inline-small-functions inline-limit=* keep-inline-functions
    unroll-loops unroll-all-loops peel-loops split-loops unswitch-loops prefetch-loop-arrays tree-* ipa-* gcse* align-*
    vectorize slp-vectorize vect-cost-model=* devirtualize* expensive-optimizations schedule-insns schedule-insns2
    jump-tables reorder-blocks-and-partition rename-registers var-tracking var-tracking-assignments
    fast-math math-errno finite-math-only unsafe-math-optimizations associative-math reciprocal-math signed-zeros
    trapping-math rounding-math signaling-nans float-store excess-precision=* fp-contract=* fp-model=* cx-limited-range
    cx-fortran-rules openmp openmp=libomp openmp=libgomp openmp-simd lto lto=* lto-partition=* fat-lto-objects
    use-linker-plugin stack-protector stack-protector-strong stack-protector-all stack-clash-protection stack-check
    cf-protection cf-protection=* trivial-auto-var-init=* zero-call-used-regs=* sanitize=* sanitize-recover
    sanitize-recover=* debug-prefix-map=* file-prefix-map=* macro-prefix-map=* random-seed=* debug-types-section
    eliminate-unused-debug-types standalone-debug limit-debug-info working-directory message-length=* max-errors=*
    error-limit=* diagnostics-color diagnostics-color=* diagnostics-show-* color-diagnostics show-column
""")
"""After `-f` or `-fno-`."""
_MACHINE = Words("""
    32 64 arch=* tune=* cpu=* abi=* cmodel=* fpmath=* fpu=* float-abi=* tls-dialect=* prefer-vector-width=* mmx sse*
    ssse3 avx* amx-* fma fma4 f16c bmi bmi2 popcnt lzcnt aes vaes pclmul vpclmulqdq gfni sha adx rdrnd rdseed movbe cx16
    crc32 xsave* xop rtm waitpkg prfchw red-zone omit-leaf-frame-pointer stackrealign ieee-fp branch-protection=*
    outline-atomics strict-align sve-vector-bits=* altivec vsx power8-* power9-*
""")
"""After `-m` or `-mno-`."""
_ASSEMBLER = re.compile(
    r"-Wa(,(--noexecstack|--defsym[,=]\w+=\w+|-m(arch|relax-relocations)=[\w.+-]+|-mbig-obj|--32|--64))+"
)

VARIABLES = Variables(
    keyed=Words("GCC_* CLANG_* LLVM_* COMPILER_PATH"),
    refused=Words("CCC_* CC_PRINT_* CC_LOG_* GCC_COMPARE_DEBUG DEPENDENCIES_OUTPUT SUNPRO_DEPENDENCIES"),
    ignored=Words("GCC_AR GCC_NM GCC_RANLIB"),  # conda's names for programs
)
SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
"""Like SOURCE_DATE_EPOCH, they act through the preprocessed source."""


def understands(option: list[str]) -> bool:
    """`option` is a flag, with its value if that was an argument of its own."""
    flag = "".join(option) if option[0] == "-x" else option[0]
    if flag.startswith("-Wa,"):
        return bool(_ASSEMBLER.fullmatch(flag))
    if flag.startswith("-Wp,"):  # what follows a further comma is another option
        return flag.count(",") == (2 if flag in DEPENDENCY_FILE else 1) and (
            flag in DEPENDENCY_FILE or flag in PREPROCESSOR
        )
    if flag.startswith("-f"):
        return flag[2:].removeprefix("no-") in _FEATURES or flag in LINKER
    if flag.startswith("-m"):
        return flag[2:].removeprefix("no-") in _MACHINE and "native" not in flag
    if flag.startswith(("-obj", "-offload")):  # clang's, and not `-o`
        return False
    return flag.startswith("-W") or any(flag in words for words in (_GENERAL, PREPROCESSOR, DEPENDENCY_FILE, LINKER))
