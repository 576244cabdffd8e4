from pipeline.execution.cluster.blobs import Blobs, pieces


def test_a_damaged_file_is_asked_for_again_and_replaced(tmp_path):
    (source := tmp_path / "source.c").write_text("int one;")
    sha256 = Blobs(tmp_path / "client").add(source)
    worker = Blobs(tmp_path / "worker")
    assert not worker.holds(sha256)
    worker.write(pieces(sha256, source), "first")
    assert worker.holds(sha256)
    worker.path(sha256).write_text("int two;")
    assert not worker.holds(sha256)
    worker.write(pieces(sha256, source), "second")
    assert worker.path(sha256).read_text() == "int one;"
