import pytest
import torch

from tests.models.heads import scenes
from tests.models.heads.scenes import SCOPES

SIZE = (96, 128)


def extractor(scope, strides, **layer):
    layer = dict(type="RoIAlign", output_size=(3, 4)) | layer
    sizes = dict(out_channels=5, featmap_strides=strides, finest_scale=16)
    return scenes.build(f"{scope}.SingleRoIExtractor", roi_layer=layer, **sizes)


def random_rois(count):
    """Some cross the border or lie beyond it, and one is a point."""
    boxes = scenes.random_instances(count, SIZE).bboxes + 25 * torch.randn(count, 2).repeat(1, 2)
    boxes[:1] = 20
    return torch.cat([torch.randint(2, (count, 1)), boxes], 1)


@pytest.mark.parametrize("strides", [[4, 8, 16, 32], [8]])
@pytest.mark.parametrize("sampling_ratio", [0, 1, 2])
@pytest.mark.parametrize(("aligned", "channels_last"), [(True, True), (False, False)])
def test_features_and_gradients_equal_the_stock_extractors(
    path, strides, sampling_ratio, aligned, channels_last
):
    feats = scenes.random_maps(2, SIZE, strides, [5] * len(strides), channels_last=channels_last)
    rois, upstream = random_rois(60), torch.randn(60, 5, 3, 4)
    results = []
    for scope, maps in zip(SCOPES, (feats, [each.contiguous() for each in feats]), strict=True):
        layer = extractor(scope, strides, sampling_ratio=sampling_ratio, aligned=aligned)
        pooled = layer(maps, rois)
        results.append((pooled, *torch.autograd.grad(pooled, feats, upstream)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=5e-5)


def test_no_roi_still_reaches_every_level():
    feats = scenes.random_maps(2, SIZE, [8, 16], [5, 5])
    pooled = extractor("mmdet_diou", [8, 16])(feats, random_rois(0))
    assert pooled.shape == (0, 5, 3, 4)
    assert not any(gradient.any() for gradient in torch.autograd.grad(pooled.sum(), feats))


def test_half_precision_features_do_not_round_the_rois(path):
    feats = [level.bfloat16() for level in scenes.random_maps(2, SIZE, [8, 16], [5, 5])]
    rois = random_rois(20)
    expected = extractor("mmdet", [8, 16])([level.float() for level in feats], rois)
    pooled = extractor("mmdet_diou", [8, 16])(feats, rois)
    torch.testing.assert_close(pooled, expected, rtol=1e-4, atol=5e-5)


def test_an_roi_of_an_unknown_image_is_refused():
    feats = scenes.random_maps(2, SIZE, [8], [5])
    with pytest.raises(IndexError, match="not in the batch"):
        extractor("mmdet_diou", [8])(feats, torch.tensor([[2.0, 0, 0, 10, 10]]))
