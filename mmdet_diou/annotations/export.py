"""Writing detections as the COCO and VOC evaluation servers take them, at full precision."""

import os
from pathlib import Path

import msgspec
import numpy as np

from mmdet_diou.annotations.forms import VOC_ORIGIN, Annotations, Detections
from mmdet_diou.annotations.results import file_safe, image_stems
from mmdet_diou.files import atomic_writer, write_text

_ROWS_AT_ONCE = 50_000


def write_coco_results(
    path: str | os.PathLike[str], detections: Detections, truth: Annotations
) -> None:
    boxes = detections.boxes.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    columns = (detections.image_indices, detections.labels, boxes, detections.scores)
    # VOC's classes are numbered by us, and differently if one is added; their names are safe.
    names = [{"category_name": name} if truth.format == "voc" else {} for name in truth.classes]
    with atomic_writer(Path(path)) as stream:
        stream.write(b"[")
        for start in range(0, len(boxes), _ROWS_AT_ONCE):
            rows = zip(*(c[start : start + _ROWS_AT_ONCE].tolist() for c in columns), strict=True)
            results = [
                {
                    "image_id": truth.image_ids[image],
                    "category_id": truth.category_ids[label],
                    "bbox": box,
                    "score": score,
                    **names[label],
                }
                for image, label, box, score in rows
            ]
            stream.write(b"," * (start > 0) + msgspec.json.encode(results)[1:-1])
        stream.write(b"]\n")


def write_voc_results(
    folder: str | os.PathLike[str], detections: Detections, truth: Annotations
) -> None:
    """``comp4_det_SPLIT_CLASS.txt`` for every class, even one with no detection."""
    stems = image_stems(truth)
    table = np.column_stack([detections.scores, detections.boxes.astype(np.float64) + VOC_ORIGIN])
    # The class is what follows the split, so an underscore in the split would blur where it starts.
    split = file_safe(truth.split).replace("_", "-")
    for label, name in enumerate(truth.classes):
        rows = detections.labels == label
        pairs = zip(detections.image_indices[rows].tolist(), table[rows].tolist(), strict=True)
        lines = (f"{stems[image]} {' '.join(map(repr, numbers))}\n" for image, numbers in pairs)
        write_text(Path(folder) / f"comp4_det_{split}_{file_safe(name)}.txt", "".join(lines))
