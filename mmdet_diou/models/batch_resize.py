"""YOLOv3's multi-scale training."""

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
    """

    def __init__(self, sizes: tuple[int, int], interval: int = 10) -> None:
        super().__init__(sizes, interval, _STRIDE)

    def _get_random_size(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        hub = MessageHub.get_current_instance()
        draw = hub.get_info("iter", 0) // (hub.get_info("iters_per_step", 1) * self._interval)
        rng = random.Random(f"{hub.get_info('seed', 0)} {draw}")
        side = _STRIDE * rng.randint(*self._random_size_range)
        return side, side

    def forward(self, inputs: Tensor, data_samples: list) -> tuple[Tensor, list]:
        self._input_size = self._get_random_size()
        return super().forward(inputs, data_samples)
