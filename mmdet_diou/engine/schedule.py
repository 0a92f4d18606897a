"""A learning-rate schedule in fractions of the run."""

import math
from collections.abc import Sequence
from typing import Any

from mmengine.optim import _ParamScheduler

from mmdet_diou.errors import UserError
from mmdet_diou.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class FractionLR(_ParamScheduler):
    """Linear warm-up, then step or cosine decay, so that ``max_epochs`` alone rescales a run.

    Args:
        warmup: The fraction of the steps over which the rate rises to its full value.
        milestones: The fractions at which the rate is multiplied by ``gamma``.
        cosine_to: If given, the rate falls along a cosine to this multiple of itself.
        end: The number of steps, which the Runner fills in where ``by_epoch=False``.
    """

    def __init__(
        self,
        optimizer: Any,
        end: int,
        by_epoch: bool = True,
        warmup: float = 0.0,
        milestones: Sequence[float] = (),
        gamma: float = 0.1,
        cosine_to: float | None = None,
    ) -> None:
        if by_epoch:
            raise UserError("FractionLR counts steps: add by_epoch=False to param_scheduler.")
        if not all(0 <= fraction <= 1 for fraction in (warmup, *milestones)):
            raise UserError(
                f"FractionLR's warmup ({warmup}) and milestones ({list(milestones)}) are "
                "fractions of the run, between 0 and 1."
            )
        self.warmup, self.milestones = warmup, list(milestones)
        self.gamma, self.cosine_to = gamma, cosine_to
        super().__init__(optimizer, "lr", end=end, by_epoch=False)

    def _get_value(self) -> list[float]:
        done = self.last_step / self.end
        factor = min(1.0, (self.last_step + 1) / max(1.0, self.warmup * self.end))
        factor *= self.gamma ** sum(done >= milestone for milestone in self.milestones)
        if self.cosine_to is not None:
            factor *= self.cosine_to + (1 - self.cosine_to) * (1 + math.cos(math.pi * done)) / 2
        return [value * factor for value in self.base_values]
