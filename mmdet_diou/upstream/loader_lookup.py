"""Let mmengine and mmcv look for mmcv's compiled ops without ``pkgutil.find_loader``.

Python 3.14 removed that function, and every training run comes to ask.
"""

import importlib.util
from types import ModuleType, SimpleNamespace


def _find_loader(name: str) -> object:
    spec = importlib.util.find_spec(name)
    return spec and spec.loader


def repair(module: ModuleType) -> None:
    """Within that module alone, which uses nothing else of ``pkgutil``."""
    vars(module)["pkgutil"] = SimpleNamespace(find_loader=_find_loader)
