"""nvcc: runs the steps that it lists under `--dryrun`, the architectures side by side, and caches each by its input.

No single pass of the preprocessor sees all of a CUDA file, so each architecture's own pass makes its key.
"""

import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from pipeline.compilecache.shim import c, results
from pipeline.compilecache.shim.job import STABLE_ROOT, Call, Job, Uncacheable, file_digest, key, show
from pipeline.compilecache.shim.preprocessed import obstacle, search_folders, stabilise
from pipeline.compilecache.shim.shortcut import Reading, Shortcut
from pipeline.compilecache.shim.steps import DEPENDENCY_STEP, DEVICE_TOOLS, Step, plan

_COMPILE_FLAGS = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_UNCACHEABLE = re.compile(r"--?(keep.*|save-temps|time|time=.*|verbose|source-in-ptx|src-in-ptx|fdevice-time-trace.*)")
_THREADS = re.compile(r"(-t|--threads)(=?\d+)?")
_UNUSED_OUTPUTS = (".cudafe1.c", ".cudafe1.gpu")


def compile_cached(job: Job, call: Call, scratch: Path) -> int:
    arguments = list(_without_threads(call.argv[1:]))
    c.require_compile(arguments, call.cwd)
    if not _COMPILE_FLAGS.intersection(arguments):
        raise Uncacheable("one nvcc call compiles and links, or makes something other than an object")
    if refused := next(filter(_UNCACHEABLE.fullmatch, arguments), None):
        raise Uncacheable(f"the option {refused}")
    listing = call.with_arguments([*arguments, "--dryrun", "--keep", "--keep-dir", str(scratch)]).capture()
    if listing.returncode:
        raise Uncacheable("nvcc would not list its steps")
    job.places[str(scratch)] = f"{STABLE_ROOT}/nvcc"
    lines = os.fsdecode(listing.stderr).splitlines()
    steps = plan(job, [line[3:] for line in lines if line.startswith("#$ ")], call, scratch)
    if not steps or not steps[-1].compiles_host_code:
        raise Uncacheable("nvcc's steps do not end in the host compiler")
    _require_own_host_compiler(job, steps[-1])
    with Shortcut(job, call, [_identity(job, step) for step in steps]) as shortcut:
        if found := job.is_reversible and shortcut.find():
            results.restore(found.object, [call.cwd / steps[-1].call.argv[-1]])
            for kind, text in found.journal:
                job.record("hit" if kind == "miss" else kind, text)
            messages, headers = found.messages, found.headers
        else:
            messages, headers = _compile(job, steps, scratch, shortcut)

    for line in lines:
        if not line.startswith("#$ "):
            show(os.fsencode(line + "\n"))
        elif line[3:].startswith(DEPENDENCY_STEP):
            file = call.cwd / line[3:].removeprefix(DEPENDENCY_STEP).strip('" ')
            _write_dependencies(file, call, steps[-1].call.argv[-1], headers)
    show(messages)
    return 0


def _compile(job: Job, steps: list[Step], scratch: Path, shortcut: Shortcut) -> tuple[bytes, list[str]]:
    """Returns the messages, and the files that were read."""
    passes = [step for step in steps if step.preprocesses]

    def read() -> list[str]:
        files = dict.fromkeys(job.real(name) for step in steps for name in step.headers)
        return [name for name in files if not name.startswith(str(scratch))]

    def announce() -> Reading | None:
        if job.is_reversible and all(step.searched for step in passes):
            options = {option for step in passes for option in step.call.argv if str(scratch) not in option}
            return shortcut.announce(read(), (folder for step in passes for folder in step.searched), options)
        shortcut.close()
        return None

    threads = [threading.Thread(target=_run, args=(job, step, steps, scratch), daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    for step in passes:
        step.ended.wait()
    announce()
    for thread in threads:
        thread.join()
    if error := next((step.error for step in steps if step.error), None):
        raise error  # nvcc then runs alone, and reports a mistake in the source with the real paths
    messages = b"".join(dict.fromkeys(step.messages for step in steps))
    if reading := announce():  # now with the headers that only the host compiler reads
        shortcut.keep(reading, steps[-1].key, messages)
    return messages, read()


def _identity(job: Job, step: Step) -> object:
    if step.preprocesses or step.compiles_host_code:
        return c.identity(job, step.call)
    return _programs(job, step), list(map(job.stable, step.call.argv[1:]))


def _without_threads(arguments: list[str]) -> Iterator[str]:
    remaining = iter(arguments)
    for argument in remaining:
        if not (threads := _THREADS.fullmatch(argument)):
            yield argument
        elif not threads[2]:
            next(remaining, None)


def _run(job: Job, step: Step, steps: list[Step], scratch: Path) -> None:
    try:
        for earlier in step.after:
            earlier.ended.wait()
        if any(other.error for other in steps):
            return
        if step.tool in DEVICE_TOOLS:
            status, step.messages = _compile_device_code(job, step, scratch)
        elif step.compiles_host_code:
            status, step.messages, step.key, step.headers = c.compile_object(job, step.call)
        elif step.preprocesses:
            status = _preprocess(job, step, scratch)
        else:
            with job.slots(1):
                done = step.call.capture()
            status, step.messages = done.returncode, done.stdout + done.stderr
        if status:
            raise Uncacheable(f"{step.tool} failed when run apart from nvcc")
    except BaseException as error:
        step.error = error
    finally:
        step.ended.set()


def _require_own_host_compiler(job: Job, step: Step) -> None:
    """Only a compiler from the build's packages is known by their hashes."""
    if not job.stable(os.path.realpath(step.call.executable)).startswith(f"{STABLE_ROOT}/build/"):
        raise Uncacheable("nvcc's host compiler is not among the build requirements")


def _preprocess(job: Job, step: Step, scratch: Path) -> int:
    """Leaves no path of this job in the output, so that the later steps read the same bytes in every job."""
    options = [*job.prefix_maps(), "-fno-working-directory", "-Wp,-v", *step.call.argv[1:]]
    with job.slots(1):
        done = step.call.with_arguments(options)._replace(env=step.call.env | {"LANGUAGE": "en"}).capture()
    searched, step.messages = search_folders(done.stderr)
    # These options read or write a file that no line marker names.
    trackable = not any(option.startswith(("-M", "-Wp,-M", "-imacros", "@")) for option in options)
    for name in () if done.returncode else step.outputs:
        source = stabilise(job, (scratch / name).read_bytes())
        (scratch / name).write_bytes(source.text)
        step.headers += source.files
        trackable &= not any(os.fsencode(place) in source.text for place in job.outermost_places)
        if name.endswith(".cpp4.ii") and (reason := obstacle(job, source)):
            job.record("note", f"kernels are not shared with other cells: {reason}")
    step.searched = searched if trackable else []
    return done.returncode


def _compile_device_code(job: Job, step: Step, scratch: Path) -> tuple[int, bytes]:
    argv = [argument.replace(f"{scratch}/", "") for argument in step.call.argv]
    # The files' names depend on which other architectures are asked for, so the key holds their content or their role.
    roles = {name: file_digest(scratch / name) for name in step.inputs} | dict.fromkeys(step.outputs, "output")
    name = key(_programs(job, step), [roles.get(argument) or job.stable(argument) for argument in argv[1:]])
    outputs = [scratch / name for name in step.outputs if not name.endswith(_UNUSED_OUTPUTS)]
    return results.once(job, name, outputs, step.call._replace(argv=argv, cwd=scratch).capture)


def _programs(job: Job, step: Step) -> list[str]:
    """The digests of one of NVIDIA's tools, and of the files outside the job's scratch folder that it reads."""
    programs = [Path(step.call.executable)]
    if step.tool == "cicc" and (libraries := step.call.env.get("NVVMIR_LIBRARY_DIR")):
        programs += sorted(Path(libraries).glob("*.bc"))
    named = (Path(argument) for argument in step.call.argv[1:] if argument.startswith("/"))
    programs += (path for path in named if path.name not in (*step.inputs, *step.outputs) and path.is_file())
    return [job.program_digest(path) for path in programs]


def _write_dependencies(file: Path, call: Call, target: str, names: list[str]) -> None:
    """nvcc does this step itself, from the same line markers."""
    for flag, value in zip(call.argv, [*call.argv[1:], ""], strict=True):
        if flag.partition("=")[0] in ("-MT", "--dependency-target-name"):
            target = flag.partition("=")[2] or value
    headers = [name.replace(" ", "\\ ") for name in names if (call.cwd / name).is_file()]
    rules = [f"{target} : " + " \\\n    ".join(headers)]
    if {"-MP", "--generate-dependency-targets"}.intersection(call.argv):
        rules += (f"{header}:" for header in headers[1:])
    file.write_bytes(os.fsencode("\n\n".join(rules) + "\n"))
