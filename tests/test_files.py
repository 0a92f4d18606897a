from pathlib import Path

import pytest

from mmdet_diou.files import atomic_writer, work_dirs


def test_a_failed_write_leaves_the_old_content_and_nothing_else(tmp_path):
    path = tmp_path / "scores.json"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_writer(path) as stream:
        stream.write(b"new")
        raise ZeroDivisionError
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_default_output_keeps_out_of_the_data(tmp_path, monkeypatch):
    (tmp_path / "data" / "images").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert work_dirs(Path("data"), None) == Path("work_dirs")
    monkeypatch.chdir(tmp_path / "data" / "images")
    assert work_dirs(Path("."), Path("..")) == tmp_path.resolve() / "work_dirs"
