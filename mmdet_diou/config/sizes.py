"""Obey ``longer_side``: one key for the input's size, which RTMDet's config names a dozen times."""

from typing import Any

from mmdet_diou.config.nested import at, parts
from mmdet_diou.errors import UserError

_STRIDE = 32
_FREE_SIZES = ("scale", "scales", "img_scale", "border")
# The network gets an image of just these sizes, so its coarsest stride must divide them.
_WHOLE_SIZES = ("size", "crop_size", "random_size_range")


def _times(size: Any, factor: float, step: int) -> Any:
    if isinstance(size, list | tuple):
        return type(size)(_times(each, factor, step) for each in size)
    if type(size) is not int:  # a float is a fraction of the image
        return size
    return round(size * factor / step) * step or (step if size else 0)


def set_longer_side(cfg: Any) -> None:
    """Scale every size in the pipelines, so that test images get ``cfg.longer_side`` pixels."""
    if (side := cfg.get("longer_side")) is None:
        return
    if type(side) is not int or side < 2 * _STRIDE or side % _STRIDE:
        raise UserError(f"longer_side is a multiple of {_STRIDE} from 64, not {side!r}.")
    if cfg.get("fit_to_data"):
        raise UserError(
            "This config fits its input to the data. In place of longer_side, set "
            f"fit_to_data.input_pixels, to about {side * side * 3 // 4}."
        )
    steps = parts(cfg.get("test_dataloader"))
    scale = next((step["scale"] for step in steps if step.get("scale")), None)
    if not isinstance(scale, list | tuple):
        raise UserError("longer_side needs a Resize step with a scale in the test pipeline.")
    factor = side / max(scale)
    loaders = [cfg.get(f"{stage}_dataloader") for stage in ("train", "val", "test")]
    others = [cfg.get("custom_hooks"), at(cfg.model, "data_preprocessor.batch_augments")]
    for part in parts([*loaders, *others]) if factor != 1 else ():
        for key in part.keys() & {*_FREE_SIZES, *_WHOLE_SIZES} if "type" in part else ():
            part[key] = _times(part[key], factor, _STRIDE if key in _WHOLE_SIZES else 1)
