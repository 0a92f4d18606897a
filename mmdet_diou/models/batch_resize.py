"""YOLOv3's multi-scale training."""

import math
import random
from typing import Any

from mmdet.models import BatchSyncRandomResize
from mmengine.logging import MessageHub
from torch import Tensor

from mmdet_diou.registry import MODELS

_STRIDE = 32


@MODELS.register_module()
class BatchResize(BatchSyncRandomResize):
    """Resize each batch to a square whose side is redrawn every ``interval`` optimiser steps.

    The side follows from the seed and the step alone. So, unlike with mmdet's class, ranks need
    not talk, and a resumed run sees the sizes of an unbroken one.

    Args:
        last_steps: So many steps at the end of the run take the largest size, as in Darknet, which
            leaves batch norm with the statistics of the size that is tested.
    """

    def __init__(self, sizes: tuple[int, int], interval: int = 10, last_steps: int = 0) -> None:
        super().__init__(sizes, interval, _STRIDE)
        self.last_steps = last_steps

    def _get_random_size(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        hub = MessageHub.get_current_instance()
        done, per_step = hub.get_info("iter", 0), hub.get_info("iters_per_step", 1)
        rng = random.Random(f"{hub.get_info('seed', 0)} {done // (per_step * self._interval)}")
        smallest, largest = self._random_size_range
        is_ending = hub.get_info("max_iters", math.inf) - done <= self.last_steps * per_step
        side = _STRIDE * (
            largest if self.last_steps and is_ending else rng.randint(smallest, largest)
        )
        return side, side

    def forward(self, inputs: Tensor, data_samples: list) -> tuple[Tensor, list]:
        self._input_size = self._get_random_size()
        return super().forward(inputs, data_samples)
