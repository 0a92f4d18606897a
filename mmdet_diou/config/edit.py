"""Read and change a config's box loss and NMS, whatever its detector."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_diou.config import heads, suiting
from mmdet_diou.config.families import HEADS, LOSS_KEYS, Family, Feed
from mmdet_diou.config.heads import Head, final_heads
from mmdet_diou.config.nested import at
from mmdet_diou.errors import UserError

_PRESET_WEIGHT_OF = {"mmdet_diou.MSELoss": "mse", "mmdet_diou.SmoothL1Loss": "smoothl1"}

# A head, its family, and one of its arguments that holds a box loss.
Stage = tuple[Head, Family, str]


def _stages(cfg: Config) -> list[Stage]:
    """Every loss on the way to the final boxes, in order. A region proposal head's is none."""
    if not (found := final_heads(cfg)):
        raise UserError(
            f"{cfg.model.get('type', 'The model')} has no box loss to swap: it has neither "
            "model.bbox_head nor model.roi_head.bbox_head."
        )
    stages = []
    for head in found:
        family = head.family()
        family = HEADS[family.twin] if family.twin else family
        if family.feed is Feed.NOTHING:
            raise UserError(f"{head.name} has no box loss to swap: {family.limit}.")
        stages += [(head, family, key) for key in family.keys]
    return stages


def _shares(stages: list[Stage]) -> list[float]:
    """Each stage's weight over the last one's."""
    weights = [
        (head.settings.get(key) or head.loss(family, key)).get("loss_weight", 1.0)
        for head, family, key in stages
    ]
    return [weight / weights[-1] if weights[-1] else 1.0 for weight in weights]


def own_box_loss(cfg: Config) -> dict[str, Any]:
    """A copy of the loss on the final boxes, with its weight filled in."""
    head, family, key = _stages(cfg)[-1]
    return head.loss(family, key)


def set_box_loss(cfg: Config, loss: Mapping[str, Any]) -> None:
    """Give ``loss`` to every stage. Its weight is the last stage's; the others keep their ratios.

    Raises:
        UserError: If the detector would train wrongly with it.
    """
    stages = _stages(cfg)
    for (head, family, key), share in zip(stages, _shares(stages), strict=True):
        new, old = copy.deepcopy(dict(loss)), head.loss(family, key)
        if share != 1:
            new["loss_weight"] = loss.get("loss_weight", 1.0) * share
        reduction = family.reduction or old.get("reduction", "mean")
        if reduction != "mean" and family.feed is not Feed.ANY:
            if not heads.accepts(new, "reduction", head.scope):
                raise UserError(
                    f"{head.name} does its own averaging, so it needs a loss that takes "
                    f"reduction={reduction!r}, and {new['type']} has no such argument."
                )
            new.setdefault("reduction", reduction)
        if family.feed is Feed.BY_FLAG:
            if (takes_boxes := heads.takes_boxes(new, head.scope)) is None:
                raise UserError(
                    f"Cannot tell whether {new['type']} takes boxes or encoded deltas. Give the "
                    "class the attribute `takes_boxes`: True for boxes, False for deltas."
                )
            head.settings["reg_decoded_bbox"] = takes_boxes
        suiting.become_twin(head)
        head.settings[key] = new
        suiting.suit(head, family, key, flag_is_users=False)


def scale_box_loss(cfg: Config, weight: float) -> None:
    """Keep each stage's own loss, with ``weight`` as the last one's."""
    stages = _stages(cfg)
    if weight == own_box_loss(cfg)["loss_weight"]:
        return
    for (head, family, key), share in zip(stages, _shares(stages), strict=True):
        suiting.become_twin(head)
        head.settings[key] = head.loss(family, key) | {"loss_weight": weight * share}


def without_box_loss(cfg: Config) -> Config:
    """A copy of ``cfg`` with all that the runs of a study share."""
    cfg = copy.deepcopy(cfg)
    stages = _stages(cfg)
    for (head, _, key), share in zip(stages, _shares(stages), strict=True):
        head.settings[key] = {} if len(stages) == 1 else {"loss_weight": share}
    cfg.pop("box_loss_weights", None)
    return cfg


def default_weight(cfg: Config, loss: Mapping[str, Any]) -> float:
    """The config's own weight if ``loss`` is on the scale of its own loss, else its preset's."""
    head, family, key = _stages(cfg)[-1]
    own = head.loss(family, key)
    # Most losses that people add are of the IoU family.
    on_boxes, own_on_boxes = (heads.takes_boxes(x, head.scope) is not False for x in (loss, own))
    if own["type"] == loss["type"] or (on_boxes and own_on_boxes):
        return own["loss_weight"]
    name = "boxes" if on_boxes else _PRESET_WEIGHT_OF.get(loss["type"], "smoothl1")
    if name in (preset := cfg.get("box_loss_weights") or {}):
        return preset[name]
    if on_boxes or own_on_boxes:
        return family.on_boxes if on_boxes else family.on_deltas
    return own["loss_weight"]


def has_own_head(cfg: Config) -> bool:
    """Whether the final head is one of this package's, or a subclass of one."""
    found = final_heads(cfg)
    return bool(found) and found[-1].is_ours()


def sets_box_loss(option: str) -> bool:
    """Whether a dotted key lies in a loss that :func:`set_box_loss` may replace."""
    _, is_in_head, inside = option.partition("bbox_head.")
    return bool(is_in_head) and any(part.startswith(LOSS_KEYS) for part in inside.split("."))


def describe_box_loss(cfg: Config) -> str:
    try:
        stages = _stages(cfg)
    except UserError:
        return "the head's own"
    places_of: dict[str, list[str]] = {}
    for head, family, key in stages:
        loss = head.loss(family, key)
        kind = at(loss, "kind.name") or loss.get("kind")
        name = f"{loss['type']} ({kind})" if kind else loss["type"]
        places_of.setdefault(f"{name}, weight {loss['loss_weight']:g}", []).append(key)
    if len(places_of) == 1 and len(stages) > 1:
        return f"{next(iter(places_of))}, in each of {len(stages)} stages"
    return "; then ".join(
        words if set(keys) == {"loss_bbox"} else f"{words}, as {keys[0]}"
        for words, keys in places_of.items()
    )


def nms_settings(cfg: Config) -> ConfigDict | None:
    """The dict that holds the final ``nms``, to read or to change; ``None`` if there is no NMS."""
    settings = at(cfg.model, heads.test_place(cfg.model))
    if not settings or not settings.get("nms"):
        return None
    family, speaks = found[-1].record() if (found := final_heads(cfg)) else (None, False)
    return None if family and speaks and "nms" not in family.test_keys else settings
