"""Where work that can be done again is kept between commands."""

import os
from pathlib import Path

import platformdirs


def cache_folder(purpose: str) -> Path:
    """Below ``$MMDET_DIOU_CACHE``, or the user's cache folder. It may not exist, or be writable."""
    root = os.environ.get("MMDET_DIOU_CACHE") or platformdirs.user_cache_path("mmdet-diou")
    return Path(root, purpose)
