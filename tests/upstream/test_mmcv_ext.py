import sys

import pytest
import torch
from mmcv import ops

from mmdet_diou.errors import UserError

COMPILED = hasattr(sys.modules["mmcv._ext"], "__file__")


@pytest.mark.skipif(COMPILED, reason="compiled mmcv has every op")
def test_another_op_says_what_it_needs():
    with pytest.raises(UserError, match="'box_iou_rotated' needs compiled mmcv"):
        ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
