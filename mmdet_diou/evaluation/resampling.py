"""How much a run's score depends on which images happen to be in the test set.

Detections are matched once. AP is then computed again for each of many draws, each without a
quarter of the images, and the same draws serve every run. Leaving out one image at a time would
mistake the steps of 11-point AP for noise, and drawing with replacement understates the noise of a
class that few images hold.

A score and its dependence on the images travel as one vector, a *reading*: the score, then
deviations whose squares add up to its variance over test sets. The difference of two readings is
the reading of the difference.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.annotations.forms import Detections
from mmdet_diou.evaluation.evaluator import Evaluator
from mmdet_diou.evaluation.matching import CUT, FALSE
from mmdet_diou.evaluation.protocols import THRESHOLDS
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import njit

DRAWS = 512
# More images than this are drawn in as many groups, which keeps the draws in the processor's cache.
_MOST_GROUPS = 1024
# The draws overstate the noise of a class in a handful of images, so it needs no heavier tails.
_LEAST_FREEDOM = 4
# A recall of exactly 0.3 must reach the point 0.3 in spite of rounding.
_ROUNDING = np.float32(1e-4)
_ONE = np.float32(1)


class Measured(NamedTuple):
    """All that a comparison needs of a run, in far less room than its detections."""

    figures: dict[str, float | None]
    errors: dict[str, dict[str, float]] | None
    images: int  # that have a detection
    detections_cut: int
    notes: tuple[str, ...]
    ap: NDArray[np.float64]  # a reading
    by_class: NDArray[np.float32]  # (class, draw) each class's share of the deviations
    fits: NDArray[np.float64]  # (N,) each object's overlap where it is found at 0.5, or 0


class Resampler:
    """The draws for one truth."""

    def __init__(self, evaluator: Evaluator) -> None:
        truth, self.evaluator = evaluator.truth, evaluator
        self._group_count = count = min(len(truth.image_ids), _MOST_GROUPS)
        # By id, so that the order in which a file lists its images changes nothing.
        self._groups = evaluator.image_ranks.astype(np.int64) % count
        left_out = round(count / 4)
        one_draw = np.arange(count) >= left_out
        draws = np.random.default_rng(0).permuted(np.tile(one_draw, (DRAWS, 1)), axis=1)
        self._kept = np.ascontiguousarray(draws.T, np.uint8)  # (group, draw)
        self._scale = math.sqrt((count - left_out) / max(left_out, 1) / (DRAWS - 1))

        self._object_groups = self._groups[truth.image_indices]
        objects = np.zeros((len(truth.classes), count), np.float32)
        np.add.at(objects, (truth.labels, self._object_groups), evaluator.counted)
        objects = objects[evaluator.scored_labels]
        self._totals = objects @ self._kept.astype(np.float32)  # (class, draw)
        is_present = self._totals > 0
        self._class_weights = is_present / np.maximum(is_present.sum(axis=0), 1)
        # As many images as would tell as much if each held equally many of the class's objects.
        self._class_images = objects.sum(axis=1) ** 2 / (objects**2).sum(axis=1)
        self.images_with_objects = int(np.count_nonzero(objects.any(axis=0)))

    def measure(self, detections: Detections, errors: bool = False) -> Measured:
        scores, matches = self.evaluator.score(detections, errors)
        images = np.asarray(detections.image_indices, np.int64).ravel()
        groups = self._groups[images]
        recalls = self.evaluator.rules.recalls
        points = 0 if recalls is None else len(recalls) - 1
        drawn = np.array(
            [
                _drawn_ap(groups[rows], outcomes, self._kept, totals, len(THRESHOLDS), points)
                for (_, (rows, outcomes)), totals in zip(
                    sorted(matches.ranked.items()), self._totals, strict=True
                )
            ]
        )
        figures = scores.main_figures()
        ap = figures["AP"] or 0.0
        by_class = (drawn - ap) * self._class_weights
        by_class = (by_class - by_class.mean(axis=1, keepdims=True)) * self._scale
        return Measured(
            figures=figures,
            errors=scores.errors,
            images=int(np.count_nonzero(np.bincount(images))),
            detections_cut=scores.detections_cut,
            notes=scores.notes,
            ap=np.concatenate([[ap], by_class.sum(axis=0)]),
            by_class=by_class.astype(np.float32),
            fits=matches.fits,
        )

    def freedom(self, ours: list[Measured], theirs: list[Measured]) -> float:
        """Degrees of freedom of the gap's variance over images: few, if rare classes make it."""
        a, b = (np.array([run.by_class for run in runs], np.float64) for runs in (ours, theirs))
        variances = ((a.mean(axis=0) - b.mean(axis=0)) ** 2).sum(axis=1)
        freedom = float(max(self.images_with_objects - 1, 1))
        if variances.any():
            by_class = variances.sum() ** 2 / (variances**2 / self._class_images).sum()
            freedom = min(freedom, max(by_class, _LEAST_FREEDOM))
        return 1 / (1 / freedom + 1 / DRAWS)

    def fit_gap(self, ours: Measured, theirs: Measured) -> tuple[NDArray, NDArray]:
        """The reading of the gap in mean overlap, over the objects that both runs find.

        Also how many such objects each group of images has. A mean is smooth, so here the
        deviations are the plain jackknife's. With no such object the reading is NaN.
        """
        return _fit_gap(ours.fits, theirs.fits, self._object_groups, self._group_count)


@njit
def _fit_gap(
    ours: NDArray, theirs: NDArray, groups: NDArray, count: int
) -> tuple[NDArray, NDArray]:
    reading, objects = np.zeros(1 + count), np.zeros(count)
    total = 0
    for n in range(len(groups)):
        if ours[n] > 0 and theirs[n] > 0:
            reading[0] += ours[n] - theirs[n]
            reading[1 + groups[n]] += ours[n] - theirs[n]
            objects[groups[n]] += 1
            total += 1
    reading[0] /= total
    for group in range(count):
        excess = reading[1 + group] - objects[group] * reading[0]
        reading[1 + group] = excess / max(total - objects[group], 1)
    return reading, objects


@njit
def _drawn_ap(
    groups: NDArray, outcomes: NDArray, kept: NDArray, totals: NDArray, steps: int, points: int
) -> NDArray:
    """One class's AP in each draw, from its detections' groups and outcomes, best first.

    ``totals`` are its objects in each draw. Precision is sampled at the recalls 0, 1 / ``points``,
    … 1, or at every hit if ``points`` is 0. Each inner loop runs over the draws, and is vectorised.
    """
    draws, all_steps = len(totals), (1 << steps) - 1
    end = len(outcomes)
    while end and (outcomes[end - 1] == CUT or not outcomes[end - 1] & all_steps):
        end -= 1  # What follows the last hit changes nothing.
    per_hit = np.empty(draws, np.float32)
    for draw in range(draws):
        per_hit[draw] = points / max(totals[draw], 1) if points else 1
    seen = np.zeros(draws, np.float32)
    state = np.zeros((4, steps, draws), np.float32)

    # Down the ranking to count, then back up, where the best precision so far is the interpolated.
    for turn in range(2 * end):
        is_back = turn >= end
        row = 2 * end - 1 - turn if is_back else turn
        outcome, weights = outcomes[row], kept[groups[row]]
        if outcome == CUT:
            continue
        sign = -_ONE if is_back else _ONE
        for step in range(steps * (outcome >> FALSE != all_steps)):
            if (outcome >> (FALSE + step)) & 1:
                continue
            hits, ignored = state[0, step], state[1, step]
            best, sums = state[2, step], state[3, step]
            is_hit = (outcome >> step) & 1
            if is_hit and is_back:
                for draw in range(draws):
                    tries = scalars.maximum(seen[draw] - ignored[draw], _ONE)
                    best[draw] = scalars.maximum(best[draw], hits[draw] / tries)
                    before = hits[draw] - np.float32(weights[draw])
                    reached = np.floor(hits[draw] * per_hit[draw] + _ROUNDING)
                    sums[draw] += best[draw] * (
                        reached - np.floor(before * per_hit[draw] + _ROUNDING)
                    )
                    hits[draw] = before
            else:
                counts = hits if is_hit else ignored
                for draw in range(draws):
                    counts[draw] += sign * np.float32(weights[draw])
        for draw in range(draws):
            seen[draw] += sign * np.float32(weights[draw])

    ap = np.zeros(draws)
    for step in range(steps):
        for draw in range(draws):
            if points:  # The best precision of all is that at the recall 0.
                ap[draw] += (state[3, step, draw] + state[2, step, draw]) / (points + 1) / steps
            else:
                ap[draw] += state[3, step, draw] / max(totals[draw], 1) / steps
    return ap
