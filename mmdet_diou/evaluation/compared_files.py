"""Comparing detections that are on disk."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmdet_diou.annotations import Detections, open_dataset, read_detections
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation.comparison import Comparison, compare
from mmdet_diou.evaluation.saved import load_pair
from mmdet_diou.evaluation.stored_runs import DETECTIONS, StoredRun, stored_run, unseen_images

PathLike = str | os.PathLike[str]


def compare_files(
    truth: PathLike,
    rows: Mapping[str, PathLike | Sequence[PathLike]],
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
    **options: Any,
) -> Comparison:
    """What ``mmdet-diou compare`` does. See :func:`compare` for the ``options``.

    Args:
        truth: As for :func:`evaluate_files`, and so are ``split`` and ``classes``.
        rows: Each row's detections or run folders, one for each seed. The first is the baseline.
    """
    if len(rows) < 2:
        raise UserError("Give at least two rows to compare: the baseline, then the others.")
    paths = {name: _paths(name, given) for name, given in rows.items()}
    stored = {path: stored_run(path) for own in paths.values() for path in own}
    own_splits = [run.split for run in stored.values() if run]
    at_hand = _splits_at_hand(truth, own_splits)
    split = split or next(iter(at_hand), None)
    first = next(iter(stored))
    annotations, first_found, notes = load_pair(truth, first, split, classes)
    in_memory = {first: first_found}
    del first_found
    keep, seen = unseen_images(annotations, stored.values())

    def read(path: Path) -> Detections:
        if path in in_memory:
            found = in_memory.pop(path)
        else:
            found = read_detections(path, annotations, classes is not None)
        run = stored[path]
        if not (run and (objection := run.objection(annotations, found, run.split in at_hand))):
            return found
        if path != run.folder:
            return replace(found, notes=(*found.notes, f"The run in {run.folder} {objection}."))
        raise UserError(
            f"The run in {path} {objection}. Give the --gt and --split that it reported on, or "
            f"score it on this data with `mmdet-diou test`. To use its detections as they are, "
            f"name {path / DETECTIONS}."
        )

    def read_unseen(path: Path) -> Detections:
        return read(path).select_images(keep) if seen else read(path)

    runs = {
        name: [partial(read_unseen, path) for path in _in_order_of_seed(own, stored)]
        for name, own in paths.items()
    }
    comparison = compare(annotations.select_images(keep), runs, **options)
    return replace(comparison, notes=(*notes, *seen, *comparison.notes))


def _splits_at_hand(truth: PathLike, names: list[str]) -> list[str]:
    """Those of ``names`` that the data set has, on disk or as a seeded part."""
    if not names:
        return []
    dataset, found = open_dataset(truth), []
    for name in dict.fromkeys(names):
        with suppress(UserError):
            dataset.read(name)
            found.append(name)
    return found


def _paths(name: str, given: PathLike | Sequence[PathLike]) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    paths = [Path(os.path.expanduser(path)) for path in listed]
    if not paths:
        raise UserError(f"The row {name!r} has no detections. Give it a file or a run's folder.")
    for number, path in enumerate(paths):
        if not path.exists():
            raise UserError(f"{path} does not exist. Give detections, or a run's folder.")
        if any(map(path.samefile, paths[:number])):
            raise UserError(f"The row {name!r} has {path} twice. Each run is to be another seed.")
    return paths


def _in_order_of_seed(paths: list[Path], stored: Mapping[Path, StoredRun | None]) -> list[Path]:
    """So that runs of one seed are paired, in whatever order they were named."""
    seeds = {path: run.seed for path in paths if (run := stored[path]) and run.seed is not None}
    return sorted(paths, key=seeds.__getitem__) if len(seeds) == len(paths) else paths
