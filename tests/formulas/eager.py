"""A formula's own function, run on plain tensors under autograd, with nothing traced."""

from unittest import mock

import torch

from mmdet_diou import formulas

_FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("exp", "log", "sqrt", "atan2", "detach")},
    **{name: getattr(torch, name) for name in ("minimum", "maximum")},
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
}


def _function_of(formula):
    return formula.tracer.args[0]


def _apply(operation, *operands):
    tensors = (x if torch.is_tensor(x) else torch.tensor(x, dtype=torch.float64) for x in operands)
    return _FUNCTIONS[operation](*tensors)


def _call(formula, pair, **options):
    function = _function_of(formula)
    no_state = {"running_mean": lambda term, momentum, start=1.0: start}
    with mock.patch.dict(function.__globals__, no_state):
        return function(pair, **{**formula.options, **options})


def eager_loss(kind, pred, target, **options):
    """For proper boxes, where no divisor vanishes."""
    pair = formulas.Pair(*(formulas.Box(*boxes.unbind(-1)) for boxes in (pred, target)))
    with (
        mock.patch("mmdet_diou.formulas.values._apply", _apply),
        mock.patch.object(formulas.Formula, "__call__", _call),
    ):
        return _call(formulas.lookup(kind), pair, **options)
