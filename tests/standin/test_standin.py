"""The tests beside this file need a process of their own, in which torch has the stand-in."""

import pytest
import torch

from mmdet_diou.upstream.versions import release
from tests.engine.support import REPOSITORY, python


@pytest.mark.skipif(release(torch) < (2, 14), reason="the stand-in uses torch's recent internals")
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_the_standin_cuda_device(marks, tmp_path):
    files = sorted(REPOSITORY.glob("tests/standin/on_cuda_*.py"))
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path, "-m", marks]
    result = python("-m", "tests.standin", *options, *files, cwd=REPOSITORY)
    assert result.returncode == 0, result.stdout + result.stderr
