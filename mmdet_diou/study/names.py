"""From the names that a user types to the settings of a box loss or an NMS."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmdet_diou import formulas
from mmdet_diou.config import edit
from mmdet_diou.config.nested import parts
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.ops.nms_variants import VARIANTS
from mmdet_diou.study.plan import OWN, PLAIN_NMS
from mmdet_diou.study.spec import Spec

_OUR_NMS = "mmdet_diou.DIoUNMS"
_PLAIN_NMS_TYPES = ("nms", "mmdet_diou.NMS")
# What any NMS does besides suppressing, and so every variant takes from the config's.
_SHARED_NMS_KEYS = ("iou_threshold", "class_agnostic", "max_num", "score_threshold", "offset")


@dataclass(frozen=True)
class Loss:
    name: str
    label: str
    settings: dict[str, Any] | None  # None for the config's own
    tex: str | None = None
    colour: str | None = None
    is_registered_by_user: bool = False  # it may need the study's custom_imports
    module: str | None = None  # of a formula that was named as module:name


def find_loss(typed: Any, spec: Spec) -> Loss:
    """One of the study's own, the config's, a formula, or else a registered type."""
    if isinstance(typed, formulas.Formula):
        return _of_formula(typed)
    if not isinstance(typed, str):
        raise UserError(f"A loss is a name or a formula, not {typed!r}. Name it in own_losses.")
    if typed.casefold() == OWN:
        if typed in spec.own_losses:
            raise UserError(f"{OWN!r} is the config's loss. Give yours another name in own_losses.")
        return Loss(OWN, "Own loss", None)
    if typed in spec.own_losses:
        if "type" not in spec.own_losses[typed]:
            raise UserError(f"own_losses[{typed!r}] needs a `type`, the loss's registered name.")
        return Loss(typed, typed, embedded(spec.own_losses[typed]), is_registered_by_user=True)
    if on_deltas := formulas.DELTA_LOSSES.get(typed.casefold()):
        settings = {"type": on_deltas.loss_type}
        return Loss(typed.casefold(), on_deltas.label, settings, colour=on_deltas.colour)
    if _names_a_formula(typed):
        return _of_formula(formulas.lookup(typed), typed.rpartition(":")[0] or None)
    return Loss(typed, typed, {"type": typed}, is_registered_by_user=True)


def mistyped_loss(name: str, spec: Spec) -> UserError | None:
    """For a name that no component has either, if it is a slip away from a short one."""
    known = [OWN, *formulas.DELTA_LOSSES, *formulas.known(), *spec.own_losses]
    if name in known or not difflib.get_close_matches(name.casefold(), known, cutoff=0.7):
        return None
    return UserError(
        f"There is no loss {name!r}. {suggest(name, known)} Name a formula of yours as "
        "my_losses:edge, and any other loss by its registered type, such as mmdet.BalancedL1Loss."
    )


def _of_formula(formula: Any, module: str | None = None) -> Loss:
    settings = formula.config()
    return Loss(formula.name, formula.label, settings, formula.tex, formula.colour, module=module)


def _names_a_formula(typed: str) -> bool:
    return ":" in typed or not formulas.known().keys().isdisjoint((typed, typed.casefold()))


def nms_name(typed: Any, spec: Spec) -> str:
    """``siou`` for a formula, and ``weighted_siou`` for a variant with it."""
    if isinstance(typed, str) and typed in spec.own_nms:
        if typed in (PLAIN_NMS, OWN):
            raise UserError(f"The NMS {typed!r} is ours. Give yours another name in own_nms.")
        return typed
    if typed == OWN:
        return typed
    variant, formula = _variant_and_formula(typed, spec)
    words = [variant] * (variant != "greedy") + [formula.name] * (formula.name != "iou")
    return "_".join(words) or PLAIN_NMS


def own_nms_name(cfg: Any) -> str:
    """The name of the NMS that the config has. It is the baseline's."""
    holder = edit.nms_settings(cfg)
    is_plain = holder is None or holder["nms"].get("type", "nms") in _PLAIN_NMS_TYPES
    return PLAIN_NMS if is_plain and "variant" not in (holder or {}).get("nms", ()) else OWN


def nms_settings(typed: Any, spec: Spec, cfg: Any) -> dict[str, Any] | None:
    """Each variant keeps the config's threshold, unless the study's ``own_nms`` sets another."""
    holder, name = edit.nms_settings(cfg), nms_name(typed, spec)
    if holder is None:
        return None
    if name == OWN:
        return dict(holder["nms"])
    shared = {key: holder["nms"][key] for key in _SHARED_NMS_KEYS if key in holder["nms"]}
    if name in spec.own_nms:
        return embedded({"type": _OUR_NMS, **shared, **spec.own_nms[name]})
    variant, formula = _variant_and_formula(typed, spec)
    kind = formula.name if formula.is_shipped else formula.to_data()
    beta = {"beta": spec.beta} if kind == "diou" else {}
    return {"type": _OUR_NMS, **shared, "kind": kind, "variant": variant, **beta}


def _variant_and_formula(typed: Any, spec: Spec) -> tuple[str, Any]:
    if not isinstance(typed, str):
        return "greedy", formulas.lookup(typed)
    starts = [each for each in VARIANTS if f"{typed}_".startswith(f"{each}_")]
    variant = "" if typed in formulas.known() else max(starts, key=len, default="")
    kind = typed.removeprefix(f"{variant}_") if variant else typed
    if typed in (PLAIN_NMS, variant):
        kind = "iou"
    if _names_a_formula(kind):
        return variant or "greedy", formulas.lookup(kind)
    variants = [each for each in VARIANTS if each != "greedy"]
    known = [PLAIN_NMS, *formulas.known(), *variants, *(f"{each}_diou" for each in variants)]
    raise UserError(f"There is no NMS variant {typed!r}. {suggest(typed, [*known, *spec.own_nms])}")


def embedded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that holds a user's formula itself, so that a worker needs no module."""
    copy = dict(settings)
    formulas.embed(copy)
    return copy


def identity(settings: Mapping[str, Any]) -> dict[str, Any]:
    """``settings`` as the plan stores them: a user's formula by what it computes."""

    def refuse(value: object) -> None:
        raise TypeError(f"{value!r} is no number, text, list or dict")

    try:
        plain = json.loads(json.dumps(settings, allow_nan=False, default=refuse))
    except (TypeError, ValueError) as error:
        raise UserError(f"A study cannot store {dict(settings)!r}: {error}.") from None
    for part in (plain, *parts(plain)):
        if isinstance(part.get("kind"), dict):
            formula = formulas.lookup(part["kind"])
            part["kind"] = f"{formula.name}@{formula.digest}"
    return plain
