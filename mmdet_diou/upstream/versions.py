"""Stop at import, with the versions that do work, on a stack that cannot."""

import re
import sys
from types import ModuleType

from mmdet_diou.errors import UserError

_OLDEST = {"torch": (2, 1), "mmengine": (0, 10), "mmcv": (2, 0), "mmdet": (3, 0)}
_WORKING = (
    "It works on torch 2.1 or newer, with mmdet 3.3.0, mmengine 0.10.7 and mmcv or mmcv-lite "
    "2.1.0, or with onedl-mmdetection 3.5. See docs/install.md."
)


def release(module: ModuleType) -> tuple[int, ...]:
    """``(2, 1)`` for a module whose version is ``2.1.2+cu121``."""
    return tuple(int(number) for number in re.findall(r"\d+", module.__version__)[:2])


def repair(module: ModuleType) -> None:
    name, version = module.__name__, module.__version__
    if release(module) < _OLDEST[name]:
        raise UserError(f"mmdet-diou cannot run on {name} {version}. {_WORKING}")
    numpy = sys.modules.get("numpy")
    if name == "torch" and release(module) < (2, 3) and numpy and release(numpy) >= (2, 0):
        raise UserError(
            f"torch {version} cannot exchange arrays with NumPy {numpy.__version__}. Run "
            'pip install "numpy<2" "opencv-python<4.12", or install torch 2.3 or newer.'
        )
