import copy
import warnings

import pytest
import torch

from mmdet_diou.engine import device
from mmdet_diou.engine.runner import suit_to_device
from mmdet_diou.errors import UserError


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("PATH", "")


def test_auto_never_picks_mps(no_gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [device.choose(name) for name in ("auto", "MPS", "cpu")] == ["cpu", "mps", "cpu"]


@pytest.mark.parametrize(
    ("name", "cure"),
    [("cuda", "--device cpu"), ("cuda:1", "CUDA_VISIBLE_DEVICES"), ("cdua", "'cuda'")],
)
def test_a_device_that_is_not_there_is_refused(no_gpu, name, cure):
    with pytest.raises(UserError, match=cure):
        device.choose(name)


@pytest.mark.parametrize("found_by", ["torch", "driver"])
def test_a_gpu_that_cannot_be_used_is_an_error(no_gpu, monkeypatch, tmp_path, found_by):
    def fail(*args, **kwargs):
        warnings.warn("sm_61 is not compatible\nMore words.", stacklevel=1)
        raise RuntimeError("The driver is too old")

    monkeypatch.setattr(torch, "ones", fail)
    if found_by == "torch":
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    else:
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some card'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(UserError, match=r"too old\. sm_61 is not compatible\. .*--device cpu"):
        device.choose("auto")
    assert device.choose("cpu") == "cpu"


@pytest.mark.parametrize(("width", "keeps_layout"), [(4, False), (15, False), (16, True)])
def test_a_narrow_shortcut_gets_right_gradients_on_a_cpu(width, keeps_layout):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, width, 3), torch.nn.Conv2d(width, 8, 1, 2))
    images, exact = torch.randn(8, 3, 34, 34), copy.deepcopy(model).double()
    suit_to_device(model, {"channels_last": True}, "cpu")
    assert model[0].weight.is_contiguous(memory_format=torch.channels_last) == keeps_layout
    model(images).square().mean().backward()
    exact(images.double()).square().mean().backward()
    torch.testing.assert_close(model[1].weight.grad, exact[1].weight.grad.float())
