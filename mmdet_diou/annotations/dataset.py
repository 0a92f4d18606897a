"""A data set on disk: its classes, its splits, and which of those train, tune and report."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.classes import as_class_names, case_conflicts, refuse_mistyped, relabel
from mmdet_diou.annotations.coco import find_coco, open_coco_file
from mmdet_diou.annotations.folders import STANDARD_SPLITS, split_role
from mmdet_diou.annotations.forms import Annotations, raise_fatal
from mmdet_diou.annotations.layout import WHOLE, Layout
from mmdet_diou.annotations.splitting import held_out_images, shared_images
from mmdet_diou.annotations.voc import VOC_CLASSES, find_voc, open_voc_list
from mmdet_diou.errors import UserError, suggest

# "S-train" and "S-test" divide the split S for reporting; "S-fit" and "S-holdout", for tuning.
_SEEDED_PART = re.compile(r"(.+)-(train|test|fit|holdout)")
_WITHOUT = "-without-"


class Dataset:
    """Made by :func:`open_dataset`. Files are read when first needed, and once.

    ``notes`` gathers what a user should be told: a seeded split, classes left out.
    """

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.format = layout.format
        self.notes: list[str] = []
        self._readers = layout.splits
        self._read: dict[str, Annotations] = {}

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits on disk, or the seeded ones of a folder that has none."""
        if self._is_unsplit and len(self.read(WHOLE).image_ids) > 1:
            return ("train", "test")
        return tuple(self._readers)

    @cached_property
    def class_files(self) -> dict[str, list[str]]:
        """Every class of every split, in label order, with the files that name it."""
        found: dict[str, list[str]] = {}
        # The training split sets the order of COCO's classes.
        for split in sorted(self._readers, key=lambda name: split_role(name) != "train"):
            quicker = None if split in self._read else self._readers[split].class_files
            for name, file in quicker() if quicker else _class_files(self.read(split)):
                found.setdefault(name, []).append(file)
        return dict(sorted(found.items())) if self.format == "voc" else found

    @property
    def classes(self) -> tuple[str, ...]:
        raise_fatal(case_conflicts(self.class_files))
        return tuple(self.class_files)

    @cached_property
    def labelled_split(self) -> str | None:
        """The split that is there to be scored: ``test`` if it has labels, else ``val``."""
        return self._with_role("test") or self._with_role("val")

    @cached_property
    def whole_split(self) -> str:
        """The split to divide, or to score whole, where none is meant for scoring."""
        name = self._with_role("trainval") or self._with_role("train") or self._only_unnamed()
        if name is None:
            raise UserError(
                f"{self.path} has no labelled split that is named as train, val or test. "
                f"Its splits are {', '.join(self._readers)}; rename them, or choose one."
            )
        return name

    @cached_property
    def report_split(self) -> str:
        return self.labelled_split or self._part_name(self.whole_split, "test")

    @cached_property
    def train_split(self) -> str:
        """``trainval`` if that leaves the reported split out, else ``train``."""
        if self.labelled_split is None:
            return self._part_name(self.whole_split, "train")
        names = [name for role in ("trainval", "train") if (name := self._with_role(role))]
        names = names or [name for name in [self._only_unnamed()] if name]
        if not names:
            raise UserError(
                f"{self.path} has no split to train on, only {', '.join(self._readers)}. "
                "Add one named train."
            )
        for name in names:
            if not self._shared(name, self.report_split).any():
                return name
        name = names[-1]
        shared = self._shared(name, self.report_split)
        if shared.all():
            raise UserError(
                f"{self.path}: every image of {name} is in {self.report_split} too, so a score "
                "would mean nothing. Give each split its own images."
            )
        self._note(
            f"{shared.sum()} images of {name} are in {self.report_split} too, "
            "and are left out of training."
        )
        return f"{name}{_WITHOUT}{self.report_split}"

    @cached_property
    def tuning_splits(self) -> tuple[str, str]:
        """A split to train on and one to validate on, both apart from the reported one."""
        train, val = self._with_role("train"), self._with_role("val")
        if train and val:
            pairs = ((train, val), (train, self.report_split), (val, self.report_split))
            if not any(self._shared(*pair).any() for pair in pairs):
                return train, val
        return self._part_name(self.train_split, "fit"), f"{self.train_split}-holdout"

    def apart(self, split: str, *others: str) -> str:
        for other in others:
            if self._shared(split, other).any():
                return f"{split}{_WITHOUT}{other}"
        return split

    def load(
        self, split: str, classes: str | Sequence[str] | None = None, alone: bool = False
    ) -> Annotations:
        """A split, labelled in the order of ``classes``, or of the data set's own."""
        annotations = self.read(split)
        raise_fatal(annotations.problems)
        wanted = self.classes if classes is None else as_class_names(classes)
        raise_fatal(case_conflicts(self.class_files, wanted))
        refuse_mistyped(wanted, self.class_files, str(self.path))
        if absent := [name for name in wanted if name not in self.class_files]:
            self._note(f"The data has no class {', '.join(map(repr, absent))}.")
        counts = np.bincount(annotations.labels, minlength=len(annotations.classes))
        listed, pairs = set(wanted), zip(annotations.classes, counts, strict=True)
        if unwanted := [f"{n} of {name!r}" for name, n in pairs if n and name not in listed]:
            self._note(f"{split}: boxes of unlisted classes are left out: {', '.join(unwanted)}.")
        return relabel(annotations, wanted, self._category_ids(annotations))

    def is_withheld(self, split: str) -> bool:
        """Whether a split is a benchmark's test set, which only its server can score."""
        return split in self._readers and self._readers[split].withheld

    def read(self, split: str) -> Annotations:
        """A split under its own classes, as far as it can be read, with its ``problems``."""
        split = split.removesuffix("@1")
        if split not in self._read:
            self._read[split] = replace(self._make(split), split=split)
        return self._read[split]

    def _category_ids(self, annotations: Annotations) -> dict[str, int | str]:
        """What a COCO results file calls each class that a detector may know."""
        if self.format == "coco":
            own = dict(zip(annotations.classes, annotations.category_ids, strict=True))
            return {name: own.get(name, name) for name in self.class_files}
        numbered = {name: number for number, name in enumerate(self.class_files, 1)}
        # A part of VOC may well lack some of its classes.
        standard = VOC_CLASSES if numbered.keys() <= set(VOC_CLASSES) else ()
        return {**{name: name for name in standard}, **numbered}

    def _make(self, split: str) -> Annotations:
        if split in self._readers:
            return self._readers[split].read()
        if self._is_unsplit and split in ("train", "test"):
            return self._seeded_part(WHOLE, split)
        whole, _, other = split.partition(_WITHOUT)
        if whole in self._readers and other in self._readers:
            return self.read(whole).select_images(~self._shared(whole, other))
        if part := _SEEDED_PART.fullmatch(split):
            return self._seeded_part(part[1], part[2])
        # "val" finds "valid" and "val2017".
        if split in STANDARD_SPLITS and (name := self._with_role(split)):
            return self.read(name)
        known = {*self._readers, *self.splits}
        raise UserError(f"{self.path} has no split {split!r}. {suggest(split, known)}")

    @property
    def _is_unsplit(self) -> bool:
        return list(self._readers) == [WHOLE]

    def _only_unnamed(self) -> str | None:
        names = [
            name for name in self._readers if not split_role(name) and not self.is_withheld(name)
        ]
        return names[0] if len(names) == 1 else None

    def _with_role(self, role: str) -> str | None:
        """The plainest, then the newest, name: ``val2017`` before ``val2014`` and ``val_small``."""
        names = [n for n in self._readers if split_role(n) == role and not self.is_withheld(n)]
        for name in sorted(sorted(names, reverse=True), key=lambda n: len(re.sub(r"\d", "", n))):
            annotations = self.read(name)
            # A broken split keeps its role, so that its error is shown and no other stands in.
            if len(annotations.boxes) or any(problem.fatal for problem in annotations.problems):
                return name
        return None

    def _part_name(self, whole: str, part: str) -> str:
        name = part if whole == WHOLE and self._is_unsplit else f"{whole}-{part}"
        self.read(name)
        return name

    def _seeded_part(self, whole: str, part: str) -> Annotations:
        annotations = self.read(whole)
        count = len(annotations.image_ids)
        if count < 2:
            raise_fatal(annotations.problems)
            raise UserError(f"{self.path}: {whole} has too few images ({count}) to hold some out.")
        purpose = "reporting" if part in ("train", "test") else "tuning"
        held_out = held_out_images(annotations, purpose)
        self._note(
            f"The data has no split for {purpose}, so a seeded split holds out "
            f"{held_out.sum()} of the {count} images of {whole!r}."
        )
        return annotations.select_images(held_out if part in ("test", "holdout") else ~held_out)

    def _shared(self, split: str, other: str) -> np.ndarray:
        return shared_images(self.read(split), self.read(other))

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _class_files(annotations: Annotations) -> list[tuple[str, str]]:
    if annotations.format == "coco":
        return [(name, file) for name in annotations.classes for file in annotations.sources[:1]]
    objects = zip(annotations.labels.tolist(), annotations.image_indices.tolist(), strict=True)
    return [(annotations.classes[label], annotations.sources[image]) for label, image in objects]


def _find_layout(folder: Path, images: Path | None) -> Layout | None:
    voc = find_voc(folder, images)
    if voc and WHOLE not in voc.splits:
        return voc
    # A folder may hold its labels in both formats; the one that names splits is meant.
    coco = find_coco(folder, images)
    if coco and (voc is None or any(map(split_role, coco.splits))):
        return coco
    return voc


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def open_dataset(
    path: str | os.PathLike[str], images: str | os.PathLike[str] | None = None
) -> Dataset:
    """A VOC folder, a VOCdevkit or a COCO folder; or, as one split, a COCO JSON or a VOC id list.

    ``images`` names the folder of the images, where it is not one of the usual ones.
    """
    path, image_folder = _absolute(path), None if images is None else _absolute(images)
    if image_folder and not os.path.isdir(image_folder):
        raise UserError(f"{image_folder} is not a folder. Name the one that holds the images.")
    if os.path.isfile(path):
        if path.suffix.lower() == ".xml":
            raise UserError(f"{path} is a single XML file. Give the VOC folder that holds it.")
        open_file = open_voc_list if path.suffix.lower() == ".txt" else open_coco_file
        return Dataset(path, open_file(path, image_folder))
    if not os.path.isdir(path):
        raise UserError(f"{path} does not exist. Give a VOC folder, a COCO folder or a COCO JSON.")
    layout = _find_layout(path, image_folder)
    if layout is None:
        # An archive unpacks into a folder of its own.
        inner = folders.subfolders(path)
        wrapped = inner[0] if len(inner) == 1 else folders.subfolder(path, "VOCdevkit")
        layout = _find_layout(wrapped, image_folder) if wrapped else None
    if layout is None:
        raise UserError(
            f"{path} holds no VOC or COCO annotations. Expected Annotations/*.xml, XML files "
            "beside the images, annotations/*.json, or train/_annotations.coco.json."
        )
    return Dataset(path, layout)
