"""Formulas through the registry: as a loss, with state, and in an assigner."""

import copy
import pickle
from pathlib import Path

import pytest
import torch

import mmdet_diou  # noqa: F401

# isort: split
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import HorizontalBoxes, bbox_overlaps
from mmengine.structures import InstanceData

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.ops import box_loss, box_overlap, inputs
from tests.formulas import references
from tests.ops import conftest
from tests.ops.test_loss import pairs, with_gradients

device = conftest.device


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)


@pytest.mark.parametrize("name", formulas.shipped())
def test_each_formula_is_a_registered_loss_for_any_weight(uncompiled, name):
    formula, (pred, target) = formulas.lookup(name), pairs(4, "cpu")
    weight = torch.tensor([1, 0, 2, 0.5])
    expected = 3 * box_loss(pred, target, name) * weight
    stored = {"type": "mmdet_diou.FormulaLoss", "kind": formula.to_data()}
    for config in (formula.config(), stored):
        loss = pickle.loads(pickle.dumps(MODELS.build({**config, "loss_weight": 3}).eval()))
        assert loss.takes_boxes and loss.in_pixels == formula.defaults.in_pixels
        for shaped in (weight, weight[:, None], weight[:, None].repeat(1, 4)):
            found = loss(pred, target, weight=shaped, reduction_override="none", eps=1)
            torch.testing.assert_close(found, expected)
            torch.testing.assert_close(loss(pred, target, shaped, avg_factor=2), expected.sum() / 2)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"type": "FormulaLoss"}, "needs a kind"),
        ({"type": "FormulaLoss", "kind": "siou", "thta": 2}, "Did you mean 'theta'"),
        ({"type": "CIoULoss", "kind": "siou"}, "left over from FormulaLoss"),
        ({"type": "CIoULoss", "theta": 2}, "left over from SIoULoss"),
    ],
)
def test_a_bad_config_gets_cause_and_cure(config, message):
    with pytest.raises(UserError, match=message):
        MODELS.build({**config, "type": f"mmdet_diou.{config['type']}"})


def test_mmdets_losses_of_the_same_names_differ_as_the_docs_say(uncompiled):
    def both(name, **options):
        return MODELS.build({"type": f"mmdet_diou.{name}"}), MODELS.build({"type": name, **options})

    boxes, square = pairs(99, "cpu"), torch.tensor([[0.0, 0, 10, 10]])
    ours, theirs = both("EIoULoss")
    assert ours(*boxes) != pytest.approx(theirs(*boxes).item(), rel=0.05)
    ours, theirs = both("SIoULoss", neg_gamma=True)
    assert ours(*boxes) == pytest.approx(theirs(*boxes).item(), rel=1e-5)
    ours, theirs = both("SIoULoss")
    right = torch.tensor([1.0, 0, 1, 0])
    assert ours(square + 50 * right, square) == pytest.approx(1.375, abs=1e-3)
    assert theirs(square + 50 * right, square) == 0
    for shift in (12, 20):
        slopes = with_gradients(lambda a: theirs(a, square), square + shift * right)[1]
        assert (slopes * right).sum() < 0


@pytest.mark.parametrize("columns", [None, (), (1,), (4,)])
def test_the_module_in_the_docs_takes_every_weight_and_reduction(uncompiled, columns):
    page = (Path(__file__).parents[2] / "docs/heads.md").read_text("utf-8")
    (code,) = (block for block in page.split("```") if "class SquaredDIoULoss" in block)
    exec(code.removeprefix("python").replace("@MODELS.register_module()", ""), names := {})
    loss, (pred, target) = names["SquaredDIoULoss"](loss_weight=2), pairs(4, "cpu")
    weight = None if columns is None else torch.full((4, *columns), 0.5)
    expected = box_loss(pred, target, "diou") ** 2 * (2 if weight is None else 1)
    torch.testing.assert_close(loss(pred, target, weight), expected.mean())
    torch.testing.assert_close(loss(pred, target, weight, avg_factor=3), expected.sum() / 3)
    torch.testing.assert_close(loss(pred, target, weight, reduction_override="none"), expected)


def wise_loss():
    return MODELS.build({"type": "mmdet_diou.WIoULoss", "momentum": 0.25})


def moved(mean, pred, target):
    return 0.75 * mean + 0.25 * (1 - references.Plain(pred, target).iou).mean().item()


def take_a_step():
    torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1).step()


def test_the_mean_moves_before_its_use_by_the_rows_with_weight(device):
    loss, mean = wise_loss(), 1.0
    pred, target = pairs(30, device, torch.float32)
    weight = (torch.arange(30, device=device) < 20).float()
    for _ in range(3):
        mean = moved(mean, pred[:20], target[:20])
        expected = with_gradients(
            lambda a, m=mean: (
                references.wiou(references.Plain(a, target), mean=m) * weight
            ).mean(),
            pred,
        )
        torch.testing.assert_close(
            with_gradients(lambda a: loss(a, target, weight), pred), expected
        )
        take_a_step()


def test_the_mean_moves_once_a_step_however_often_the_loss_is_called(uncompiled):
    loss, (pred, target) = copy.deepcopy(wise_loss()), pairs(30, "cpu")
    for steps in (1, 2):
        before = loss.means.value.item()
        for rows in (slice(3), slice(3, 3), slice(3, 30)):
            loss(pred[rows], target[rows])
        loss(pred * torch.nan, target)
        with torch.no_grad():
            loss(pred, target + 999)
        loss.eval()(pred, target + 999)
        loss.train()
        for _ in range(steps):
            take_a_step()
        assert loss.means.value.item() == pytest.approx(moved(before, pred, target))


def test_the_mean_is_in_the_checkpoint(uncompiled):
    trained, resumed, boxes = wise_loss(), wise_loss(), pairs(30, "cpu")
    trained(*boxes)
    take_a_step()
    resumed(boxes[0], boxes[1] + 999)
    resumed.load_state_dict(trained.state_dict())
    assert resumed(*boxes) == trained(*boxes) != wise_loss()(*boxes)


def train_on_one_rank(rank, store, results):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    loss, (pred, target) = wise_loss(), pairs(30, "cpu")
    # In the second step one rank has no positives, and its head skips the loss.
    for rows in (slice(7), slice(30)) if rank == 0 else (slice(7, 30), None):
        if rows:
            loss(pred[rows], target[rows])
        take_a_step()
    results.put(loss.means.value.item())
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_the_mean_is_that_of_all_ranks(tmp_path):
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(train_on_one_rank, (tmp_path / "store", results), nprocs=2)
    boxes = pairs(30, "cpu")
    assert results.get() == results.get() == pytest.approx(moved(moved(1, *boxes), *boxes))


def overlaps(**options):
    return TASK_UTILS.build({"type": "mmdet_diou.Overlaps", **options})


def test_overlaps_takes_what_mmdets_calculator_takes(uncompiled):
    a, b = pairs(9, "cpu", torch.float32)
    scored = torch.cat([a, a[:, :1]], 1)
    for mode in ("iou", "iof"):
        torch.testing.assert_close(
            overlaps()(scored, HorizontalBoxes(b), mode), bbox_overlaps(a, b, mode)
        )
    assert overlaps()(torch.empty(0), b).shape == (0, 9)
    found = overlaps(kind="siou", theta=2, signed=True)(a, b, is_aligned=True)
    assert found.min() < 0 and torch.equal(found, box_overlap(a, b, "siou", True, theta=2))


def test_an_assigner_calls_far_priors_background_and_finds_the_nearest(uncompiled):
    thresholds = {"pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "min_pos_iou": 0}
    calculator = {"type": "mmdet_diou.Overlaps", "kind": "diou"}
    assigner = TASK_UTILS.build(
        {"type": "MaxIoUAssigner", "iou_calculator": calculator, **thresholds}
    )
    priors = torch.tensor([0.0, 0, 32, 32]) + 40 * torch.arange(4)[:, None]
    truth = InstanceData(bboxes=torch.tensor([[41.0, 41, 43, 43]]), labels=torch.tensor([0]))
    assert box_overlap(priors, truth.bboxes, "diou").max() < 0
    assert assigner.assign(InstanceData(priors=priors), truth).gt_inds.tolist() == [0, 1, 0, 0]


def test_a_formula_that_is_not_symmetric_must_know_which_box_is_which(uncompiled):
    with pytest.raises(UserError, match="first='target' for MaxIoUAssigner"):
        overlaps(kind="shape_iou", scale=1)
    pred, target = pairs(5, "cpu")
    found = overlaps(kind="shape_iou", scale=1, first="target", signed=True)(target[:3], pred)
    assert torch.equal(found, box_overlap(pred, target[:3], "shape_iou", scale=1).T)
