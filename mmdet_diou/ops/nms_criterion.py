"""The overlap by which NMS compares two boxes: a formula with its options, checked."""

import functools
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import Bound, Kind, programs
from mmdet_diou.ops import nms_calls

# The built-in types come first, because a test against `Real` is slow.
_NUMBERS = (float, int, Real)


class Criterion:
    """``graph`` takes the kept box as the prediction, and the later one as the target."""

    def __init__(self, bound: Bound, exponent: float) -> None:
        powered = exponent != 1 and bound.formula.uses_distance
        self.formula = bound.formula
        self.graph = programs.overlap(bound.formula, beta=powered)
        self.values = (*bound.values, exponent) if powered else bound.values
        self.is_iou = bound.formula is formulas.lookup("iou")
        self.never_above_iou = bound.never_above_iou
        self._compiled: dict[tuple[torch.dtype, bool], tuple[int, np.ndarray, bool]] = {}

    def compiled(self, dtype: torch.dtype, greedy: bool) -> tuple[int, np.ndarray, bool]:
        """Its arguments to the compiled kernel."""
        if (found := self._compiled.get((dtype, greedy))) is None:
            options = torch.tensor(self.values, dtype=dtype, device="cpu").numpy()
            # Greedy NMS runs the formula on one pair at a time, if it can test IoU first.
            single = greedy and self.never_above_iou
            loop = nms_calls.address(self.formula, self.graph, options.dtype, single)
            found = self._compiled[dtype, greedy] = loop, options, self.never_above_iou
        return found


_criterion = functools.lru_cache(maxsize=256)(Criterion)


def checked(
    iou_threshold: float, kind: Kind, beta: float | None, options: Mapping[str, Any]
) -> Criterion:
    """Refuse senseless options. A formula with an option ``beta`` of its own is given that."""
    if not (isinstance(iou_threshold, _NUMBERS) and 0 <= iou_threshold <= 1):
        raise UserError(f"iou_threshold must be a number from 0 to 1, not {iou_threshold!r}.")
    formula = formulas.lookup(kind)
    if beta is None:
        beta = 1.0
    elif "beta" in formula.options:
        options, beta = {**options, "beta": beta}, 1.0
    elif not (isinstance(beta, _NUMBERS) and 0 < beta < math.inf):
        raise UserError(f"beta must be a number above 0, not {beta!r}. Plain NMS is kind='iou'.")
    return _criterion(formula.bind(**options) if options else formula.defaults, float(beta))
