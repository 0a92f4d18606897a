import re
import shlex

import pytest

from tests.engine.support import REPOSITORY

tomllib = pytest.importorskip("tomllib")
# What a working MMDetection has already, in versions that must stay.
STACK = {"torch", "torchvision", "numpy", "mmdet", "mmengine", "mmcv-lite"}


def names(requirements):
    return {re.match(r"[\w-]+", each)[0] for each in requirements}


def test_the_list_for_an_existing_stack_has_every_other_dependency():
    page = (REPOSITORY / "docs/install.md").read_text("utf-8").replace("\\\n", "")
    listed = shlex.split(re.search(r"--no-deps \.\npip install (.*)", page)[1])
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]
    assert names(listed) == names(project["dependencies"]) - STACK
