"""The results as JUnit XML: a suite for each cell. What has not run is skipped, and never reads as passed."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from pipeline.building.overview import Standing
from pipeline.gpu.devices import label

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TAGS = {"failed": "failure", "skipped": "skipped"}


def junit(standings: Sequence[Standing]) -> bytes:
    root = ElementTree.Element("testsuites")
    for standing in standings:
        cases = list(_cases(standing))
        outcomes = [outcome for _, outcome, _ in cases]
        counts = {"tests": len(cases), "failures": outcomes.count("failed"), "skipped": outcomes.count("skipped")}
        suite = ElementTree.SubElement(
            root, "testsuite", {key: str(n) for key, n in counts.items()}, name=standing.cell.id
        )
        for name, outcome, text in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=standing.cell.id, name=_NOT_XML.sub("", name))
            if outcome in _TAGS:
                text = _NOT_XML.sub("", text)
                ElementTree.SubElement(case, _TAGS[outcome], message=text.partition("\n")[0]).text = text
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _cases(standing: Standing) -> Iterator[tuple[str, str, str]]:
    """Name, outcome and reason."""
    outcome = {"built": "passed", "failed": "failed"}.get(standing.state, "skipped")
    yield "build", outcome, f"{standing.state}: {standing.reason}".rstrip(": ")
    for package in standing.packages:
        host = "skipped" if package.host == "none" else package.host
        yield f"{package.filename}: host tests", host, package.reason or "the package has none"
        if package.gpu == "pending":
            yield f"{package.filename}: GPU suite", "skipped", "pending: it has not run on a device"
        for receipt in package.latest_receipts:
            device = label(receipt.device)
            yield f"{package.filename}: GPU suite on {device}", "passed" if receipt.passed else "failed", receipt.reason
            yield from ((f"{package.filename}: {device}: {case.name}", case.outcome, "") for case in receipt.cases)
