"""The fixture that runs a test on each of the paths of the ops."""

import pytest
import torch

from mmdet_diou.ops import inputs


@pytest.fixture(params=["compiled", "tensor", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request, monkeypatch):
    """The device to put the inputs on. For ``tensor``, CPU tensors take the path of a GPU's."""
    if request.param == "tensor":
        monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
    return "cuda" if request.param == "cuda" else "cpu"
