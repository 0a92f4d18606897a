"""The registered box losses, with mmdet's call signature.

``takes_boxes`` tells a head whether to hand a loss decoded boxes or encoded deltas, and
``in_pixels`` that those boxes must be in the pixels of the network's input.
"""

from numbers import Real
from typing import Any, ClassVar

import torch
from mmengine.logging import print_log
from torch import Tensor, nn

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.models.options import refuse_stray_keys
from mmdet_diou.models.running_means import RunningMeans
from mmdet_diou.ops import fused, inputs
from mmdet_diou.ops.delta_loss import SQUARED, scaled_delta_loss
from mmdet_diou.ops.loss import REDUCTIONS, scaled_box_loss
from mmdet_diou.registry import MODELS

# As in mmdet, so that an avg_factor of 0 gives no NaN.
_EPS = torch.finfo(torch.float32).eps
_LEFT_BY = {
    **{
        option: formula.loss_type.removeprefix("mmdet_diou.")
        for formula in formulas.shipped().values()
        for option in formula.options
    },
    "kind": "FormulaLoss",
    "beta": "smooth L1",
    "eps": "mmdet's IoU losses (these need no epsilon)",
    "mode": "mmdet's IoULoss",
    "linear": "mmdet's IoULoss",
    "smooth": "mmdet's IoULoss",
    "neg_gamma": "mmdet's SIoULoss",
}


class _RegressionLoss(nn.Module):
    takes_boxes: ClassVar[bool]
    in_pixels = False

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
        **unused: Any,
    ) -> Tensor:
        """The loss of ``pred`` against ``target``, both (..., 4).

        Args:
            weight: (...) or (..., 4). Where it is 0, value and gradient are exactly 0.
            avg_factor: what ``"mean"`` divides the sum by, in place of the number of terms.
            reduction_override: ``"none"``, ``"mean"`` or ``"sum"``, for this call.
            unused: what a stock head passes beside these, which mmdet's losses ignore too.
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


@MODELS.register_module()
class FormulaLoss(_RegressionLoss):
    """The loss of a formula: one term for each pair of ``x1, y1, x2, y2`` boxes.

    Args:
        kind: the formula, such as ``"siou"`` or ``"my_losses:edge"``.
        options: the formula's own.
    """

    takes_boxes = True

    def __init__(
        self,
        kind: formulas.Kind | None = None,
        reduction: str = "mean",
        loss_weight: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(reduction, loss_weight)
        if kind is None:
            raise UserError("mmdet_diou.FormulaLoss needs a kind, such as kind='my_losses:edge'.")
        self.formula = formulas.lookup(kind)
        stray = [key for key in options if key not in self.formula.options]
        refuse_stray_keys(self, stray, _LEFT_BY, self.formula.options)
        self.bound = self.formula.bind(**options)
        self.in_pixels = self.bound.in_pixels
        self.means = RunningMeans(self.bound) if self.formula.has_state else None
        self._logged_path: str | None = None

    def _scaled(
        self, pred: Tensor, target: Tensor, weight: Tensor | None, reduction: str, factor: float
    ) -> Tensor:
        bound, means = self.bound, self.means
        values = bound.values if means is None else means(pred, target, weight)
        loss = scaled_box_loss(pred, target, bound, values, weight, reduction, factor)
        if pred.is_cuda and not inputs.is_compiling():
            self._log_path()
        return loss

    def _log_path(self) -> None:
        """Say whether the fused kernel runs on the GPU, at first and if that changes."""
        if (path := fused.path_of(self.bound)) != self._logged_path:
            self._logged_path = path
            print_log(path, "current")

    def extra_repr(self) -> str:
        options = "".join(f", {key}={value}" for key, value in self.bound.options.items())
        return f"{self.formula.name}{options}, {super().extra_repr()}"


class _ShippedLoss(FormulaLoss):
    name: ClassVar[str]

    def __init__(self, reduction: str = "mean", loss_weight: float = 1.0, **options: Any) -> None:
        refuse_stray_keys(self, options.keys() & {"kind"}, _LEFT_BY)
        super().__init__(self.name, reduction, loss_weight, **options)


# IoULoss, GIoULoss, SIoULoss and so on: a registered class for each shipped formula.
for _formula in formulas.shipped().values():
    _class_name = _formula.loss_type.removeprefix("mmdet_diou.")
    _members = {"name": _formula.name, "__doc__": _formula.summary, "__module__": __name__}
    globals()[_class_name] = type(_class_name, (_ShippedLoss,), _members)
    MODELS.register_module(module=globals()[_class_name])
