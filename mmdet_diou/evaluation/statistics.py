"""Whether a difference between scores is more than the seeds' noise.

Runs of one seed share their initial weights and batches, so differences are taken seed by seed
and tested with Student's t. Holm's method then keeps the chance of even one false verdict in a
study at or under ``ALPHA``, however many rows it has.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from scipy.special import stdtr, stdtrit

ALPHA = 0.05
BETTER, WORSE, WITHIN_NOISE = "better", "worse", "within noise"


@dataclass(frozen=True)
class Difference:
    """A mean paired difference. With one seed, that is all that is known."""

    mean: float
    interval: tuple[float, float] | None = None  # 95%, for this comparison alone
    p_value: float | None = None
    adjusted_p_value: float | None = None
    verdict: str | None = None


def mean_and_spread(scores: Sequence[float]) -> dict[str, float | None]:
    """The spread is the sample standard deviation."""
    return {"mean": fmean(scores), "std": stdev(scores) if len(scores) > 1 else None}


def paired_difference(scores: Sequence[float], reference: Sequence[float]) -> Difference:
    gaps = [score - other for score, other in zip(scores, reference, strict=True)]
    mean, freedom = fmean(gaps), len(gaps) - 1
    if freedom == 0:
        return Difference(mean)
    error = stdev(gaps) / math.sqrt(len(gaps))
    margin = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    p_value = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    return Difference(mean, (mean - margin, mean + margin), p_value)


def judge(differences: Sequence[Difference], comparisons: int) -> list[Difference]:
    """Adds the verdicts. ``comparisons`` counts all that were planned, finished or not."""
    judged = list(differences)
    tested = sorted((d.p_value, index) for index, d in enumerate(judged) if d.p_value is not None)
    adjusted = 0.0
    for rank, (p_value, index) in enumerate(tested):
        adjusted = max(adjusted, min(1.0, (comparisons - rank) * p_value))
        direction = BETTER if judged[index].mean > 0 else WORSE
        verdict = direction if adjusted < ALPHA else WITHIN_NOISE
        judged[index] = replace(judged[index], adjusted_p_value=adjusted, verdict=verdict)
    return judged
