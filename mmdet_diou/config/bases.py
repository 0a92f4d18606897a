"""Let ``_base_`` name one of our configs, as in ``mmdet_diou::ssd/ssd_ciou_small.py``."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from mmdet_diou.config.find import configs_of, find


def _base_path(mmengines: Callable[..., Any], _: Any, args: tuple, kwargs: dict) -> Any:
    """The base's file, and the scope in which its types are looked up."""
    name = args[0] if args else kwargs["cfg_path"]
    package, is_in_package, _inside = name.partition("::")
    if is_in_package and package == "mmdet_diou":
        return str(find(name)), None  # our configs spell out the scope of each of our types
    if is_in_package and package == "mmdet" and configs_of(package):
        # mmengine first reads the whole model zoo's index, and lists all of it after a typo.
        return str(find(name)), package
    return mmengines(*args, **kwargs)


def repair(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module, "Config._get_cfg_path", _base_path)
