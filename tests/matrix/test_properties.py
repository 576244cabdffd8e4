"""Seeded property tests of the parsers, the keys and the queue."""

import threading
from pathlib import Path

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.base import yamltext
from pipeline.base.errors import ConfigError
from pipeline.base.queue import run_in_order
from pipeline.base.secrets import public_url, redact
from pipeline.config.pins import load_pins
from pipeline.config.project import Project, Settings
from pipeline.config.variants import KEYS, load_variant_file
from pipeline.engines import v1
from pipeline.planning.keys import changes

seeded = settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
words = st.sampled_from(
    [*KEYS, "app", "python", "platform", "zip_keys", "extend_keys", "if", "then", "linux", "3.10", ""]
)
documents = st.recursive(words, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4))


@seeded
@given(st.from_regex(r"[0-9a-z][0-9a-z._+]{0,8}", fullmatch=True))
def test_an_unquoted_value_stays_the_text_that_was_typed(text):
    assert yamltext.parse(f"key: [{text}]", Path("f")).plain() == {"key": [text]}


@seeded
@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])))
def test_any_text_survives_being_written_into_a_recipe(text):
    assert yaml.safe_load(v1.dump({"key": text})) == {"key": text}


@seeded
@given(
    documents.map(yaml.safe_dump).map(str.encode) | st.binary(max_size=40), st.text("linux[]() not.'\0", max_size=12)
)
def test_any_file_is_read_or_refused_with_a_message(tmp_path, content, selector):
    (path := tmp_path / "v.yaml").write_bytes(content + f"\nz: 1  # [{selector}]".encode() * bool(selector))
    project = Project(tmp_path, Settings(), {"app": tmp_path})
    for load in (lambda: load_variant_file(path, project, "linux-64"), lambda: load_pins([path], "linux-64")):
        try:
            load()
        except ConfigError as error:
            assert all(problem.file == path for problem in error.problems)


@seeded
@given(
    st.from_regex(r"X[A-Za-z0-9_%-]{7,20}", fullmatch=True),
    st.sampled_from(["https://u:{}@h/c", "https://{}@h/c", "https://h/t/{}/c"]),
)
def test_no_form_of_credential_is_shown(secret, form):
    assert public_url(form.format(secret)) == "https://h/c"
    assert secret not in redact(f"GET {form.format(secret)} failed")


@seeded
@given(*[st.dictionaries(st.sampled_from(["value a", "file b", "host package c"]), st.text("12 ", max_size=4))] * 2)
def test_inputs_differ_exactly_when_a_change_is_named(old, new):
    assert len(changes(old, new)) == sum(old.get(name) != new.get(name) for name in {*old, *new})


@seeded
@given(st.lists(st.sets(st.integers(0, 11)), max_size=12), st.integers(1, 4))
def test_the_queue_runs_everything_once_and_in_order(edges, workers):
    graph = {str(n): [str(m) for m in earlier if m < n] for n, earlier in enumerate(edges)}
    done, slots = [], threading.Semaphore(workers)

    def work(name):
        assert slots.acquire(blocking=False) and set(graph[name]) <= set(done)
        done.append(name)
        slots.release()

    run_in_order(graph, work, workers)
    assert sorted(done) == sorted(graph)


def test_the_longest_chain_starts_first():
    done = []
    run_in_order({"alone": [], "head": [], "tail": ["head"]}, done.append, 1, {"alone": 5, "head": 1, "tail": 9}.get)
    assert done == ["head", "tail", "alone"]
