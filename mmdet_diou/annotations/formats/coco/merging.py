"""Several COCO files as one split: a file for each class, or for each batch of images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.annotations.layout import not_used
from mmdet_diou.annotations.names import id_key


def merge(files: Sequence[Annotations]) -> Annotations:
    """Classes are joined by name. An image that two files annotate keeps the first one's boxes."""
    merged = files[0]
    for file in files[1:]:
        merged = _join(merged, file)
    return merged


def _join(first: Annotations, other: Annotations) -> Annotations:
    paths, names = set(first.image_paths), set(first.image_names)
    pairs = zip(other.image_paths, other.image_names, strict=True)
    is_new = np.array(
        [path not in paths if path else name not in names for path, name in pairs], bool
    )
    problems = [*first.problems]
    if not is_new.all():
        reason = f"{first.sources[0]} annotates the same images"
        repeat = not_used(other.sources[:1], reason)
        if not is_new.any():
            return replace(first, problems=(*problems, repeat))
        message = f"for {np.count_nonzero(~is_new)} of its images, it {repeat.message}"
        problems.append(repeat._replace(message=message))
        other = other.select_images(is_new)

    # Each file numbers from the start, so where numbers clash the later go by their names.
    ids = dict(zip(first.classes, first.category_ids, strict=True))
    for name, id_ in zip(other.classes, other.category_ids, strict=True):
        ids.setdefault(name, name if id_key(id_) in map(id_key, ids.values()) else id_)
    labels = np.array([list(ids).index(name) for name in other.classes], np.int64)
    image_ids = other.image_ids
    if not set(map(id_key, first.image_ids)).isdisjoint(map(id_key, image_ids)):
        count = len(first.image_ids)
        image_ids = tuple(f"{count + n}:{name}" for n, name in enumerate(other.image_names))
    return replace(
        first,
        classes=tuple(ids),
        category_ids=tuple(ids.values()),
        image_ids=first.image_ids + image_ids,
        image_paths=first.image_paths + other.image_paths,
        image_names=first.image_names + other.image_names,
        sources=first.sources + other.sources,
        image_sizes=np.concatenate([first.image_sizes, other.image_sizes]),
        boxes=np.concatenate([first.boxes, other.boxes]),
        image_indices=np.append(first.image_indices, other.image_indices + len(first.image_ids)),
        labels=np.append(first.labels, labels[other.labels]),
        ignored=np.append(first.ignored, other.ignored),
        areas=np.append(first.areas, other.areas),
        problems=(*problems, *other.problems),
    )
