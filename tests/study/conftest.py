import sys
from functools import partial

import pytest


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    from tests.study.support import tiny_data

    return tiny_data(tmp_path_factory.mktemp("shapes"))


@pytest.fixture
def work_dir(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def study(data, work_dir):
    """Two losses and two seeds, in one folder however often it is called."""
    from tests.study.support import run_study

    return partial(run_study, data=data, work_dir=work_dir, losses=["mse", "ciou"], seeds=2)


@pytest.fixture
def study_file(tmp_path):
    def write(text, base="yolov3_mse_mini"):
        (tmp_path / "mine.py").write_text(f"base = {base!r}\n{text}\n")
        return tmp_path / "mine.py"

    return write


@pytest.fixture(autouse=True)
def _restore_import_path(monkeypatch):
    """A study adds its own folder to it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
