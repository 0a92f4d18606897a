import math

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import mmdet_diou  # noqa: F401

# isort: split
from mmdet.registry import MODELS

from mmdet_diou.errors import UserError
from tests.ops import conftest
from tests.ops.references import KNOWN_LOSSES
from tests.ops.test_loss import pairs, with_gradients

device = conftest.device
OVERLAP_LOSSES = ("IoULoss", "GIoULoss", "DIoULoss", "CIoULoss")
# The options that make ours and mmdet's the same loss.
ALIKE = {
    "MSELoss": ({}, {}),
    "SmoothL1Loss": ({"beta": 3.0}, {"beta": 3.0}),
    "IoULoss": ({}, {"mode": "linear", "eps": 1e-12}),
    "GIoULoss": ({}, {"eps": 1e-12}),
    "DIoULoss": ({}, {"eps": 1e-12}),
    "CIoULoss": ({"alpha_gate": True}, {"eps": 1e-12}),
}
each_loss = pytest.mark.parametrize("name", ALIKE)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def build(name, **options):
    return MODELS.build({"type": f"mmdet_diou.{name}", **options})


@pytest.mark.parametrize("name", OVERLAP_LOSSES)
def test_known_values(device, name):
    for pred, target, dtype, expected in KNOWN_LOSSES.values():
        loss = build(name)(*torch.tensor([[pred], [target]], dtype=dtype, device=device))
        assert loss.item() == pytest.approx(expected[OVERLAP_LOSSES.index(name)], abs=1e-5)


@each_loss
@pytest.mark.parametrize("count", [1, 4, 5])
@pytest.mark.parametrize(
    "call",
    [
        {},
        {"avg_factor": 3},
        {"avg_factor": torch.tensor(2.5, dtype=torch.float64)},
        {"reduction_override": "sum"},
        {"reduction_override": "none", "avg_factor": 3},
    ],
)
def test_equals_mmdets_loss(device, name, count, call):
    ours = build(name, loss_weight=2.5, **ALIKE[name][0])
    stock = MODELS.build({"type": name, "loss_weight": 2.5, **ALIKE[name][1]})
    pred, target = pairs(count, device)
    weight = torch.linspace(0.2, 2, 4 * count).view(count, 4).to(pred)
    for mine, theirs in (
        (None, None),
        (weight, weight),
        (weight[:, 0], weight[:, :1].expand(-1, 4)),
    ):
        torch.testing.assert_close(
            with_gradients(lambda a, b, w=mine: ours(a, b, w, **call), pred, target),
            with_gradients(lambda a, b, w=theirs: stock(a, b, w, **call), pred, target),
        )


@each_loss
@pytest.mark.parametrize("shape", [(0,), (0, 4), (3,), (3, 4)])
@pytest.mark.parametrize("avg_factor", [None, 0, torch.tensor(0.0)])
def test_no_positive_gives_a_zero_that_is_joined_to_the_graph(device, name, shape, avg_factor):
    pred = torch.tensor([math.nan, math.inf, 1e30], device=device)[: shape[0], None].repeat(1, 4)
    weight = torch.zeros(shape, device=device)
    results = with_gradients(lambda a, b: build(name)(a, b, weight, avg_factor), pred, -pred)
    assert results[0].shape == () and not any(each.any() for each in results)


@each_loss
def test_a_nan_in_a_weighted_row_shows(device, name):
    pred, target = pairs(3, device)
    pred[1, 2] = math.nan
    weight = torch.ones(3, device=device)
    value, gradient = with_gradients(lambda a: build(name)(a, target, weight), pred)
    assert value.isnan() and gradient.isnan().any(1).tolist() == [False, True, False]


@each_loss
def test_half_precision_does_not_overflow(device, name):
    pred, target = (boxes.half() for boxes in pairs(300, device))
    loss = build(name, reduction="sum")
    assert loss(pred, target) == loss(pred.float(), target.float()) < math.inf


@pytest.mark.parametrize(
    ("name", "options", "plain"),
    [
        ("MSELoss", {}, torch.square),
        ("SmoothL1Loss", {"beta": 0}, torch.abs),
    ],
)
def test_delta_losses_take_any_shape_and_a_weight_that_learns(device, name, options, plain):
    pred, target, weight = torch.rand(3, 2, 5, 3, generator=torch.Generator().manual_seed(0)).to(
        device
    )
    target[0, 0] = pred[0, 0]
    loss = build(name, **options)
    torch.testing.assert_close(
        with_gradients(lambda a, w: loss(a, target, w), pred, weight[..., 0]),
        with_gradients(
            lambda a, w: (plain(a - target) * w[..., None]).mean(), pred, weight[..., 0]
        ),
    )


@each_loss
def test_never_waits_for_the_device(name):
    loss = build(name)
    with FakeTensorMode():
        pred, weight = torch.empty(9, 4, requires_grad=True), torch.empty(9, 4)
        loss(pred, torch.empty(9, 4), weight, avg_factor=weight.sum()).backward()
        assert pred.grad.shape == (9, 4)


@each_loss
def test_says_what_it_takes_and_leaves_mmdets_name_alone(name):
    assert build(name).takes_boxes is (name in OVERLAP_LOSSES)
    assert MODELS.get(name).__module__.startswith("mmdet.")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CIoULoss", {"beta": 1.0}, "CIoULoss takes no 'beta'.*smooth L1.*_delete_=True"),
        ("MSELoss", {"beta": 1.0}, "left over from smooth L1"),
        ("GIoULoss", {"eps": 1e-6}, "need no epsilon"),
        ("DIoULoss", {"alpha_gate": True}, "left over from CIoULoss"),
        ("SmoothL1Loss", {"loss_wieght": 2}, "Did you mean 'loss_weight'"),
        ("IoULoss", {"reduction": "means"}, "Did you mean 'mean'"),
        ("IoULoss", {"loss_weight": "5"}, "loss_weight must be a number"),
        ("IoULoss", {"loss_weight": -1}, "0 or more"),
        ("SmoothL1Loss", {"beta": math.nan}, "beta must be a number"),
    ],
)
def test_a_bad_config_gets_cause_and_cure(name, options, message):
    with pytest.raises(UserError, match=message):
        build(name, **options)


def test_avg_factor_with_a_sum_is_refused():
    with pytest.raises(UserError, match="avg_factor"):
        build("IoULoss", reduction="sum")(*pairs(2, "cpu"), avg_factor=2)


@pytest.mark.parametrize("name", ["MSELoss", "SmoothL1Loss", "CIoULoss"])
def test_torch_compile_takes_a_loss_as_one_graph(name):
    loss, boxes = build(name), pairs(9, "cpu")
    traced = torch.compile(loss, backend="eager", fullgraph=True)
    torch.testing.assert_close(with_gradients(traced, *boxes), with_gradients(loss, *boxes))
