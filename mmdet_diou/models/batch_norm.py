"""Batch norm for a map of one cell."""

import torch.nn.functional as F
from torch import Tensor, nn

from mmdet_diou.registry import MODELS


@MODELS.register_module()
class BN(nn.BatchNorm2d):
    """mmdet's ``BN``, which goes by its running statistics where a batch has one value a channel.

    torch raises there, and an epoch's last batch may well hold one image.
    """

    def forward(self, maps: Tensor) -> Tensor:
        if maps.numel() > maps.shape[1]:
            return super().forward(maps)
        statistics = self.running_mean, self.running_var
        return F.batch_norm(maps, *statistics, self.weight, self.bias, False, 0.0, self.eps)
