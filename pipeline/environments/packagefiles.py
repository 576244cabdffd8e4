"""Environments for packages, worked out from their files alone: no recipe is needed."""

from collections.abc import Callable, Iterable, Sequence

import rattler

from pipeline.base.errors import UnavailableError
from pipeline.base.platforms import this_platform
from pipeline.environments.solving import Solver, satisfies
from pipeline.model.lock import Pin
from pipeline.model.package import Declaration

Siblings = Callable[[str], Iterable[Pin]]
"""Gives the packages of one name that lie beside the one in hand."""

ANY_DRIVER = "999"


def cuda_version(declaration: Declaration) -> str | None:
    """The CUDA version of the cell that built a package, if it says."""
    values = declaration.built.values if declaration.built else {}
    version = values.get("cuda") or values.get("cuda_compiler_version", "")
    return ".".join(version.split(".")[:2]) if version[:1].isdigit() else None


def solve_with(
    solver: Solver,
    package: Pin,
    specs: Sequence[str],
    siblings: Siblings,
    cuda: str | None,
    prefer: Sequence[Pin] = (),
) -> list[Pin]:
    """Pins for `specs`, in which the name of `package` means that file. Siblings that fit come before the channels."""
    platform = this_platform() if package.subdir == "noarch" else package.subdir
    own = {package.filename: package}
    wanted = [*specs, *package.depends]
    for spec in wanted:
        fitting = [pin for pin in _named(spec, siblings) if pin.subdir in (platform, "noarch") and satisfies(pin, spec)]
        for pin in fitting:
            if pin.name != package.name and pin.filename not in own:
                own[pin.filename] = pin
                wanted += pin.depends

    def attempt(driver: str | None, *constraints: str) -> list[Pin]:
        held = list(own.values())
        others = [pin for pin in prefer if pin.name not in {each.name for each in held}]
        return solver.solve(specs, platform=platform, cuda=driver, constraints=constraints, own=held, prefer=others)

    if cuda:
        return attempt(cuda, f"cuda-version {cuda}.*", f"cudatoolkit {cuda}.*")
    try:
        return attempt(None)
    except UnavailableError:
        return attempt(ANY_DRIVER)


def _named(spec: str, siblings: Siblings) -> Iterable[Pin]:
    try:
        return siblings(rattler.MatchSpec(spec).name.normalized)
    except rattler.exceptions.InvalidMatchSpecError:
        return ()  # the solver reports it
