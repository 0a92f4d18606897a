"""Swapping the box loss of a head that is not ours, and so does not ask what its loss takes."""

from collections.abc import Mapping
from typing import Any

from mmengine.registry import MODELS

from mmdet_diou.config.typos import explained_build_errors
from mmdet_diou.errors import UserError
from mmdet_diou.models.heads.loss_inputs import known_to_take_boxes
from mmdet_diou.upstream.delta_guard import decodes_only_on_request


def prepare_for_loss(head: dict[str, Any], loss: Mapping[str, Any], scope: str | None) -> None:
    """Make ``head`` feed ``loss`` what it takes, or refuse.

    Fed the other kind, a loss still trains, and would lose a study for that reason alone.
    """
    with MODELS.switch_scope_and_registry(scope) as registry, explained_build_errors():
        fed, wanted = (
            known_to_take_boxes(registry.build(dict(each))) for each in (head["loss_bbox"], loss)
        )
        kind = registry.get(head["type"])
    if wanted is None or kind is None:
        return
    if decodes_only_on_request(kind):
        head["reg_decoded_bbox"] = wanted
    elif fed not in (None, wanted):
        given, cure = ("boxes", "iou,giou,diou,ciou") if fed else ("deltas", "mse,smoothl1")
        raise UserError(
            f"{kind.__name__} feeds its loss {given}, which {loss['type']} does not take. "
            f"Compare losses that do, such as `--losses {cure}`."
        )
