"""Supply ``mmcv._ext`` where mmcv was not compiled, so that mmdet runs after a pip install.

mmcv checks at import that the extension has every op. So every op exists here, and those that we
have no stand-in for raise when they are called.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import wrapt

from mmdet_diou.errors import UserError

_NAME = "mmcv._ext"
# Each of these takes the place of the extension's function of the same name.
_NMS_OPS = ("nms", "softnms", "nms_match")
# (The module of mmcv.ops, its autograd function, the function of mmcv_layers that replaces it.)
_LAYERS = (
    ("carafe", "CARAFEFunction", "carafe"),
    ("deform_conv", "DeformConv2dFunction", "deform_conv2d"),
    ("focal_loss", "SigmoidFocalLossFunction", "sigmoid_focal_loss"),
    ("masked_conv", "MaskedConv2dFunction", "masked_conv2d"),
    ("modulated_deform_conv", "ModulatedDeformConv2dFunction", "modulated_deform_conv2d"),
    ("multi_scale_deform_attn", "MultiScaleDeformableAttnFunction", "deformable_attention"),
    ("roi_align", "RoIAlignFunction", "roi_align"),
)


def refuse(op: str) -> NoReturn:
    raise UserError(
        f"mmcv's op {op!r} needs compiled mmcv, and mmcv-lite is installed. Replace it with "
        "mmcv 2.1.0, as docs/install.md describes."
    )


class _Extension(ModuleType):
    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("__"):
            raise AttributeError(op)
        if op in _NMS_OPS:
            return getattr(importlib.import_module(f"{__package__}.mmcv_nms"), op)
        return lambda *args, **kwargs: refuse(op)


def _replace_layer(function_class: str, name: str, module: ModuleType) -> None:
    """Replace ``apply``, and the module's alias of it, before another module can import either."""
    layer = getattr(importlib.import_module(f"{__package__}.mmcv_layers"), name)
    getattr(module, function_class).apply = staticmethod(layer)
    if hasattr(module, name):
        setattr(module, name, layer)


def repair(mmcv: ModuleType) -> None:
    if importlib.util.find_spec(_NAME) is not None:
        return
    extension = sys.modules[_NAME] = _Extension(_NAME)
    extension.__spec__ = ModuleSpec(_NAME, loader=None)
    for module, function_class, name in _LAYERS:
        replace = partial(_replace_layer, function_class, name)
        wrapt.register_post_import_hook(replace, f"mmcv.ops.{module}")
