"""What in a config keeps AP down on its data, however well the model learns."""

from typing import Any

import numpy as np

from mmdet_diou.annotations import Annotations
from mmdet_diou.annotations.images import ImageFile, examine_images
from mmdet_diou.config.binding import reported_truth
from mmdet_diou.config.caps import caps
from mmdet_diou.config.loaders import joined_parts
from mmdet_diou.errors import UserError


def notes(cfg: Any, truth: Annotations | None = None) -> list[str]:
    """For ``truth``, which is by default the reported split."""
    if truth is None:
        try:
            truth = reported_truth(cfg)
        except UserError:  # a data set that only its own class can read
            return []
    truth = truth.select_objects(~truth.ignored)
    return [*_cap_notes(cfg, truth), *_size_notes(cfg, truth)] if len(truth.boxes) else []


def _cap_notes(cfg: Any, truth: Annotations) -> list[str]:
    counts = np.bincount(truth.image_indices)
    limits = {key: value for key, value in caps(cfg) if key.endswith("max_per_img")}
    if queries := cfg.model.get("num_queries"):
        limits["model.num_queries"] = queries
    return [
        f"{key} keeps {cap} boxes, but {(counts > cap).sum()} image(s) have more objects, up to "
        f"{counts.max()}. That limits AP: raise it."
        for key, cap in limits.items()
        if counts.max() > cap
    ]


def _size_notes(cfg: Any, truth: Annotations) -> list[str]:
    steps = joined_parts(cfg.test_dataloader.dataset)[0].get("pipeline") or []
    resize = next((s for s in steps if "Resize" in str(s.get("type")) and s.get("scale")), None)
    if resize is None:
        return []
    sizes = truth.image_sizes.astype(float)
    if not sizes.all():
        opened = (isinstance(i, ImageFile) and (i.width, i.height) for i in examine_images(truth))
        sizes = np.array([size or (np.nan, np.nan) for size in opened])
    scale = np.broadcast_to(resize["scale"], 2)
    factors = scale / sizes
    if resize.get("keep_ratio"):  # mmcv fits the longer side to the larger number
        factors = (np.sort(scale) / np.sort(sizes)).min(axis=1, keepdims=True)
    sides = truth.boxes[:, 2:] - truth.boxes[:, :2]
    lost = ((sides * factors[truth.image_indices] < 1) & (sides >= 1)).any(axis=1)
    if not lost.any():
        return []
    return [
        f"{lost.sum():,} of {len(lost):,} boxes shrink below a pixel at the input size "
        f"{scale[0]}×{scale[1]}. That limits AP: use a larger input, or cut the images into tiles."
    ]
