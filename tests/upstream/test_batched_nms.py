import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from mmengine import ConfigDict, DefaultScope

import mmdet_diou  # noqa: F401

# isort: split
from mmcv.ops import batched_nms
from mmdet.models.layers import multiclass_nms
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import HorizontalBoxes, get_box_tensor
from mmengine.structures import InstanceData

from mmdet_diou.errors import UserError
from mmdet_diou.formulas import formula
from mmdet_diou.models.nms import DIoUNMS
from tests.ops import conftest, references
from tests.ops.nms_cases import NMSCases

device = conftest.device
VARIANTS = ("greedy", "weighted", "score_penalty", "score_penalty_distance")


def diou_nms(**options):
    return ConfigDict({"type": "mmdet_diou.DIoUNMS", "iou_threshold": 0.45} | options)


@pytest.fixture(autouse=True)
def mmdet_scope():
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


@pytest.fixture
def crowd():
    boxes, scores, _ = references.candidates("clustered", 200)
    return boxes, scores, torch.arange(200) % 3


class TestKnownCases(NMSCases):
    @staticmethod
    def keep(boxes, scores, threshold, labels, **options):
        config = diou_nms(iou_threshold=threshold, **options)
        detections, keep = batched_nms(boxes, scores, labels, config)
        assert torch.equal(detections, torch.cat([boxes[keep], scores[keep, None]], 1))
        return keep


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_agnostic": True},
        {"max_num": 7},
        {"score_threshold": 0.8},
        {"split_thr": 10},
        {"offset": 1},
    ],
)
def test_plain_nms_honours_mmcvs_options_as_mmcv_does(crowd, options):
    boxes, scores, labels = crowd
    # Small boxes, for which one pixel matters, above zero and on a grid, where mmcv is right.
    boxes = (boxes - boxes.min()).round() / 16
    ours, stock = (
        batched_nms(boxes, scores, labels, diou_nms(type=name, **options))
        for name in ("mmdet_diou.NMS", "nms")
    )
    torch.testing.assert_close(ours, stock, atol=0, rtol=0)


def test_class_agnostic_as_an_argument_yields_to_the_config(crowd):
    together = batched_nms(*crowd, diou_nms(), class_agnostic=True)[1]
    apart = batched_nms(*crowd, diou_nms(class_agnostic=False), class_agnostic=True)[1]
    assert torch.equal(together, references.greedy_nms(*crowd[:2], 0.45))
    assert torch.equal(apart, references.greedy_nms(*crowd[:2], 0.45, crowd[2]))


def test_mmcvs_own_forms_pass_through(crowd):
    for config in (None, {"iou_threshold": 0.5}):
        torch.testing.assert_close(
            batched_nms(*crowd, config), batched_nms.__wrapped__(*crowd, config)
        )


def test_a_changed_config_takes_effect_and_is_left_as_it_was(crowd):
    config = diou_nms(class_agnostic=False, split_thr=5)
    few = batched_nms(*crowd, config)[1]
    config.iou_threshold = 0.7
    assert len(batched_nms(*crowd, config)[1]) > len(few)
    assert config == diou_nms(class_agnostic=False, split_thr=5, iou_threshold=0.7)


def test_a_stored_formula_is_built_once(crowd):
    @formula
    def wary(pair, margin=0.0):
        return 1 - pair.iou + margin

    config = diou_nms(kind=wary.to_data(), margin=0.25, iou_threshold=0.25)
    expected = batched_nms(*crowd, diou_nms(kind="iou", iou_threshold=0.5))
    with patch.object(DIoUNMS, "__init__", autospec=True, side_effect=DIoUNMS.__init__) as built:
        for _ in range(2):
            torch.testing.assert_close(batched_nms(*crowd, config), expected)
    assert built.call_count == 1


def test_the_type_may_be_a_class(crowd):
    torch.testing.assert_close(
        batched_nms(*crowd, diou_nms(type=DIoUNMS)), batched_nms(*crowd, diou_nms())
    )


@pytest.mark.parametrize(("indices", "builds"), [((3, 1), 1), ([3, 1], 2)])
def test_a_users_own_nms_is_found_and_built_once_if_its_options_cannot_change(
    crowd, indices, builds
):
    built = []

    @TASK_UTILS.register_module(force=True)
    class PickedNMS:
        def __init__(self, indices):
            built.append(self)
            self.indices = list(indices)

        def __call__(self, boxes, scores, labels):
            return torch.cat([boxes, scores[:, None]], 1)[self.indices], torch.tensor(self.indices)

    for _ in range(2):
        assert batched_nms(*crowd, {"type": "PickedNMS", "indices": indices})[1].tolist() == [3, 1]
    assert len(built) == builds


@pytest.mark.parametrize("name", ["DIoUNMS", "mmdet_diou.DIOUNMS"])
def test_a_mistyped_type_gets_the_right_one(crowd, name):
    with pytest.raises(UserError, match=r"DIoU-NMS is 'mmdet_diou\.DIoUNMS'"):
        batched_nms(*crowd, diou_nms(type=name))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("head", "box_type"),
    [
        ({"type": "RetinaHead", "num_classes": 3, "stacked_convs": 1}, torch.clone),
        ({"type": "RetinaHead", "num_classes": 3, "stacked_convs": 1}, HorizontalBoxes),
        ({"type": "YOLOXHead", "num_classes": 3}, torch.clone),
        ({"type": "RPNHead"}, torch.clone),
    ],
)
def test_moved_boxes_and_new_scores_come_out_of_stock_heads(crowd, head, box_type, variant):
    boxes, scores, labels = crowd
    head = MODELS.build({"in_channels": 4, "feat_channels": 4} | head)
    results = InstanceData(bboxes=box_type(boxes), scores=scores, labels=labels, level_ids=labels)
    config = ConfigDict(nms=diou_nms(variant=variant), max_per_img=200)
    output = head._bbox_post_process(results, config, img_meta={})
    expected = references.matrix_nms(boxes, scores, 0.45, labels, variant=variant)
    torch.testing.assert_close((get_box_tensor(output.bboxes), output.scores), expected[:2])
    assert type(output.bboxes) is type(results.bboxes)
    assert torch.equal(get_box_tensor(results.bboxes), boxes)


@pytest.mark.parametrize("variant", VARIANTS)
def test_moved_boxes_and_new_scores_come_out_of_multiclass_nms(crowd, variant):
    boxes, scores, labels = crowd
    by_class = torch.zeros(200, 4).scatter(1, labels[:, None], scores[:, None])
    detections, classes = multiclass_nms(boxes, by_class, 0, diou_nms(variant=variant))
    moved, lowered, keep = references.matrix_nms(boxes, scores, 0.45, labels, variant=variant)
    torch.testing.assert_close(
        (detections[:, :4], detections[:, 4], classes), (moved, lowered, labels[keep])
    )


def test_other_boxes_selected_by_the_same_indices_are_not_moved(crowd):
    keep = batched_nms(*crowd, diou_nms(variant="weighted"))[1]
    others = InstanceData(bboxes=crowd[0] + 1)
    assert torch.equal(others[keep].bboxes, crowd[0][keep] + 1)


def test_modules_loaded_before_the_plugin_get_the_wrapper():
    script = """
import sys, mmcv
from importlib.util import find_spec
from unittest.mock import MagicMock
if not find_spec("mmcv._ext"):
    sys.modules["mmcv._ext"] = MagicMock(__spec__=mmcv.__spec__)
from mmcv.ops import batched_nms
stock = batched_nms
import mmdet_diou
assert batched_nms is mmcv.ops.batched_nms and batched_nms.__wrapped__ is stock
"""
    subprocess.run([sys.executable, "-c", script], check=True)
