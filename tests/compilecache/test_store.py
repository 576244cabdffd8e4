"""The store of results, and the socket that lends it to builds."""

import hashlib
import os
import random
from pathlib import Path

import pytest

from pipeline.base.cache import cache_dir
from pipeline.compilecache.shim.wire import GET, PUT, SOCKET, receive, send, unix_socket
from pipeline.compilecache.store import Store
from pipeline.config.project import CompileCacheSettings
from support.compile_jobs import serving

A, B, C = (hashlib.sha256(name).hexdigest() for name in (b"a", b"b", b"c"))


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))


def entry(key):
    (path,) = cache_dir("compiles").rglob(key)
    return path


def test_no_damage_to_an_entry_goes_unnoticed():
    store, chance = Store("1G", ""), random.Random(0)
    store.put(A, b"an object" * 20)
    whole = entry(A).read_bytes()
    for position in range(len(whole)):
        flipped = whole[:position] + bytes([whole[position] ^ 1 << chance.randrange(8)]) + whole[position + 1 :]
        for damaged in (flipped, whole[:position], whole + whole[position:]):
            entry(A).write_bytes(damaged)
            assert store.get(A) is None
    store.put(A, b"compiled again")
    assert store.get(A) == b"compiled again"


def test_an_entry_under_another_key_is_not_taken():
    store = Store("1G", "")
    store.put(A, b"a")
    store.put(B, b"b")
    entry(A).replace(entry(B))
    assert store.get(B) is None


def test_a_damaged_entry_is_restored_from_the_shared_cache(tmp_path):
    Store("1G", str(tmp_path / "team")).put(A, b"a")
    entry(A).write_bytes(b"")
    assert Store("1G", str(tmp_path / "team")).get(A) == Store("1G", "").get(A) == b"a"


def test_trimming_takes_what_was_used_longest_ago_and_nothing_foreign():
    store = Store("25K", "")
    for age, key in enumerate((A, B)):
        store.put(key, os.urandom(10_000))
        os.utime(entry(key), (age, age))
    (foreign := entry(B).with_name("notes.txt")).write_bytes(bytes(30_000))
    store.get(A)
    store.put(C, os.urandom(10_000))
    assert [store.get(key) is not None for key in (A, B, C)] == [True, False, True]
    assert foreign.exists()


def test_the_server_keeps_only_whole_results_under_real_keys():
    def ask(*parts, cut=None):
        with unix_socket() as connection, connection.makefile("rwb") as stream:
            connection.connect(str(Path(running.folder, SOCKET)))
            if cut:
                return connection.sendall(cut)
            send(stream, parts)
            return receive(stream)[1]

    with serving() as running:
        ask(cut=b"3 64 100\nput" + A.encode() + b"only a part")
        with pytest.raises(ValueError, match="cut short"):
            ask(PUT, b"not a key", b"content")
        ask(PUT, B.encode(), b"content")
        assert (ask(GET, A.encode(), b""), ask(GET, B.encode(), b"")) == (b"", b"content")
    assert not Path(running.folder).exists()


def test_an_entry_that_cannot_be_written_stops_no_other(tmp_path):
    store = Store("1G", str(tmp_path / "team"))
    store.put(A, b"old")
    (shared,) = (tmp_path / "team").rglob(A)
    shared.unlink()
    (shared / "in the way").mkdir(parents=True)
    store.put(A, b"a")
    store.put(B, b"b")
    assert "was not written to" in store.problem
    assert list((tmp_path / "team").rglob(B))
    (shared / "in the way").rmdir()
    store.put(A, b"a")
    assert shared.is_file()


@pytest.mark.parametrize(
    "setting", [{"size": "abc"}, {"shared": "s3://"}, {"shared": "ftp://127.0.0.1/a"}, {"shared": "s3://me:pw@bucket"}]
)
def test_a_bad_setting_is_refused_as_it_is_read(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        CompileCacheSettings(**setting)
