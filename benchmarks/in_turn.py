"""Timing with cold caches: each call follows one of the other contender, as in a training step."""

import gc
import statistics
from collections.abc import Callable
from typing import Any

from benchmarks.harness import Settings


def medians_in_turn(
    settings: Settings, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int = 1000
) -> tuple[float, float]:
    """The median time of a single call of each, when the two alternate."""
    times: tuple[list[float], list[float]] = [], []
    gc.disable()
    try:
        for _ in range(calls):
            for call, taken in zip((ours, theirs), times, strict=True):
                start = settings.clock()
                call()
                taken.append(settings.clock() - start)
    finally:
        gc.enable()
    return statistics.median(times[0]), statistics.median(times[1])
