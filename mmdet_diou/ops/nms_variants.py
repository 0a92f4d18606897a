"""What the authors' further NMS does with the overlap of a kept box and a later one.

From Zheng et al., "Enhancing Geometric Factors in Model Learning and Inference", arXiv:2005.03572.
"""

from mmdet_diou.geometry import ONE, Namespace, Number, constant
from mmdet_diou.jit.decorators import inlined

GREEDY, WEIGHTED, SCORE_PENALTY, SCORE_PENALTY_DISTANCE = range(4)
VARIANTS = {
    "greedy": GREEDY,
    "weighted": WEIGHTED,
    "score_penalty": SCORE_PENALTY,
    "score_penalty_distance": SCORE_PENALTY_DISTANCE,
}

# Weighted NMS averages a kept box with those that overlap it by more than this.
MERGE_OVERLAP = 0.8
# The score penalties drop a box whose score ends at or below this.
LOWEST_SCORE = 0.01
_PENALTY_WIDTH = 0.2
_DISTANCE_POWER = 0.6


@inlined
def penalty(xp: Namespace, variant: int, overlap: Number, distance: Number) -> Number:
    """The factor on a score, for an ``overlap`` above 0."""
    factor = xp.exp(-(overlap * overlap) / constant(_PENALTY_WIDTH, overlap))
    if variant == SCORE_PENALTY_DISTANCE:
        factor = factor + distance ** constant(_DISTANCE_POWER, distance)
    return xp.where(factor > ONE, ONE, factor)
