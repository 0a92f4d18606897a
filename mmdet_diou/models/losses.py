"""The registered box losses, with mmdet's call signature.

``takes_boxes`` tells a head whether to hand a loss decoded boxes or encoded deltas.
"""

from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmdet_diou.errors import UserError
from mmdet_diou.models.options import refuse_stray_keys
from mmdet_diou.ops import inputs
from mmdet_diou.ops.delta_loss import SQUARED, scaled_delta_loss
from mmdet_diou.ops.loss import REDUCTIONS, kind_code, scaled_box_loss
from mmdet_diou.registry import MODELS

# As in mmdet, so that an avg_factor of 0 gives no NaN.
_EPS = torch.finfo(torch.float32).eps
_LEFT_BY = {
    "beta": "smooth L1",
    "eps": "mmdet's IoU losses (these need no epsilon)",
    "mode": "mmdet's IoULoss",
    "linear": "mmdet's IoULoss",
    "smooth": "mmdet's IoULoss",
    "alpha_gate": "CIoULoss",
}


class _RegressionLoss(nn.Module):
    takes_boxes: ClassVar[bool]

    def __init__(self, reduction: str = "mean", loss_weight: float = 1.0, **stray: Any) -> None:
        super().__init__()
        refuse_stray_keys(self, stray, _LEFT_BY)
        self.reduction = inputs.choose("reduction", reduction, REDUCTIONS)
        self.loss_weight = _not_negative("loss_weight", loss_weight)

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | Tensor | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """The loss of ``pred`` against ``target``, both (..., 4).

        Args:
            weight: (...) or (..., 4). Where it is 0, value and gradient are exactly 0.
            avg_factor: what ``"mean"`` divides the sum by, in place of the number of terms.
            reduction_override: ``"none"``, ``"mean"`` or ``"sum"``, for this call.
        """
        reduction, factor = reduction_override or self.reduction, float(self.loss_weight)
        if avg_factor is None or reduction == "none":
            return self._scaled(pred, target, weight, reduction, factor)
        if inputs.choose("reduction", reduction, REDUCTIONS) == "sum":
            raise UserError("avg_factor cannot be used with reduction='sum'. Use 'mean'.")
        if isinstance(avg_factor, Tensor) and not _is_plain_number(avg_factor):
            return self._scaled(pred, target, weight, "sum", factor) / (avg_factor + _EPS)
        return self._scaled(pred, target, weight, "sum", factor / (float(avg_factor) + _EPS))

    def _scaled(
        self, pred: Tensor, target: Tensor, weight: Tensor | None, reduction: str, factor: float
    ) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"loss_weight={self.loss_weight}"


def _is_plain_number(tensor: Tensor) -> bool:
    """Whether reading it neither waits for a device nor loses a gradient."""
    return tensor.ndim == 0 and not tensor.requires_grad and inputs.runs_compiled(tensor)


def _not_negative(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < float("inf")):
        raise UserError(f"{name} must be a number, 0 or more, not {value!r}.")
    return float(value)


class _DeltaLoss(_RegressionLoss):
    """A loss on each coordinate by itself: ``"none"`` keeps the last dimension."""

    takes_boxes = False
    beta: float

    def _scaled(
        self, pred: Tensor, target: Tensor, weight: Tensor | None, reduction: str, factor: float
    ) -> Tensor:
        return scaled_delta_loss(pred, target, self.beta, weight, reduction, factor)


@MODELS.register_module()
class MSELoss(_DeltaLoss):
    """The squared error of each encoded coordinate."""

    beta = SQUARED


@MODELS.register_module()
class SmoothL1Loss(_DeltaLoss):
    """Quadratic in an encoded coordinate's error up to ``beta``, and linear beyond."""

    def __init__(
        self, beta: float = 1.0, reduction: str = "mean", loss_weight: float = 1.0, **stray: Any
    ) -> None:
        super().__init__(reduction, loss_weight, **stray)
        self.beta = _not_negative("beta", beta)


class _OverlapLoss(_RegressionLoss):
    """1 − overlap, one term for each pair of ``x1, y1, x2, y2`` boxes."""

    takes_boxes = True
    _kind: int

    def _scaled(
        self, pred: Tensor, target: Tensor, weight: Tensor | None, reduction: str, factor: float
    ) -> Tensor:
        return scaled_box_loss(pred, target, self._kind, weight, reduction, factor)


@MODELS.register_module()
class IoULoss(_OverlapLoss):
    """1 − IoU, as in the papers. mmdet's loss of this name is −log IoU."""

    _kind = kind_code("iou")


@MODELS.register_module()
class GIoULoss(_OverlapLoss):
    """1 − GIoU (Rezatofighi et al., CVPR 2019)."""

    _kind = kind_code("giou")


@MODELS.register_module()
class DIoULoss(_OverlapLoss):
    """1 − DIoU (Zheng et al., AAAI 2020)."""

    _kind = kind_code("diou")


@MODELS.register_module()
class CIoULoss(_OverlapLoss):
    """1 − CIoU (Zheng et al., AAAI 2020).

    Args:
        alpha_gate: turns the aspect term off where IoU <= 0.5, as the authors' follow-up and
            mmdet do.
    """

    def __init__(
        self,
        reduction: str = "mean",
        loss_weight: float = 1.0,
        alpha_gate: bool = False,
        **stray: Any,
    ) -> None:
        super().__init__(reduction, loss_weight, **stray)
        self._kind = kind_code("ciou", alpha_gate)
