"""Stop any Runner that would feed encoded deltas to a loss that takes boxes.

A stock head decodes only when ``reg_decoded_bbox=True``. Without it an IoU-family loss trains
without a word, to a few AP.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt
from torch import nn

from mmdet_diou.errors import UserError


def decodes_only_on_request(kind: Any) -> bool:
    """Whether a head class's loss method is one of the two that obey ``reg_decoded_bbox``."""
    from mmdet.models import AnchorHead, BBoxHead, RPNHead

    if issubclass(kind, AnchorHead):
        return kind.loss_by_feat_single is AnchorHead.loss_by_feat_single and (
            kind.loss_by_feat in (AnchorHead.loss_by_feat, RPNHead.loss_by_feat)
        )
    return issubclass(kind, BBoxHead) and kind.loss is BBoxHead.loss


def check_box_losses(model: nn.Module) -> None:
    for name, head in model.named_modules():
        loss = getattr(head, "loss_bbox", None)
        if (
            getattr(loss, "takes_boxes", False)
            and not getattr(head, "reg_decoded_bbox", True)
            and decodes_only_on_request(type(head))
        ):
            key = f"model.{name.removeprefix('module.')}"
            raise UserError(
                f"{type(loss).__name__} takes boxes, but {type(head).__name__} would feed it "
                f"encoded deltas. Add reg_decoded_bbox=True to {key}."
            )


def _train(train: Callable[[], Any], runner: Any, args: tuple, kwargs: dict) -> Any:
    check_box_losses(runner.model)
    return train(*args, **kwargs)


def repair(runner: ModuleType) -> None:
    wrapt.wrap_function_wrapper(runner, "Runner.train", _train)
