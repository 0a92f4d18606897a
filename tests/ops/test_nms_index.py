"""The spatial index, which may change the speed of NMS and nothing else."""

import math

import pytest
import torch

from mmdet_diou.ops import nms, nms_index, nms_kernels, nms_sorting, suppress
from mmdet_diou.ops.nms_variants import VARIANTS
from tests.ops.nms_cases import SCENES, scene

torchvision = pytest.importorskip("torchvision.ops")


@pytest.fixture
def indexes(monkeypatch):
    """The indexes that get built."""
    built, build = [], nms_index.empty_index
    monkeypatch.setattr(nms_index, "empty_index", lambda *a: built.append(build(*a)) or built[-1])
    return built


@pytest.fixture
def always_indexed(monkeypatch):
    kernel = nms_kernels.kept_indices
    monkeypatch.setattr(nms_kernels, "kept_indices", lambda *a: a[-1] and kernel(*a))


def by_torchvision(boxes, scores, labels, threshold):
    keep = []
    for label in labels.unique():
        rows = torch.nonzero(labels == label)[:, 0]
        keep.append(rows[torchvision.nms(boxes[rows], scores[rows], threshold)])
    keep = torch.cat(keep)
    return keep[scores[keep].argsort(descending=True)]


@pytest.mark.usefixtures("always_indexed")
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("count", "threshold"), [(1, 0.5), (17, 0.125), (2500, 0), (2500, 0.5)])
@pytest.mark.parametrize("name", SCENES)
def test_keeps_what_torchvision_keeps(name, count, threshold, dtype):
    boxes, scores, labels = scene(name, count)
    boxes, scores = boxes.to(dtype), scores.to(dtype)
    expected = by_torchvision(boxes, scores, labels, threshold)
    assert torch.equal(nms(boxes, scores, threshold, labels, "iou"), expected)


@pytest.mark.parametrize(
    "variant",
    [pytest.param(name, marks=() if name == "greedy" else pytest.mark.slow) for name in VARIANTS],
)
@pytest.mark.parametrize("classes", [1, 3])
def test_odd_boxes_and_variants_come_out_as_without_it(variant, classes, request, indexes):
    boxes, scores, labels = scene("clustered", 1500)
    boxes[::7] = boxes[::7, [2, 1, 0, 3]]
    odd = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -3e38, 1e-40, 0, 1e20])
    generator = torch.Generator().manual_seed(0)
    places = torch.randperm(6000, generator=generator)[:400]
    boxes.view(-1)[places] = odd.repeat(50)
    boxes[:40], boxes[40:80] = boxes[:40] * 1e-12, boxes[40:80] * 1e12
    labels = (torch.arange(1500) % classes - 1) * 2**40
    arguments = (boxes, scores, 0.4, labels, "diou", 0.6)
    expected = suppress(*arguments, variant=variant)
    assert not indexes
    request.getfixturevalue("always_indexed")
    torch.testing.assert_close(suppress(*arguments, variant=variant), expected, equal_nan=True)
    assert indexes


def test_is_built_only_where_a_class_keeps_many(indexes):
    for name, count, options in (
        ("spread", 2000, {}),
        ("one cluster", 20_000, {}),
        ("80 classes", 20_000, {}),
        ("spread", 20_000, {"max_num": 1000}),
    ):
        boxes, scores, labels = scene(name, count)
        nms(boxes, scores, 0.5, labels, "iou", **options)
    assert not indexes
    boxes, scores, labels = scene("spread", 12_000)
    expected = by_torchvision(boxes, scores, labels, 0.25)
    assert torch.equal(nms(boxes, scores, 0.25, kind="iou"), expected)
    assert torch.equal(nms(boxes, scores, 0.25, kind="iou", max_num=3000), expected[:3000])
    assert len(indexes) == 2


@pytest.mark.parametrize("name", ["spread", "a few huge", "far off", "thin", "a long shelf"])
def test_a_search_lists_few_of_the_blocks(name, indexes):
    boxes, scores, labels = scene(name, 100_000)
    nms(boxes, scores, 0.5, labels, "iou")
    # The last searches, which met the fullest index.
    (found,) = (index.found for index in indexes)
    assert (found[:, 1] - found[:, 0]).mean() < 40  # of 6,250


def test_each_step_of_the_curve_goes_to_a_neighbour():
    x, y = torch.cartesian_prod(torch.arange(256), torch.arange(256)).T
    steps = torch.from_numpy(nms_sorting._HILBERT_STEPS).long()
    first = steps[(x >> 4) << 4 | y >> 4]
    order = ((first & 255) << 8 | steps[first & ~255 | (x & 15) << 4 | y & 15] & 255).argsort()
    assert (x[order].diff().abs() + y[order].diff().abs() == 1).all()
