"""What a box loss takes, boxes or encoded deltas, and how a head builds and calls any of them."""

import torch
from mmdet.models import AnchorHead
from mmdet.models import losses as stock
from mmdet.structures.bbox import get_box_tensor
from mmengine.logging import print_log
from torch import Tensor, nn

from mmdet_diou.errors import UserError

_STOCK_LOSSES_ON_BOXES = (
    stock.BoundedIoULoss,
    stock.CIoULoss,
    stock.DIoULoss,
    stock.EIoULoss,
    stock.GIoULoss,
    stock.IoULoss,
    stock.SIoULoss,
)
_STOCK_LOSSES_ON_DELTAS = (
    stock.BalancedL1Loss,
    stock.GHMR,
    stock.L1Loss,
    stock.L2Loss,
    stock.MSELoss,
    stock.SmoothL1Loss,
)


def known_to_take_boxes(loss: nn.Module) -> bool | None:
    """What the loss itself tells: ``None`` where it tells nothing."""
    declared = getattr(loss, "takes_boxes", None)
    if declared is None and isinstance(loss, _STOCK_LOSSES_ON_BOXES + _STOCK_LOSSES_ON_DELTAS):
        return isinstance(loss, _STOCK_LOSSES_ON_BOXES)
    return None if declared is None else bool(declared)


def takes_boxes(loss: nn.Module, reg_decoded_bbox: bool | None = None) -> bool:
    """Whether ``loss`` compares x1, y1, x2, y2 boxes, rather than encoded deltas.

    The loss's own ``takes_boxes`` attribute decides, else its descent from one of mmdet's losses,
    else the head's ``reg_decoded_bbox``. The loss comes first so that a flag left in a base config
    cannot feed it the wrong thing, which would train without a word to a useless model.
    """
    declared = known_to_take_boxes(loss)
    name = type(loss).__name__
    if declared is None:
        if reg_decoded_bbox is None:
            raise UserError(
                f"loss_bbox: cannot tell whether {name} takes boxes or encoded deltas. Give the "
                "class the attribute `takes_boxes = True` (boxes) or `takes_boxes = False` "
                "(deltas), or set `reg_decoded_bbox` to True or False in the head's config."
            )
        return bool(reg_decoded_bbox)
    if reg_decoded_bbox is not None and bool(reg_decoded_bbox) != declared:
        inputs = "boxes" if declared else "encoded deltas"
        print_log(
            f"reg_decoded_bbox={reg_decoded_bbox} is superseded: {name} takes {inputs}.", "current"
        )
    return declared


def summed_loss(
    loss: nn.Module, pred: Tensor, target: Tensor, weight: Tensor | None, divisor: float
) -> Tensor:
    """The weighted sum of ``loss`` over ``divisor``, whatever ``reduction`` its config names."""
    if not pred.numel():
        # Zero, but joined to the graph: DDP waits for ever on a parameter that gets no gradient.
        return pred.sum()
    # A user's loss need not take `reduction_override`, since most stock heads never pass it.
    averages = getattr(loss, "reduction", "mean") == "mean"
    override = {} if averages else {"reduction_override": "mean"}
    weight = torch.ones_like(pred) if weight is None else weight
    return loss(pred, target, weight, avg_factor=divisor, **override)


def anchor_box_loss(
    head: AnchorHead, anchors: Tensor, deltas: Tensor, targets: Tensor, divisor: float
) -> Tensor:
    """``head``'s box loss for the deltas that it predicts at ``anchors``, against boxes."""
    if head.reg_decoded_bbox:
        pair = get_box_tensor(head.bbox_coder.decode(anchors, deltas)), targets
    else:
        pair = deltas, head.bbox_coder.encode(anchors, targets)
    return summed_loss(head.loss_bbox, *pair, None, divisor)
