import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mmdet_diou.evaluation.statistics import Difference, judge, mean_and_spread, paired_difference
from mmdet_diou.study.results import compare

LOSSES = ["mse", "iou", "giou", "diou", "ciou"]


def rows_of(scores):
    """``scores`` maps (loss, nms) to a score for each seed; None is a run with no score."""
    return {
        row: [{"seed": seed, "AP": ap} for seed, ap in enumerate(aps) if ap is not None]
        for row, aps in scores.items()
    }


def simulated_study(rng, seeds, gain=0.0):
    """Seeds share some of their luck between losses, and an NMS row nearly all of it."""
    scores = 0.5 + rng.normal(0, 0.01, seeds) + rng.normal(0, 0.01, (len(LOSSES), seeds))
    scores[-1] += gain
    rows = {(loss, "plain"): aps.tolist() for loss, aps in zip(LOSSES, scores, strict=True)}
    rows["ciou", "diou"] = (scores[-1] + rng.normal(0, 0.001, seeds)).tolist()
    return compare(rows_of(rows), "AP", seeds)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**32), st.integers(2, 12))
def test_difference_equals_scipys_paired_test(seed, count):
    ours, theirs = np.random.default_rng(seed).random((2, count)).tolist()
    expected = stats.ttest_rel(ours, theirs)
    difference = paired_difference(ours, theirs)
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference.interval == pytest.approx(tuple(expected.confidence_interval(0.95)))
    assert mean_and_spread(ours)["std"] == pytest.approx(np.std(ours, ddof=1))


def test_holm_steps_down_and_stops_at_the_first_that_fails():
    given_ = [Difference(mean, (0, 0), p) for mean, p in [(1, 0.04), (-1, 0.01), (1, 0.03)]]
    judged = judge(given_, comparisons=3)
    assert [each.adjusted_p_value for each in judged] == pytest.approx([0.06, 0.03, 0.06])
    assert [each.verdict for each in judged] == ["within noise", "worse", "within noise"]


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_false_verdicts_are_about_five_percent_of_studies_or_fewer(seeds):
    rng = np.random.default_rng(seeds)
    studies = [simulated_study(rng, seeds) for _ in range(2000)]
    any_false = np.mean([any(c["verdict"] != "within noise" for c in study) for study in studies])
    # Two standard errors above 5%. With no allowance for six comparisons it would be about 20%.
    assert any_false < 0.06
    covered = np.mean([c["interval"][0] < 0 < c["interval"][1] for s in studies for c in s])
    assert covered == pytest.approx(0.95, abs=0.01)


def test_a_real_gain_is_found():
    rng = np.random.default_rng(0)
    verdicts = [simulated_study(rng, 5, gain=0.06)[3]["verdict"] for _ in range(100)]
    assert verdicts.count("better") > 90


def test_one_seed_gives_no_verdict():
    (comparison,) = compare(rows_of({("a", "plain"): [0.1], ("b", "plain"): [0.9]}), "AP", 1)
    assert comparison["mean"] == pytest.approx(0.8)
    assert comparison["interval"] is comparison["verdict"] is None


def test_equal_scores_are_within_noise():
    rows = rows_of({("a", "plain"): [0.1, 0.2, 0.3], ("a", "diou"): [0.1, 0.2, 0.3]})
    (comparison,) = compare(rows, "AP", 3)
    assert (comparison["verdict"], comparison["p_value"]) == ("within noise", 1)


def test_a_row_that_lost_a_seed_is_paired_on_the_rest_and_not_judged():
    scores = {("a", "plain"): [0.1, 0.5, 0.2, 0.3], ("b", "plain"): [0.4, None, 0.501, 0.599]}
    (comparison,) = compare(rows_of(scores), "AP", 4)
    assert comparison["seeds"] == [0, 2, 3]
    assert comparison["mean"] == pytest.approx(0.3)
    assert comparison["verdict"] is None
