"""Move a setting to where this detector reads it, or refuse it and name that place.

One-stage and two-stage detectors keep the same settings under different keys, and mmdet passes
over most keys that it does not know.
"""

import copy
import re
from collections.abc import Collection, Mapping
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_diou.config.families import LOSS_KEYS, TEST_KEYS
from mmdet_diou.config.heads import final_heads, final_places, test_place
from mmdet_diou.config.nested import at, is_under, walk
from mmdet_diou.errors import UserError

# Keys of an `nms` dict, and their names in older configs, which users put beside that dict.
_NMS_OPTIONS = ("iou_threshold", "iou_thr", "nms_thr", "beta", "kind", "variant", "class_agnostic")


def _moves(model: Mapping[str, Any]) -> dict[str, list[str]]:
    """For the keys of the other kind of detector: where this one has them."""
    heads = [f"model.{place}" for place in final_places(model)]
    if heads == ["model.bbox_head"] and not at(model, "roi_head.type"):
        return {"model.roi_head.bbox_head": heads, "model.test_cfg.rcnn": ["model.test_cfg"]}
    if not heads or at(model, "bbox_head.type") or not at(model, "test_cfg.rcnn"):
        return {}
    final = ("nms", "score_thr", "max_per_img")
    moves = {f"model.test_cfg.{key}": [f"model.test_cfg.rcnn.{key}"] for key in final}
    return {"model.bbox_head": heads, **moves}


def _moved(key: str, moves: Mapping[str, list[str]]) -> list[str]:
    for source, targets in moves.items():
        if is_under(key, source):
            return [target + key.removeprefix(source) for target in targets]
    return [key]


def placed_options(model: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """``options`` under the keys that ``model`` reads. A cascade's stages are all meant at once."""
    placed: dict[str, Any] = {}
    stages = [f"model.{place}" for place in final_places(model)]
    for key, value in options.items():
        moves = _moves(model)
        if len(stages) > 1 and re.match(r"model\.roi_head\.bbox_head\.\D", key):
            moves["model.roi_head.bbox_head"] = stages
        for target in _moved(key, moves):
            if placed.setdefault(target, copy.deepcopy(value)) != value:
                raise UserError(f"--cfg-options sets {target} twice, once as {key}. Keep one.")
    return placed


def move_to_their_places(model: ConfigDict, user_keys: Collection[str] = ()) -> frozenset[str]:
    """Move the settings in ``model``, and return ``user_keys`` as they are then named."""
    whole, moves = {"model": model}, _moves(model)
    for key in user_keys:
        for target in set(_moved(key, moves)) & set(user_keys) - {key}:
            if at(whole, key) != at(whole, target):
                raise UserError(f"{key} and {target} are one setting here. Keep only the second.")
    for source, targets in moves.items():
        parent, _, name = source.rpartition(".")
        if at(whole, source) is None:
            continue
        value = at(whole, parent).pop(name)
        for target in targets:
            parent, _, name = target.rpartition(".")
            holder, old = at(whole, parent), at(whole, target)
            # As a config's dict is merged into its base's, `_delete_` and all.
            merged = Config._merge_a_into_b({name: copy.deepcopy(value)}, {name: old or {}})
            holder[int(name) if isinstance(holder, list) else name] = merged[name]
    if model.get("roi_head") == {}:
        del model["roi_head"]
    return frozenset(target for key in user_keys for target in _moved(key, moves))


def _right_place(cfg: Any, name: str) -> str:
    heads = final_heads(cfg)
    family, speaks = heads[-1].record() if heads else (None, False)
    if name.startswith("loss_"):
        if not family or not family.keys:
            return "This detector has no box loss that a config can choose."
        return f"This detector's box loss is {heads[-1].place}.{family.keys[-1]}."
    place = f"model.{test_place(cfg.model)}"
    if family and speaks and ("nms" if name in _NMS_OPTIONS else name) not in family.test_keys:
        if at(cfg.model, f"test_cfg.rpn.{name}") is not None and name != "nms":
            return f"Proposals are chosen by model.test_cfg.rpn.{name}."
        what = "NMS that a config can choose" if name in ("nms", *_NMS_OPTIONS) else "such setting"
        return f"{heads[-1].name} has no {what}: remove the key."
    if name in _NMS_OPTIONS:
        name = f"nms.{'iou_threshold' if name.endswith('_thr') else name}"
    return f"This detector reads {place}.{name}."


def _refuse(cfg: Any, key: str) -> None:
    raise UserError(f"Nothing reads {key}. {_right_place(cfg, key.rpartition('.')[2])}")


def check_outside_model(cfg: Any) -> None:
    """Refuse a loss or an NMS that stands outside ``model``, and nowhere inside it."""
    for name in (*LOSS_KEYS, "nms", "bbox_head"):
        for key in (name, f"test_cfg.{name}", f"val_cfg.{name}", f"train_cfg.{name}"):
            if not cfg.set_by_user(key) or not isinstance(value := at(cfg, key), Mapping):
                continue
            in_model = [part for _, part in walk(cfg.model) if isinstance(part, Mapping)]
            if key != name or not any(_holds(part, value) for part in in_model):
                if name == "bbox_head":
                    raise UserError(f"Nothing reads {key}. Put it inside `model = dict(...)`.")
                _refuse(cfg, key)


def _holds(part: Mapping[str, Any], value: Mapping[str, Any]) -> bool:
    return all(
        _holds(part.get(key) or {}, item) if isinstance(item, Mapping) else part.get(key) == item
        for key, item in value.items()
    )


def check_model(cfg: Any) -> None:
    """Refuse the user's loss and test settings that this detector would pass over."""
    heads = final_heads(cfg)
    family, speaks = heads[-1].record() if heads else (None, False)
    if not family:
        return
    final = f"model.{test_place(cfg.model)}"
    settings = (*TEST_KEYS, *_NMS_OPTIONS)
    # The detector overwrites the `test_cfg` of its heads.
    idle = [f"{head.place}.test_cfg" for head in heads] + ["model.roi_head.test_cfg"]
    idle += ["model.train_cfg", "model.train_cfg.rcnn", "model.test_cfg", final]
    suspects = [f"{place}.{name}" for place in idle for name in LOSS_KEYS]
    suspects += [f"{place}.{name}" for place in idle[: len(heads) + 1] for name in settings]
    suspects += ["model.train_cfg.nms", "model.train_cfg.rcnn.nms"]
    if speaks:  # else the head may read anything
        suspects += [f"model.test_cfg.{name}" for name in settings if final != "model.test_cfg"]
        suspects += [f"{final}.{name}" for name in settings if name not in family.test_keys]
        suspects += [f"{head.place}.nms" for head in heads]
        suspects += [
            f"model.{part}{name}" for part in ("", "roi_head.") for name in (*LOSS_KEYS, "nms")
        ]
    if not cfg.set_by_user(f"{heads[-1].place}.type"):  # else they come with a stock config
        suspects += [f"{heads[-1].place}.{name}" for name in family.superseded]
    for key in suspects:
        if cfg.set_by_user(key) and not _is_idle_in_mmdet(cfg, heads[-1].name, key):
            _refuse(cfg, key)


def _is_idle_in_mmdet(cfg: Any, head: str, key: str) -> bool:
    """Whether mmdet's own configs set ``key`` for a head that reads it in a way of its own."""
    name = key.rpartition(".")[2]
    if (head, name) == ("YOLACTHead", "iou_thr"):
        return True
    is_plain_nms = name == "nms" and at(cfg, f"{key}.type") == "nms"
    return is_plain_nms and head in ("MultiInstanceBBoxHead", "CenterNetHead")
