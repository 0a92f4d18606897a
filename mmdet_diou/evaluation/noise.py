"""The noise in a gap between two rows, from seeds and from test images, and its interval.

The variance is split as in Obuchowski and Rockette's model of readers and cases (1995). The spread
over seeds sees all noise that differs from run to run. Resampled images see all noise that depends
on the images. What both see, each run erring on other objects, must count only once.

The two parts are joined as by Banerjee (1961), each with Student's t of its own. One t on joint
degrees of freedom would be too sure when a few seeds agree by luck.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

# A row's readings (see resampling.py) by seed.
Readings = Mapping[Hashable, NDArray[np.float64]]


@dataclass(frozen=True)
class Noise:
    """A mean gap, and variances of that mean. With one run a side, ``own`` and ``pooled`` are 0."""

    mean: float
    lasting: float  # a row suits these images by luck; no number of seeds shrinks it
    image_freedom: float
    passing: float = 0.0  # each run errs on other objects, as the images show it
    own: float = 0.0  # over the seeds of the two rows
    own_freedom: float = 1.0
    pooled: float = 0.0  # over the seeds of all rows
    pooled_freedom: float = 1.0

    @property
    def from_seeds(self) -> float:
        return max(self.own, self.pooled, self.passing)

    def half_width(self, tail: float, looks: float = 1.0) -> float:
        """Of the interval that misses the true gap on each side with the chance ``tail``.

        Where the gap is looked at after each new seed, the seeds' noise has ``looks`` chances to
        mislead. The images' has one, as they stay the same.
        """
        from scipy.special import stdtrit  # slow to import, and `eval` does without

        # The two rows' own spread guards against one noisy row. Held to its few degrees of freedom
        # it would undo the pooling, so it borrows most of the pool's: less with repeated looks,
        # each of which is a chance to catch that row's seeds agreeing by luck.
        borrowed = 2 / 3 / looks * (self.pooled_freedom - self.own_freedom)
        own_freedom = self.own_freedom + borrowed
        freedoms = (own_freedom, self.pooled_freedom, self.image_freedom, self.image_freedom)
        squares = stdtrit(freedoms, (tail / looks,) * 3 + (tail,)) ** 2
        *seeds, images = (squares * (self.own, self.pooled, self.passing, self.lasting)).tolist()
        return math.sqrt(max(seeds) + images)

    def p_value(self, looks: float = 1.0) -> float:
        """One minus the confidence at which the interval just reaches 0, by bisection."""
        low, high = -50.0, math.log(0.5)
        for _ in range(50):
            middle = (low + high) / 2
            reaches = self.half_width(math.exp(middle), looks) >= abs(self.mean)
            low, high = (middle, high) if reaches else (low, middle)
        return 2 * math.exp(high)

    def with_seeds(self, now: int, then: float) -> "Noise":
        """What is to be expected if the ``now`` seeds become ``then``."""
        share, growth = now / then, (then - 1) / (now - 1)
        return replace(
            self,
            passing=self.passing * share,
            own=self.own * share,
            pooled=self.pooled * share,
            own_freedom=self.own_freedom * growth,
            pooled_freedom=self.pooled_freedom * growth,
        )


def split_noise(
    ours: Readings, theirs: Readings, others: Sequence[Readings], image_freedom: float
) -> Noise:
    """The noise in ours − theirs. Runs are paired if the two rows have the same seeds.

    ``others`` are further rows of independent runs, which show how large the seeds' noise is.
    """
    is_paired = ours.keys() == theirs.keys()
    a = np.array(list(ours.values()))
    b = np.array([theirs[seed] for seed in (ours if is_paired else theirs)])
    gap = a.mean(axis=0) - b.mean(axis=0)
    over_images = float(gap[1:] @ gap[1:])
    if len(a) == len(b) == 1:
        return Noise(float(gap[0]), over_images, image_freedom)

    repeated = [a - b] if is_paired else [side for side in (a, b) if len(side) > 1]
    spreads = [side.var(axis=0, ddof=1) for side in repeated]
    # A lone run is taken to be as noisy as the runs that it is compared with.
    spread = spreads[0] / len(a) + (0 if is_paired else spreads[-1] / len(b))
    passing = float(spread[1:].sum())
    mean_square, freedom = _residual([ours, theirs, *others], is_paired)
    return Noise(
        mean=float(gap[0]),
        lasting=max(over_images - passing, 0.0),
        image_freedom=image_freedom,
        passing=passing,
        own=float(spread[0]),
        own_freedom=min(map(len, repeated)) - 1,
        pooled=mean_square * (1 / len(a) + 1 / len(b)),
        pooled_freedom=freedom,
    )


def _residual(rows: Sequence[Readings], is_paired: bool) -> tuple[float, int]:
    """A score's variance about its row's level and, if paired, its seed's; and the freedom."""
    seeds = {seed: len(rows) + n for n, seed in enumerate(rows[0])} if is_paired else {}
    runs = [(n, seeds.get(seed, n), row[seed][0]) for n, row in enumerate(rows) for seed in row]
    row_columns, seed_columns, scores = zip(*runs, strict=True)
    design = np.zeros((len(runs), len(rows) + len(seeds)))
    design[range(len(runs)), row_columns] = design[range(len(runs)), seed_columns] = 1
    levels, _, rank, _ = np.linalg.lstsq(design, scores, rcond=1e-9)
    left = (scores - design @ levels).round(12)  # or equal runs would seem to differ
    freedom = len(runs) - int(rank)
    return float(left @ left) / freedom, freedom
