"""The results as one HTML page that needs no other file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import jinja2

from pipeline.records.receipts import summary
from pipeline.reports.cells import CellReport
from pipeline.reports.progress import duration

_LOG_BYTES = 200_000


class Grid(NamedTuple):
    """One recipe on one platform. The axis with the most values runs across, and the others down."""

    recipe: str
    platform: str
    across: str
    columns: list[str]
    rows: dict[str, dict[str, list[CellReport]]]


class Bar(NamedTuple):
    job: str
    start: float
    seconds: float
    phases: dict[str, float]


def page(title: str, reports: Sequence[CellReport]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"duration": duration, "tail": log_tail, "summary": summary}
    bars = list(_timeline(reports))
    return environment.get_template("page.html").render(
        title=title,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        counts=Counter(report.state for report in reports),
        pending=sum(report.tests.gpu == "pending" for report in reports),
        grids=_grids(reports),
        bars=bars,
        span=max((bar.start + bar.seconds for bar in bars), default=0),
        phases=dict.fromkeys(phase for bar in bars for phase in bar.phases),
        reports=reports,
    )


def log_tail(path: Path) -> str:
    with path.open("rb") as stream:
        cut = stream.seek(max(0, path.stat().st_size - _LOG_BYTES))
        text = stream.read().decode(errors="replace")
    return f"[the start is in logs/{path.name}]\n{text}" if cut else text


def _grids(reports: Sequence[CellReport]) -> Iterator[Grid]:
    groups = defaultdict(list)
    for report in reports:
        groups[report.cell.recipe, report.cell.platform].append(report)
    for (recipe, platform), members in groups.items():
        values = [member.cell.values for member in members]
        axes = _telling_axes(values)
        across = max(axes, key=lambda axis: len({each.get(axis) for each in values}), default="")
        rows: dict[str, dict[str, list[CellReport]]] = defaultdict(lambda: defaultdict(list))
        for member, each in zip(members, values, strict=True):
            label = ", ".join(f"{axis} {each[axis]}" for axis in axes if axis != across and axis in each)
            rows[label][each.get(across, "")].append(member)
        yield Grid(recipe, platform, across, list(dict.fromkeys(each.get(across, "") for each in values)), rows)


def _telling_axes(cells: Sequence[dict[str, str]]) -> list[str]:
    """The keys that tell cells apart, without those that follow from the ones before, as an `include` does."""
    axes: list[str] = []
    distinct = 1
    for key in dict.fromkeys(key for cell in cells for key in cell):
        if (finer := len({tuple(map(cell.get, (*axes, key))) for cell in cells})) > distinct:
            axes.append(key)
            distinct = finer
    return axes


def _timeline(reports: Sequence[CellReport]) -> Iterator[Bar]:
    """The jobs may be of several runs. The time between those is left out."""
    results = sorted((each.result for each in reports if each.result and each.result.phases), key=lambda r: r.started)
    idle = end = 0.0
    for result in results:
        idle += max(0, result.started - end)
        end = max(end, result.started + result.seconds)
        yield Bar(result.id, result.started - idle, result.seconds, result.phases)
