"""gcc and clang: the key is the compiler, the preprocessed source and the options that act after preprocessing."""

import hashlib
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline.compilecache.shim import results
from pipeline.compilecache.shim.job import STABLE_ROOT, Call, Job, NotACompile, Uncacheable, file_digest, key, show
from pipeline.compilecache.shim.preprocessed import stabilise

_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|C|c\+\+|cu|S)")
_PROBE = re.compile(r"(^|/)(conftest\.\w+$|CMakeScratch/|CMakeTmp/|CMake\w+Compiler(Id|ABI)\.|meson-private/)")
_QUESTIONS = {"-E", "-M", "-MM", "-###", "-fsyntax-only", "--dryrun", "-dryrun", "--version"}
_PREPROCESSOR = (
    "-I",
    "-D",
    "-U",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
    "-isysroot",
    "--sysroot",
)
_DEPENDENCIES = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")
_LINKER = ("-L", "-l", "-Wl,", "-Xlinker")
_IGNORED = (*_PREPROCESSOR, *_DEPENDENCIES, *_LINKER)
_TAKES_VALUE = {*_PREPROCESSOR, "-MF", "-MT", "-MQ", "-L", "-l", "-Xlinker", "-o", "-x", "-B", "--param", "-target"}
_UNCACHEABLE = re.compile(
    r"""-(S|v|H|time|MJ.*|aux-info|-?save-temps.*|-?specs.*|-config.*|-coverage|gsplit-dwarf|include-pch|Xclang)
    |-(Xassembler|Xpreprocessor|Wa,-a.*|-serialize-diagnostics|-offload.*|-cuda.*|-hip.*|x(?!c$|c\+\+$).*)
    |-(Wp,(.*,)?-)?(P|d[A-Z]+)(,.*)?
    |-m(arch|tune|cpu)=native
    |-f(profile-.*|auto-profile.*|test-coverage|branch-probabilities|plugin.*|module.*|dump-.*|stack-usage|sycl.*
        |callgraph-info.*|opt-info.*|save-optimization-record.*|time-.*|record-.*|debug-macro|deps-.*|openmp-targets.*
        |directives-only|preprocessed)""",
    re.VERBOSE,
)
"""Options with which the compiler reads or writes more than a source and an object, or looks at the machine."""
_COMPILER_VARIABLES = ("GCC_EXEC_PREFIX", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS")
_CONDA_PREFIX_MAP = re.compile(rf"-fdebug-prefix-map=.*={STABLE_ROOT}(-prefix|/[^/]+)")


class Compiled(NamedTuple):
    status: int
    messages: bytes
    key: str
    files: list[str]
    """Those that the preprocessor read."""


def compile_cached(job: Job, call: Call, scratch: Path) -> int:
    arguments = list(_expanded(call.argv[1:], call.cwd))
    require_compile(arguments, call.cwd)
    compiled = compile_object(job, call.with_arguments(arguments))
    show(compiled.messages)
    return compiled.status


def require_compile(arguments: list[str], cwd: Path) -> None:
    sources = [str(cwd / argument) for argument in arguments if _SOURCE.fullmatch(argument)]
    if not sources or _QUESTIONS.intersection(arguments) or any(map(_PROBE.search, sources)):
        raise NotACompile


def compile_object(job: Job, call: Call) -> Compiled:
    options = [option for option in _options(call.argv[1:]) if not _CONDA_PREFIX_MAP.fullmatch(option[0])]
    flags = {option[0] for option in options}
    if refused := next((option for option in options if _UNCACHEABLE.fullmatch("".join(option))), None):
        raise Uncacheable(f"the option {' '.join(refused)}")
    sources = [flag for flag, *_ in options if not flag.startswith("-")]
    if "-c" not in flags or len(sources) != 1:
        raise Uncacheable("one call compiles and links, or compiles several files")
    named = [option for option in options if option[0].startswith("-o")]
    output = "".join(named[-1])[2:] if named else Path(sources[0]).with_suffix(".o").name
    if output == "-" or output.startswith("/dev/"):
        raise NotACompile
    if sources[0].endswith(".cu"):
        raise Uncacheable("CUDA is cached only when nvcc compiles it")
    options = [option for option in options if option not in named and option != ["-c"]]
    if flags & {"-MD", "-MMD"}:  # their defaults come from `-o`, which the preprocessor does not get
        if not any(flag.startswith("-MF") for flag in flags):
            options.append(["-MF", str(Path(output).with_suffix(".d"))])
        if not any(flag.startswith(("-MT", "-MQ")) for flag in flags):
            options.append(["-MQ", output])

    arguments = [*job.prefix_maps(), *(part for option in options for part in option)]
    digest, files = _preprocess(job, call.with_arguments([*arguments, "-E"]))
    step = key(
        *_compiler(job, call),
        [_described(job, option, call.cwd) for option in options if not option[0].startswith(_IGNORED)],
        job.stable(str(call.cwd)) if any(flag.startswith("-g") for flag in flags) else "",
        digest,
    )
    compiler = call.with_arguments([*arguments, "-c", "-o", output])
    return Compiled(*results.once(job, step, [call.cwd / output], compiler.capture), step, files)


def identity(job: Job, call: Call) -> object:
    """The compiler and all its options, as they would read in any job."""
    options = (option for option in _options(call.argv[1:]) if not _CONDA_PREFIX_MAP.fullmatch(option[0]))
    return *_compiler(job, call), [_described(job, option, call.cwd) for option in options]


def _compiler(job: Job, call: Call) -> tuple[object, ...]:
    return job.settings.compilers["c"], Path(call.argv[0]).name, [call.env.get(name) for name in _COMPILER_VARIABLES]


def _preprocess(job: Job, preprocessor: Call) -> tuple[str, list[str]]:
    """The source's digest and its files. This also writes the dependency file, with the job's real paths."""
    with job.slots(1):
        if (done := preprocessor.capture()).returncode:
            raise Uncacheable("the preprocessor failed on its own")
        source = stabilise(job, done.stdout)
        return hashlib.sha256(source.text).hexdigest(), source.files


def _described(job: Job, option: list[str], cwd: Path) -> list[str]:
    """An option as it enters the key: with the content of the file that it names, or of the programs under `-B`."""
    text = "".join(option)
    if text.startswith("-B"):
        files = [cwd / text[2:] / name for name in ("as", "cc1", "cc1plus", "specs")]
    else:
        files = [cwd / text.rpartition("=")[2]] if text.startswith("-f") and "=" in text else []
    return [job.stable(text), *(file_digest(file) for file in files if file.is_file())]


def _options(arguments: list[str]) -> Iterator[list[str]]:
    remaining = iter(arguments)
    for argument in remaining:
        yield [argument, next(remaining, "")] if argument in _TAKES_VALUE else [argument]


def _expanded(arguments: list[str], cwd: Path) -> Iterator[str]:
    for argument in arguments:
        if argument.startswith("@") and (file := cwd / argument[1:]).is_file():
            try:
                yield from _expanded(shlex.split(file.read_text()), cwd)
            except (ValueError, RecursionError):
                raise Uncacheable(f"cannot read the options in {file.name}") from None
        else:
            yield argument
