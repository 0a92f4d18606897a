import sys

import pytest


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    from tests.study.support import tiny_data

    return tiny_data(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(autouse=True)
def _restore_import_path(monkeypatch):
    """A study adds its own folder to it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
