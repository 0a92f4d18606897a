"""Let mmdet's own ``SSDHead`` predict: its base class reads a ``loss_cls`` that it lacks."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt


def _init(init: Callable[..., None], head: Any, args: tuple, kwargs: dict) -> None:
    init(*args, **kwargs)
    head.loss_cls = None


def repair(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module, "SSDHead.__init__", _init)
