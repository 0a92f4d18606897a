"""The stand-ins for mmcv's compiled layers, called through mmcv, against their definitions."""

import itertools

import pytest
import torch
import torch.nn.functional as F
import torchvision
from mmcv import ops
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction

from tests.upstream.test_mmcv_ext import COMPILED

pytestmark = pytest.mark.skipif(COMPILED, reason="compiled mmcv keeps its own ops")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_same_with_gradients(actual, expected, inputs):
    direction = torch.randn_like(expected)
    results = [
        (output, *torch.autograd.grad(output, inputs, direction, retain_graph=True))
        for output in (actual, expected)
    ]
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-7)


def sample(maps, y, x):
    """Bilinear samples of (..., H, W) maps at (..., P) points, with zeros around the maps."""
    rows = (1 - (y[..., None] - torch.arange(maps.shape[-2])).abs()).clamp(min=0)
    columns = (1 - (x[..., None] - torch.arange(maps.shape[-1])).abs()).clamp(min=0)
    return ((rows @ maps) * columns).sum(-1)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_has_torchvisions_values_and_gradients(layout, sampling_ratio):
    features = torch.rand(2, 3, 9, 11).to(memory_format=layout).requires_grad_()
    rois = torch.tensor([[0, 1.0, 2, 15, 9], [1, -3, 0, 30, 12]])
    assert_same_with_gradients(
        ops.RoIAlign((4, 5), 0.5, sampling_ratio)(features, rois),
        torchvision.ops.roi_align(features, rois, (4, 5), 0.5, sampling_ratio, aligned=True),
        [features],
    )


@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (0.5, 0.6), (0.0, 0.5)])
def test_focal_loss_equals_torchvisions(gamma, alpha):
    (logits,), labels = leaves((30, 4)), torch.randint(5, (30,))
    one_hot = F.one_hot(labels, 5)[:, :4].double()
    expected = torchvision.ops.sigmoid_focal_loss(logits, one_hot, alpha, gamma)
    for reduction, reduced in dict(
        none=expected, sum=expected.sum(), mean=expected.sum() / 30
    ).items():
        loss = ops.sigmoid_focal_loss(logits, labels, gamma, alpha, None, reduction)
        assert_same_with_gradients(loss, reduced, [logits])


def test_focal_loss_weighs_a_row_by_its_label():
    (logits,), labels, weight = leaves((3, 2)), torch.tensor([1, 0, 1]), torch.tensor([2.0, 5.0])
    plain = ops.SigmoidFocalLoss(2, 0.25, None, "none")(logits, labels)
    weighted = ops.SigmoidFocalLoss(2, 0.25, weight, "none")(logits, labels)
    torch.testing.assert_close(weighted, plain * torch.tensor([[5.0], [2.0], [5.0]]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_focal_loss_is_finite_for_certain_predictions(dtype):
    logits = torch.tensor([[300.0, -300], [300, -300]], dtype=dtype, requires_grad=True)
    loss = ops.sigmoid_focal_loss(logits, torch.tensor([0, 1]), 0.5, 0.25, None, "sum")
    loss.backward()
    assert loss.item() == 300
    assert logits.grad.tolist() == [[0, 0], [0.75, -0.25]]


def deformable_convolution(features, offset, mask, weight, stride, padding, dilation):
    """Equation 1 of DCNv2, with mmcv's order of channels: group, kernel row, column, then y, x."""
    images, channels = features.shape[:2]
    height, width = offset.shape[2:]
    kernel = weight.shape[2:]
    offset = offset.reshape(images, -1, *kernel, 2, height, width)
    offset = offset.repeat_interleave(channels // offset.shape[1], 1)
    mask = mask.reshape(images, -1, *kernel, height, width)
    mask = mask.repeat_interleave(channels // mask.shape[1], 1)
    output = 0
    for i, j in itertools.product(*map(range, kernel)):
        y = torch.arange(height)[:, None] * stride[0] - padding[0] + i * dilation[0]
        x = torch.arange(width) * stride[1] - padding[1] + j * dilation[1]
        y, x = y + offset[:, :, i, j, 0], x + offset[:, :, i, j, 1]
        taps = sample(features, y.flatten(2), x.flatten(2)).view_as(y) * mask[:, :, i, j]
        groups = channels // weight.shape[1]
        output = output + F.conv2d(taps, weight[:, :, i, j, None, None], groups=groups)
    return output


GEOMETRIES = [((1, 1), (1, 1), (1, 1)), ((2, 1), (0, 2), (1, 2))]


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(("groups", "deform_groups"), [(1, 1), (2, 4)])
@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_convolution_follows_its_equation(geometry, groups, deform_groups, modulated):
    features, weight, bias = leaves((3, 4, 7, 8), (6, 4 // groups, 3, 2), (6,))
    size = F.conv2d(features, weight, None, *geometry, groups).shape[2:]
    offset, mask = leaves((3, 12 * deform_groups, *size), (3, 6 * deform_groups, *size))
    options = (*geometry, groups, deform_groups)
    if modulated:
        actual = ops.modulated_deform_conv2d(features, offset, mask, weight, bias, *options)
        expected = deformable_convolution(features, offset, mask, weight, *geometry)
        inputs = [features, offset, mask, weight, bias]
        assert_same_with_gradients(actual, expected + bias[:, None, None], inputs)
    else:
        actual = ops.deform_conv2d(features, offset, weight, *options)
        whole = torch.ones_like(mask)
        expected = deformable_convolution(features, offset, whole, weight, *geometry)
        assert_same_with_gradients(actual, expected, [features, offset, weight])


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e30])
def test_a_diverged_offset_samples_nothing(value):
    features, weight = leaves((1, 2, 4, 4), (2, 2, 1, 1))
    offset = torch.full((1, 2, 4, 4), value, dtype=torch.float64, requires_grad=True)
    mask = torch.ones_like(offset[:, :1])
    output = ops.deform_conv2d(features, offset, weight)
    output = output + ops.modulated_deform_conv2d(features, offset, mask, weight)
    output.sum().backward()
    assert not (output.any() or features.grad.any() or offset.grad.any())


def test_offsets_larger_than_the_output_are_read_from_their_start():
    features, offset, mask = leaves((2, 4, 3, 3), (2, 18, 6, 6), (2, 9, 6, 6))
    layer = ops.ModulatedDeformConv2d(4, 4, 3, padding=1).double()
    starts = [
        each.as_strided((2, each.shape[1], 3, 3), (each.stride(0), 9, 3, 1))
        for each in (offset, mask)
    ]
    assert_same_with_gradients(layer(features, offset, mask), layer(features, *starts), [offset])


@pytest.mark.parametrize("layer", [ops.DeformConv2dPack, ops.ModulatedDeformConv2dPack])
def test_deformable_layers_train_under_autocast(layer):
    layer, features = layer(4, 4, 3, padding=1), torch.randn(2, 4, 5, 5)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(features)
    output.sum().backward()
    assert output.dtype is torch.bfloat16 and layer.conv_offset.weight.grad.any()
    torch.testing.assert_close(output.float(), layer(features), rtol=0.02, atol=0.02)


def test_deformable_attention_follows_its_equation():
    shapes = torch.tensor([[4, 5], [2, 3]])
    value, locations, weights = inputs = leaves((2, 26, 2, 3), (2, 7, 2, 2, 4, 2), (2, 7, 2, 2, 4))
    inside = locations * 0.4 + 0.5
    expected = 0
    for level, maps in enumerate(value.split([20, 6], 1)):
        height, width = shapes[level].tolist()
        maps = maps.permute(0, 2, 3, 1).reshape(2, 1, 2, 3, height, width)
        x, y = inside[:, :, :, None, level].unbind(-1)
        points = sample(maps, y * height - 0.5, x * width - 0.5)
        expected = expected + (points * weights[:, :, :, None, level]).sum(-1).flatten(2)
    starts = torch.tensor([0, 20])
    actual = MultiScaleDeformableAttnFunction.apply(value, shapes, starts, inside, weights, 64)
    assert_same_with_gradients(actual, expected, inputs)


def test_masked_convolution_is_zero_outside_its_mask():
    layer, features = ops.MaskedConv2d(3, 2, 3, padding=1), torch.randn(1, 3, 4, 5)
    mask = torch.rand(1, 4, 5) > 0.5
    torch.testing.assert_close(layer(features, mask), torch.where(mask, layer(features), 0))


def test_carafe_reassembles_each_pixel_from_its_window():
    features, masks = inputs = leaves((2, 4, 3, 5), (2, 18, 6, 10))
    padded, expected = F.pad(features, (1, 1, 1, 1)), features.new_zeros(2, 4, 6, 10)
    for channel, y, x in itertools.product(range(4), range(6), range(10)):
        window = padded[:, channel, y // 2 : y // 2 + 3, x // 2 : x // 2 + 3].flatten(1)
        expected[:, channel, y, x] = (window * masks.chunk(2, 1)[channel // 2][:, :, y, x]).sum(1)
    assert_same_with_gradients(ops.CARAFE(3, 2, 2)(features, masks), expected, inputs)
