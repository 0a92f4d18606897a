"""Several COCO files as one split: a file for each class, or for each batch of images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmdet_diou.annotations.forms import Annotations, Problem
from mmdet_diou.annotations.names import id_key


def merge(files: Sequence[Annotations]) -> Annotations:
    """Classes are joined by name. An image that two files annotate keeps the first one's boxes."""
    if len(files) == 1:
        return files[0]
    parts, problems = _without_repeats(files)
    # Each file numbers from the start, so where numbers clash the later go by their names.
    classes: dict[str, int | str] = {}
    image_ids: dict[int | str, int | str] = {}
    for part in parts:
        taken = set(map(id_key, classes.values()))
        for name, id_ in zip(part.classes, part.category_ids, strict=True):
            classes.setdefault(name, name if id_key(id_) in taken else id_)
        own = part.image_ids
        if any(id_key(id_) in image_ids for id_ in own):
            own = tuple(f"{n}:{name}" for n, name in enumerate(part.image_names, len(image_ids)))
        image_ids |= {id_key(id_): id_ for id_ in own}
    labels = {name: label for label, name in enumerate(classes)}
    starts = np.cumsum([0, *(len(part.image_ids) for part in parts[:-1])])
    joined: dict[str, Any] = {
        name: tuple(value for part in parts for value in getattr(part, name))
        for name in ("image_paths", "image_names", "sources")
    }
    for name in ("image_sizes", "boxes", "ignored", "areas"):
        joined[name] = np.concatenate([getattr(part, name) for part in parts])
    return Annotations(
        format="coco",
        classes=tuple(classes),
        category_ids=tuple(classes.values()),
        image_ids=tuple(image_ids.values()),
        image_indices=np.concatenate(
            [part.image_indices + start for part, start in zip(parts, starts, strict=True)]
        ),
        labels=np.concatenate(
            [np.array([labels[n] for n in part.classes], np.int64)[part.labels] for part in parts]
        ),
        problems=tuple(problems),
        **joined,
    )


def _without_repeats(files: Sequence[Annotations]) -> tuple[list[Annotations], list[Problem]]:
    seen: set[object] = set()
    parts, problems = [], []
    for file in files:
        pairs = zip(file.image_paths, file.image_names, strict=True)
        is_new = np.array([(path or name) not in seen for path, name in pairs], np.bool_)
        seen.update(filter(None, file.image_paths + file.image_names))
        if repeats := np.count_nonzero(~is_new):
            reason = f"another file annotates {repeats} of its {len(is_new)} images"
            message = f"is {'only partly' if is_new.any() else 'not'} used: {reason}."
            problems.append(Problem(file.sources[0], message, fatal=False))
        if is_new.any() or not repeats:
            parts.append(file.select_images(is_new))
            problems += file.problems
    return parts, problems
