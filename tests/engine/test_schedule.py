import pytest
import torch

from mmdet_diou.engine.schedule import FractionLR
from mmdet_diou.errors import UserError


def new_optimizer():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)


def rates(make_scheduler, steps):
    optimizer = new_optimizer()
    scheduler = make_scheduler(optimizer)
    for _ in range(steps):
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        scheduler.step()


def test_warm_up_and_steps():
    found = rates(lambda o: FractionLR(o, 10, False, warmup=0.4, milestones=(0.6, 0.9)), 10)
    assert list(found) == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 0.1, 0.1, 0.1, 0.01])


def test_the_cosine_is_torchs():
    expected = rates(lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 30, 0.01), 30)
    found = rates(lambda o: FractionLR(o, 30, False, cosine_to=0.01), 30)
    assert list(found) == pytest.approx(list(expected))


def test_a_run_of_one_step_learns():
    assert list(rates(lambda o: FractionLR(o, 1, False, 0.02, (0.8, 0.9)), 1)) == [1.0]


def test_milestones_in_epochs_are_refused():
    with pytest.raises(UserError, match="fractions of the run"):
        FractionLR(new_optimizer(), 10, False, milestones=(8, 11))
