"""Time our code and its peers in turn, and check that they agree.

A group of benchmarks is a module of this package with a function ``run(settings)`` that yields
:class:`Row`, usually from :func:`compare`.
"""

import gc
import importlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

# Calls are timed in batches at least this long, far above the clock's resolution.
_BATCH_SECONDS = 0.004


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    clock: Callable[[], float] = time.perf_counter
    # About how long to spend on each contender of a row.
    seconds: float = 0.15


@dataclass(frozen=True)
class Row:
    """One line of the table. ``ours`` and ``theirs`` are in ``unit``, and less is better."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    # The least ratio of theirs to ours; without a peer, the most that ours may be.
    goal: float | None = None
    unit: str = "s"
    note: str = ""

    @property
    def ratio(self) -> float | None:
        if self.theirs is None:
            return None
        return self.theirs / self.ours if self.ours else math.inf

    @property
    def meets_goal(self) -> bool:
        if self.goal is None:
            return True
        return self.ours <= self.goal if self.ratio is None else self.ratio >= self.goal


def optional(name: str) -> ModuleType | None:
    """A peer's module, or None where it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def compare(
    settings: Settings,
    work: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any]],
    *,
    check: Callable[[Any, Any], None] | None,
    goal: float | None = None,
    rounds: int = 3,
    note: str = "",
) -> Row:
    """Ours against the fastest peer, each by its best of at least ``rounds`` interleaved batches.

    Args:
        check: called with our result and each peer's; raises if they disagree. None only where
            the peers compute something else.
        rounds: with 1, a slow peer's first call, whose result is checked, is also its timing.
    """
    ours()  # Compiles.
    calls = {"": ours, **peers}
    results, best = {}, {}
    for name, call in calls.items():
        best[name], results[name] = _timed(settings, call, 1)
        if name and check is not None:
            try:
                check(results[""], results.pop(name))
            except AssertionError as error:
                raise AssertionError(f"{work}: {name} gives another result. {error}") from error
    results.clear()

    spent, done = dict(best), 1
    while due := [name for name in calls if done < rounds or spent[name] < settings.seconds]:
        for name in due:
            repeats = math.ceil(_BATCH_SECONDS / max(best[name], 1e-6))
            seconds, _ = _timed(settings, calls[name], repeats)
            best[name] = min(best[name], seconds / repeats)
            spent[name] += seconds
        done += 1
    if not peers:
        return Row(work, best[""], note="no peer is installed")
    peer = min(peers, key=best.__getitem__)
    return Row(work, best[""], peer, best[peer], goal, note=note)


def _timed(settings: Settings, call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    def now() -> float:
        if settings.device != "cpu":
            import torch

            torch.get_device_module(settings.device).synchronize()
        return settings.clock()

    gc.disable()
    try:
        start = now()
        for _ in range(repeats):
            result = call()
        return now() - start, result
    finally:
        gc.enable()
