"""Make a head feed its box loss what that loss takes, or refuse the pair.

Fed the wrong thing, a loss still trains, and would lose a study for that reason alone.
"""

from collections.abc import Collection, Mapping
from typing import Any

from mmengine.config import ConfigDict

from mmdet_diou.config import heads
from mmdet_diou.config.families import LOSS_KEYS, Family, Feed, misfit, misplaced
from mmdet_diou.config.heads import Head, final_heads
from mmdet_diou.config.nested import at, is_under
from mmdet_diou.errors import UserError


def become_twin(head: Head) -> None:
    """Where a stock head takes no loss and one of ours trains just as it does, use ours."""
    family, speaks = head.record()
    if family and speaks and family.twin:
        head.settings["type"] = family.twin


def suit(head: Head, family: Family, key: str, flag_is_users: bool) -> None:
    """Make ``head`` feed the loss under ``key`` what that takes, or refuse."""
    if head.is_ours() and family.feed is Feed.ANY:
        return  # our heads ask the loss
    settings = head.settings
    if family.reduction and heads.accepts(settings[key], "reduction", head.scope):
        settings[key].setdefault("reduction", family.reduction)
    loss = heads.built_loss(settings[key], head.scope)
    decoded = settings.get("reg_decoded_bbox", head.default("reg_decoded_bbox"))
    is_fed_otherwise = loss.takes_boxes not in (None, bool(decoded))
    if family.feed is Feed.BY_FLAG and is_fed_otherwise and not flag_is_users:
        decoded = settings["reg_decoded_bbox"] = loss.takes_boxes
    if fault := misfit(family, head.name, head.place, decoded, loss):
        raise UserError(fault)


def _drop_old_options(head: Head, key: str, before: Any, kept: Collection[str]) -> None:
    """mmengine merges a new loss into the one that it replaces, whose options ours would refuse."""
    place, loss = f"{head.place}.{key}", head.settings[key]
    old, new = str(at(before, f"{place}.type")), str(loss.get("type"))
    if new.startswith("mmdet_diou.") and old != new:
        both_smooth = old.endswith("SmoothL1Loss") and new.endswith("SmoothL1Loss")
        for option in set(at(before, place) or ()) - {"type", "loss_weight", "reduction"}:
            if not both_smooth and not any(is_under(each, f"{place}.{option}") for each in kept):
                loss.pop(option, None)
        if at(before, f"{place}.reduction") not in (None, "mean") and not head.record()[1]:
            # No record tells what this head needs, but its author knew.
            loss.setdefault("reduction", at(before, f"{place}.reduction"))


def suit_heads_to_losses(cfg: Any, before: Mapping[str, Any], kept: Collection[str]) -> None:
    """Finish what a user began by changing a head or its loss, or refuse.

    Args:
        before: The config without their change.
        kept: The keys that they chose, and that therefore stay as they are.
    """
    proposers = [Head(cfg, "rpn_head")] if at(cfg.model, "rpn_head.type") else []
    for head in (*proposers, *final_heads(cfg)):
        edited = [
            key
            for key, loss in head.settings.items()
            if key.startswith(LOSS_KEYS) and loss and cfg.set_by_user(f"{head.place}.{key}")
        ]
        for key in edited:
            if not isinstance(head.settings[key], Mapping):
                raise UserError(f"Write {head.place}.{key} as dict(type=..., loss_weight=...).")
            _drop_old_options(head, key, before, kept)
        flag = f"{head.place}.reg_decoded_bbox"
        flag_is_users = cfg.set_by_user(flag)
        has_ours = any(str(head.settings[k].get("type")).startswith("mmdet_diou.") for k in edited)
        if not (edited or flag_is_users) or not (head.record()[1] or has_ours):
            continue  # what an unknown head does with a loss of its author's is their affair
        if edited:
            become_twin(head)
        family = head.family()
        for key in edited:
            _refuse_if_misplaced(head, family, key)
        for key in family.keys:
            if flag_is_users or key in edited:
                head.settings.setdefault(key, ConfigDict(head.loss(family, key)))
                # In a printed config, a stock L1 loss on decoded boxes may be meant as it stands.
                is_meant = flag_is_users and not has_ours and at(cfg, flag)
                suit(head, family, key, flag in kept or bool(is_meant))


def _refuse_if_misplaced(head: Head, family: Family, key: str) -> None:
    """Under another key than the family's, a head may have a loss that is not on boxes."""
    loss = head.settings[key]
    if key in family.keys:
        return
    if "type" not in loss or head.default(key) is None or heads.takes_boxes(loss, head.scope):
        raise UserError(misplaced(family, head.name, head.place, key))
