"""The keys of ``--vary`` and ``--tune``: what each one sets, and to which values."""

import itertools
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmdet_diou import formulas
from mmdet_diou.config import edit
from mmdet_diou.errors import UserError
from mmdet_diou.study.plan import OWN, WEIGHT

_LOSS_WEIGHT = "loss_weight"

_ONCE = "Set, vary or tune it, but only one of those; `--tune none` drops an earlier tuning."
_SET_BY_THE_STUDY = {
    "randomness.seed": "Use --seeds.",
    "threads": "Use --threads.",
    "device": "Use --device.",
    "work_dir": "Use --work-dir.",
    "launcher": "Use --launcher.",
    "resume": "Every run resumes by itself.",
    "default_hooks.checkpoint.out_dir": "Every run has a folder of its own.",
}


@dataclass(frozen=True)
class Axis:
    key: str
    values: list[Any]
    option: str | None = None  # of a loss; None for a key of the config
    loss: str | None = None  # None for every loss

    @property
    def is_weight(self) -> bool:
        return self.option == _LOSS_WEIGHT

    @property
    def short_key(self) -> str:
        """For a label: ``lr``, ``gamma``."""
        return WEIGHT if self.is_weight else self.key.rpartition(".")[2]

    def applies_to(self, loss: str) -> bool:
        return self.loss in (None, loss)

    def overlaps(self, other: "Axis") -> bool:
        if self.option is None or other.option is None:
            one, another = sorted((f"{self.key}.", f"{other.key}."), key=len)
            return another.startswith(one)
        on_one_loss = self.loss == other.loss or None in (self.loss, other.loss)
        return self.option == other.option and on_one_loss


# One value for each of some axes.
Point = list[tuple[Axis, Any]]


def read_axes(asked: Mapping[str, list[Any]], losses: Mapping[str, str], flag: str) -> list[Axis]:
    """``losses`` gives the name of each loss of the study for each way to spell it."""
    return [_axis(key, values, losses, flag) for key, values in asked.items()]


def _axis(key: str, values: list[Any], losses: Mapping[str, str], flag: str) -> Axis:
    try:
        texts = [json.dumps(value, allow_nan=False) for value in values]
    except (TypeError, ValueError):
        raise UserError(f"{flag} {key}: give finite numbers, text, or lists of those.") from None
    if len(set(texts)) < len(texts):
        raise UserError(f"{flag} {key} has a value twice. Give each once.")
    owner, _, option = key.rpartition(".")
    loss = losses.get(owner) or losses.get(owner.casefold())
    option = _LOSS_WEIGHT if option == WEIGHT else option
    if loss or key in (WEIGHT, _LOSS_WEIGHT) or edit.sets_box_loss(key):
        if option in ("type", "kind") or not (loss or not owner or edit.sets_box_loss(owner)):
            raise UserError(f"{flag} {key}: name the losses to compare with --losses.")
        return Axis(key, values, option, loss)
    if ":" in owner or owner.casefold() in (OWN, *formulas.DELTA_LOSSES, *formulas.known()):
        raise UserError(f"{flag} {key}: {owner} is not among the losses. Add it to --losses.")
    if owner.partition(".")[0] == "test_evaluator":
        raise UserError(
            f"{flag} {key} would score rows by different rules. Set it with --cfg-options: a "
            "study is then scored again, and nothing is trained anew."
        )
    refuse_reserved({key: values[0]})
    return Axis(key, values)


def refuse_overlaps(axes: Sequence[Axis], options: Collection[str]) -> None:
    for one, other in itertools.combinations(axes, 2):
        if one.overlaps(other):
            raise UserError(f"{one.key} and {other.key} set the same thing. {_ONCE}")
    for axis in axes:
        if axis.key in options:
            raise UserError(f"{axis.key} is also set for every run. {_ONCE}")


def refuse_reserved(options: Mapping[str, Any]) -> None:
    """The study would overwrite these without a word."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            refuse_reserved({f"{key}.{inner}": each for inner, each in value.items()})
        cure = _SET_BY_THE_STUDY.get(key)
        if edit.sets_box_loss(key):
            cure = "Use --losses and --weights, or --vary LOSS.OPTION=VALUE."
        if key.endswith(("_evaluator.format_only", "_evaluator.outfile_prefix")):
            cure = "To export a run's detections, give its folder to `mmdet-diou test`."
        if cure:
            raise UserError(f"A study sets {key} itself. {cure}")


def points(axes: Sequence[Axis], loss: str, weight: float) -> list[Point]:
    """Every combination of the values that bear on ``loss``, whose own weight is ``weight``."""
    own = [axis for axis in axes if axis.applies_to(loss)]
    values = [_weights(axis.values, weight) if axis.is_weight else axis.values for axis in own]
    return [list(zip(own, chosen, strict=True)) for chosen in itertools.product(*values)]


def count(axes: Sequence[Axis], loss: str) -> int:
    return math.prod(len(axis.values) for axis in axes if axis.applies_to(loss))


def _weights(typed: Sequence[Any], own: float) -> list[float]:
    """``5`` is that weight, and ``x2`` is twice the loss's own."""
    weights = (
        own * checked_weight(each[1:]) if is_relative(each) else checked_weight(each)
        for each in typed
    )
    return list(dict.fromkeys(float(f"{weight:.6g}") for weight in weights))


def is_relative(typed: Any) -> bool:
    return isinstance(typed, str) and typed.startswith(("x", "X", "×"))


def checked_weight(weight: Any) -> float:
    try:
        if 0 < float(weight) < math.inf and not isinstance(weight, bool):
            return float(weight)
    except (TypeError, ValueError):
        pass
    raise UserError(f"A loss's weight is a number above 0, not {weight!r}.")
