import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode

from mmdet_diou.errors import UserError
from mmdet_diou.ops import box_loss
from tests.ops import references
from tests.ops.references import KINDS, KNOWN_LOSSES

PROPERTY = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
each_kind = pytest.mark.parametrize("kind", KINDS)


def pairs(count, device, dtype=torch.float64):
    """Close, loose and unrelated pairs, in turn."""
    target = references.spread_boxes(count, 0, dtype)
    options = [
        references.jittered(target, 0.1),
        references.jittered(target, 0.45),
        references.spread_boxes(count, 1, dtype),
    ]
    rows = torch.arange(count)
    return torch.stack(options)[rows % 3, rows].to(device), target.to(device)


def with_gradients(loss, *boxes):
    leaves = [each.detach().requires_grad_() for each in boxes]
    value = loss(*leaves)
    return value.detach(), *torch.autograd.grad(value.sum(), leaves)


@each_kind
@pytest.mark.parametrize("case", KNOWN_LOSSES)
def test_known_values(device, kind, case):
    pred, target, dtype, expected = KNOWN_LOSSES[case]
    boxes = (torch.tensor([box], dtype=dtype, device=device) for box in (pred, target))
    value, *gradients = with_gradients(lambda a, b: box_loss(a, b, kind), *boxes)
    assert value.item() == pytest.approx(expected[KINDS.index(kind)], abs=1e-5)
    assert all(each.isfinite().all() and each.dtype == dtype for each in gradients)


@each_kind
def test_equal_boxes_have_no_loss_and_no_gradient(device, kind):
    boxes = references.spread_boxes(100).to(device)
    value, by_pred, by_target = with_gradients(lambda a, b: box_loss(a, b, kind), boxes, boxes)
    assert not value.any()
    assert by_pred.abs().max() < 1e-7 and by_target.abs().max() < 1e-7


@each_kind
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-6)])
def test_value_and_both_gradients_equal_autograd(device, kind, dtype, tolerance):
    pred, target = pairs(333, device, dtype)
    ours = with_gradients(lambda a, b: box_loss(a, b, kind), pred, target)
    plain = with_gradients(
        lambda a, b: 1 - references.overlap(a, b, kind), pred.double(), target.double()
    )
    torch.testing.assert_close(ours, plain, atol=tolerance, rtol=0, check_dtype=False)
    assert ours[0].dtype == dtype


@pytest.mark.parametrize(
    ("kind", "name"), [("giou", "generalized"), ("diou", "distance"), ("ciou", "complete")]
)
def test_equals_torchvision_also_where_edges_are_level(device, kind, name):
    theirs = getattr(pytest.importorskip("torchvision.ops"), f"{name}_box_iou_loss")
    pred, target = (boxes.round() for boxes in pairs(333, device))
    assert (pred == target).any()
    ours = with_gradients(lambda a, b: box_loss(a, b, kind), pred, target)
    torch.testing.assert_close(ours, with_gradients(theirs, pred, target), atol=2e-8, rtol=0)


@pytest.mark.parametrize("kind", ["iou", "giou", "diou"])
def test_gradients_equal_finite_differences_with_corners_in_any_order(device, kind):
    pred, target = pairs(6, device)
    pred[:3], target[2:4] = pred[:3, [2, 1, 0, 3]], target[2:4, [2, 3, 0, 1]]
    leaves = pred.requires_grad_(), target.requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: box_loss(a, b, kind), leaves, atol=1e-8)


def test_alpha_gate_turns_ciou_into_diou_at_low_overlap(device):
    pred, target = pairs(333, device)
    ours = with_gradients(lambda a, b: box_loss(a, b, "ciou", alpha_gate=True), pred, target)
    plain = with_gradients(
        lambda a, b: 1 - references.overlap(a, b, "ciou", alpha_gate=True), pred, target
    )
    torch.testing.assert_close(ours, plain, atol=1e-13, rtol=0)
    assert not torch.allclose(ours[0], box_loss(pred, target, "ciou"))


def check_finite_and_in_range(pred, target):
    for kind, worst in zip(KINDS, (1, 2, 2, 2.5), strict=True):
        value, *gradients = with_gradients(
            lambda a, b, kind=kind: box_loss(a, b, kind), pred, target
        )
        assert ((value >= -1e-6) & (value <= worst + 1e-6)).all(), kind
        assert all(each.isfinite().all() for each in gradients), kind


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_finite_for_points_lines_and_the_extremes_of_each_precision(device, dtype):
    limits = torch.finfo(dtype)
    sizes = [
        0,
        limits.tiny * limits.eps,
        limits.tiny,
        1e-4,
        1,
        300,
        min(1e20, limits.max),
        limits.max,
    ]
    values = torch.tensor(sizes + [-size for size in sizes], dtype=dtype)
    picks = torch.randint(len(values), (2, 20_000, 4), generator=torch.Generator().manual_seed(0))
    # Rows from the smallest numbers alone, whose gradients are the largest.
    picks[:, :500] %= 3
    check_finite_and_in_range(*values[picks].to(device))


@PROPERTY
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=8, max_size=8))
def test_finite_for_any_finite_boxes(device, numbers):
    check_finite_and_in_range(*torch.tensor(numbers, device=device).view(2, 1, 4))


@PROPERTY
@given(
    st.lists(st.integers(-9, 9), min_size=8, max_size=8),
    st.integers(-25, 25),
    st.integers(-99, 99),
    st.sampled_from(KINDS),
)
def test_unchanged_by_scale_shift_and_swap(device, numbers, exponent, shift, kind):
    a, b = torch.tensor(numbers, dtype=torch.float32, device=device).view(2, 1, 4)
    scale = 10.0**exponent
    for other in ((b, a), (a + shift, b + shift), (a * scale, b * scale)):
        torch.testing.assert_close(box_loss(*other, kind), box_loss(a, b, kind), atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(device, dtype):
    pred, target = pairs(50, device, torch.float32)
    expected = with_gradients(lambda a: box_loss(a.float(), target, "ciou"), pred.to(dtype))
    with torch.autocast(device, dtype):
        result = with_gradients(lambda a: box_loss(a, target, "ciou"), pred.to(dtype))
    torch.testing.assert_close(result, expected, atol=0, rtol=0)


@each_kind
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_bad_number_adds_nothing_at_weight_zero_and_shows_otherwise(device, kind, bad):
    boxes = torch.stack(pairs(9, device, torch.float32))
    for row in range(8):
        boxes[row // 4, row, row % 4] = bad
    weight = torch.tensor([0.0] * 8 + [1], device=device)
    value, *gradients = with_gradients(lambda a, b: box_loss(a, b, kind, weight), *boxes)
    assert all(not each[:8].any() and each[8].isfinite().all() for each in (value, *gradients))
    assert box_loss(*boxes, kind, weight, "sum") == value[8] > 0

    value, *gradients = with_gradients(lambda a, b: box_loss(a, b, kind), *boxes)
    assert all(each[:8].isnan().all() and each[8].isfinite().all() for each in (value, *gradients))


@pytest.mark.parametrize("count", [0, 1, 4, 5, 64, 1000])
@pytest.mark.parametrize("columns", [(), (1,), (4,)])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_weights_and_reductions(device, count, columns, reduction):
    pred, target = pairs(count, device)
    weight = torch.rand(count, *columns, generator=torch.Generator().manual_seed(0)).to(pred)
    weight[100:900] = 0

    def plain(boxes):
        losses = (1 - references.overlap(boxes, target, "ciou")) * (
            weight.mean(1) if columns else weight
        )
        return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / max(1, count)}[
            reduction
        ]

    ours = with_gradients(lambda boxes: box_loss(boxes, target, "ciou", weight, reduction), pred)
    torch.testing.assert_close(ours, with_gradients(plain, pred), atol=1e-12, rtol=0)


def test_a_weight_that_needs_a_gradient_gets_one(device):
    pred, target = pairs(5, device)
    weight = torch.linspace(0.1, 1, 20).view(5, 4).to(pred)
    ours = with_gradients(lambda a, w: box_loss(a, target, "giou", w, "mean"), pred, weight)
    plain = with_gradients(
        lambda a, w: ((1 - references.overlap(a, target, "giou")) * w.mean(1)).mean(), pred, weight
    )
    torch.testing.assert_close(ours, plain)


@pytest.mark.parametrize("reduction", ["none", "sum"])
@pytest.mark.parametrize("count", [7, 5000])
def test_backward_scales_by_what_follows_and_can_be_repeated(device, reduction, count):
    pred, target = pairs(count, device)
    _, once = with_gradients(lambda a: box_loss(a, target, "diou"), pred)
    loss = box_loss(pred.requires_grad_(), target, "diou", reduction=reduction)
    for factor in (1, 1, 3):
        (factor * loss).sum().backward(retain_graph=True)
    torch.testing.assert_close(pred.grad, 5 * once)


def test_batched_strided_broadcast_and_integer_inputs(device):
    pred, target = (boxes.round().float() for boxes in pairs(12, device))
    value, gradient = with_gradients(lambda a: box_loss(a, target, "ciou"), pred)
    strided = pred.view(3, 4, 4).permute(2, 1, 0).contiguous().permute(2, 1, 0)
    assert not strided.is_contiguous()
    mask = torch.ones(3, 4, dtype=torch.bool, device=device)
    batched = with_gradients(
        lambda a: box_loss(a, target.view(3, 4, 4).long(), "ciou", mask), strided
    )
    torch.testing.assert_close(batched, (value.view(3, 4), gradient.view(3, 4, 4)))
    torch.testing.assert_close(box_loss(pred[0], target[0], "ciou"), value[0])
    torch.testing.assert_close(box_loss(pred[:, None], target, "ciou").diagonal(), value)


@each_kind
def test_the_tensor_path_never_waits_for_the_device(kind):
    # A fake tensor has no values, so reading one, or any shape that depends on them, raises.
    with FakeTensorMode():
        pred, target, weight = (torch.empty(9, 4, requires_grad=index < 2) for index in range(3))
        box_loss(pred, target, kind, weight, "mean").backward()
        assert pred.grad.shape == target.grad.shape == (9, 4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device, so no test ran on one")
def test_cuda_reports_no_synchronisation():
    pred, target = pairs(9, "cuda", torch.float32)
    torch.cuda.set_sync_debug_mode("error")
    try:
        box_loss(pred.requires_grad_(), target, "ciou", target[:, 0], "mean").backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert pred.grad.isfinite().all()


def test_torch_compile_takes_the_loss_as_one_graph():
    pred, target = pairs(9, "cpu", torch.float32)

    def loss(boxes):
        return box_loss(boxes, target, "ciou", reduction="mean")

    traced = torch.compile(loss, backend="eager", fullgraph=True)
    torch.testing.assert_close(with_gradients(traced, pred), with_gradients(loss, pred))


def test_a_second_derivative_is_refused_rather_than_wrong():
    pred, target = pairs(3, "cpu")
    loss = box_loss(pred.requires_grad_(), target, "iou", reduction="sum")
    with pytest.raises(UserError, match="create_graph"):
        torch.autograd.grad(loss, pred, create_graph=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "cious"}, "Did you mean 'ciou'"),
        ({"reduction": "avg"}, "Unknown reduction 'avg'"),
        ({"pred": torch.ones(3, 5)}, r"pred must hold .* \(3, 5\)"),
        ({"target": [[0, 0, 1, 1]]}, "target must be a tensor, not list"),
        ({"target": torch.ones(2, 4)}, "cannot be paired"),
        ({"weight": torch.ones(4)}, r"weight must have shape \(3,\) or \(3, 4\)"),
        ({"alpha_gate": True}, "iou takes no 'alpha_gate'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    good = {"pred": torch.ones(3, 4), "target": torch.ones(3, 4), "kind": "iou"}
    with pytest.raises(UserError, match=message):
        box_loss(**good | arguments)
