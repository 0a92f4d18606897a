"""The kernels' cache and manners, tried in new processes on a copy of the package."""

import math
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import mmdet_diou
from mmdet_diou.jit import elementary
from mmdet_diou.jit.decorators import njit
from mmdet_diou.ops import box_loss, nms
from tests.ops import references

_HELPER = """
from mmdet_diou.jit.decorators import inlined

@inlined
def factor():
    return 1
"""
_KERNEL = """
import numpy as np
from mmdet_diou import geometry
from mmdet_diou.jit.decorators import njit
from mmdet_diou.helper import factor

@njit
def kernel(side):
    out = np.empty(1)
    out[0] = factor() * geometry.area((0.0, 0.0, side, side))
    return out
"""
_CALL = """
import sys
from mmdet_diou.trial import kernel
print(kernel(3.0)[0], "loaded" if kernel.stats.cache_hits else "compiled")
assert not kernel.stats.cache_hits or "numba.np.linalg" not in sys.modules
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "mmdet_diou"
    copy.mkdir()
    source = Path(mmdet_diou.__file__).parent
    shutil.copy(source / "geometry.py", copy)
    shutil.copytree(source / "jit", copy / "jit", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in (("__init__", ""), ("helper", _HELPER), ("trial", _KERNEL)):
        (copy / f"{name}.py").write_text(source)
    return copy


def call_kernel(package, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", _CALL]
    return subprocess.check_output(
        command, cwd=package.parent, env=inherited | environment, text=True
    ).strip()


def edit(file, old, new):
    file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")


def test_a_kernel_is_cached_until_code_inside_it_changes(package):
    assert call_kernel(package) == "9.0 compiled"
    assert call_kernel(package) == "9.0 loaded"
    edit(package / "geometry.py", "return width * height", "return width + height")
    assert call_kernel(package) == "6.0 compiled"
    edit(package / "helper.py", "return 1", "return 2")
    assert call_kernel(package) == "12.0 compiled"


@pytest.mark.skipif(sys.platform != "linux", reason="sets the cache folder in Linux's way")
def test_a_read_only_install_caches_elsewhere_or_not_at_all(package, tmp_path):
    # A file in the place of a folder stops even root, whom permissions do not.
    blocked = package / "__pycache__"
    blocked.touch()
    assert call_kernel(package, XDG_CACHE_HOME=str(blocked)) == "9.0 compiled"
    results = [call_kernel(package, XDG_CACHE_HOME=str(tmp_path / "cache")) for _ in range(2)]
    assert results == ["9.0 compiled", "9.0 loaded"]


def use_kernels():
    boxes, scores, _ = references.candidates("clustered", 500)
    return box_loss(boxes, boxes.flip(0), "ciou").tolist(), nms(boxes, scores, 0.5).tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its loader workers")
def test_kernels_leave_torchs_threads_and_forked_workers_alone():
    threads = torch.get_num_threads()
    expected = use_kernels()
    assert torch.get_num_threads() == threads
    # As in a loader's workers: torch's own thread pool does not survive a fork.
    with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, (1,)) as pool:
        assert pool.apply_async(use_kernels).get(timeout=60) == expected


@njit
def _angles(y, x, out):
    for i in range(len(out)):
        out[i] = elementary.arctan2(y[i], x[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_arctangent_is_right_to_the_last_digits(dtype):
    turn = np.linspace(-math.pi / 2, math.pi / 2, 100_001)
    y = np.append(np.sin(turn), [0, 1, -1, 0, 1e-30, 1e30]).astype(dtype)
    x = np.append(np.cos(turn), [0, 0, 0, 1, 1, 1]).astype(dtype)
    out = np.empty_like(x)
    _angles(y, x, out)
    expected = np.arctan2(y.astype(float), x.astype(float))
    np.testing.assert_allclose(out, expected, rtol=3 * np.finfo(dtype).eps, atol=0)
