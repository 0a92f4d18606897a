"""The state of a formula that uses ``running_mean``, such as Wise-IoU.

A mean moves once for each step of the optimiser, by the mean over all rows of that step: those of
every call of the loss, of every accumulated batch and of every rank. Until the step is taken, a
call uses the mean as the rows so far on this rank would move it.

The ranks meet at the optimiser's step and not in the loss, since a head skips its loss on a rank
that has no positives, and the others would wait for it for ever.
"""

import functools
import gc
import itertools
import weakref
from typing import Any

import torch
from mmengine import dist
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from mmdet_diou.formulas import Bound
from mmdet_diou.ops import inputs
from mmdet_diou.ops.loss import fit_weight
from mmdet_diou.ops.overlap import aligned_values
from mmdet_diou.ops.pair_tensors import Values

# In the order in which they were made, which is the same on every rank.
_alive: "weakref.WeakValueDictionary[int, RunningMeans]" = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()
_optimisers_met: "weakref.WeakSet[Any]" = weakref.WeakSet()


class RunningMeans(nn.Module):
    value: Tensor
    momenta: Tensor

    def __init__(self, bound: Bound) -> None:
        super().__init__()
        self.bound, count = bound, len(bound.momenta)
        self._options = bound.values[:-count]
        self.register_buffer("value", torch.tensor(bound.values[-count:]))
        self.register_buffer("momenta", torch.tensor(bound.momenta), persistent=False)
        # Within a step: `value` as it began, and the sum of each term followed by the rows' number.
        self._open_step: tuple[Tensor, Tensor] | None = None
        _follow_optimisers(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _follow_optimisers(self)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._open_step = None
        super()._load_from_state_dict(*args, **kwargs)

    def forward(self, pred: Tensor, target: Tensor, weight: Tensor | None) -> Values:
        """The formula's options and means. In training, these rows count towards the means."""
        if self.training and torch.is_grad_enabled():
            with torch.no_grad():
                self._add_rows(*inputs.paired_boxes(pred, target), weight)
        return self._values(pred)

    def _values(self, pred: Tensor) -> Values:
        means = self.value.tolist() if inputs.runs_compiled(pred) else self.value.unbind()
        return (*self._options, *means)

    def _add_rows(self, pred: Tensor, target: Tensor, weight: Tensor | None) -> None:
        values, numbers = self._values(pred), range(len(self.value))
        terms = [aligned_values(self.bound, number, pred, target, values) for number in numbers]
        rows = torch.stack([*terms, torch.ones_like(terms[0])], -1)
        # One NaN would stay in the mean for good, also where its step is skipped.
        counted = rows.isfinite().all(-1)
        if weight is not None:
            weighted = fit_weight(weight, pred.shape) != 0
            counted = counted & (weighted.any(-1) if weighted.ndim == pred.ndim else weighted)
        totals = rows.where(counted[..., None], 0).reshape(-1, len(terms) + 1).sum(0)
        before, earlier = self._open_step or (self.value.clone(), 0)
        self._open_step = before, totals.to(before.device) + earlier
        self._move(*self._open_step)

    def _move(self, before: Tensor, totals: Tensor) -> None:
        moved = before + self.momenta * (totals[:-1] / totals[-1] - before)
        self.value.copy_(moved.where(totals[-1] > 0, before))

    def step(self) -> None:
        """End a step. Every torch optimiser calls this; other updates must, on every rank."""
        if self.training and dist.get_world_size() > 1:
            no_rows = self.value.new_zeros(len(self.value) + 1)
            before, totals = self._open_step or (self.value.clone(), no_rows)
            totals = totals.float()
            dist.all_reduce(totals)
            self._move(before, totals)
        self._open_step = None


def _follow_optimisers(means: RunningMeans) -> None:
    _alive[next(_serial_numbers)] = means
    _install_hook()


@functools.cache
def _install_hook() -> None:
    register_optimizer_step_post_hook(_end_step)


def _end_step(optimiser: Any, *_: Any) -> None:
    if dist.get_world_size() > 1 and optimiser not in _optimisers_met:
        # A model of an earlier run must not linger on one rank and be gone on another.
        gc.collect()
        _optimisers_met.add(optimiser)
    for means in list(_alive.values()):
        means.step()
