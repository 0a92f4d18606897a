"""The settings that limit how many boxes a detector gives for one image."""

from collections.abc import Iterator
from typing import Any

from mmdet_diou.config.nested import walk

# Room for each object's duplicates and near misses, which outrank some true boxes.
_BOXES_PER_OBJECT = {"max_per_img": 2, "nms_pre_per_class": 4, "nms_pre": 6}


def caps(cfg: Any, stage: str = "test") -> Iterator[tuple[str, int]]:
    """Each cap with its dotted key. One of 0 or less keeps every box, and is no cap."""
    for key, value in walk(cfg.model.get(f"{stage}_cfg"), f"model.{stage}_cfg."):
        if key.rpartition(".")[2] in _BOXES_PER_OBJECT and isinstance(value, int) and value > 0:
            yield key, value


def raise_caps(cfg: Any, most_objects: int) -> None:
    """Make room for an image with ``most_objects``, in every cap that the user left alone."""
    for key, value in [*caps(cfg, "train"), *caps(cfg)]:
        needed = most_objects * _BOXES_PER_OBJECT[key.rpartition(".")[2]]
        if value < needed and not cfg.set_by_user(key):
            cfg.merge_from_dict({key: needed})
