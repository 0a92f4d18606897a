"""The kernels' cache and manners, tried in new processes on a copy of the package."""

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

def factory(pair):
    def loop(a, b):
        return pair(a, b, 1.0, ())[0]
    return loop
"""
_FORMULAS = """
from mmdet_diou.formulas import lookup, programs
from mmdet_diou.jit.generated import specialised
from mmdet_diou.trial import factory

for name in {names}:
    kernel = specialised(factory, programs.overlap(lookup(name)))
    value = kernel((0.0, 0.0, 1.0, 1.0), (3.0, 0.0, 4.0, 1.0))
    print(value, "loaded" if kernel.stats.cache_hits else "compiled")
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
    unneeded = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(mmdet_diou.__file__).parent, copy, ignore=unneeded)
    for name, source in (("__init__", ""), ("helper", _HELPER), ("trial", _KERNEL)):
        (copy / f"{name}.py").write_text(source)
    return copy


def start(package, code, cache="cache"):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["MMDET_DIOU_CACHE"] = str(package.parent / cache)
    command = [sys.executable, "-c", code]
    return subprocess.Popen(
        command, cwd=package.parent, env=environment, text=True, stdout=subprocess.PIPE
    )


def call_kernel(package, **options):
    return start(package, _CALL, **options).communicate()[0].strip()


def edit(file, old, new):
    file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")


def test_a_kernel_is_cached_until_code_inside_it_changes(package):
    assert call_kernel(package) == "9.0 compiled"
    assert call_kernel(package) == "9.0 loaded"
    edit(package / "geometry.py", "return width * height", "return width + height")
    assert call_kernel(package) == "6.0 compiled"
    edit(package / "helper.py", "return 1", "return 2")
    assert call_kernel(package) == "12.0 compiled"


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_time(package, tmp_path):
    # A file in the place of a folder stops even root, whom permissions do not.
    (tmp_path / "blocked").touch()
    assert call_kernel(package, cache="blocked") == "9.0 compiled"
    assert call_kernel(package) == "9.0 compiled"
    (stored,) = (tmp_path / "cache/kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert call_kernel(package) == "9.0 compiled"


@pytest.mark.slow
def test_processes_that_compile_formulas_at_once_share_them_later(package):
    def run(*names):
        return start(package, _FORMULAS.format(names=names))

    racers = [run("iou"), run("iou"), run("giou")]
    assert all("compiled" in each.communicate()[0] for each in racers)
    printed = run("iou", "giou").communicate()[0].split()
    assert printed == ["0.0", "loaded", "-0.5", "loaded"]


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
def _elementary(x, y, out):
    for i in range(len(x)):
        out[0, i], out[1, i] = elementary.exp(x[i]), elementary.log(x[i])
        out[2, i], out[3, i] = elementary.arctan2(y[i], x[i]), elementary.power(x[i], y[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_elementary_functions_are_right_to_the_last_digits(dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    odd = [0, 1, -1, 2, -2, 3, 0.5, limits.tiny, limits.smallest_subnormal, limits.max / 2]
    wide = np.exp(random.uniform(np.log(limits.tiny), np.log(limits.max) - 1, 10_000))
    x = np.r_[np.repeat(odd, 7), random.normal(0, 3, 50_000), random.normal(0, 300, 10_000), wide]
    y = np.r_[np.tile(odd[:7], len(odd)), random.normal(0, 3, 70_000)]
    x, y, out = x.astype(dtype), y.astype(dtype), np.empty((4, len(x)), dtype)
    _elementary(x, y, out)
    with np.errstate(all="ignore"):
        x, y = x.astype(float), y.astype(float)
        expected = np.array([np.exp(x), np.log(x), np.arctan2(y, x), x**y]).astype(dtype)
        close = {"atol": 4 * limits.smallest_subnormal, "rtol": 3 * limits.eps}
        np.testing.assert_allclose(out[:3], expected[:3], **close)
        # A power's error grows with its logarithm.
        usual = ~(np.abs(y * np.log(np.abs(x))) > 20) | (x == 0)
    np.testing.assert_allclose(out[3, usual], expected[3, usual], rtol=40 * limits.eps)
