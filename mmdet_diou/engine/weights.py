"""Read a checkpoint, and see how well it fits a model."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.runner import CheckpointLoader
from torch import nn

from mmdet_diou.engine import run_folder
from mmdet_diou.errors import NoRunCanGoOn, UserError

Checkpoint = dict[str, Any]

# A head for other classes leaves a few percent unfilled, which is what fine-tuning is.
_WELL_FILLED = 0.9
_LAYER_OF_THE_BODY = re.compile(r"(backbone|neck|encoder|decoder)\..*\.\d+\..*weight")


def read_checkpoint(path: str | Path) -> Checkpoint:
    """With ``state_dict`` and ``meta``, also where the file holds bare weights."""
    quiet = MMLogger("checkpoint", log_level="ERROR")
    content = CheckpointLoader.load_checkpoint(run_folder.find_checkpoint(path), "cpu", quiet)
    weights = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not any(map(torch.is_tensor, weights.values())):
        raise UserError(f"{path} holds no state_dict. Name a checkpoint of MMDetection's.")
    return (
        {"meta": {}, **content} if "state_dict" in content else {"meta": {}, "state_dict": content}
    )


def _unwrapped(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix("module."): value for key, value in checkpoint["state_dict"].items()}


def load_weights(model: nn.Module, checkpoint: Mapping[str, Any], name: object) -> None:
    """Unlike mmengine, refuse weights that leave a part at random, or are a deeper model's."""
    try:
        outcome = model.load_state_dict(_unwrapped(checkpoint), strict=False)
        # What a loss keeps has no bearing on the boxes, and nor has a head too many.
        missing = [key for key in outcome.missing_keys if ".loss_" not in key]
        spare = [key for key in outcome.unexpected_keys if _LAYER_OF_THE_BODY.fullmatch(key)]
        reasons = [*(f"it has no {k}" for k in missing), *(f"the model has no {k}" for k in spare)]
    except RuntimeError as error:
        reasons = [str(error).splitlines()[1].strip()]
    if reasons:
        raise UserError(f"{name} does not fit this config's model: {reasons[0]}")


def filling_notes(model: nn.Module, checkpoint: Mapping[str, Any], name: object) -> list[str]:
    """What to say of weights that a run starts from. mmengine skips those that do not fit."""
    weights = _unwrapped(checkpoint)
    sizes = {key: own.numel() for key, own in model.named_parameters()}
    unfilled = [
        key
        for key, own in model.named_parameters()
        if getattr(weights.get(key), "shape", None) != own.shape
    ]
    if len(unfilled) == len(sizes):
        raise UserError(
            f"load_from {name} fills nothing of this model: it has {next(iter(weights))}, where "
            f"the model has {unfilled[0]}. A backbone's weights go in model.backbone.init_cfg."
        )
    share = 1 - sum(sizes[key] for key in unfilled) / sum(sizes.values())
    if share >= _WELL_FILLED:
        return []
    parts = ", ".join(dict.fromkeys(key.partition(".")[0] for key in unfilled))
    return [f"load_from fills only {share:.0%} of the model. Weights start anew in: {parts}."]


@contextmanager
def watching_pretrained(model: nn.Module, on_note: Callable[[str], object]) -> Iterator[None]:
    """Around ``init_weights``: tell of a ``Pretrained`` part that its checkpoint hardly fills.

    Backbones rename the keys in their own ways, so this looks at which weights change.
    """
    parts = {}
    for name, part in model.named_modules():
        setting = getattr(part, "init_cfg", None)
        if isinstance(setting, dict) and setting.get("type") == "Pretrained":
            parts[name] = part, str(setting.get("checkpoint"))

    def sums(part: nn.Module) -> list[float]:
        return [weight.detach().sum().item() for weight in part.parameters()]

    before = {name: sums(part) for name, (part, _) in parts.items()}
    try:
        yield
    except (FileNotFoundError, NoRunCanGoOn) as error:
        said = f"The weights of an init_cfg are missing: {error.__cause__ or error}".rstrip(".")
        cures = [
            f"Give a copy of {source} with --cfg-options model.{name}.init_cfg.checkpoint=FILE, "
            f"or start that part from scratch with model.{name}.init_cfg=None."
            for name, (_, source) in parts.items()
            if source in str(error)
        ]
        raise NoRunCanGoOn(" ".join([f"{said}.", *cures])) from error
    for name, (part, source) in parts.items():
        sizes = [weight.numel() for weight in part.parameters()]
        changes = zip(sizes, before[name], sums(part), strict=True)
        filled = sum(size for size, then, now in changes if then != now)
        if filled < sum(sizes) / 2:
            on_note(
                f"{source} fills only {filled / sum(sizes):.0%} of model.{name}, and the rest "
                "starts anew. Check its depth and width, and init_cfg's prefix."
            )
