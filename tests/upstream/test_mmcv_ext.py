import importlib.metadata

import pytest
import torch
from mmcv import ops

from mmdet_diou.errors import UserError
from tests.engine.support import python

COMPILED = "mmcv" in importlib.metadata.packages_distributions().get("mmcv", [])


@pytest.mark.skipif(COMPILED, reason="compiled mmcv has every op")
def test_another_op_says_what_it_needs():
    with pytest.raises(UserError, match="'box_iou_rotated' needs compiled mmcv"):
        ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))


def test_importing_the_plugin_loads_no_torch_and_repairs_what_is_loaded_later():
    code = (
        "import sys, mmdet_diou; print('torch' in sys.modules or 'mmengine' in sys.modules);"
        "import mmcv.ops; print(callable(mmcv.ops.nms))"
    )
    assert python("-c", code).stdout.split() == ["False", "True"]
