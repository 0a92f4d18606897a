"""A short form of the simulation in benchmarks/verdicts.py."""

import numpy as np
import pytest

from benchmarks.verdicts import REGIMES, simulate, smallest_gap


@pytest.mark.parametrize("regime", REGIMES)
def test_few_studies_of_equal_detectors_have_a_false_verdict(regime):
    tallies, _ = simulate(regime, 50, ["five rows"], [2, 3])
    # Ignoring the images' luck gives 50% in one regime, and not sharing the 5% gives 15% in most.
    assert np.mean([tally.false for tally in tallies.values()]) <= 0.08
    assert np.mean([tally.false_localisation for tally in tallies.values()]) <= 0.08


def test_three_seeds_find_a_gap_of_four_and_a_half_deviations():
    tallies, deviation = simulate("seeds", 100, ["at the margin"], [3])
    (tally,) = tallies.values()
    assert smallest_gap(tally, deviation) <= 4.5
    assert np.mean(tally.false) <= 0.08


def test_adding_seeds_until_there_is_a_verdict_keeps_the_false_rate():
    (tally,) = simulate("seeds", 150, ["two rows"], ["auto"])[0].values()
    assert np.mean(tally.false) <= 0.08 and np.mean(tally.seeds) > 4
