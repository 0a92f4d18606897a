"""One name and one colour for each loss, in every table and picture."""

import itertools
from collections.abc import Iterable
from typing import Any

from mmdet_diou import formulas

_LOSSES: dict[str, Any] = {**formulas.DELTA_LOSSES, **formulas.shipped()}
LOSS_NAMES = {name: loss.label for name, loss in _LOSSES.items()}
LOSS_COLOURS = {name: str(loss.colour) for name, loss in _LOSSES.items()}
# For losses that have no colour of their own.
SPARE_COLOURS = ("#56B4E9", "#000000", "#882255", "#999933", "#332288", "#44AA99")


def colours_of(losses: Iterable[formulas.Formula]) -> dict[str, str]:
    """By name: each formula's own colour, or the next spare one."""
    spare = itertools.cycle(SPARE_COLOURS)
    return {formula.name: formula.colour or next(spare) for formula in losses}
