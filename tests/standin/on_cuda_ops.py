"""The stand-in itself, and the ops on it. `test_standin.py` runs this file."""

import copy

import pytest
import torch
from mmcv import ops
from mmdet.models import FocalLoss

from mmdet_diou import formulas
from mmdet_diou.ops import box_loss, box_overlap, fused, nms
from tests.models.heads.test_roi_extractor import SIZE, extractor, random_rois, scenes
from tests.standin.tensor import OPERATIONS
from tests.upstream.test_mmcv_nms import crowd


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: torch.cat([cpu, gpu]),
        lambda gpu, cpu: cpu[gpu > 0],
        lambda gpu, cpu: cpu.sum().add_(gpu.sum()),
        lambda gpu, cpu: gpu.__setitem__(gpu > 0, cpu),
        lambda gpu, cpu: gpu.numpy(),
    ],
)
def test_what_cuda_refuses_is_refused(mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"same device|cuda:0"):
        mistake(torch.ones(3, device="cuda"), torch.ones(3))


def test_what_cuda_allows_is_allowed():
    gpu = torch.tensor([[1.0, 2, 3]], device="cuda").squeeze_(0)
    assert (gpu[torch.tensor([2, 0])] * torch.tensor(2.0)).cpu().tolist() == [6, 2]
    assert gpu.shape == (3,) and torch.empty(3).copy_(gpu).numpy().sum() == 6


def test_autocast_and_the_scaler_are_the_real_ones():
    layer = torch.nn.Linear(2, 2).cuda()
    optimizer, scaler = torch.optim.SGD(layer.parameters(), 0.1), torch.amp.GradScaler()
    moved = []
    for size in (1.0, 1e-3):  # Times the scale, the first overflows float16.
        before = layer.bias.tolist()
        with torch.autocast("cuda"):
            output = layer(torch.ones(4, 2, device="cuda"))
            assert (output.dtype, output.softmax(1).dtype) == (torch.float16, torch.float32)
        optimizer.zero_grad()
        scaler.scale(output.float().sum() * size).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(layer.bias.tolist() != before)
    assert moved == [False, True] and scaler.get_scale() == 2**15


def assert_same_on_both(function, *inputs):
    """Values, and gradients for the first input, with torch's own engine on the CPU."""
    results = []
    for device in ("cpu", "cuda"):
        first, *others = (each.detach().to(device) for each in inputs)
        there = copy.deepcopy(function)
        there = there.to(device) if isinstance(there, torch.nn.Module) else there
        output = there(first.requires_grad_(), *others)
        assert output.device.type == device
        (gradient,) = torch.autograd.grad(output.square().sum(), first)
        results.append((output.cpu(), gradient.cpu()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_mmdets_focal_loss_takes_mmcvs_op_and_equals_its_cpu_form():
    OPERATIONS.clear()
    assert_same_on_both(FocalLoss(reduction="none"), torch.randn(20, 3), torch.randint(4, (20,)))
    assert OPERATIONS["aten::log_sigmoid_forward"]


@pytest.mark.parametrize("kind", [ops.DeformConv2dPack, ops.ModulatedDeformConv2dPack])
def test_deformable_convolution(kind):
    layer = kind(4, 4, 3, padding=1)
    torch.nn.init.normal_(layer.conv_offset.weight, std=0.1)
    assert_same_on_both(layer, torch.randn(2, 4, 5, 6))


def test_deformable_attention():
    class Attention(ops.MultiScaleDeformableAttention):
        def forward(self, query, points, shapes, starts):
            levels = dict(spatial_shapes=shapes, level_start_index=starts)
            return super().forward(query, reference_points=points, **levels)

    levels = torch.tensor([[3, 4], [2, 2]]), torch.tensor([0, 12])
    layer = Attention(8, num_heads=2, num_levels=2, dropout=0)
    assert_same_on_both(layer, torch.randn(16, 2, 8), torch.rand(2, 16, 2, 2), *levels)


@pytest.mark.parametrize("kind", ["iou", "ciou", "siou"])
def test_our_loss_and_overlap(kind):
    pairs = crowd(50, seed=0)[0], crowd(50, seed=1)[0]
    assert_same_on_both(lambda a, b: box_loss(a, b, kind), *pairs)
    on_device = box_overlap(*(each.cuda() for each in pairs), kind)
    torch.testing.assert_close(on_device.cpu(), box_overlap(*pairs, kind))


def test_the_loss_falls_back_where_triton_cannot_launch(monkeypatch, standin_only):
    """Past the check that spots these tensors, the probe meets a machine with no driver."""
    monkeypatch.setattr(fused, "_obstacle_in", lambda tensors: "")
    pairs = crowd(50, seed=0)[0], crowd(50, seed=1)[0]
    assert_same_on_both(lambda a, b: box_loss(a, b, "giou"), *pairs)
    path = fused.path_of(formulas.lookup("giou").bind())
    assert "tensor operations, because Triton failed" in path


@pytest.mark.parametrize(
    "suppress",
    [
        lambda boxes, scores: nms(boxes, scores, 0.3),
        lambda boxes, scores: ops.nms(boxes, scores, 0.3)[1],
        lambda boxes, scores: ops.soft_nms(boxes, scores, 0.3, min_score=0.2)[1],
    ],
)
def test_nms(suppress):
    boxes, scores = crowd(80, seed=0)
    kept = suppress(boxes.cuda(), scores.cuda())
    assert kept.is_cuda and kept.tolist() == suppress(boxes, scores).tolist()


@pytest.mark.parametrize("scope", ["mmdet", "mmdet_diou"])
def test_roi_align_is_deterministic_on_request(scope, may_be_deterministic):
    torch.use_deterministic_algorithms(True)
    layer = extractor(scope, [8], sampling_ratio=2)
    (features,) = scenes.random_maps(2, SIZE, [8], [5])
    rois = random_rois(10)
    rois[:, 1:] = rois[:, 1:].clamp(0, min(SIZE))
    assert_same_on_both(lambda features, rois: layer([features], rois), features, rois)
