"""The whole simulation against torchvision's losses under autograd.

The autograd loop takes minutes, so by default it is timed on the first start points alone and its
time is scaled up. ``python -m benchmarks.simulation`` times it on all of them.
"""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Row, Settings, compare
from mmdet_diou.simulation import settings as options
from mmdet_diou.simulation import simulate
from tests.simulation.references import LOSSES, all_cases, descend_by_autograd

FULL = options.Settings()
PEER = "torchvision under autograd, float32"


def by_autograd(start_points: np.ndarray) -> dict[str, list[float]]:
    cases = all_cases(start_points, torch.float32)
    return {name: descend_by_autograd(loss, *cases, FULL.steps)[0] for name, loss in LOSSES.items()}


def agree(ours, theirs) -> None:
    for name, sums in theirs.items():
        np.testing.assert_allclose(ours.error[name], sums, rtol=0, atol=1e-3 * sums[0])


def peak_megabytes() -> float:
    script = (
        "from mmdet_diou.simulation import simulate; simulate();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    return int(subprocess.check_output([sys.executable, "-c", script])) * 1024 / 1e6


def run(settings: Settings, peer_points: int = 100) -> Iterator[Row]:
    settings = replace(settings, device="cpu")
    threads = torch.get_num_threads()
    starts = simulate(points=peer_points, steps=1).start_points
    part = compare(
        settings,
        f"{peer_points:,} start points, four losses",
        lambda: simulate(points=peer_points, threads=threads),
        {PEER: lambda: by_autograd(starts)},
        check=agree,
        rounds=1,
    )
    yield part

    scale = FULL.points / peer_points
    note = f"the peer's time on {peer_points:,} points × {scale:g}" if scale != 1 else ""
    for gradient, name in options.GRADIENTS.items():
        start = settings.clock()
        cases = simulate(gradient, threads=threads).cases
        seconds = settings.clock() - start
        work = f"All {cases:,} regressions, four losses, {name}"
        yield Row(work, seconds, PEER, part.theirs * scale, goal=20, note=note)
    if Path("/proc/self/status").exists():
        yield Row("Peak memory of the whole simulation", peak_megabytes(), goal=1000, unit="MB")


if __name__ == "__main__":
    from benchmarks.__main__ import table_line

    for row in run(Settings(), peer_points=FULL.points):
        print(table_line(row), flush=True)
