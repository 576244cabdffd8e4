"""Decides whether a run of a GPU suite passed. Build hosts, rehearsals and bundles all judge here."""

import math
import signal
from pathlib import Path
from xml.etree import ElementTree

from pipeline.base.process import Completed
from pipeline.model.package import GpuSuite, TestCase
from pipeline.records.receipts import shortfall

# GoogleTest and CTest say in an attribute what others say in a child element.
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed"}


def judge(suite: GpuSuite, done: Completed, junit: Path) -> tuple[tuple[TestCase, ...], str | None]:
    """The cases that were reported, and why the run failed, or nothing if it passed."""
    cases, unusable = _read(junit)
    if done.timed_out:
        return cases, f"it ran past its time-out of {suite.timeout} s"
    if done.returncode and not any(case.outcome == "failed" for case in cases):
        return cases, _exit_reason(done.returncode)
    return cases, unusable or shortfall(suite, cases)


def _exit_reason(code: int) -> str:
    number = -code if code < 0 else code - 128  # a shell reports its child's signal as 128 + N
    if number in set(signal.Signals):
        return f"it crashed with {signal.Signals(number).name}"
    return f"it exited with code {code}"


def _read(junit: Path) -> tuple[tuple[TestCase, ...], str]:
    files = sorted(junit.rglob("*.xml")) if junit.is_dir() else [junit] if junit.is_file() else []
    try:
        roots = [ElementTree.parse(file).getroot() for file in files]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        return (), f"its results are not valid XML: {error}"
    cases = tuple(_case(element) for root in roots for element in root.iter("testcase"))
    groups = (element for root in roots for element in root.iter() if element.tag in ("testsuite", "testsuites"))
    counts_failures = any(_number(group.get(key)) for group in groups for key in ("failures", "errors"))
    if counts_failures and not any(case.outcome == "failed" for case in cases):
        return cases, "its results count a failure outside any test"
    return cases, "" if files else "it wrote no results to $PIPELINE_JUNIT"


def _case(element: ElementTree.Element) -> TestCase:
    name = ".".join(dict.fromkeys(filter(None, (element.get("classname"), element.get("name")))))
    marks = {child.tag for child in element} | {element.get("status"), element.get("result")}
    seconds = _number(element.get("time"))
    if marks & {"failure", "error", "fail", "failed"}:
        return TestCase(name, "failed", seconds)
    return TestCase(name, "skipped" if marks & _NOT_RUN else "passed", seconds)


def _number(text: str | None) -> float:
    try:
        value = float(text or 0)
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0
