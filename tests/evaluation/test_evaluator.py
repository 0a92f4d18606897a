import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdet_diou.annotations import Annotations, Detections
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import evaluate, evaluator
from tests.evaluation.references import COCO_FIGURES, pycocotools_run, voc_ap

seeds = st.integers(0, 2**32)
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def truth_of(boxes, images=None, labels=None, ignored=None, image_ids=(1,), classes=("cat", "dog")):
    boxes = np.array(boxes, float).reshape(-1, 4)
    zeros = np.zeros(len(boxes), np.int64)
    return Annotations(
        format="coco",
        classes=classes,
        category_ids=tuple(range(len(classes))),
        image_ids=image_ids,
        image_paths=(None,) * len(image_ids),
        image_sizes=np.zeros((len(image_ids), 2), np.int64),
        boxes=boxes,
        image_indices=zeros if images is None else images,
        labels=zeros if labels is None else labels,
        ignored=zeros > 0 if ignored is None else ignored,
        areas=np.prod(boxes[:, 2:] - boxes[:, :2], axis=1),
    )


def found_of(boxes):
    """Cats in the first image, the best first."""
    zeros = np.zeros(len(boxes), np.int64)
    return Detections(np.array(boxes, float), -np.arange(len(boxes), dtype=float), zeros, zeros)


def crowded_scene(seed):
    """On a coarse grid, so that scores, overlaps, thresholds and the limits of sizes all tie."""
    rng = np.random.default_rng(seed)
    step = rng.choice([2, 8, 16])
    objects, detections, images = rng.integers(1, 25), rng.integers(1, 60), rng.integers(1, 4)
    corner = rng.integers(0, 3, (objects, 2))
    boxes = step * np.hstack([corner, corner + rng.integers(0, 7, (objects, 2)) + rng.integers(3)])
    truth = truth_of(
        boxes,
        np.sort(rng.integers(images, size=objects)),
        rng.integers(2, size=objects),
        rng.random(objects) < 0.2,
        tuple(rng.permutation(20)[:images].tolist()),
        ("cat", "dog", "emu"),
    )
    truth = replace(truth, areas=truth.areas * rng.choice([1, 1, 0.5], objects))
    aims = rng.integers(objects, size=detections)
    moved = boxes[aims] + step * rng.choice([0, 0, 0, -1, 1, 0.25], (detections, 4))
    is_stray = rng.random(detections) < 0.2
    found = Detections(
        np.sort(moved.reshape(-1, 2, 2), axis=1).reshape(-1, 4),
        rng.integers(rng.choice([2, 6, 1000]), size=detections) / 1000,
        np.where(is_stray, rng.integers(images, size=detections), truth.image_indices[aims]),
        np.where(is_stray, rng.integers(3, size=detections), truth.labels[aims]),
    )
    return truth, found


@seeded
@given(seeds, st.sampled_from([(False, False), (False, False), (False, True), (True, True)]))
def test_coco_agrees_with_pycocotools(seed, rules):
    truth, found = crowded_scene(seed)
    plus_one, giou = rules
    scores = evaluate(truth, found, "coco", "giou" if giou else "iou", plus_one)
    run = pycocotools_run(truth, found, int(plus_one), giou)
    figures = scores.to_json()
    ours = [-1 if figures[key] is None else figures[key] for key in COCO_FIGURES]
    assert ours == pytest.approx(run.stats.tolist(), abs=1e-12)
    precision = run.eval["precision"][..., -1]  # threshold, recall, class, size
    assert np.allclose(np.nan_to_num(scores.ap, nan=-1), precision.mean(axis=1).transpose(1, 2, 0))
    assert np.allclose(
        np.nan_to_num(scores.precision, nan=-1), precision[..., 0].transpose(2, 0, 1)
    )


@settings(seeded, max_examples=20)
@given(seeds, st.sampled_from([3, 12]))
def test_another_cap_agrees_with_pycocotools(seed, cap):
    truth, found = crowded_scene(seed)
    scores = evaluate(truth, found, "coco", max_detections=cap)
    run = pycocotools_run(truth, found, caps=(1, 2, cap))
    expected = run.eval["precision"][..., -1].mean(axis=1).transpose(1, 2, 0)
    assert np.allclose(np.nan_to_num(scores.ap, nan=-1), expected)
    recall = np.nan_to_num(scores.capped_recall[cap], nan=-1)
    assert np.allclose(recall, run.eval["recall"][:, :, 0, -1].T)


@seeded
@given(seeds, st.sampled_from(["voc07", "voc12"]), st.booleans(), st.booleans())
def test_voc_agrees_with_a_plain_evaluator(seed, protocol, plus_one, giou):
    truth, found = crowded_scene(seed)
    scores = evaluate(truth, found, protocol, "giou" if giou else "iou", plus_one)
    expected = [
        [
            voc_ap(truth, found, label, threshold, protocol == "voc07", int(plus_one), giou)
            for threshold in np.linspace(0.5, 0.95, 10)
        ]
        for label in range(3)
    ]
    np.testing.assert_allclose(scores.ap[:, 0], expected, atol=1e-12)


@settings(seeded, max_examples=20)
@given(seeds)
def test_voc_by_size_ignores_the_objects_and_stray_detections_of_other_sizes(seed):
    rng = np.random.default_rng(seed)
    sides = rng.choice([20, 60, 120], 30)
    boxes = np.array([[200 * n, 0, 200 * n + side, side] for n, side in enumerate(sides)])
    is_stray, order = rng.random(30) < 0.3, rng.permutation(30)
    moved = (boxes + np.outer(is_stray, [0, 500, 0, 500]))[order]
    figures = evaluate(truth_of(boxes), found_of(moved), "voc07").to_json()
    for key, side in {"APs": 20, "APm": 60, "APl": 120}.items():
        alone = truth_of(boxes[sides == side]), found_of(moved[sides[order] == side])
        assert figures[key] == pytest.approx(evaluate(*alone, "voc07").to_json()["AP"])


def test_threads_give_the_same_figures(monkeypatch):
    scene = crowded_scene(5)
    alone = evaluate(*scene).to_json()
    monkeypatch.setattr(evaluator, "_DETECTIONS_FOR_A_THREAD", 1)
    assert alone["AP"] > 0 and evaluate(*scene).to_json() == alone


def test_giou_and_the_pixel_move_a_detection_across_a_threshold():
    def thresholds_met(**options):
        scores = evaluate(truth_of([0, 0, 10, 10]), found_of([[1, 1, 11, 11]]), "voc12", **options)
        return scores.ap[0, 0].sum()

    assert thresholds_met(plus_one=False) == 4  # 81 / 119 = 0.681
    assert thresholds_met() == 5  # 100 / 142 = 0.704
    assert thresholds_met(overlap="giou") == 4  # less 2 / 144


def test_a_box_of_exactly_32_by_32_is_small_and_medium_wherever_it_lies():
    truth = truth_of([[500, 500, 510, 510], [600, 600, 650, 650]])
    for x in np.arange(0.1, 40, 0.7):
        figures = evaluate(truth, found_of([[x, x, x + 32, x + 32], *truth.boxes])).to_json()
        assert (figures["APs"], figures["APm"]) == (0.5, 0.5)


@pytest.mark.parametrize("protocol", ["voc07", "voc12", "coco"])
def test_no_detection_gives_every_key_and_a_class_with_no_object_is_left_out(protocol):
    truth = truth_of([0, 0, 10, 10])
    perfect = evaluate(truth, found_of(truth.boxes), protocol).to_json()
    none = json.loads(
        json.dumps(evaluate(truth, found_of([]), protocol).to_json(), allow_nan=False)
    )
    assert list(none) == list(perfect)
    assert (perfect["AP"], none["AP"], none["AP50"], none["AP75"]) == (1, 0, 0, 0)
    assert none["per_class"]["dog"] == {"AP": None, "AP50": None, "AP75": None}
    assert "'dog'" in none["notes"][0]


def test_no_object_at_all_gives_no_figure():
    assert evaluate(truth_of([]), found_of([[0, 0, 1, 1]])).to_json()["AP"] is None


def test_the_cap_is_reported_when_it_cuts_and_can_be_raised():
    truth = truth_of([[20 * n, 0, 20 * n + 10, 10] for n in range(150)])
    found = found_of(truth.boxes)
    capped = evaluate(truth, found).to_json()
    assert (capped["AP"], capped["detections_cut"]) == (pytest.approx(67 / 101), 50)
    assert capped["notes"][-1].endswith("cut 50. Raise it with max_detections.")
    assert evaluate(truth, found, cap_option="--cap").notes[-1].endswith("with --cap.")
    raised = evaluate(truth, found, max_detections=300).to_json()
    assert (raised["AP"], raised["AR300"], raised["AR100"]) == (1, 1, pytest.approx(2 / 3))
    assert evaluate(truth, found, "voc07").to_json()["AP"] == 1


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"protocol": "voc2007"}, "Did you mean 'voc07'"),
        ({}, {"overlap": "diou"}, "Use iou or giou"),
        ({}, {"max_detections": 0}, "at least 1"),
        ({"labels": np.array([2])}, {}, "class index 2"),
        ({"image_indices": np.array([-1])}, {}, "image index -1"),
        ({"scores": np.array([np.nan])}, {}, "NaN"),
        ({"boxes": np.zeros((1, 5))}, {}, "shapes"),
    ],
)
def test_bad_arguments_are_refused(changes, options, message):
    with pytest.raises(UserError, match=message):
        evaluate(truth_of([0, 0, 1, 1]), replace(found_of([[0, 0, 1, 1]]), **changes), **options)
