"""A data set on disk: its classes, its splits, and which of those train, tune and report."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations import release1, splitting
from mmdet_diou.annotations.classes import as_class_names, case_conflicts, refuse_mistyped, relabel
from mmdet_diou.annotations.folders import Tree
from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.forms import Annotations, describe, raise_fatal
from mmdet_diou.annotations.layout import WHOLE, Layout
from mmdet_diou.annotations.opening import find_layouts
from mmdet_diou.annotations.places import is_plain_split, split_role
from mmdet_diou.errors import UserError, suggest

# "S-train" and "S-test" divide the split S for reporting; "S-fit" and "S-holdout", for tuning.
_SEEDED_PART = re.compile(r"(.+)-(train|test|fit|holdout)")
# "S-without-T" is S less every copy of an image of T. A T that is itself made up has brackets.
_WITHOUT = "-without-"
_WITHOUT_MADE_UP = re.compile(rf"(.+?){_WITHOUT}\(([^()]+)\)")


class Dataset:
    """Made by :func:`open_dataset`. Files are read when first needed, and once.

    ``notes`` gathers what a user should be told: files not used, a seeded split, classes left out.
    """

    def __init__(
        self, path: Path, tree: Tree, layouts: list[Layout], rules: ModuleType = splitting
    ) -> None:
        self.path, self.tree = path, tree
        self.format = layouts[0].format
        self.unused = layouts[0].unused
        self.notes: list[str] = describe(self.unused)
        self._layouts, self._rules = layouts, rules
        self._readers = layouts[0].splits
        self._read: dict[str, Annotations] = {}
        # Of a split's images: those shared with another split, or held out for a purpose.
        self._masks: dict[tuple[str, str], NDArray[np.bool_]] = {}

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits on disk, or the seeded ones of a folder that has none."""
        if self._is_unsplit and self._held_out(WHOLE, "reporting").any():
            return ("train", "test")
        return tuple(self._readers)

    @cached_property
    def class_files(self) -> dict[str, list[str]]:
        """Every class of every split, in label order, with the files that name it."""
        # The training split sets the order, where files list their classes.
        return self._classes_of(sorted(self._readers, key=lambda n: split_role(n) != "train"))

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
            raise self._lacks(
                f"no labelled split that is named as train, val or test. Its splits are "
                f"{', '.join(list(self._readers)[:20])}; label or rename them, or choose one."
            )
        return name

    @cached_property
    def report_split(self) -> str:
        return self.labelled_split or self._part_name(self.whole_split, "test")

    @cached_property
    def train_split(self) -> str:
        """``trainval`` or ``train``, less the reported split's images and their copies."""
        if self.labelled_split is None:
            return self._part_name(self.whole_split, "train")
        names = [name for role in ("trainval", "train") if (name := self._with_role(role))]
        names = names or [name for name in [self._only_unnamed()] if name]
        if not names:
            only = ", ".join(self._readers)
            raise self._lacks(f"no split to train on, only {only}. Add one named train.")

        def worth(name: str) -> tuple[int, int]:
            shared = self._shared(name, self.report_split)
            return int((~shared).sum()), -int(shared.sum())

        is_clear = not self._shared(names[0], self.report_split).any()
        if not is_clear and split_role(self.report_split) == "val":
            names = names[-1:]
        return self.apart(names[0] if is_clear else max(names, key=worth), self.report_split)

    @cached_property
    def tuning_splits(self) -> tuple[str, str]:
        """A split to train on and one to validate on, apart from each other and the reported."""
        train, val, report = self._with_role("train"), self._with_role("val"), self.report_split
        if train and val:
            left = ~self._shared(train, report) & ~self._shared(train, val)
            if left.any() and not self._shared(val, report).all():
                return self.apart(train, report, val), self.apart(val, report)
        return self._part_name(self.train_split, "fit"), f"{self.train_split}-holdout"

    @property
    def idle_splits(self) -> list[str]:
        """Those that nothing trains, tunes or reports on, unless it is told to."""
        chosen = {self._with_role(role) for role in ("trainval", "train", "val", "test")}
        if not (self._with_role("trainval") or self._with_role("train")):
            chosen.add(self._only_unnamed())
        return [name for name in self._candidates if name not in chosen]

    def apart(self, split: str, *others: str) -> str:
        """The name of ``split`` less every image that is in one of ``others``, or has a copy."""
        if split.endswith(release1.SUFFIX):  # a stored run has been trained on it as it is
            return split
        for other in others:
            shared = self._shared(split, other)
            if len(shared) and shared.all():
                raise UserError(
                    f"{self.path}: every image of {split} is in {other} too, so a score would "
                    "mean nothing. Give each split its own images."
                )
            if shared.any():
                split += _WITHOUT + (other if other in self._readers else f"({other})")
                self.read(split)
        return split

    def load(
        self, split: str, classes: str | Sequence[str] | None = None, alone: bool = False
    ) -> Annotations:
        """A split, labelled in the order of ``classes``, or of the data set's own.

        With ``alone``, a split whose file lists its classes is read without opening any other.
        """
        if split.endswith(release1.SUFFIX):
            annotations = self._release_1.load(split.removesuffix(release1.SUFFIX), classes, alone)
            for note in self._release_1.notes:
                self._note(note)
            return replace(annotations, levels=release1.LEVELS)
        annotations = self.read(split)
        raise_fatal(annotations.problems)
        is_alone = alone and FORMATS[self.format].lists_classes
        found = self._classes_of([split]) if is_alone else self.class_files
        wanted = tuple(found) if classes is None else as_class_names(classes)
        raise_fatal(case_conflicts(found, () if classes is None else wanted))
        refuse_mistyped(wanted, found, str(self.path))
        if absent := [name for name in wanted if name not in found]:
            self._note(f"The data has no class {', '.join(map(repr, absent))}.")
        counts = np.bincount(annotations.labels, minlength=len(annotations.classes))
        listed, pairs = set(wanted), zip(annotations.classes, counts, strict=True)
        if unwanted := [f"{n} of {name!r}" for name, n in pairs if n and name not in listed]:
            self._note(f"{split}: boxes of unlisted classes are left out: {', '.join(unwanted)}.")
        return relabel(annotations, wanted, self._category_ids(annotations, list(found)))

    def is_withheld(self, split: str) -> bool:
        """Whether a split is a benchmark's test set, which only its server can score."""
        return split in self._readers and self._readers[split].withheld

    def read(self, split: str) -> Annotations:
        """A split under its own classes, as far as it can be read, with its ``problems``.

        Its arrays are shared by the whole process, and must not be changed.
        """
        if split.endswith(release1.SUFFIX):
            annotations = self._release_1.read(split.removesuffix(release1.SUFFIX))
            return replace(annotations, levels=release1.LEVELS)
        if split not in self._read:
            root = (str(self.path), self.tree.image_root)
            self._read[split] = replace(self._make(split), split=split, root=root)
        return self._read[split]

    def every_image(self) -> list[Path]:
        """Those of all splits on disk, each once."""
        paths = (path for name in self._readers for path in self.read(name).image_paths)
        return list(filter(None, dict.fromkeys(paths)))

    @cached_property
    def _release_1(self) -> "Dataset":
        layout = release1.layout(self.tree, self._layouts, self.path.is_dir())
        return Dataset(self.path, self.tree, [layout], release1)

    def _classes_of(self, splits: Sequence[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for split in splits:
            quicker = None if split in self._read else self._readers[split].class_files
            for name, file in quicker() if quicker else _class_files(self.read(split)):
                found.setdefault(name, []).append(file)
        return found if FORMATS[self.format].lists_classes else dict(sorted(found.items()))

    def _category_ids(self, annotations: Annotations, classes: list[str]) -> dict[str, int | str]:
        """What a file of detections calls each class that a detector may know."""
        record = FORMATS[self.format]
        if record.lists_classes:
            own = dict(zip(annotations.classes, annotations.category_ids, strict=True))
            return {name: own.get(name, name) for name in classes}
        numbered = {name: number for number, name in enumerate(classes, 1)}
        standard = record.standard_classes if set(classes) <= set(record.standard_classes) else ()
        return {**{name: name for name in standard}, **numbered}

    def _make(self, split: str) -> Annotations:
        if split in self._readers:
            return self._readers[split].read()
        if self._is_unsplit and split in ("train", "test"):
            return self._seeded_part(WHOLE, split)
        whole, _, other = split.rpartition(_WITHOUT)
        if made_up := _WITHOUT_MADE_UP.fullmatch(split):
            whole, other = made_up.groups()
        if whole and (made_up or other in self._readers):
            shared = self._shared(whole, other)
            use = "validation" if split_role(whole.partition(_WITHOUT)[0]) == "val" else "training"
            self._note(
                f"{shared.sum()} images of {whole} are in {other} too, or have a copy there, and "
                f"are left out of {use}."
            )
            return self.read(whole).select_images(~shared)
        if part := _SEEDED_PART.fullmatch(split):
            return self._seeded_part(part[1], part[2])
        # "val" finds "valid" and "val2017".
        if split.isalpha() and is_plain_split(split):
            named = [name for name in self._candidates if split_role(name) == split_role(split)]
            if name := self._with_role(split_role(split)) or next(iter(named), None):
                return self.read(name)
        known = {*self._readers, *self.splits}
        raise UserError(f"{self.path} has no split {split!r}. {suggest(split, known)}")

    @property
    def _is_unsplit(self) -> bool:
        return list(self._readers) == [WHOLE]

    @property
    def _candidates(self) -> list[str]:
        return [name for name, own in self._readers.items() if not (own.withheld or own.is_extra)]

    def _only_unnamed(self) -> str | None:
        names = [name for name in self._candidates if not split_role(name)]
        return names[0] if len(names) == 1 else None

    def _with_role(self, role: str | None) -> str | None:
        """The plainest, then the newest, name: ``val2017`` before ``val2014`` and ``val_small``."""
        names = [name for name in self._candidates if split_role(name) == role]
        for name in sorted(sorted(names, reverse=True), key=lambda n: len(re.sub(r"\d", "", n))):
            annotations = self.read(name)
            # A broken split keeps its role, so that its error is shown and no other stands in.
            if len(annotations.boxes) or any(problem.fatal for problem in annotations.problems):
                return name
        return None

    def _lacks(self, what: str) -> UserError:
        """With the likely causes: an empty list, a folder that is absent, files not used."""
        empty = (self.read(name) for name in self._candidates if split_role(name))
        causes = [problem for split in empty if not split.image_ids for problem in split.problems]
        return UserError("\n".join([f"{self.path} has {what}", *describe([*causes, *self.unused])]))

    def _part_name(self, whole: str, part: str) -> str:
        name = part if whole == WHOLE and self._is_unsplit else f"{whole}-{part}"
        self.read(name)
        return name

    def _held_out(self, whole: str, purpose: str) -> NDArray[np.bool_]:
        annotations = self.read(whole)
        if len(annotations.image_ids) < 2:
            return np.zeros(len(annotations.image_ids), np.bool_)
        if (whole, purpose) not in self._masks:
            self._masks[whole, purpose] = self._rules.held_out_images(annotations, purpose)
        return self._masks[whole, purpose]

    def _seeded_part(self, whole: str, part: str) -> Annotations:
        annotations = self.read(whole)
        purpose = "reporting" if part in ("train", "test") else "tuning"
        held_out = self._held_out(whole, purpose)
        if not held_out.any():
            raise_fatal(annotations.problems)
            count = f"{len(held_out)}, all alike" if len(held_out) > 1 else len(held_out)
            raise UserError(f"{self.path}: {whole} has too few images ({count}) to hold some out.")
        self._note(
            f"The data has no split for {purpose}, so a seeded split holds out "
            f"{held_out.sum()} of the {len(held_out)} images of {whole!r}."
        )
        return annotations.select_images(held_out if part in ("test", "holdout") else ~held_out)

    def _shared(self, split: str, other: str) -> NDArray[np.bool_]:
        if (split, other) not in self._masks:
            found = self._rules.shared_images(self.read(split), self.read(other))
            self._masks[split, other] = found
        return self._masks[split, other]

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _class_files(annotations: Annotations) -> list[tuple[str, str]]:
    if FORMATS[annotations.format].lists_classes:
        source = next(iter(annotations.sources), annotations.split)
        return [(name, source) for name in annotations.classes]
    objects = zip(annotations.labels.tolist(), annotations.image_indices.tolist(), strict=True)
    return [(annotations.classes[label], annotations.sources[image]) for label, image in objects]


def _absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def open_dataset(
    path: str | os.PathLike[str], images: str | os.PathLike[str] | None = None
) -> Dataset:
    """A VOC, COCO or YOLO folder, or YOLO's YAML; or, as one split, a COCO JSON or a list.

    ``images`` names the folder of the images, where they lie elsewhere. A second call reads
    nothing again, unless a file has changed.
    """
    path = _absolute(path)
    return Dataset(Path(path), *find_layouts(path, None if images is None else _absolute(images)))
