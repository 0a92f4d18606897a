"""Whether a run's stored detections may be scored against some truth.

Detections carry no sign of the split that they were made on, and image ids repeat from split to
split. The files that `train` and `test` leave beside them do tell.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmdet_diou.annotations import release1
from mmdet_diou.annotations.content import is_unlisted, marks
from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation.evaluator import evaluate
from mmdet_diou.files import read_json, reading_stored

DETECTIONS = "detections.json"
_CURE = "Score the run again with `mmdet-diou test`."
_SCORING = ("protocol", "overlap", "plus_one", "max_detections")
_ROUNDING = 1e-4


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    split: str
    is_held_out: bool
    seed: int | None
    scoring: dict[str, Any]
    class_ap: dict[str, float | None]
    images: frozenset[str] | None  # the digests of those scored; format version 1 kept none
    left_out: frozenset[str]  # those of its split that its weights had seen

    def objection(self, truth: Annotations, found: Detections, has_split: bool) -> str:
        """Why ``truth`` is no fair test of this run, or nothing.

        ``has_split`` says whether the data set of ``truth`` has a split of this run's name.
        """
        if not self.is_held_out:
            return "was scored on images that it was trained on"
        keep = is_unlisted(truth.image_paths, self.left_out)
        truth, found = truth.select_images(keep), found.select_images(keep)
        own_name, name = (
            split.removesuffix(release1.SUFFIX) for split in (self.split, truth.split)
        )
        on_disk = list(filter(None, marks(truth.image_paths))) if self.images else []
        if self.images and on_disk:
            if unseen := sum(digest not in self.images for digest in on_disk):
                return (
                    f"was scored on its split {own_name!r}, which lacks {unseen} of the "
                    f"{len(truth.image_ids)} images of {name!r}; it may have been trained on them"
                )
        elif has_split and own_name != name:
            return f"was scored on the split {own_name!r}, not on {name!r}"
        # Where the images cannot be told apart, or only the labels differ, the scores show it.
        for label, figures in evaluate(truth, found, **self.scoring).to_json()["per_class"].items():
            then, now = self.class_ap.get(label), figures["AP"]
            if then is not None and (now is None or abs(then - now) > _ROUNDING):
                return (
                    f"was scored on other images or labels (its split {own_name!r}): the AP of "
                    f"{label!r} was {100 * then:.2f}, and here it is {100 * (now or 0):.2f}"
                )
        return ""


def unseen_images(
    truth: Annotations, runs: Iterable[StoredRun | None]
) -> tuple[np.ndarray, list[str]]:
    """Which images none of ``runs`` left out of its score, and a note if one did.

    A run has no detections on those that it left out, so their objects would count as missed.
    """
    keep = is_unlisted(truth.image_paths, {mark for run in runs if run for mark in run.left_out})
    if keep.all():
        return keep, []
    if truth.select_images(keep).ignored.all():
        raise UserError(f"Every object of {truth.split!r} is in an image that a run has seen.")
    note = "images are left out, since a run's weights were trained on them or chosen by them."
    return keep, [f"{np.count_nonzero(~keep):,} of the {len(keep):,} {note}"]


def stored_run(path: Path) -> StoredRun | None:
    """The run whose folder or detections ``path`` is, if it is one's."""
    folder = path.parent if path.name == DETECTIONS else path
    metrics_file, scored_file = folder / "metrics.json", folder / "scored.json"
    if not (metrics_file.is_file() and (folder / DETECTIONS).is_file()):
        if (path / "run.json").is_file():
            raise UserError(f"The run in {path} has no scored detections. Finish it with --resume.")
        return None
    metrics = read_json(metrics_file, _CURE)
    if not (isinstance(metrics, dict) and "per_threshold" in metrics):  # another tool's
        return None
    seed = images = None
    left_out: frozenset[str] = frozenset()
    if scored_file.is_file():
        with reading_stored(scored_file, _CURE):
            scored = read_json(scored_file, _CURE)
            seed = scored["seed"]
            images = frozenset(digest for _, digest in scored["images"] if digest)
            left_out = frozenset(scored.get("left_out", ()))
    with reading_stored(metrics_file, _CURE):
        split = metrics["split"]
        return StoredRun(
            folder=folder,
            split=release1.stored_split(split) if images is None else split,
            is_held_out=metrics.get("held_out", metrics.get("train_split") != split),
            seed=seed,
            scoring={key: metrics[key] for key in _SCORING if key in metrics},
            class_ap={name: own["AP"] for name, own in metrics["per_class"].items()},
            images=images,
            left_out=left_out,
        )
