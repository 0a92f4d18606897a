"""Repairs to mmcv, mmengine and mmdet, one to a file, each made as its target is imported."""

import functools
import importlib
from collections.abc import Iterable
from types import ModuleType

import wrapt

# In both tables: (an upstream module, the module of ours whose `repair(module)` is called with it).
# These change nothing that works without them.
_ALWAYS = (
    ("torch", "mmdet_diou.upstream.versions"),
    ("mmcv", "mmdet_diou.upstream.mmcv_ext"),
)
_REPAIRS = (
    ("mmengine", "mmdet_diou.upstream.versions"),
    ("mmcv", "mmdet_diou.upstream.versions"),
    ("mmdet", "mmdet_diou.upstream.versions"),
    ("mmcv.ops.nms", "mmdet_diou.upstream.batched_nms"),
    ("mmcv.utils.ext_loader", "mmdet_diou.upstream.loader_lookup"),
    ("mmengine.utils.dl_utils.misc", "mmdet_diou.upstream.loader_lookup"),
    ("mmengine.config.config", "mmdet_diou.upstream.package_lookup"),
    ("mmengine.config.config", "mmdet_diou.upstream.config_encoding"),
    ("mmengine.config.config", "mmdet_diou.config.bases"),
    ("mmengine.hub.hub", "mmdet_diou.upstream.package_lookup"),
    ("mmengine.runner.checkpoint", "mmdet_diou.upstream.checkpoint_loading"),
    ("mmengine.runner.runner", "mmdet_diou.upstream.checkpoint_saving"),
    ("mmengine.runner.runner", "mmdet_diou.config.guard"),
    ("mmdet.models.dense_heads.ssd_head", "mmdet_diou.upstream.ssd_predict"),
)
# The parts of this package that are of use without MMDetection.
_STANDALONE = ("ops", "formulas", "geometry", "annotations", "evaluation", "simulation")
# Importing any of these shows that the plugin is in use after all.
_PLUGIN_IN_USE = ("mmdet", "mmdet_diou.registry", "mmdet_diou.config", "mmdet_diou.engine")
_not_yet_watched = list(_REPAIRS)


def _repair(name: str, module: ModuleType) -> None:
    importlib.import_module(name).repair(module)


def _watch(repairs: Iterable[tuple[str, str]]) -> None:
    """Repair the modules that are loaded now, and the others once they are."""
    for target, name in repairs:
        wrapt.register_post_import_hook(functools.partial(_repair, name), target)


def _watch_openmmlab() -> None:
    """Only once, also where a repair imports a module that calls this again."""
    repairs = _not_yet_watched.copy()
    _not_yet_watched.clear()
    _watch(repairs)


def _imported_for_a_standalone_part() -> bool:
    """Whether ``import mmdet_diou.ops``, or the like, is what imports this package.

    Python runs a package's ``__init__`` without saying why. The only trace is the lock that it
    holds for each import under way. Should that private table go, all repairs are made.
    """
    under_way = getattr(importlib.import_module("importlib._bootstrap"), "_module_locks", ())
    return any(f"mmdet_diou.{part}" in under_way for part in _STANDALONE)


def attach() -> None:
    _watch(_ALWAYS)
    if _imported_for_a_standalone_part():
        for name in _PLUGIN_IN_USE:
            wrapt.register_post_import_hook(lambda _: _watch_openmmlab(), name)
    else:
        _watch_openmmlab()
