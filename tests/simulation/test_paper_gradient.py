"""The authors' update, against its four departures applied to autograd's gradients."""

import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mmdet_diou.simulation import trajectory
from tests.simulation.references import LOSSES, corners, iou_loss

TARGET = torch.tensor([10.0, 10.0, 0.7, 1.3], dtype=torch.float64)


def authors_step(loss, start):
    box = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    pred, goal = corners(box[None])[0], corners(TARGET[None])[0]

    def slopes(value):
        return torch.autograd.grad(value, box, retain_graph=True)[0]

    iou = 1 - iou_loss(pred, goal)
    enclosing = torch.max(pred[2:], goal[2:]) - torch.min(pred[:2], goal[:2])
    ascended = iou
    if loss == "giou":
        signed = torch.min(pred[2:], goal[2:]) - torch.max(pred[:2], goal[:2])
        ascended = iou + (box[2:].prod() + TARGET[2:].prod() - signed.prod()) / enclosing.prod()
    step = slopes(ascended) * torch.tensor([1, 1, 2, 2])

    if loss in ("diou", "ciou"):
        offset = (TARGET - box)[:2]
        diagonal, distance = enclosing.square().sum(), offset.square().sum()
        for axis in (0, 1):
            own, other = enclosing[axis], enclosing[1 - axis]
            by_centre, by_size = slopes(own)[[axis, axis + 2]]
            spans = pred[axis] < goal[axis] and pred[axis + 2] > goal[axis + 2]
            factor = 2 * distance / diagonal**2
            step[axis] += 2 * offset[axis] / diagonal - factor * (own + other) * by_centre
            step[axis + 2] += factor * (own * (-1 if spans else by_size) + other * by_size)
    if loss == "ciou":
        v = 4 / math.pi**2 * (torch.atan(TARGET[2] / TARGET[3]) - torch.atan(box[2] / box[3])) ** 2
        step -= v / (1 - iou + v) * slopes(v) * box[2:].square().sum()
    return (0.1 * (2 - iou) * step).detach().numpy()


centres, sizes = st.floats(8, 12), st.floats(0.2, 3)


@pytest.mark.parametrize("loss", LOSSES)
@settings(derandomize=True, deadline=None, max_examples=100)
@given(start=st.tuples(centres, centres, sizes, sizes))
def test_one_step_has_the_four_departures(loss, start):
    # Where two edges are level there is no derivative.
    pred, goal = corners(torch.stack([torch.tensor(start, dtype=torch.float64), TARGET]))
    assume(min((pred - goal).abs().min(), (pred - goal.roll(2)).abs().min()) > 1e-9)
    before, after = trajectory(loss, start, TARGET.tolist(), "paper", steps=1)
    np.testing.assert_allclose(after - before, authors_step(loss, start), atol=1e-10)


def test_giou_stalls_beside_the_target_only_with_the_authors_update():
    start, target = (7, 10, 1, 1), (10, 10, 1, 1)
    assert trajectory("giou", start, target, "paper")[-1, 0] < 8
    assert trajectory("giou", start, target, "true")[-1] == pytest.approx(target, abs=0.01)
