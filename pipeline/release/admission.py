"""Decides what a request may change on a channel. It only reads, so every kind of channel shares it."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from pipeline.base.errors import ConfigError, PipelineError, some, unknown
from pipeline.channels.contents import Contents
from pipeline.channels.layout import MAIN, STAGING, manifest_name
from pipeline.channels.manifest import Admitted, File, Outcome, Promotion, Publication, Release, Request
from pipeline.formats.conda import declaration
from pipeline.indexes.repodata import Record, describe
from pipeline.model.package import Evidence, Receipt
from pipeline.release import gate
from pipeline.release.gate import Refusal


def admit(contents: Contents, request: Publication) -> Outcome:
    offered = {File(e.subdir, e.filename, e.sha256): e for e in request.evidence}
    verdicts: dict[File, Admitted | Refusal] = {}
    for cell in request.release.cells:
        for file in cell.files:
            if not (evidence := offered.get(file)) or key_of(evidence) != cell.key:
                reason = f"the release has no evidence that it is the build of {cell.id}"
                verdicts[file] = Refusal(_subject(file), reason, "run `pipeline build`")
            elif any(_subject(other) == _subject(file) and other != file for other in verdicts):
                reason = "two files in the release have this name"
                verdicts[file] = Refusal(_subject(file), reason, "give each cell a build string of its own")
            else:
                verdicts[file] = gate.defect(evidence) or _admit_offered(contents, evidence, request)
    packages = dict(zip(verdicts, _all_admitted(verdicts.values()), strict=True))
    # The manifest names the bytes that the channel holds, which may be an earlier build of the same inputs.
    cells = tuple(
        replace(cell, files=tuple(replace(file, sha256=packages[file].evidence.sha256) for file in cell.files))
        for cell in request.release.cells
    )
    return Outcome(releases=(replace(request.release, cells=cells),), packages=tuple(packages.values()))


def admit_staged(contents: Contents, request: Promotion) -> Outcome:
    staged = {release.id: release for release in contents.releases(STAGING)}
    for wanted in request.releases:
        if wanted not in staged and contents.files.read(manifest_name(MAIN, wanted)) is None:
            raise ConfigError(unknown("staged release", wanted, staged))
    whole: list[Release] = []
    withdrawn: list[Refusal] = []
    for release in (staged[id_] for id_ in request.releases or staged if id_ in staged):
        if gone := [_subject(file) for file in release.files if contents.yanked(file.subdir, file.filename)]:
            if any(STAGING in contents.find(file.subdir, file.filename) for file in release.files):
                remedy = f"run `pipeline bump {shlex.quote(request.address)}`, then build and publish again"
                withdrawn.append(Refusal(f"release {release.id}", f"{', '.join(gone)} was yanked", remedy))
        else:
            whole.append(release)
    if request.releases or not whole:
        gate.refuse(withdrawn)
    verdicts: dict[File, Admitted | Refusal] = {}
    for release in whole:
        for file in release.files:
            verdict = _admit_staged(contents, file, request)
            if isinstance(verdict, Refusal) and len(whole) > 1:
                remedy = f"{verdict.remedy}; or choose among {', '.join(r.id for r in whole)} with `--release`"
                verdict = Refusal(f"{verdict.subject} (release {release.id})", verdict.reason, remedy)
            verdicts[file] = verdict
    notes = tuple(f"{refusal.subject} stays in staging: {refusal.reason}" for refusal in withdrawn)
    return Outcome(releases=tuple(whole), packages=tuple(_all_admitted(verdicts.values())), notes=notes)


def verified_record(evidence: Evidence, package: Path) -> Record:
    """The package's index record, if it is the file that the evidence speaks of and declares the same."""
    try:
        record, inside, claimed = describe(package), declaration(package), evidence.declaration
        stem = f"{record['subdir']}/{record['name']}-{record['version']}-{record['build']}"
        if record["sha256"] != evidence.sha256:
            raise PipelineError("it has changed since it was tested")
        if _subject(evidence) not in (f"{stem}.conda", f"{stem}.tar.bz2"):
            raise PipelineError(f"it holds {stem}")
        if (inside.gpu, inside.no_tests) != (claimed.gpu, claimed.no_tests) or (
            inside.built and inside.built.key != key_of(evidence)
        ):
            raise PipelineError("its evidence is not what the package itself declares")
    except PipelineError as error:
        gate.refuse([Refusal(_subject(evidence), str(error), "delete it, then run `pipeline build`")])
    return record


def with_receipts(evidence: Evidence, receipts: Iterable[Receipt]) -> Evidence:
    own = (receipt for receipt in receipts if receipt.sha256 == evidence.sha256)
    return replace(evidence, receipts=tuple(dict.fromkeys((*evidence.receipts, *own))))


def key_of(evidence: Evidence) -> str:
    return evidence.declaration.built.key if evidence.declaration.built else ""


def _admit_offered(contents: Contents, offered: Evidence, request: Publication) -> Admitted | Refusal:
    bump = f"run `pipeline bump {shlex.quote(request.address)}`, then `pipeline build`"
    offered = replace(offered, waiver=None)  # one given for another channel does not count here
    if contents.yanked(offered.subdir, offered.filename):
        return Refusal(_subject(offered), "it was yanked, and a name is never used again", bump)
    if not (places := contents.find(offered.subdir, offered.filename)):
        return _judge(offered, request, request.label, None)
    held_in, listed = list(places.items())[-1]
    if listed.record.get("sha256") == offered.sha256:
        held = contents.evidence(offered.subdir, offered.filename) or offered
        evidence = with_receipts(replace(offered, receipts=held.receipts, waiver=held.waiver), offered.receipts)
    elif key_of(evidence := contents.evidence_on(listed)) != key_of(offered):
        return Refusal(_subject(offered), f"this name is published already, {_difference(evidence, offered)}", bump)
    if MAIN in places or request.label in places:
        return Admitted(evidence, new=False, held_in=held_in)
    return _judge(evidence, request, request.label, held_in)


def _admit_staged(contents: Contents, file: File, request: Promotion) -> Admitted | Refusal:
    places, evidence = contents.find(file.subdir, file.filename), contents.evidence(file.subdir, file.filename)
    listed = places.get(MAIN) or places.get(STAGING)
    if not (listed and evidence and listed.record.get("sha256") == evidence.sha256 == file.sha256):
        remedy = f"run `pipeline publish {shlex.quote(request.address)} --label staging` again"
        return Refusal(_subject(file), "the channel lacks the file or the evidence that the release names", remedy)
    if listed.label == MAIN:
        return Admitted(evidence, new=False, held_in=MAIN)
    return _judge(evidence, request, MAIN, STAGING)


def _judge(evidence: Evidence, request: Request, label: str, held_in: str | None) -> Admitted | Refusal:
    channel = shlex.quote(request.address)
    if defect := gate.defect(evidence):
        yank = f"withdraw it with `pipeline yank {channel} {evidence.filename}`"
        return defect._replace(remedy=yank) if held_in else defect
    if label == MAIN and (reason := gate.untested(evidence)):
        if not (request.waiver and request.waiver.reason.strip()):
            if held_in:
                reason += f" (for the file in {held_in})"
                test = f"run `pipeline test --channel {channel}` where the GPU is, then `pipeline promote {channel}`"
            else:
                test = f"run `pipeline test` where the GPU is, or `pipeline publish {channel} --label staging`"
            return Refusal(_subject(evidence), reason, f"{test}; or release it untested with `--waive-gpu REASON`")
        evidence = replace(evidence, waiver=request.waiver)
    return Admitted(evidence, new=True, held_in=held_in)


def _difference(published: Evidence, offered: Evidence) -> str:
    old, new = published.declaration.built, offered.declaration.built
    if not (old and new):
        return "and its inputs are not known"
    changed = sorted(name for name in old.inputs | new.inputs if old.inputs.get(name) != new.inputs.get(name))
    return f"from other inputs; changed: {some(changed, 8) or 'the input key'}"


def _all_admitted(verdicts: Iterable[Admitted | Refusal]) -> list[Admitted]:
    found = list(verdicts)
    gate.refuse(verdict for verdict in found if isinstance(verdict, Refusal))
    return [verdict for verdict in found if isinstance(verdict, Admitted)]


def _subject(package: File | Evidence) -> str:
    return f"{package.subdir}/{package.filename}"
