"""Formulas with state, and in an assigner, on the stand-in device."""

import torch

from mmdet_diou.models.losses import FormulaLoss
from mmdet_diou.models.overlaps import Overlaps
from tests.ops.test_loss import pairs, with_gradients


def test_a_running_mean_moves_on_the_device_as_on_the_cpu():
    def two_steps(device):
        loss, (pred, target) = FormulaLoss("wiou").to(device), pairs(9, device, torch.float32)
        weight = torch.arange(9.0).to(device)
        for _ in range(2):
            with torch.autocast("cuda"):
                results = with_gradients(lambda a: loss(a, target, weight), pred)
            loss.means.step()
        return [each.cpu() for each in (*results, loss.means.value)]

    torch.testing.assert_close(two_steps("cuda"), two_steps("cpu"))


def test_overlaps_on_the_device_equal_those_on_the_cpu():
    overlaps = Overlaps("shape_iou", first="target", scale=1)
    on_device, on_cpu = (overlaps(*pairs(9, each, torch.float32)) for each in ("cuda", "cpu"))
    torch.testing.assert_close(on_device.cpu(), on_cpu)
