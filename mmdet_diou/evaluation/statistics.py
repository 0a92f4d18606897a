"""From a gap and its noise to a verdict, and to whether another seed is worth its cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from mmdet_diou.errors import UserError
from mmdet_diou.evaluation.noise import Noise

ALPHA = 0.05  # the most that the chance of even one false verdict in a study may be
BETTER, WORSE, EQUIVALENT, WITHIN_NOISE = "better", "worse", "equivalent", "within noise"
DEFAULT_MARGIN = 0.005
FIRST_SEEDS, DEFAULT_MAX_SEEDS = 3, 8
# Five images all favour the same one of two equal detectors once in sixteen times.
LEAST_IMAGES = 6
_FOUR_IN_FIVE = 0.8416  # the normal distribution's 80% point
_ENDLESS_SEEDS = 1e6


def check_margin(margin: float) -> None:
    if not 0 <= margin < 1:
        raise UserError(
            f"The margin is {100 * margin:g} AP points ({margin:g} as a fraction). It must be at "
            "least 0 and under 100 points; the default is 0.5 points."
        )


@dataclass(frozen=True)
class Rule:
    """How sure each of a study's comparisons has to be."""

    comparisons: int  # all that were planned, finished or not
    margin: float
    max_seeds: int | None  # if seeds are added until there is a verdict

    @property
    def first_seeds(self) -> int:
        """The fewest seeds at which a verdict is given."""
        return min(FIRST_SEEDS, self.max_seeds or 1)

    @property
    def looks(self) -> float:
        """How many independent chances to err the looks after each further seed amount to.

        A look shares most of its runs with the last. A drifting mean's chance to cross a bound
        grows with the logarithm of the time watched; the simulation bears the factor out.
        """
        return 1 + 2.5 * math.log((self.max_seeds or 1) / self.first_seeds)

    def half_width(self, noise: Noise, sides: int = 2) -> float:
        """The comparisons share ``ALPHA`` equally, so their intervals hold all at once."""
        return noise.half_width(ALPHA / sides / self.comparisons, self.looks)

    def interval(self, noise: Noise) -> tuple[float, float]:
        """The interval that the verdict is read from.

        A claim of equivalence can be wrong on one side only, so it needs just the 90% interval to
        lie within the margin. Stretched to hold 0, that is a 95% one (Hsu et al., 1994).
        """
        wide = self.half_width(noise)
        if abs(noise.mean) <= wide:
            narrow = self.half_width(noise, sides=1)
            if abs(noise.mean) + narrow < self.margin:
                return min(noise.mean - narrow, 0.0), max(noise.mean + narrow, 0.0)
        return max(noise.mean - wide, -1.0), min(noise.mean + wide, 1.0)

    def verdict(self, interval: tuple[float, float]) -> str:
        low, high = interval
        if low > 0 or high < 0:
            return BETTER if low > 0 else WORSE
        return EQUIVALENT if -self.margin < low and high < self.margin else WITHIN_NOISE

    def detectable(self, noise: Noise) -> float:
        """The gap that would get a verdict about four times in five."""
        error = math.sqrt(noise.from_seeds + noise.lasting)
        return min(self.half_width(noise) + _FOUR_IN_FIVE * error, 1.0)

    def seeds_would_help(self, noise: Noise, seeds: int) -> bool:
        """Whether enough of them could bring a verdict, or at least cut the interval by a third."""
        limit = noise.with_seeds(seeds, _ENDLESS_SEEDS)
        is_narrower = self.half_width(limit) < 2 / 3 * self.half_width(noise)
        return is_narrower or self._could_decide(noise, limit)

    def is_worth_a_seed(self, noise: Noise, seeds: int) -> bool:
        """Whether the seeds left under the cap could bring a verdict."""
        if self.max_seeds is None or seeds >= self.max_seeds:
            return False
        return self._could_decide(noise, noise.with_seeds(seeds, self.max_seeds))

    def _could_decide(self, now: Noise, then: Noise) -> bool:
        """The further seeds may move the gap too: by up to two standard deviations, say."""
        gap, luck = abs(now.mean), 2 * math.sqrt(now.from_seeds - then.from_seeds)
        could_differ = gap + luck > self.half_width(then)
        return could_differ or max(gap - luck, 0) + self.half_width(then, sides=1) < self.margin


def mean_and_spread(scores: Sequence[float]) -> dict[str, float | None]:
    """The spread is the sample standard deviation."""
    return {"mean": fmean(scores), "std": stdev(scores) if len(scores) > 1 else None}
