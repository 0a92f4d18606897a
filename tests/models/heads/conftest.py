import pytest
import torch
from mmengine.registry import DefaultScope

from mmdet_diou.models.heads import objects
from mmdet_diou.ops import inputs


@pytest.fixture(autouse=True)
def seeded_in_mmdets_scope():
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


@pytest.fixture(params=["compiled", "tensors"])
def path(request, monkeypatch):
    """The CPU's loops; then the path of other devices, on a few objects at a time."""
    if request.param == "tensors":
        monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
        monkeypatch.setattr(objects, "_PAIRS_AT_ONCE", 4000)
