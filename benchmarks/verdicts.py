"""How often verdicts are false, and how small a gap they find, in simulated studies.

Each study has a test set of its own, 72 images, and generated detectors whose true gaps are known.
Their detections go through the real evaluator: every other study by ``coco``, the rest by
``voc07``. ``python -m benchmarks.verdicts [STUDIES]`` prints the table of docs/comparing.md.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from benchmarks.detectors import Sources, World
from benchmarks.harness import Row as TableRow
from benchmarks.harness import Settings
from mmdet_diou.evaluation import DEFAULT_MARGIN, DEFAULT_MAX_SEEDS, FIRST_SEEDS, evaluate
from mmdet_diou.evaluation.evaluator import Evaluator
from mmdet_diou.evaluation.pairs import Judge, Pair, Row
from mmdet_diou.evaluation.resampling import Measured, Resampler
from mmdet_diou.evaluation.statistics import BETTER, EQUIVALENT, WORSE, Rule

# The sources of noise, and the box error of a row that is about four standard deviations better.
REGIMES = {
    "seeds": (Sources(0.06, 0.002, 0), 0.78),
    "run × image": (Sources(0, 0.018, 0), 0.94),
    "mixed": (Sources(0.013, 0.01, 0.02), 0.91),
    "row × image": (Sources(0.002, 0.0001, 0.5), 0.87),
    "mixed, a rare class": (Sources(0.013, 0.01, 0.02, (0.6, 0.39, 0.01)), 0.8),
}
# All rows but "better" are equally good. The first is the baseline.
DESIGNS = {
    "five rows": ("a", "b", "c", "d", "e"),
    "two rows": ("a", "b"),
    "noisy row": ("a", "b", "c", "d", "noisy"),
    "noisy baseline": ("noisy", "b", "c", "d", "e"),
    "at the margin": ("a", "b", "c", "d", "better"),
}
SEEDS = (2, 3, 5, "auto")
_PROTOCOLS = ("coco", "voc07")
_NOISINESS = 3


@dataclass
class Tally:
    """Over the studies of one design and number of seeds."""

    false: list[bool] = field(default_factory=list)
    false_localisation: list[bool] = field(default_factory=list)
    shortfalls: list[float] = field(default_factory=list)  # true gap less the interval's low end
    found: list[bool] = field(default_factory=list)
    seeds: list[float] = field(default_factory=list)


def _true_gap(sources: Sources, error: float, protocol: str) -> float:
    """From a test set so large that its own luck is negligible."""
    world = World(2**32, Sources(0, 0, 0, sources.class_shares), images=20_000)
    plain, better = (evaluate(world.truth, world.run("a", e), protocol) for e in (1, error))
    return float(np.mean(better.ap[:, 0] - plain.ap[:, 0]))


class _Study:
    """One test set, whose runs are made when first asked for and serve every design."""

    def __init__(self, number: int, regime: str) -> None:
        sources, self._error = REGIMES[regime]
        self._world = World([list(REGIMES).index(regime), number], sources)
        self._resampler = Resampler(Evaluator(self._world.truth, _PROTOCOLS[number % 2]))
        self._runs: dict[tuple[str, int], Measured] = {}

    def run(self, name: str, seed: int) -> Measured:
        if (name, seed) not in self._runs:
            found = self._world.run(
                name, self._error if name == "better" else 1, _NOISINESS if name == "noisy" else 1
            )
            self._runs[name, seed] = self._resampler.measure(found)
        return self._runs[name, seed]

    def conduct(self, names: Sequence[str], seeds: int | str, margin: float) -> list[Pair]:
        rule = Rule(len(names) - 1, margin, DEFAULT_MAX_SEEDS if seeds == "auto" else None)
        counts = dict.fromkeys(names, FIRST_SEEDS if seeds == "auto" else seeds)
        while True:
            rows = {
                name: Row({seed: self.run(name, seed) for seed in range(count)}, name)
                for name, count in counts.items()
            }
            pairs = [Judge(self._resampler, rows, rule).pair(name, names[0]) for name in names[1:]]
            wanted = {name for pair in pairs for name in pair.needs_seed}
            if not wanted:
                return pairs
            counts = {name: count + (name in wanted) for name, count in counts.items()}


def simulate(
    regime: str, studies: int, designs: Sequence[str] = tuple(DESIGNS), seeds: Sequence = SEEDS
) -> tuple[dict[tuple[str, int | str], Tally], float]:
    """The tallies by design and seeds, and the standard deviation of one score."""
    true_gap = cache(lambda number: _true_gap(*REGIMES[regime], _PROTOCOLS[number]))
    tallies, gaps = defaultdict(Tally), []
    for number in range(studies):
        study = _Study(number, regime)
        gaps += [study.run(a, 0).ap[0] - study.run(b, 0).ap[0] for a, b in ("ab", "cd")]
        for design in designs:
            names = DESIGNS[design]
            # With the margin at the true gap, "equivalent" is false and as tempting as it can be.
            margin = true_gap(number % 2) if "better" in names else DEFAULT_MARGIN
            for count in seeds:
                _count(tallies[design, count], study.conduct(names, count, margin), margin)
    return tallies, float(np.sqrt(np.mean(np.square(gaps)) / 2))


def _count(tally: Tally, pairs: list[Pair], margin: float) -> None:
    wrong = [(WORSE, EQUIVALENT) if pair.name == "better" else (BETTER, WORSE) for pair in pairs]
    judged = list(zip(pairs, wrong, strict=True))
    tally.false.append(any(pair.ap.verdict in bad for pair, bad in judged))
    tally.false_localisation.append(any(pair.localisation.verdict in bad for pair, bad in judged))
    tally.seeds.append(np.mean([len(pair.seeds) for pair in pairs]))
    last = pairs[-1]
    if last.name == "better":
        tally.found.append(last.ap.verdict == BETTER)
        low, _ = Rule(len(pairs), 0, None).interval(last.ap.noise)
        tally.shortfalls.append(margin - low)


def smallest_gap(tally: Tally, deviation: float) -> float:
    """The true gap that lifts four intervals in five above 0, in standard deviations."""
    return float(np.quantile(tally.shortfalls, 0.8)) / deviation


def run(settings: Settings) -> Iterator[TableRow]:
    """A short form: three seeds, without the rare class."""
    for regime in list(REGIMES)[:4]:
        tallies, deviation = simulate(regime, 500, ("five rows", "at the margin"), (3,))
        false = 100 * np.mean(tallies["five rows", 3].false)
        yield TableRow(f"Studies with a false verdict: {regime}", false, goal=6, unit="%")
        if regime == "seeds":
            gap = smallest_gap(tallies["at the margin", 3], deviation)
            yield TableRow("Smallest gap found: seeds", gap, goal=4.5, unit="deviations")


def _print_table(studies: int) -> None:
    headings = ["Main source", "Seeds", *map(str.capitalize, DESIGNS), "Localisation", "Gap"]
    print("| " + " | ".join(headings) + " |\n|---|" + "--:|" * (len(headings) - 1))
    for regime in REGIMES:
        tallies, deviation = simulate(regime, studies)
        for seeds in SEEDS:
            equal, unequal = tallies["five rows", seeds], tallies["at the margin", seeds]
            rates = [tallies[design, seeds].false for design in DESIGNS]
            rates.append(equal.false_localisation)
            cells = [regime * (seeds == SEEDS[0]), str(seeds)]
            cells += [f"{np.mean(rate):.1%}" for rate in rates]
            if seeds == "auto":
                cells[1] += f" ({np.mean(equal.seeds):.1f})"
            cells.append("" if seeds == "auto" else f"{smallest_gap(unequal, deviation):.1f}")
            print("| " + " | ".join(cells) + " |", flush=True)
        found = {seeds: f"{np.mean(tallies['at the margin', seeds].found):.0%}" for seeds in SEEDS}
        print(f"{regime}: one score ±{deviation:.4f}, better row found {found}", file=sys.stderr)


if __name__ == "__main__":
    _print_table(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
