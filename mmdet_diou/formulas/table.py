"""The table of formulas: defining one, and finding one by name or in a config."""

import functools
import importlib
import inspect
import json
import pkgutil
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple, overload

from mmdet_diou.errors import UserError, suggest
from mmdet_diou.formulas import losses, user_modules
from mmdet_diou.formulas.options import declared_by
from mmdet_diou.formulas.record import FORMULA_LOSS, Formula
from mmdet_diou.formulas.tracing import trace

# How a formula is named: "ciou", "my_losses:edge", the record itself, or its `to_data()`.
Kind = str | Formula | Mapping[str, Any]

# Those of the DIoU paper. They lead every list, and the others follow by name.
PAPERS = ("iou", "giou", "diou", "ciou")
# The components that take a `kind`, and their default.
_WITH_KIND = {
    FORMULA_LOSS: None,
    "mmdet_diou.Overlaps": "iou",
    "mmdet_diou.DIoUNMS": "diou",
}


class DeltaLoss(NamedTuple):
    label: str
    loss_type: str
    colour: str


# The baselines. They compare encoded deltas and not boxes, so they are not formulas.
DELTA_LOSSES = {
    "mse": DeltaLoss("MSE", "mmdet_diou.MSELoss", "#666666"),
    "smoothl1": DeltaLoss("Smooth L1", "mmdet_diou.SmoothL1Loss", "#CC79A7"),
}

_shipped: dict[str, Formula] = {}
_users: dict[str, Formula] = {}


@overload
def formula(function: Callable[..., Any], /) -> Formula: ...
@overload
def formula(
    *, label: str = ..., colour: str = ..., tex: str = ..., class_name: str = ...
) -> Callable[[Callable[..., Any]], Formula]: ...
def formula(
    function: Callable[..., Any] | None = None,
    /,
    *,
    label: str | None = None,
    colour: str | None = None,
    tex: str | None = None,
    class_name: str | None = None,
) -> Any:
    """Make a box loss of ``function(pair, option=default, …)``, under the function's name.

    Defining a name again replaces the formula. The shipped names cannot be taken.

    Args:
        label: its name in tables and figures.
        colour: its colour in figures, as ``"#0072B2"``.
        tex: its name in LaTeX tables, if the label will not do.
        class_name: of a shipped formula's registered loss, if not the label followed by ``Loss``.
    """

    def define(function: Callable[..., Any]) -> Formula:
        if not inspect.isfunction(function):
            raise UserError(
                f"@formula goes above a function, and got {function!r}. A label is given by "
                "keyword: @formula(label=…)."
            )
        name = function.__name__
        ours = str(function.__module__).startswith(f"{losses.__name__}.")
        # A study calls the config's untouched loss "own".
        if not ours and name.casefold() in (*shipped(), *DELTA_LOSSES, "own"):
            raise UserError(f"{name!r} is the name of a shipped loss. Call yours my_{name}, say.")
        options, measures = declared_by(function)
        loss_type = f"mmdet_diou.{class_name or f'{label}Loss'}" if ours else FORMULA_LOSS
        tracer = functools.partial(trace, function, options)
        looks = colour, tex, loss_type, inspect.getdoc(function) or ""
        record = Formula(name, label or name, tracer, options, measures, *looks)
        if not ours:
            record.bind()  # Traces it, so that a mistake shows where it is made.
        (_shipped if ours else _users)[name] = record
        return record

    return define if function is None else define(function)


@functools.cache
def shipped() -> Mapping[str, Formula]:
    """The formulas in :mod:`mmdet_diou.formulas.losses`, by name."""
    for module in pkgutil.iter_modules(losses.__path__):
        importlib.import_module(f"{losses.__name__}.{module.name}")
    return {name: _shipped[name] for name in (*PAPERS, *sorted(_shipped))}


def known() -> dict[str, Formula]:
    """The shipped formulas, and those that users have defined in this process."""
    return {**shipped(), **_users}


def lookup(kind: Kind) -> Formula:
    if isinstance(kind, str):
        found = _users.get(kind) or shipped().get(kind.casefold())
        if found:
            return found
        if ":" in kind:
            return user_modules.formula_in(*kind.rsplit(":", 1))
        raise UserError(
            f"Unknown formula {kind!r}. {suggest(kind, known())} One of your own is named with "
            f"its module, as in my_losses:{kind if kind.isidentifier() else 'edge'}."
        )
    if isinstance(kind, Formula):
        return kind
    if isinstance(kind, Mapping):
        return _from_json(json.dumps(dict(kind), default=repr))
    raise UserError(f"kind must name a formula, such as 'ciou', not {kind!r}.")


@functools.cache
def _from_json(text: str) -> Formula:
    return Formula.from_data(json.loads(text))


def of_config(part: Mapping[str, Any]) -> Formula | None:
    """The formula of a loss, an ``Overlaps`` or a ``DIoUNMS`` in a config; else None."""
    type_name = part.get("type")
    if not isinstance(type_name, str):
        return None
    if type_name in _WITH_KIND:
        kind = part.get("kind", _WITH_KIND[type_name])
        return None if kind is None else lookup(kind)
    return next((each for each in shipped().values() if each.loss_type == type_name), None)


def embed(part: MutableMapping[str, Any]) -> None:
    """If this part of a config names a user's formula, put the formula itself in its place."""
    found = of_config(part)
    if found and not found.is_shipped:
        part["kind"] = found.to_data()


def unset_measures(part: Mapping[str, Any]) -> dict[str, str]:
    """The options that this part of a config leaves to be measured, each with its measure."""
    found = of_config(part)
    return {key: what for key, what in found.measures.items() if key not in part} if found else {}
