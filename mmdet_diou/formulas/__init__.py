"""Box losses as formulas: a few lines give the loss of one pair, and the rest is derived.

::

    @formula
    def edge(pair, gamma=0.5):
        return 1 - pair.iou + gamma * ((pair.pred.w - pair.target.w) / pair.enclosing.w) ** 2

The function is run on stand-ins (``values``, ``pair``, ``tracing``), which gives a ``graph``. From
that come the gradient and the overlap (``programs``), what kernels may assume (``proofs``,
``units``) and source for each backend (``emit``). None of it needs torch, numba or numpy.
"""

from mmdet_diou.formulas.options import measured
from mmdet_diou.formulas.pair import Box, Pair
from mmdet_diou.formulas.record import Bound, Formula
from mmdet_diou.formulas.table import (
    DELTA_LOSSES,
    PAPERS,
    Kind,
    embed,
    formula,
    known,
    lookup,
    of_config,
    shipped,
    unset_measures,
)
from mmdet_diou.formulas.values import (
    Number,
    Value,
    atan2,
    detach,
    exp,
    log,
    maximum,
    minimum,
    running_mean,
    sqrt,
    where,
)

__all__ = [
    "DELTA_LOSSES", "PAPERS", "Bound", "Box", "Formula", "Kind", "Number", "Pair", "Value", "atan2",
    "detach", "embed", "exp", "formula", "known", "log", "lookup", "maximum", "measured", "minimum",
    "of_config", "running_mean", "shipped", "sqrt", "unset_measures", "where",
]  # fmt: skip
