"""Find the heads in a config, and the record of each one's family."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mmengine.config import ConfigDict
from mmengine.registry import MODELS

from mmdet_diou.config import families, text
from mmdet_diou.config.build_errors import explained_build_errors
from mmdet_diou.config.families import HEADS, ROI_HEADS, Family, Feed, Loss
from mmdet_diou.config.nested import at
from mmdet_diou.errors import UserError

_OURS = "mmdet_diou."


def final_places(model: Mapping[str, Any]) -> list[str]:
    """The keys, below ``model``, of the heads that make the final boxes: one for each stage."""
    for place in ("roi_head.bbox_head", "bbox_head"):
        found = at(model, place)
        stages = [f"{place}.{n}" for n in range(len(found))] if type(found) is list else [place]
        if stages and all(at(model, f"{stage}.type") for stage in stages):
            return stages
    return []


def test_place(model: Mapping[str, Any]) -> str:
    """The key, below ``model``, of the settings by which the final boxes are chosen."""
    return "test_cfg.rcnn" if at(model, "roi_head.type") else "test_cfg"


def _class_of(part: Mapping[str, Any], scope: str | None) -> type:
    with MODELS.switch_scope_and_registry(scope) as registry, explained_build_errors():
        kind = registry.get(part["type"]) if isinstance(part["type"], str) else part["type"]
        return kind or registry.build({"type": part["type"]})  # which says what was meant


@dataclass(frozen=True)
class Head:
    """One head of a config. ``settings`` is the config's own dict, to read or to change."""

    cfg: Any
    key: str

    @property
    def settings(self) -> ConfigDict:
        return at(self.cfg.model, self.key)

    @property
    def place(self) -> str:
        return f"model.{self.key}"

    @property
    def name(self) -> str:
        return str(self.settings["type"])

    @property
    def scope(self) -> str | None:
        return self.cfg.model.get("_scope_") or self.cfg.get("default_scope")

    def _listed(self, part: Mapping[str, Any], table: Mapping[str, Any]) -> tuple[str | None, bool]:
        name = str(part["type"])
        # The classes of shipped configs go by their names, which spares an import of mmdet.
        is_shipped = name.startswith(_OURS) or (name, self.scope) == ("StandardRoIHead", "mmdet")
        if is_shipped and name in table:
            return name, True
        return families.listed_ancestor(_class_of(part, self.scope), table)

    def is_ours(self) -> bool:
        return (self._listed(self.settings, HEADS)[0] or "").startswith(_OURS)

    def record(self) -> tuple[Family | None, bool]:
        """The record of the head's nearest listed class, and whether that speaks for the head."""
        name, speaks = self._listed(self.settings, HEADS)
        family = HEADS[name].as_set(self.settings) if name else None
        if family and self.key.startswith("roi_head.") and "type" in self.cfg.model["roi_head"]:
            caller, caller_speaks = self._listed(self.cfg.model["roi_head"], ROI_HEADS)
            family = replace(family, **ROI_HEADS.get(caller or "", {}))
            speaks &= caller_speaks
        return family, speaks

    def family(self) -> Family:
        """The head's record or, for a head that has none, what a probe finds."""
        family, speaks = self.record()
        if family and speaks:
            return family
        model = text.render({"model": self.cfg.model.to_dict()})
        return _probed(model, self.key, self.scope, family)

    def default(self, key: str) -> Any:
        """The value that the head's class gives to an argument which the config leaves out."""
        for kind in _class_of(self.settings, self.scope).__mro__:
            if parameter := inspect.signature(kind.__init__).parameters.get(key):  # type: ignore[misc]
                return None if parameter.default is parameter.empty else parameter.default
        return None

    def loss(self, family: Family, key: str) -> dict[str, Any]:
        """A copy of the loss that the head has under ``key``, with its weight filled in."""
        loss = self.settings.get(key) or (
            {"type": family.built_in} if family.built_in else self.default(key)
        )
        if not isinstance(loss, Mapping) or "type" not in loss:
            raise UserError(f"{self.place}.{key} must be a dict with a `type`, not {loss!r}.")
        return {**ConfigDict(loss).to_dict(), "loss_weight": loss.get("loss_weight", 1.0)}


def final_heads(cfg: Any) -> list[Head]:
    return [Head(cfg, key) for key in final_places(cfg.model)]


@cache
def _probed(model_text: str, key: str, scope: str | None, ancestor: Family | None) -> Family:
    from mmdet_diou.config.probe import watch_losses  # imports all of mmdet

    model = ConfigDict(text.parse(model_text)["model"])
    head = at(model, key)

    def losses_on_boxes(**changes: Any) -> dict[str, str]:
        changed = copy.deepcopy(model)
        at(changed, key).update(changes)
        units = watch_losses(changed, key, scope)
        return {name: unit for name, unit in units.items() if unit != "deltas"}

    def try_flag(decoded: bool) -> dict[str, str] | None:
        try:
            return losses_on_boxes(reg_decoded_bbox=decoded)
        except Exception:  # the head has no such flag, or cannot work with this value of it
            return None

    try:
        as_written = watch_losses(model, key, scope)
    except Exception as error:
        limit = f"it is of no known family, and a trial step failed with {error!r}"
        return Family(Feed.NOTHING, keys=(), test_keys=families.TEST_KEYS, limit=limit)
    known = replace(ancestor or Family(Feed.ANY), decoded=None, only=None, twin=None, limit="")
    known = replace(known, test_keys=families.TEST_KEYS)
    if ancestor and ancestor.feed is Feed.ANY and as_written.keys() >= set(ancestor.keys):
        return known  # it still calls the losses of a head that suits itself to them
    on_boxes = {name: unit for name, unit in as_written.items() if unit != "deltas"}
    if on_boxes:
        feed = (
            Feed.BY_FLAG if head.get("reg_decoded_bbox") and try_flag(False) == {} else Feed.BOXES
        )
    else:
        on_boxes = try_flag(True) or {}
        feed = Feed.BY_FLAG if on_boxes else Feed.DELTAS
    keys = tuple(on_boxes) or tuple(as_written.keys() & {"loss_bbox"})
    if ancestor and ancestor.keys and set(ancestor.keys) <= set(keys):
        keys = ancestor.keys  # any other loss on boxes, such as guided anchoring's, has another job
    if not keys:
        limit = "it is of no known family, and in a trial step it fed boxes to none of its losses"
        return replace(known, feed=Feed.NOTHING, keys=(), limit=limit)
    unit = "strides" if "strides" in map(on_boxes.get, keys) else "pixels"
    return replace(known, feed=feed, keys=keys, unit=unit)


def takes_boxes(loss: Mapping[str, Any], scope: str | None) -> bool | None:
    """Whether a loss compares boxes or encoded deltas; ``None`` if it does not tell."""
    name = str(loss["type"])
    if name.startswith(_OURS):
        return name not in ("mmdet_diou.MSELoss", "mmdet_diou.SmoothL1Loss")
    return built_loss(loss, scope).takes_boxes


def built_loss(loss: Mapping[str, Any], scope: str | None) -> Loss:
    with MODELS.switch_scope_and_registry(scope) as registry, explained_build_errors():
        return loss_of(registry.build(dict(loss)))


def loss_of(module: Any) -> Loss:
    from mmdet_diou.models.heads.loss_inputs import known_to_take_boxes  # imports all of mmdet

    return Loss(
        type(module).__name__,
        known_to_take_boxes(module),
        getattr(module, "reduction", None),
        getattr(module, "in_pixels", False),
    )


def accepts(loss: Mapping[str, Any], argument: str, scope: str | None) -> bool:
    """Whether the class of ``loss`` takes ``argument``."""
    parameters = inspect.signature(_class_of(loss, scope)).parameters
    return argument in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
