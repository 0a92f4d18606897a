import pytest
import torch
from mmengine.registry import TASK_UTILS

from mmdet_diou.errors import UserError
from mmdet_diou.formulas import formula
from mmdet_diou.ops import nms
from tests.ops import references


def build(name="DIoUNMS", **options):
    return TASK_UTILS.build({"type": f"mmdet_diou.{name}", "iou_threshold": 0.45} | options)


@pytest.mark.parametrize(
    "variant", ["greedy", "weighted", "score_penalty", "score_penalty_distance"]
)
@pytest.mark.parametrize(
    ("name", "options", "kind"),
    [("DIoUNMS", {"beta": 0.6}, "diou"), ("DIoUNMS", {"kind": "iou"}, "iou"), ("NMS", {}, "iou")],
)
def test_all_options_together_equal_the_matrix_form(variant, name, options, kind):
    boxes, scores, labels = references.candidates("clustered", 300, 3, dtype=torch.float64)
    usual = {
        "score_threshold": 0.2,
        "max_num": 12,
        "offset": 1,
        "class_agnostic": True,
        "split_thr": 9,
    }
    detections, keep = build(name, variant=variant, **options, **usual)(boxes, scores, labels)

    passing, pixel = torch.nonzero(scores > 0.2)[:, 0], torch.tensor([0, 0, 1, 1])
    moved, lowered, order = references.matrix_nms(
        boxes[passing] + pixel, scores[passing], 0.45, None, kind, options.get("beta", 1), variant
    )
    torch.testing.assert_close(detections, torch.cat([moved - pixel, lowered[:, None]], 1)[:12])
    assert torch.equal(keep, passing[order][:12])


def test_takes_a_formula_with_its_options_and_follows_a_new_definition():
    boxes, scores, labels = references.candidates("clustered", 100, dtype=torch.float64)

    def define(shift):
        @formula
        def shifted(pair, gamma=0.0):
            return 1 - pair.iou + gamma + shift

        return shifted

    stored = build(kind=define(0).to_data(), gamma=0.125)
    named = build(kind="shifted", gamma=0.125)
    expected = [nms(boxes, scores, threshold, labels, "iou") for threshold in (0.575, 0.825)]
    assert torch.equal(named(boxes, scores, labels)[1], expected[0])
    define(0.25)
    assert torch.equal(named(boxes, scores, labels)[1], expected[1])
    assert torch.equal(stored(boxes, scores, labels)[1], expected[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iou_threshold": None}, "needs an iou_threshold"),
        ({"iou_threshold": 45}, "from 0 to 1"),
        ({"iou_thr": 0.5}, "Did you mean 'iou_threshold'"),
        ({"min_score": 0.05}, "left over from soft NMS"),
        ({"variant": "score-penalty"}, "Did you mean 'score_penalty'"),
        ({"max_num": 1.5}, "whole number"),
        ({"score_threshold": None}, "score_threshold must be a number"),
        ({"offset": 2}, "0 or 1"),
        ({"kind": "nwd", "constnt": 2}, "Did you mean 'constant'"),
        ({"kind": "nwd", "constant": 0}, "constant must be above 0"),
        ({"name": "NMS", "beta": 0.6}, "NMS takes no 'beta'.*DIoUNMS"),
        ({"name": "NMS", "maxnum": 5}, "Did you mean 'max_num'"),
    ],
)
def test_a_bad_config_gets_cause_and_cure(options, message):
    with pytest.raises(UserError, match=message):
        build(**options)
