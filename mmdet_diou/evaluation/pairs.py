"""One row against another: which runs count, which rows lend their noise, and the verdicts."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdet_diou.evaluation.noise import Noise, split_noise
from mmdet_diou.evaluation.resampling import Measured, Resampler
from mmdet_diou.evaluation.statistics import LEAST_IMAGES, WITHIN_NOISE, Rule

SEEDS, IMAGES, SEEDS_AND_IMAGES = "seeds", "images", "seeds and images"

Runs = Mapping[Hashable, Measured]


@dataclass(frozen=True, eq=False)
class Row:
    runs: Runs
    weights: str  # the row whose training made these runs; mostly this one
    is_finished: bool = True

    @property
    def has_copies(self) -> bool:
        readings = [run.ap.tobytes() for run in self.runs.values() if run.ap[1:].any()]
        return len(set(readings)) < len(readings)

    @property
    def is_one_run(self) -> bool:
        """Perhaps given several times."""
        return len(self.runs) == 1 or (len(_signature(self.runs)) == 1 and self.has_copies)


@dataclass(frozen=True)
class Gap:
    """The noise is None where there is no verdict, or where too few images leave it unknown."""

    mean: float | None = None
    interval: tuple[float, float] | None = None
    verdict: str | None = None
    noise: Noise | None = None

    def to_json(self) -> dict[str, Any]:
        interval = self.interval and list(self.interval)
        return {"mean": self.mean, "interval": interval, "verdict": self.verdict}


@dataclass(frozen=True)
class Pair:
    name: str
    against: str
    seeds: tuple[Hashable, ...] = ()  # that the two rows share
    ap: Gap = Gap()
    localisation: Gap = Gap()
    objects: int = 0  # that two runs both find, on average
    covers: str | None = None
    detectable: float | None = None
    remedy: str | None = None
    needs_seed: tuple[str, ...] = ()

    def to_json(self, rule: Rule) -> dict[str, Any]:
        p_value = self.ap.noise.p_value(rule.looks) if self.ap.noise else None
        return {
            "name": self.name,
            "against": self.against,
            "seeds": list(self.seeds),
            **self.ap.to_json(),
            "p_value": p_value,
            "adjusted_p_value": None if p_value is None else min(p_value * rule.comparisons, 1.0),
            "covers": self.covers,
            "detectable": self.detectable,
            "remedy": self.remedy,
            "localisation": {**self.localisation.to_json(), "objects": self.objects},
        }


@dataclass(frozen=True)
class Judge:
    resampler: Resampler
    rows: Mapping[str, Row]
    rule: Rule

    def pair(self, name: str, against: str) -> Pair:
        sides = self.rows[name], self.rows[against]
        shared = tuple(seed for seed in sides[0].runs if seed in sides[1].runs)
        ours, theirs = (_on_seeds(row.runs, shared) for row in sides)
        seeds = min(len(ours), len(theirs))
        is_finished = all(row.is_finished for row in sides)
        is_due = is_finished and seeds >= self.rule.first_seeds
        lagging = tuple(row.weights for row in sides if len(row.runs) == seeds)
        pair = Pair(name, against, shared)
        if is_finished and not is_due and self.rule.max_seeds:
            pair = replace(pair, needs_seed=lagging)
        if not seeds:
            return pair

        groups = [ours, theirs, *self._lenders(sides, shared)]
        a, b, *others = ({seed: run.ap for seed, run in runs.items()} for runs in groups)
        freedom = self.resampler.freedom(list(ours.values()), list(theirs.values()))
        noise = split_noise(a, b, others, freedom)
        ap = self._gap(noise, self.resampler.images_with_objects, is_due)
        localisation, objects = self._localisation(groups, bool(shared), is_due)
        pair = replace(pair, ap=ap, localisation=localisation, objects=objects)
        if not is_due:
            return pair

        runs = max(len(ours), len(theirs))
        is_repeated = runs > 1 and not all(row.is_one_run for row in sides)
        pair = replace(
            pair,
            covers=SEEDS_AND_IMAGES if is_repeated else IMAGES,
            detectable=self.rule.detectable(noise) if ap.noise else None,
        )
        if ap.verdict != WITHIN_NOISE:
            return pair
        if not (ap.noise and is_repeated and self.rule.seeds_would_help(noise, runs)):
            return replace(pair, remedy=IMAGES)
        is_worth_it = self.rule.is_worth_a_seed(noise, runs)
        return replace(pair, remedy=SEEDS, needs_seed=lagging if is_worth_it else ())

    def _lenders(self, sides: tuple[Row, Row], shared: tuple[Hashable, ...]) -> list[Runs]:
        """The other rows' runs that show how noisy a training is: one row for each set of weights.

        Two rows of the same weights differ by far less than two trainings do, and borrow nothing.
        Rows that score exactly alike count as such.
        """
        taken = {row.weights for row in sides}
        seen = {_signature(_on_seeds(row.runs, shared)) for row in sides}
        if len(taken) == 1 or len(seen) == 1:
            return []
        lent = {}
        for name, row in self.rows.items():
            runs = _on_seeds(row.runs, shared)
            is_independent = row.weights == name and name not in taken and not row.has_copies
            if is_independent and row.is_finished and len(runs) > 1:
                lent[_signature(runs)] = runs
        return [runs for signature, runs in lent.items() if signature not in seen]

    def _gap(self, noise: Noise, images: int, is_due: bool) -> Gap:
        if not is_due:
            return Gap(noise.mean)
        if images < LEAST_IMAGES:
            return Gap(noise.mean, (-1.0, 1.0), WITHIN_NOISE)
        interval = self.rule.interval(noise)
        return Gap(noise.mean, interval, self.rule.verdict(interval), noise)

    def _localisation(self, groups: list[Runs], is_paired: bool, is_due: bool) -> tuple[Gap, int]:
        """Each run is read against the second row's run of its seed or, unpaired, all of them."""
        theirs = groups[1]

        def read(seed: Hashable, run: Measured) -> tuple[NDArray, NDArray]:
            if is_paired:
                return self.resampler.fit_gap(run, theirs[seed])
            gaps = [self.resampler.fit_gap(run, other) for other in theirs.values()]
            readings, objects = (np.mean(part, axis=0) for part in zip(*gaps, strict=True))
            return readings, objects

        found = [{seed: read(seed, run) for seed, run in runs.items()} for runs in groups]
        objects = np.mean([counts for _, counts in found[0].values()], axis=0)
        ours, reference, *others = (
            {seed: reading for seed, (reading, _) in own.items() if not np.isnan(reading[0])}
            for own in found
        )
        if len(ours) + len(reference) < len(groups[0]) + len(theirs):
            return Gap(), 0  # Two of the runs find no object in common.
        # Images that hold many of the objects count as fewer.
        freedom = max(objects.sum() ** 2 / (objects @ objects) - 1, 1.0)
        noise = split_noise(ours, reference, [own for own in others if len(own) > 1], freedom)
        return self._gap(noise, int(np.count_nonzero(objects)), is_due), round(objects.sum())


def _on_seeds(runs: Runs, seeds: tuple[Hashable, ...]) -> Runs:
    """All the runs, where there are no seeds to pair."""
    return {seed: runs[seed] for seed in seeds if seed in runs} if seeds else runs


def _signature(runs: Runs) -> frozenset[bytes]:
    return frozenset(run.ap.tobytes() for run in runs.values())
