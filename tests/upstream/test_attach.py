"""Which imports arm the repairs. Each case needs a fresh interpreter, and none of them torch."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from mmdet_diou.errors import UserError
from mmdet_diou.upstream import versions

# mmengine imports torch only where it can, and takes a fraction of the time without.
PROLOGUE = """
import sys
sys.modules["torch"] = None
def repaired():
    from mmengine.config import config
    return config.get_installed_path.__module__.startswith("mmdet_diou")
"""


def printed(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_the_plugin_loads_nothing_itself_and_repairs_what_is_loaded_later():
    code = "import sys, mmdet_diou; print('torch' in sys.modules or 'mmengine' in sys.modules)"
    assert printed(f"{code}\n{PROLOGUE}\nprint(repaired())") == ["False", "True"]


def test_custom_imports_repairs_what_is_loaded_already():
    code = (
        "print(repaired()); __import__('importlib').import_module('mmdet_diou'); print(repaired())"
    )
    assert printed(PROLOGUE + code) == ["False", "True"]


@pytest.mark.parametrize("later", ["mmdet", "mmdet_diou.registry"])
def test_a_standalone_part_leaves_mmengine_alone_until_the_plugin_is_used(later):
    code = f"import mmdet_diou.geometry; print(repaired()); import {later}; print(repaired())"
    assert printed(PROLOGUE + code) == ["False", "True"]


def test_a_late_repair_is_made_once():
    code = """
import mmdet_diou.geometry
from mmdet_diou.upstream import config_encoding
config_encoding.repair = lambda module: print("once")
repaired()
import mmdet
"""
    assert printed(PROLOGUE + code) == ["once"]


@pytest.mark.slow
def test_the_ops_leave_mmengines_checkpoints_alone_and_mmdet_still_imports():
    code = (
        "from mmdet_diou.ops import box_loss; import torch; from mmengine.runner import checkpoint;"
        "print(checkpoint.torch is torch); import mmdet.apis; print(checkpoint.torch is torch)"
    )
    assert printed(code) == ["True", "False"]


def module(name, version):
    return SimpleNamespace(__name__=name, __version__=version)


@pytest.mark.parametrize(
    ("name", "version"), [("torch", "1.13.1+cu117"), ("torch", "2.0.1"), ("mmdet", "2.28.2")]
)
def test_a_stack_that_cannot_work_is_told_which_do(name, version):
    with pytest.raises(UserError, match=rf"cannot run on {name} .* torch 2\.1 or newer"):
        versions.repair(module(name, version))


def test_old_torch_needs_numpy_1(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", module("numpy", "1.26.4"))
    versions.repair(module("torch", "2.1.2+cu121"))
    monkeypatch.setitem(sys.modules, "numpy", module("numpy", "2.0.0rc1"))
    versions.repair(module("torch", "2.10.0a0+git1"))
    with pytest.raises(UserError, match="numpy<2"):
        versions.repair(module("torch", "2.2.2"))
