"""What a data set holds, and what is wrong with it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmdet_diou.annotations.checks import (
    SplitCheck,
    box_notes,
    check_split,
    not_trained_on,
    unlabelled_images,
    unlearnt_classes,
)
from mmdet_diou.annotations.classes import case_conflicts
from mmdet_diou.annotations.dataset import Dataset
from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.forms import COCO_SIZE_LIMITS, Annotations, Problem, box_areas, describe
from mmdet_diou.annotations.places import split_role
from mmdet_diou.errors import UserError

_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    checks: dict[str, SplitCheck]  # for each split that has labels
    train_split: str | None
    report_split: str | None
    problems: list[Problem]  # the fatal ones first
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        classes = list(self.dataset.class_files)
        splits = {name: _counts(self.dataset.read(name), classes) for name in self.dataset.splits}
        for name, check in self.checks.items():
            splits[name] |= {
                "boxes_without_area": check.without_area,
                "boxes_across_border": check.across_border,
                "boxes_repeated": check.repeated,
            }
        return {
            "format": self.dataset.format,
            "classes": classes,
            "splits": splits,
            "train_split": self.train_split,
            "report_split": self.report_split,
            "problems": [problem._asdict() for problem in self.problems],
            "notes": self.notes,
        }


def survey(dataset: Dataset) -> Survey:
    """Every problem at once, where training and scoring stop at the first fatal ones."""
    notes = []
    chosen: dict[str, str | None] = dict.fromkeys(("train_split", "report_split"))
    for role in chosen:
        try:
            chosen[role] = getattr(dataset, role)
        except UserError as error:
            notes.append(str(error).partition("\n")[0])
    train, report = chosen.values()
    checks: dict[str, SplitCheck] = {}
    problems: list[Problem] = []
    for name in dataset.splits:
        split = dataset.read(name)
        is_broken = any(problem.fatal for problem in split.problems)
        if dataset.is_withheld(name) or not (len(split.boxes) or is_broken):
            notes.append(f"{name} has no labels, so it is neither checked nor used.")
            problems += [] if dataset.is_withheld(name) else split.problems
        else:
            checks[name] = check_split(split)
            problems += checks[name].problems
            is_trained = name != report and split_role(name) not in ("val", "test")
            notes += box_notes(name, checks[name], is_trained)
    problems += case_conflicts(dataset.class_files)
    if not checks:
        problems.append(Problem(str(dataset.path), "holds no box at all. Label some objects."))
    if train and report:
        notes += unlearnt_classes([dataset.read(train)], dataset.read(report))
        notes += not_trained_on(dataset, set(dataset.splits) - set(checks))
        for name in (train, report):
            if len(ignored := dataset.read(name).ignored) and ignored.all():
                message = f"{name} has only {FORMATS[dataset.format].ignored} objects."
                problems.append(Problem(str(dataset.path), f"{message} Unmark the ordinary ones."))
    problems += dataset.unused
    if not any(problem.fatal for problem in problems):  # else a broken file hides its images
        problems += unlabelled_images(dataset)
    listed = set(describe(dataset.unused))
    return Survey(
        dataset,
        checks,
        train,
        report,
        problems=sorted(dict.fromkeys(problems), key=lambda problem: not problem.fatal),
        notes=[note for note in dict.fromkeys([*dataset.notes, *notes]) if note not in listed],
    )


def _counts(split: Annotations, classes: list[str]) -> dict[str, Any]:
    per_class = Counter(split.classes[label] for label in split.labels.tolist())
    per_image = np.bincount(split.image_indices, minlength=len(split.image_ids))
    sides = split.boxes[:, 2:] - split.boxes[:, :2]
    sizes = np.bincount(np.searchsorted(COCO_SIZE_LIMITS, box_areas(split.boxes)), minlength=3)
    return {
        "images": len(split.image_ids),
        "boxes": len(split.boxes),
        "ignored": int(split.ignored.sum()),
        "images_without_boxes": int((per_image == 0).sum()),
        "most_boxes_in_an_image": int(per_image.max(initial=0)),
        "per_class": {name: per_class[name] for name in classes},
        "box_sizes": {
            **dict(zip(("small", "medium", "large"), sizes.tolist(), strict=True)),
            "width": _quantiles(sides[:, 0]),
            "height": _quantiles(sides[:, 1]),
        },
    }


def _quantiles(values: np.ndarray) -> dict[str, float]:
    if not len(values):
        return {}
    figures = np.quantile(values, list(_QUANTILES.values())).round(2).tolist()
    return dict(zip(_QUANTILES, figures, strict=True))
