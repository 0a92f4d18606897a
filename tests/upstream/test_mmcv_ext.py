import importlib.metadata

import pytest
import torch
import torchvision
from mmcv import ops

from mmdet_diou.errors import UserError
from tests.engine.support import python

COMPILED = "mmcv" in importlib.metadata.packages_distributions().get("mmcv", [])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_has_torchvisions_values_and_gradients(layout, sampling_ratio):
    generator = torch.Generator().manual_seed(0)
    features = (
        torch.rand(2, 3, 9, 11, generator=generator).to(memory_format=layout).requires_grad_()
    )
    rois = torch.tensor([[0, 1.0, 2, 15, 9], [1, -3, 0, 30, 12]])
    direction = torch.rand(2, 3, 4, 5, generator=generator)
    results = [
        (output, *torch.autograd.grad(output, features, direction))
        for output in (
            ops.RoIAlign((4, 5), 0.5, sampling_ratio)(features, rois),
            torchvision.ops.roi_align(features, rois, (4, 5), 0.5, sampling_ratio, aligned=True),
        )
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("offset", "kept"), [(0, [1, 0]), (1, [1])])
def test_nms_honours_mmcvs_pixel_offset(offset, kept):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])  # IoU 1/3, or 1/2 with the offset
    assert ops.nms(boxes, torch.tensor([0.5, 0.9]), 0.4, offset)[1].tolist() == kept


@pytest.mark.skipif(COMPILED, reason="compiled mmcv has every op")
def test_another_op_says_what_it_needs():
    with pytest.raises(UserError, match="'softnms' needs compiled mmcv"):
        ops.soft_nms(torch.tensor([[0.0, 0, 2, 2]]), torch.ones(1))


def test_importing_the_plugin_loads_no_torch_and_repairs_what_is_loaded_later():
    code = (
        "import sys, mmdet_diou; print('torch' in sys.modules or 'mmengine' in sys.modules);"
        "import mmcv.ops; print(callable(mmcv.ops.nms))"
    )
    assert python("-c", code).stdout.split() == ["False", "True"]
