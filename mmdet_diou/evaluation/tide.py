"""What each type of error costs: the AP gained by fixing that type alone.

The types and their fixes are those of TIDE (Bolya et al., ECCV 2020). The matching and the
integration are the protocol's own, so a cost adds to the AP50 or AP75 that is shown beside it.
"""

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Annotations
from mmdet_diou.evaluation.matching import CUT, FALSE, Matches, average_precision, overlap_above
from mmdet_diou.evaluation.protocols import AT_50, AT_75, THRESHOLDS
from mmdet_diou.jit.decorators import njit

ERROR_TYPES = {
    "cls": "well placed, wrong class",
    "loc": "right class, poorly placed",
    "both": "wrong class and poorly placed",
    "dupe": "a second detection of an object",
    "bkg": "on the background",
    "miss": "an object with no detection near it",
}
# The first six are also the fixes, in the order above. _UNFIXED is the run as it is.
_CLS, _LOC, _BOTH, _DUPE, _BKG, _MISS, _UNFIXED = range(7)
_STEPS = np.array([AT_50, AT_75])
_BACKGROUND = 0.1


def error_costs(
    truth: Annotations,
    counted: NDArray[np.bool_],
    columns: tuple[NDArray, ...],
    matches: Matches,
    overlap_rules: tuple[float, bool],
    recalls: NDArray | None,
) -> dict[str, dict[str, float]]:
    """``{"0.50": {"cls": cost, …}, "0.75": …}`` for the detections in ``columns``."""
    boxes, scores, images, labels = columns
    objects = np.flatnonzero(counted)
    objects = objects[truth.image_indices[objects].argsort(kind="stable")]
    true_labels, found_at = truth.labels[objects], matches.found_at[objects]
    # A class with no object was not matched, but its detections may be others' class errors.
    outcomes = np.zeros(len(scores), np.int32)
    for rows, own in matches.ranked.values():
        outcomes[rows] = own
    types, fixers = _classify(
        (boxes, scores, images, labels, outcomes),
        (np.asarray(truth.boxes, np.float64)[objects], true_labels, found_at),
        truth.image_indices[objects].searchsorted(np.arange(len(truth.image_ids) + 1)),
        _STEPS,
        THRESHOLDS[_STEPS],
        overlap_rules,
    )

    costs = {}
    class_count = len(truth.classes)
    totals = np.bincount(true_labels, minlength=class_count)
    for step, own_types, own_fixers in zip(_STEPS.tolist(), types, fixers, strict=True):
        is_missed = (own_fixers < 0) & ((found_at >> step) & 1 == 0)
        missed = np.bincount(true_labels[is_missed], minlength=class_count)
        fixing, fixed_labels = own_fixers[own_fixers >= 0], true_labels[own_fixers >= 0]
        is_moved = own_types[fixing] == _CLS
        becomes_hit = np.zeros(len(scores), np.bool_)
        becomes_hit[fixing[~is_moved]] = True
        # The scores of the class errors that become hits, by their new class and best first.
        moved, new_labels = scores[fixing[is_moved]], fixed_labels[is_moved]
        order = np.lexsort((-moved, new_labels))
        moved, starts = moved[order], new_labels[order].searchsorted(np.arange(class_count + 1))

        ap = []
        for label, (rows, own) in sorted(matches.ranked.items()):
            arrivals = moved[starts[label] : starts[label + 1]]
            precisions = _fixed_precisions(
                rows, own, scores, own_types, becomes_hit, arrivals, step, totals[label]
            )
            left = np.full(_UNFIXED + 1, totals[label])
            left[_MISS] -= missed[label]
            ap.append(average_precision(precisions, left, recalls)[0][:, 0])
            if left[_MISS] == 0 and len(rows):
                ap[-1][_MISS] = 0  # Its false positives remain. With none, the class is left out.
        # Where every object is missed and nothing is detected, no error is left after the fix.
        means = np.ma.masked_invalid(ap).mean(axis=0).filled(1.0)
        gains = np.maximum(means[:_UNFIXED] - means[_UNFIXED], 0).tolist()
        costs[f"{THRESHOLDS[step]:.2f}"] = dict(zip(ERROR_TYPES, gains, strict=True))
    return costs


@njit
def _classify(
    found: tuple[NDArray, NDArray, NDArray, NDArray, NDArray],
    objects: tuple[NDArray, NDArray, NDArray],
    image_starts: NDArray,
    steps: NDArray,
    thresholds: NDArray,
    overlap_rules: tuple[float, bool],
) -> tuple[NDArray, NDArray]:
    """For each of ``steps``: each detection's type of error, and each object's fixer.

    A fixer is the row of the best-scoring Loc or Cls error on an object that was not found, or −1.
    """
    boxes, scores, images, labels, outcomes = found
    true_boxes, true_labels, found_at = objects
    pixel, giou = overlap_rules
    types = np.empty((len(steps), len(scores)), np.int8)
    fixers = np.empty((len(steps), len(true_labels)), np.int64)
    fixers[:] = -1
    for row in range(len(scores)):
        if outcomes[row] == CUT:
            continue
        box = (boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3])
        own_overlap = other_overlap = 0.0
        own = other = -1
        for n in range(image_starts[images[row]], image_starts[images[row] + 1]):
            true_box = (true_boxes[n, 0], true_boxes[n, 1], true_boxes[n, 2], true_boxes[n, 3])
            overlap = overlap_above(_BACKGROUND, box, true_box, pixel, giou, False)
            if overlap == 0:
                continue
            if true_labels[n] == labels[row]:
                if overlap > own_overlap:
                    own, own_overlap = n, overlap
            elif overlap > other_overlap:
                other, other_overlap = n, overlap

        for index in range(len(steps)):
            step, threshold, aim = steps[index], thresholds[index], -1
            if (outcomes[row] >> step) & 1:
                continue
            if _BACKGROUND <= own_overlap <= threshold:
                types[index, row], aim = _LOC, own
            elif other_overlap >= threshold:
                types[index, row], aim = _CLS, other
            elif own_overlap >= threshold:
                types[index, row] = _DUPE
            else:
                types[index, row] = _BKG if other_overlap <= _BACKGROUND else _BOTH
            if aim >= 0 and not (found_at[aim] >> step) & 1:
                rival = fixers[index, aim]
                if rival < 0 or scores[row] > scores[rival]:
                    fixers[index, aim] = row
    return types, fixers


@njit
def _fixed_precisions(
    rows: NDArray,
    outcomes: NDArray,
    scores: NDArray,
    types: NDArray,
    becomes_hit: NDArray,
    arrivals: NDArray,
    step: int,
    total: int,
) -> NDArray:
    """One class's precision at each hit under each fix, as (fix, object, 1).

    ``arrivals`` are the descending scores of the hits that fixing class errors brings to it.
    """
    precisions = np.zeros((_UNFIXED + 1, total, 1))
    hits, mended = np.zeros(_UNFIXED + 1, np.int64), np.zeros(_UNFIXED + 1, np.int64)
    false = arrived = 0
    for place in range(len(rows) + 1):
        while arrived < len(arrivals) and (
            place == len(rows) or arrivals[arrived] > scores[rows[place]]
        ):
            arrived += 1
            hits[_CLS] += 1
            precisions[_CLS, hits[_CLS] - 1, 0] = hits[_CLS] / (hits[_CLS] + false - mended[_CLS])
        if place == len(rows) or outcomes[place] == CUT:
            continue
        row, first, end = rows[place], 0, _UNFIXED + 1
        if not (outcomes[place] >> step) & 1:
            is_false = (outcomes[place] >> (FALSE + step)) & 1
            false += is_false
            mended[types[row]] += is_false
            if not becomes_hit[row]:
                continue
            first, end = _LOC, _LOC + 1
        for fix in range(first, end):
            hits[fix] += 1
            precisions[fix, hits[fix] - 1, 0] = hits[fix] / (hits[fix] + false - mended[fix])
    return precisions
