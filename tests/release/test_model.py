"""Random builds, edits, test runs, releases and yanks, against a model that knows only what really happened."""

import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from pipeline.base.errors import RefusedError
from pipeline.channels.contents import Contents
from pipeline.model.package import GpuSuite
from pipeline.records.state import State
from pipeline.release.requests import Promotion, Yank
from support.channel_kit import A100, CUDA, WAIVER, assert_sound, cases, checked, connect, listed, make, publish

KINDS = {
    "plain": {},
    "suite": {"gpu": CUDA, "archs": ("sm_80", "compute_80")},
    "undeclared": {"archs": ("sm_80",)},
    "suiteless": {"gpu": GpuSuite("cuda"), "archs": ("sm_80",)},
}
CARDS = {"A100": A100, "H100": replace(A100, name="H100", arch="9.0"), "V100": replace(A100, name="V100", arch="7.0")}
RUNS = {
    "pass": (["passed"], {}),
    "fail": (["failed"], {}),
    "needless": (["passed"], {"control": cases("passed")}),
    "uncontrolled": (["passed"], {"control": None}),
}
NAMES = st.sampled_from(["suite", "suite", "suite", *KINDS])
TEST_RUNS = {"card": st.sampled_from(["A100", "A100", *CARDS]), "run": st.sampled_from(["pass", "pass", *RUNS])}


@dataclass
class Bytes:
    """What happened to one built file. Only an A100 runs its binary code."""

    kind: str
    proven_in: set = field(default_factory=set)
    """The environments in which a test needed an A100, and passed."""
    waived: bool = False


class Releases(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.channel = connect(f"{self.folder}/channel")
        self.channel.create()
        self.inputs = defaultdict(lambda: {"version": 1, "source": 1, "dependency": 1})
        self.output, self.truth, self.on_main, self.yanked, self.builds = {}, {}, {}, set(), 0

    def teardown(self):
        assert_sound(self.channel)
        shutil.rmtree(self.folder)

    @initialize()
    def build_all(self):
        for name in KINDS:
            self.build(name)

    @rule(name=NAMES)
    def build(self, name):
        self.builds += 1
        version, source, dependency = map(str, self.inputs[name].values())
        package = make(self.folder, name, version, source=source, text=str(self.builds), **KINDS[name])
        self.output[name] = package.having(
            *checked(package.record, KINDS[name].get("archs", ()), (), dependency).statements
        )
        self.truth[package.artifact.sha256] = Bytes(name)

    @rule(name=NAMES, what=st.sampled_from(["version", "source", "dependency"]))
    def edit(self, name, what):
        self.inputs[name][what] += 1
        if what == "dependency":  # the same bytes are checked again
            record = checked(self.output[name].record, KINDS[name].get("archs", ()), (), str(self.inputs[name][what]))
            self.output[name] = self.output[name].having(*record.statements)
        else:
            self.build(name)

    def receipt(self, package, card, run):
        if (card, run) == ("A100", "pass"):
            self.truth[package.artifact.sha256].proven_in.add(State(package.record).locked.request)
        outcomes, fields = RUNS[run]
        return package.receipt(*outcomes, device=CARDS[card], **fields)

    @rule(**TEST_RUNS)
    def test_locally(self, card, run):
        self.output["suite"] = self.output["suite"].having(self.receipt(self.output["suite"], card, run))

    def held(self, label):
        contents = Contents(self.channel.files)
        found = (contents.record(each.subdir, each.filename) for each in contents.packages(label))
        return [self.output["suite"]._replace(path=Path(record.artifact.filename), record=record) for record in found]

    @precondition(lambda self: any(name.startswith("suite-") for name in listed(self.channel, "staging")))
    @rule(**TEST_RUNS)
    def test_staged(self, card, run):
        for package in (each for each in self.held("staging") if each.artifact.name == "suite"):
            sent = self.attempt(package.send, self.channel, self.receipt(package, card, run))
            assert sent == (card != "V100" and run in ("pass", "fail"))

    def attempt(self, action, *arguments, waive=False, **options):
        """A refusal changes nothing that users see."""
        before = listed(self.channel), listed(self.channel, "staging")
        try:
            action(*arguments, **options)
        except RefusedError:
            assert (listed(self.channel), listed(self.channel, "staging")) == before
            return False
        for package in self.held("main"):
            if package.filename not in before[0]:
                assert not State(package.record).failure
                self.truth[package.artifact.sha256].waived = waive
        return True

    @rule(
        name=NAMES, label=st.sampled_from(["main", "staging", "staging"]), waive=st.sampled_from([False, False, True])
    )
    def publish(self, name, label, waive):
        package, waiver = self.output[name], WAIVER if waive else None
        is_new = Contents(self.channel.files).record(package.artifact.platform, package.filename) is None
        published = self.attempt(publish, self.channel, package, label=label, waiver=waiver, waive=waive)
        if is_new and name != "suite":
            assert published == (name == "plain" or label == "staging" or waive)

    @rule(waive=st.sampled_from([False, False, True]), which=st.integers(0, 3))
    def promote(self, waive, which):
        chosen = tuple(release.id for release in Contents(self.channel.files).releases("staging")[which:][:1])
        self.attempt(self.channel.promote, Promotion(releases=chosen, waiver=WAIVER if waive else None), waive=waive)

    @rule(label=st.sampled_from(["main", "staging"]), which=st.integers(0, 3))
    def yank(self, label, which):
        for filename in listed(self.channel, label)[which:][:1]:
            self.channel.yank(Yank(filename))
            self.yanked.add(filename)

    @invariant()
    def main_holds_only_what_was_tested_or_waived(self):
        for package in self.held("main"):
            truth, state = self.truth[package.artifact.sha256], State(package.record)
            assert truth.kind == "plain" or state.locked.request in truth.proven_in or (truth.waived and state.waiver)
            assert self.on_main.setdefault(package.filename, package.artifact) == package.artifact
        assert self.on_main.keys() - self.yanked == set(listed(self.channel))
        assert self.yanked.isdisjoint(listed(self.channel, "staging"))


TestReleases = Releases.TestCase
TestReleases.settings = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    stateful_step_count=30,
    suppress_health_check=list(HealthCheck),
)
