"""The old names of find.py, load.py and text.py."""

from pathlib import Path
from typing import Any

from mmdet_diou.config.find import ROOT, find, shipped  # noqa: F401
from mmdet_diou.config.text import render  # noqa: F401


def allow_imports_beside(path: Path) -> None:
    from mmdet_diou.config import load

    load.allow_imports_beside(path)


def read_plain(path: Path) -> dict[str, Any]:
    from mmdet_diou.config import load

    return load.read_file(path).to_dict()
