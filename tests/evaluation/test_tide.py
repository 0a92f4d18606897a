from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from mmdet_diou.annotations import Detections
from mmdet_diou.evaluation import ERROR_TYPES, evaluate
from mmdet_diou.evaluation.protocols import PROTOCOLS
from mmdet_diou.evaluation.saved import load_pair
from tests.annotations.samples import real_data
from tests.evaluation.references import tidecv_costs
from tests.evaluation.test_evaluator import crowded_scene, found_of, seeded, seeds, truth_of

CAT, FAR_CAT, DOG = [0, 0, 10, 10], [100, 0, 110, 10], [50, 0, 60, 10]


def assert_agrees_with_tidecv(truth, found):
    """With what differs by design set alike: tied scores, and pycocotools' rounded recalls."""
    found = replace(found, scores=found.scores + np.random.default_rng(0).random(len(found)) / 1e6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PROTOCOLS, "coco", replace(PROTOCOLS["coco"], recalls=np.arange(101) / 100))
        errors = evaluate(truth, found, "coco", errors=True).errors
    for threshold, costs in errors.items():
        assert costs == pytest.approx(tidecv_costs(truth, found, float(threshold)), abs=1e-9)


def test_cocoapis_sample_agrees_with_tidecv():
    root = real_data("coco_val2014_100")
    files = "instances_val2014_100.json", "instances_val2014_fakebbox100_results.json"
    truth, found, _ = load_pair(*(root / name for name in files))
    assert_agrees_with_tidecv(truth, found)
    for threshold, costs in evaluate(truth, found, errors=True).errors.items():
        assert costs == pytest.approx(tidecv_costs(truth, found, float(threshold)), abs=2e-4)


@settings(seeded, max_examples=40)
@given(seeds)
def test_crowded_scenes_agree_with_tidecv(seed):
    truth, found = crowded_scene(seed)
    # Off the grid: of two objects with equal overlap, tidecv takes the first and COCO the last.
    shift = np.random.default_rng(seed).random((len(truth.boxes), 4)) * [-1, -1, 1, 1]
    truth = replace(truth, boxes=truth.boxes + shift, ignored=truth.ignored.copy())
    truth.ignored[0] = False
    found = Detections.merge(
        [replace(found, boxes=found.boxes + np.array([0, 0, 0.01, 0.013])), found_at(truth, 0)]
    )
    assert_agrees_with_tidecv(truth, found)


def found_at(truth, row):
    return Detections(
        truth.boxes[[row]], np.zeros(1), truth.image_indices[[row]], truth.labels[[row]]
    )


@pytest.mark.parametrize("protocol", ["voc07", "voc12", "coco"])
@pytest.mark.parametrize(
    ("kind", "cats", "dogs"),
    [
        ("loc", [[0, 0, 10, 3], FAR_CAT], [DOG]),
        ("cls", [FAR_CAT], [DOG, CAT]),
        ("both", [[50, 0, 60, 3], CAT, FAR_CAT], [DOG]),
        ("dupe", [CAT, CAT, FAR_CAT], [DOG]),
        ("bkg", [[0, 50, 10, 60], CAT, FAR_CAT], [DOG]),
        ("miss", [CAT], [DOG]),
    ],
)
def test_a_lone_error_costs_all_the_ap_that_is_lacking(kind, cats, dogs, protocol):
    truth = truth_of([CAT, FAR_CAT, DOG], labels=np.array([0, 0, 1]))
    found = replace(found_of(cats + dogs), labels=np.repeat([0, 1], [len(cats), len(dogs)]))
    figures = evaluate(truth, found, protocol, errors=True).to_json()
    assert figures["AP50"] < 1
    expected = dict.fromkeys(ERROR_TYPES, 0) | {kind: pytest.approx(1 - figures["AP50"])}
    assert figures["errors"] == {"0.50": expected, "0.75": expected}


def test_errors_are_left_out_unless_asked_for_and_survive_empty_input():
    truth = truth_of([CAT])
    assert "errors" not in evaluate(truth, found_of([CAT])).to_json()
    assert evaluate(truth, found_of([]), errors=True).errors["0.50"]["miss"] == 1
    assert evaluate(truth_of([]), found_of([CAT]), errors=True).errors is None


def test_a_detection_beyond_the_cap_is_no_error():
    found = found_of([[0, 50, 10, 60], [0, 0, 10, 3]])
    costs = [
        evaluate(truth_of([CAT]), found, max_detections=cap, errors=True).errors["0.50"]["loc"]
        for cap in (1, 2)
    ]
    assert costs == [0, 0.5]
