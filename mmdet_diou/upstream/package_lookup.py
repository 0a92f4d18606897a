"""Let ``_base_ = "mmdet::…"`` find its package without ``pkg_resources``, which is gone."""

import importlib.util
from pathlib import Path
from types import ModuleType


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def get_installed_path(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed", name=package)
    return str(Path(spec.origin).parent)


def repair(module: ModuleType) -> None:
    for function in (is_installed, get_installed_path):
        if hasattr(module, function.__name__):
            setattr(module, function.__name__, function)
