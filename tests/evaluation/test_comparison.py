import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.detectors import Sources, World
from mmdet_diou.annotations import Detections
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import compare, evaluate
from mmdet_diou.evaluation.noise import split_noise
from tests.evaluation.test_evaluator import truth_of

MIXED, SEEDS, IMAGES = Sources(0.01, 0.01, 0.01), Sources(0.06, 0, 0), Sources(0, 1e-5, 0.5)


def study(sources=MIXED, seeds=3, number=0, images=72, **errors):
    world = World(number, sources, images)
    rows = {name: [world.run(name, error) for _ in range(seeds)] for name, error in errors.items()}
    return world.truth, rows


def judged(truth, rows, **options):
    """As a reader of the JSON gets it, once each interval is seen to agree with its verdict."""
    result = json.loads(json.dumps(compare(truth, rows, **options).to_json(), allow_nan=False))
    for pair in result["comparisons"]:
        for gap in (pair, pair["localisation"]):
            assert (gap["interval"] is None) == (gap["verdict"] is None)
            if gap["interval"]:
                low, high = gap["interval"]
                assert low <= gap["mean"] <= high
                assert (low > 0, high < 0) == (
                    gap["verdict"] == "better",
                    gap["verdict"] == "worse",
                )
                if low <= 0 <= high:
                    assert (max(-low, high) < result["margin"]) == (gap["verdict"] == "equivalent")
        if pair["adjusted_p_value"] is not None:
            assert (pair["adjusted_p_value"] < 0.05) == (pair["verdict"] in ("better", "worse"))
    return result


def pairs_of(*arguments, **options):
    return {pair["name"]: pair for pair in judged(*arguments, **options)["comparisons"]}


def nudged(runs, seed=0):
    """What another NMS does to runs: it drops a detection or two."""
    rng = np.random.default_rng(seed)
    return [run[rng.random(len(run)) > 0.002] for run in runs]


def test_the_answer_names_the_best_row_and_the_evidence_is_the_evaluators():
    truth, rows = study(base=1, same=1, good=0.85, best=0.7, bad=1.3)
    result = judged(truth, rows)
    verdicts = ["within noise", "better", "better", "worse"]
    assert [pair["verdict"] for pair in result["comparisons"]] == verdicts
    assert [pair["localisation"]["verdict"] for pair in result["comparisons"]] == verdicts
    assert result["best"] == "best" and result["answer"].startswith("Use best: it beats base by")
    assert "good is also better than base" in result["answer"]
    scores = [evaluate(truth, run, errors=True).to_json() for run in rows["good"]]
    base, _, good, *_ = result["rows"]
    assert good["APm"]["mean"] == pytest.approx(np.mean([own["APm"] for own in scores]))
    assert good["AP"]["std"] == pytest.approx(np.std([own["AP"] for own in scores], ddof=1))
    loc = np.mean([own["errors"]["0.75"]["loc"] for own in scores])
    assert good["errors"]["0.75"]["loc"] == pytest.approx(loc)
    assert result["comparisons"][1]["mean"] == pytest.approx(
        good["AP"]["mean"] - base["AP"]["mean"]
    )


def test_intervals_agree_with_verdicts_on_every_side_of_zero_and_of_the_margin():
    seen = set()
    for number in range(40):
        truth, rows = study(number=number, a=1, b=0.95, c=1.05, d=1)
        options = dict(margin=0.01 + number / 1000, max_seeds=(None, 8)[number % 2], errors=False)
        seen |= {pair["verdict"] for pair in pairs_of(truth, rows, **options).values()}
    assert seen == {"better", "worse", "equivalent", "within noise"}


def test_without_noise_from_images_two_rows_get_scipys_paired_interval():
    ours, theirs = np.random.default_rng(0).random((2, 4, 1))
    noise = split_noise(dict(enumerate(ours)), dict(enumerate(theirs)), [], 71)
    expected = stats.ttest_rel(ours[:, 0], theirs[:, 0])
    assert noise.p_value() == pytest.approx(expected.pvalue)
    assert noise.mean + noise.half_width(0.025) == pytest.approx(expected.confidence_interval()[1])


def test_an_undecided_pair_says_what_it_could_have_seen_and_what_would_help():
    by_seeds = pairs_of(*study(SEEDS, a=1, b=1))["b"]
    assert by_seeds["remedy"] == "seeds" and "More seeds would help" in by_seeds["sentence"]
    by_images = pairs_of(*study(IMAGES, a=1, b=1))["b"]
    assert by_images["remedy"] == "images" and "not more seeds" in by_images["sentence"]
    assert f"{100 * by_images['detectable']:.2f} AP" in by_images["sentence"]
    assert pairs_of(*study(IMAGES, images=1200, a=1, b=1))["b"]["detectable"] < (
        by_images["detectable"] / 2
    )


def test_one_run_a_side_judges_those_models_and_says_so():
    truth, rows = study(seeds=1, a=1, b=0.8)
    result = judged(truth, {name: runs[0] for name, runs in rows.items()})
    (pair,) = result["comparisons"]
    assert (pair["verdict"], pair["covers"]) == ("better", "images")
    assert "training noise is not covered" in result["answer"]


def test_the_order_of_rows_seeds_and_images_changes_nothing():
    truth, rows = study(a=1, b=0.9, c=1, d=1.1)
    expected = pairs_of(truth, rows)
    by_seed = {name: dict(enumerate(rows[name])) for name in "adcb"}
    by_seed["b"] = dict(reversed(by_seed["b"].items()))
    flipped = replace(
        truth, image_ids=truth.image_ids[::-1], image_indices=71 - truth.image_indices
    )
    runs = {
        name: {
            seed: replace(run, image_indices=71 - run.image_indices) for seed, run in own.items()
        }
        for name, own in by_seed.items()
    }
    for name, pair in pairs_of(flipped, runs).items():
        assert pair["interval"] == pytest.approx(expected[name]["interval"])
    other_way = pairs_of(truth, {name: rows[name] for name in "bacd"})["a"]
    assert [-end for end in other_way["interval"][::-1]] == pytest.approx(expected["b"]["interval"])


def test_a_row_of_the_same_weights_neither_lends_noise_nor_borrows_it():
    truth, rows = study(SEEDS, a=1, b=1, c=1)
    pairs = [("b", "a"), ("b+nms", "b"), ("b+nms", "a")]
    options = dict(pairs=pairs, same_weights={"b+nms": "b"})
    rows["b+nms"] = nudged(rows["b"])
    trained, nms, both = judged(truth, rows, **options)["comparisons"]
    assert 3 * np.ptp(nms["interval"]) < min(np.ptp(trained["interval"]), np.ptp(both["interval"]))
    assert judged(truth, rows | {"b+nms": []}, **options)["comparisons"] == [trained]
    assert judged(truth, rows | {"c": []}, **options)["comparisons"][1] == nms


@pytest.mark.parametrize("counts", [(2, 5), (1, 4), (4, 1)])
def test_lists_of_unequal_length_use_every_run(counts):
    truth, rows = study(seeds=5, a=1, b=0.7)
    result = judged(truth, {name: rows[name][:n] for name, n in zip("ab", counts, strict=True)})
    (a, b), (pair,) = result["rows"], result["comparisons"]
    assert pair["mean"] == pytest.approx(b["AP"]["mean"] - a["AP"]["mean"])
    assert (pair["verdict"], pair["covers"]) == ("better", "seeds and images")
    assert pair["localisation"]["verdict"] == "better"


def test_an_unfinished_row_is_paired_on_the_rest_and_not_judged():
    truth, rows = study(seeds=4, a=1, b=0.7, c=1.4)
    by_seed = {name: dict(enumerate(runs)) for name, runs in rows.items()} | {"d": {}}
    del by_seed["b"][1]
    result = judged(truth, by_seed, unfinished={"b", "d"})
    b, c = result["comparisons"]
    assert (b["seeds"], b["verdict"], c["verdict"]) == ([0, 2, 3], None, "worse") and b["mean"] > 0
    assert c["adjusted_p_value"] == pytest.approx(3 * c["p_value"])
    assert result["best"] is None and "b and d are unfinished" in result["answer"]


def test_seeds_are_added_to_undecided_rows_until_they_decide_or_cannot():
    world = World(3, SEEDS)
    errors = dict(base=1, clear=0.4, slight=0.83, same=1)
    rows, wanted, history = {name: {} for name in errors}, list(errors), []
    while wanted:
        for name in wanted:
            rows[name][len(rows[name])] = world.run(name, errors[name])
        history.append(judged(world.truth, rows, max_seeds=8, errors=False))
        wanted = history[-1]["needs_seed"]
    assert all(pair["verdict"] is None for pair in history[1]["comparisons"])
    counts = {name: len(runs) for name, runs in rows.items()}
    assert 3 <= counts["clear"] < counts["slight"] <= counts["base"] <= 8
    clear, slight, same = history[-1]["comparisons"]
    assert clear == history[counts["clear"] - 1]["comparisons"][0]
    assert [pair["verdict"] for pair in (clear, slight, same)] == ["better"] * 2 + ["within noise"]
    assert "cap of 8" in same["sentence"]
    assert compare(*study(IMAGES, a=1, b=1), max_seeds=8).needs_seed == []


def test_an_nms_row_asks_for_a_seed_of_the_row_that_trains():
    truth, rows = study(SEEDS, seeds=2, a=1, b=0.9)
    rows["b+nms"] = nudged(rows["b"])
    options = dict(pairs=[("b+nms", "a")], same_weights={"b+nms": "b"}, max_seeds=8)
    assert compare(truth, rows, **options).needs_seed == ["a", "b"]


@pytest.mark.parametrize("seeds", [1, 3])
def test_identical_detections_are_equivalent(seeds):
    truth, rows = study(seeds=seeds, a=1)
    result = judged(truth, rows | {"b": rows["a"]})
    (pair,) = result["comparisons"]
    assert (pair["interval"], pair["verdict"], pair["p_value"]) == ([0, 0], "equivalent", 1)
    assert result["answer"].startswith("Keep a")


def test_a_row_given_twice_is_equivalent_to_itself_and_lends_its_noise_once():
    truth, rows = study(SEEDS, a=1, b=1, c=1)
    once = pairs_of(truth, rows, pairs=[("b", "a")] * 2)
    rows |= {"a again": rows["a"], "c again": rows["c"]}
    twice = pairs_of(truth, rows, pairs=[("b", "a"), ("a again", "a")])
    assert twice["b"] == once["b"] and twice["a again"]["verdict"] == "equivalent"


def test_copies_of_one_run_are_not_taken_for_seeds():
    truth, rows = study(seeds=1, a=1, b=0.9)
    copied = judged(truth, {name: runs * 3 for name, runs in rows.items()})
    expected = pairs_of(truth, rows)["b"]["interval"]
    assert copied["comparisons"][0]["interval"] == pytest.approx(expected)
    assert "not covered" in copied["answer"] and "Copies" in copied["notes"][0]


def test_runs_with_no_detections_or_few_images_are_scored_and_noted():
    truth, rows = study(seeds=2, a=1, part=1)
    rows |= {
        "none": [Detections.empty()] * 2,
        "part": [r[r.image_indices < 9] for r in rows["part"]],
    }
    result = judged(truth, rows)
    none = result["comparisons"][1]
    assert (none["verdict"], none["localisation"]["mean"]) == ("worse", None)
    assert "only 9 images" in result["notes"][0] and result["notes"][1].startswith("none: ")
    assert pairs_of(truth, {"a": rows["none"], "b": rows["none"]})["b"]["verdict"] == "equivalent"


@pytest.mark.parametrize("images", [1, 2, 5])
def test_too_few_images_decide_nothing(images):
    result = judged(*study(images=images, a=1, b=0.1), max_seeds=8)
    (pair,) = result["comparisons"]
    assert (pair["verdict"], pair["remedy"], result["needs_seed"]) == ("within noise", "images", [])
    assert "at least 6 test images" in result["answer"]


def test_a_class_in_one_image_cannot_decide_alone():
    truth, rows = study(seeds=1, a=1)
    truth = replace(truth, classes=(*truth.classes, "rare"), labels=np.r_[3, truth.labels[1:]])
    hit = Detections(truth.boxes[:1], np.ones(1), truth.image_indices[:1], truth.labels[:1])
    pair = pairs_of(truth, rows | {"b": [Detections.merge([*rows["a"], hit])]})["b"]
    assert (pair["mean"], pair["verdict"]) == (pytest.approx(0.25), "within noise")


def test_runs_given_as_functions_are_read_once_and_let_go():
    world, alive = World(0, MIXED), []

    def read():
        assert not any(earlier() for earlier in alive)
        run = world.run("a")
        alive.append(weakref.ref(run))
        return run

    compare(world.truth, {"a": [read] * 2, "b": [read] * 2}).to_json()
    assert len(alive) == 4


def test_bad_arguments_are_refused():
    truth, rows = study(seeds=1, a=1, b=1)
    for arguments, options, message in [
        ((truth, rows), {"margin": float("nan")}, "margin"),
        ((truth, rows), {"margin": -0.01}, "-1 AP points"),
        ((truth, rows), {"max_seeds": 1}, "at least 2"),
        ((truth, rows), {"pairs": [("c", "a")]}, "no row 'c'"),
        ((truth, {}), {}, "nothing to compare"),
        ((truth, rows | {"b": ["b.json"]}), {}, "compare_files"),
        ((truth_of([]), rows), {}, "no object"),
        ((World(0, MIXED, images=9).truth, rows), {}, "In a run of 'a'.*image index"),
    ]:
        with pytest.raises(UserError, match=message):
            compare(*arguments, **options)


def test_detectors_that_find_nothing_give_no_reason_to_keep_either():
    truth, _ = study(a=1.0)
    result = compare(truth, {name: [Detections.empty()] * 3 for name in "ab"}).to_json()
    assert result["best"] is None and "nothing to choose by" in result["answer"]
