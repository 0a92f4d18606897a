"""Repairs to mmcv, mmengine and mmdet, one to a file, each made as its target is imported."""

import importlib
from functools import partial
from types import ModuleType

import wrapt

# (The upstream module, the file here whose `repair(module)` is called with it.)
_REPAIRS = (
    ("mmcv", "mmcv_ext"),
    ("mmcv.ops.nms", "batched_nms"),
    ("mmengine.config.config", "package_lookup"),
    ("mmengine.config.config", "config_encoding"),
    ("mmengine.hub.hub", "package_lookup"),
    ("mmengine.runner.checkpoint", "checkpoint_loading"),
    ("mmengine.runner.runner", "checkpoint_saving"),
    ("mmengine.runner.runner", "delta_guard"),
    ("mmdet.models.dense_heads.ssd_head", "ssd_predict"),
)


def _repair(name: str, module: ModuleType) -> None:
    importlib.import_module(f"{__name__}.{name}").repair(module)


def attach_repairs() -> None:
    """Repair the modules that are loaded now, and the others once they are."""
    for target, name in _REPAIRS:
        wrapt.register_post_import_hook(partial(_repair, name), target)
