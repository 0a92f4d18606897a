"""A formula's options: its keyword arguments, which reach the kernels as a row of numbers."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mmdet_diou.errors import UserError, suggest

Option = bool | float | tuple[float, ...]

MEASURES = {
    "object_size": "the mean of √(w h) over the training boxes, in the input's pixels",
    "input_size": "the width and height of the network's input",
}
# Options are given beside these arguments of the ops and keys of a config.
_TAKEN = frozenset(
    {"a", "b", "aligned", "pred", "target", "weight", "kind", "type", "reduction", "loss_weight"}
)


@dataclass(frozen=True)
class _Measured:
    measure: str
    default: Any


def measured(measure: str, default: Any) -> Any:
    """As an option's default: unless the option is set, a run measures it on its data.

    Args:
        measure: ``"object_size"``, a number, or ``"input_size"``, a width and a height.
        default: the value where there is no data to measure, as in :func:`box_loss`.
    """
    if measure not in MEASURES:
        raise UserError(f"Unknown measure {measure!r}. {suggest(str(measure), MEASURES)}")
    like = (0.0, 0.0) if measure == "input_size" else 0.0
    return _Measured(measure, checked(f"The default of {measure}", default, like))


def declared_by(function: Callable[..., Any]) -> tuple[dict[str, Option], dict[str, str]]:
    """The default of each of a formula's options, and the measure of those that have one."""
    name, parameters = function.__name__, list(inspect.signature(function).parameters.values())
    if not parameters or any(each.default is each.empty for each in parameters[1:]):
        raise UserError(
            f"The formula {name} must take the pair of boxes, and then only options with "
            f"defaults, as in `def {name}(pair, gamma=0.5):`."
        )
    defaults = {each.name: each.default for each in parameters[1:]}
    measures = {key: each for key, each in defaults.items() if isinstance(each, _Measured)}
    defaults |= {key: each.default for key, each in measures.items()}
    return checked_defaults(name, defaults), {key: each.measure for key, each in measures.items()}


def checked_defaults(formula: str, defaults: Mapping[str, Any]) -> dict[str, Option]:
    for key in defaults:
        if key in _TAKEN:
            raise UserError(f"{formula}'s option cannot be called {key!r}, which the ops use.")
    return {key: checked(f"{formula}'s {key}", value, value) for key, value in defaults.items()}


def checked(name: str, value: Any, like: Any) -> Option:
    """``value`` as an option of the same sort as ``like``."""
    if isinstance(like, bool):
        if isinstance(value, Real) and value in (0, 1):
            return bool(value)
        wanted = "True or False"
    elif isinstance(like, tuple | list):
        if isinstance(value, tuple | list) and len(value) == len(like) and all(map(_finite, value)):
            return tuple(map(float, value))
        wanted = f"{len(like)} finite numbers"
    elif _finite(value):
        return float(value)
    else:
        wanted = (
            "a finite number" if _finite(like) else "a finite number, a tuple of them or a bool"
        )
    raise UserError(f"{name} must be {wanted}, not {value!r}.")


def _finite(value: Any) -> bool:
    # The built-in types come first, because a test against `Real` is slow.
    return isinstance(value, (float, int, Real)) and math.isfinite(value)


def flattened(options: Mapping[str, Any]) -> list[Any]:
    rows = (value if isinstance(value, Sequence) else [value] for value in options.values())
    return [number for row in rows for number in row]
