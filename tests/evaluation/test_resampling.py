from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.detectors import Sources, World
from mmdet_diou.annotations import Detections
from mmdet_diou.evaluation import evaluate, resampling
from mmdet_diou.evaluation.evaluator import Evaluator
from mmdet_diou.evaluation.protocols import PROTOCOLS
from mmdet_diou.evaluation.resampling import Resampler
from tests.evaluation.test_evaluator import crowded_scene, seeded, seeds


@settings(seeded, max_examples=40)
@given(seeds, st.sampled_from(list(PROTOCOLS)), st.sampled_from([2, 100]))
def test_a_draw_is_the_ap_of_its_images_scored_afresh(seed, protocol, cap):
    truth, found = crowded_scene(seed)
    truth = replace(truth, image_ids=(*truth.image_ids, 50), image_paths=(None,) * 4)
    truth = replace(truth, image_sizes=np.zeros((len(truth.image_ids), 2), int))
    truth.ignored[0] = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PROTOCOLS, "coco", replace(PROTOCOLS["coco"], recalls=np.arange(101) / 100))
        resampler = Resampler(Evaluator(truth, protocol, max_detections=cap))
        reading = resampler.measure(found).ap
        afresh = {}
        for draw in range(8):
            kept = resampler._kept[resampler._groups, draw] > 0
            part = truth.select_objects(kept[truth.image_indices]), found[kept[found.image_indices]]
            afresh[draw] = evaluate(*part, protocol, max_detections=cap).to_json()["AP"]
    draws = [draw for draw, ap in afresh.items() if ap is not None]
    expected = np.diff([afresh[draw] for draw in draws])
    assert np.diff(reading[1:][draws]) / resampler._scale == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("protocol", "groups"), [("coco", 1024), ("voc07", 1024), ("coco", 30)])
def test_the_variance_over_draws_is_that_over_test_sets(protocol, groups, monkeypatch):
    monkeypatch.setattr(resampling, "_MOST_GROUPS", groups)
    ap, fit = [], []
    for number in range(200):
        world = World(number, Sources(0, 0.5, 0))
        resampler = Resampler(Evaluator(world.truth, protocol))
        a, b = (resampler.measure(world.run(name)) for name in "ab")
        ap.append(a.ap - b.ap)
        fit.append(resampler.fit_gap(a, b)[0])
    for readings in (np.array(ap), np.array(fit)):
        estimated = (readings[:, 1:] ** 2).sum(axis=1).mean()
        assert 0.9 < np.sqrt(estimated) / readings[:, 0].std() < 1.25


def test_the_fit_is_over_the_objects_that_both_runs_find():
    truth = World(0, Sources(0, 0, 0)).truth
    resampler = Resampler(Evaluator(truth))

    def run(rows, height):
        boxes = truth.boxes.copy()
        boxes[:, 3] = boxes[:, 1] + height * (boxes[:, 3] - boxes[:, 1])
        found = Detections(boxes, np.ones(len(boxes)), truth.image_indices, truth.labels)
        return resampler.measure(found[rows])

    heights = np.where(np.arange(len(truth.boxes)) < 50, 0.6, 0.9)
    reading, objects = resampler.fit_gap(run(slice(0, 80), heights), run(slice(50, None), 0.7))
    assert (reading[0], objects.sum()) == (pytest.approx(0.2), 30)
