"""What a run prints and writes under GitHub Actions."""

import pytest

from pipeline.model.result import JobResult, Run
from pipeline.reports import actions


@pytest.fixture
def summary(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    return tmp_path / "summary"


def failed(name, reason, **fields):
    return JobResult(id=name, recipe="r", platform="linux-64", values={}, status="failed", reason=reason, **fields)


def obeyed(output):
    """The commands that a runner would act on."""
    commands, resume = [], None
    for line in map(str.strip, output.splitlines()):
        if resume:
            resume = None if line == resume else resume
        elif line.startswith("::stop-commands::"):
            resume = f"::{line.rpartition('::')[2]}::"
        elif line.startswith("::"):
            commands.append(line)
    return commands


def test_a_log_is_folded_and_text_stays_text(summary, tmp_path):
    (log := tmp_path / "log").write_text("::endgroup::\n  ::add-mask::e\n")
    job = failed("a,b:c", "100%\r\n\n# <img> https://me:password@example.com", log=str(log), phases={"build": 1})
    assert obeyed(actions.report_run(Run(jobs=(job,)))) == [
        "::group::a,b:c: failed",
        "::endgroup::",
        "::error title=a%2Cb%3Ac failed::100%25%0D%0A%0A# <img> https://***@example.com",
    ]
    assert "<pre>100%&#10;&#10;# &lt;img&gt; https://***@example.com</pre>" in summary.read_text()


def test_a_summary_stays_under_the_limit(summary):
    actions.report_run(Run(jobs=tuple(failed(str(number), "x" * 5000) for number in range(400))))
    assert 900_000 < summary.stat().st_size < 1 << 20
    assert summary.read_text().endswith("log.</td></tr>\n</table>\n\n")


def test_a_mistake_is_annotated_on_its_line(project, summary):
    project.recipe("app")
    project.write("variants/app.yaml", "recipes: [app]\nmatrx: {}\n")
    project.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary, "GITHUB_WORKSPACE": project.root}
    assert obeyed(project.run("build", "--json", code=2).stderr) == [
        "::error file=variants/app.yaml,line=2::unknown key 'matrx'; did you mean 'matrix'?"
    ]
    assert "matrx" in summary.read_text()


def test_elsewhere_there_is_nothing(summary, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert actions.report_run(Run(jobs=(failed("a", "b"),))) == actions.report_error(OSError("c")) == ""
    assert not summary.exists()
