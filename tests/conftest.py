import os

# Test files run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Neither read nor fill the user's own cache, but keep compiled formulas from one run to the next.
os.environ.setdefault("MMDET_DIOU_CACHE", os.path.join(os.path.dirname(__file__), "__pycache__"))

import pytest

import mmdet_diou  # noqa: F401  (its repairs must be in place before mmdet is imported)


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    from mmdet_diou.datasets.shapes import generate

    return generate(tmp_path_factory.mktemp("shapes"), train=20, test=5)
