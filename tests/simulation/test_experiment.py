import subprocess
import sys

import numpy as np
import pytest
import torch

from mmdet_diou.errors import UserError
from mmdet_diou.simulation import simulate, trajectory
from mmdet_diou.simulation.experiment import learning_rates, start_points
from mmdet_diou.simulation.settings import Settings
from tests.formulas import references
from tests.simulation.references import LOSSES, all_cases, descend_by_autograd

STEPS = [0, 20, 50, 100, 160, 200]
# In millions. "paper" is read off the DIoU paper's figure; "true" is from torchvision's losses.
ERROR_SUMS = {
    "paper": {
        "iou": [6.65, 6.24, 6.03, 5.98, 5.98, 5.91],
        "giou": [6.65, 4.37, 3.35, 2.35, 1.88, 1.51],
        "diou": [6.65, 2.32, 0.53, 0.41, 0.40, 0.00],
        "ciou": [6.65, 1.77, 0.43, 0.40, 0.40, 0.00],
    },
    "true": {
        "iou": [6.65, 6.29, 6.06, 5.95, 5.93, 5.88],
        "giou": [6.65, 4.04, 1.94, 0.59, 0.32, 0.03],
        "diou": [6.65, 5.08, 2.85, 0.72, 0.30, 0.05],
        "ciou": [6.65, 4.83, 2.49, 0.49, 0.26, 0.01],
    },
}


def without_epsilon(loss):
    # torchvision's CIoU adds 1e-7 to the union whatever it is given; large boxes drown that.
    return lambda pred, target: LOSSES[loss](pred * 2**20, target * 2**20, eps=0)


def assert_known_sums(result, tolerance):
    for loss, expected in ERROR_SUMS[result.settings.gradient].items():
        scaled = result.error[loss][STEPS] * 1.715 / result.cases
        np.testing.assert_allclose(scaled, expected, atol=tolerance, rtol=0, err_msg=loss)


@pytest.mark.parametrize("gradient", ERROR_SUMS)
def test_a_fifth_of_the_points_gives_the_known_sums(gradient):
    assert_known_sums(simulate(gradient, points=1000), tolerance=0.15)


@pytest.mark.slow
def test_full_size_with_true_gradients():
    result = simulate()
    assert result.cases == 1_715_000
    assert_known_sums(result, tolerance=0.15)


@pytest.mark.slow
def test_full_size_gives_the_published_figures():
    result = simulate("paper")
    assert_known_sums(result, tolerance=0.15)
    final = result.final_error
    assert final["iou"].max() == pytest.approx(1900, rel=0.05)
    assert final["giou"].max() == pytest.approx(1050, rel=0.1)
    assert (final["diou"].min(), final["diou"].max()) == pytest.approx((0.76, 0.92), abs=0.03)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_reduced_run_equals_torchvision_under_autograd(loss):
    result = simulate(points=5, steps=200, seed=3)
    anchors, targets = all_cases(result.start_points)
    sums, boxes = descend_by_autograd(without_epsilon(loss), anchors, targets, steps=200)
    # Near the target a box hops from side to side, which magnifies the last bit step by step.
    np.testing.assert_allclose(result.error[loss][:50], sums[:50], rtol=1e-10)
    np.testing.assert_allclose(result.error[loss], sums, rtol=0, atol=1e-4 * sums[0])
    by_point = (boxes - targets).abs().reshape(5, -1).sum(1)
    np.testing.assert_allclose(result.final_error[loss], by_point, rtol=0.01, atol=0.1)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_trajectory_equals_torchvision_under_autograd(loss):
    start, target = (9.1, 10.4, 2.0, 0.7), (10.0, 10.0, 0.6, 1.5)
    path = trajectory(loss, start, target, steps=20)
    as_tensors = torch.tensor([[start], [target]], dtype=torch.float64)
    sums, end = descend_by_autograd(without_epsilon(loss), *as_tensors, steps=20)
    np.testing.assert_allclose(np.abs(path - target).sum(axis=1), sums, rtol=1e-10)
    np.testing.assert_allclose(path[[0, -1]], [start, end[0]], rtol=1e-10)


@pytest.mark.parametrize("name", ["nwd", "wiou"])
def test_any_formula_descends_as_under_autograd(name):
    """NWD's constant is the targets' size, and Wise-IoU's mean moves at each step."""
    options = {"constant": 1} if name == "nwd" else {"mean": 1.0}

    def loss(pred, target):
        plain = references.Plain(pred, target)
        if name == "wiou":
            options["mean"] += 0.01 * ((1 - plain.iou).mean().item() - options["mean"])
        return getattr(references, name)(plain, **options)

    start, target = (9.6, 10.4, 2.0, 0.7), (10.0, 10.0, 0.6, 1.5)
    as_tensors = torch.tensor([[start], [target]], dtype=torch.float64)
    sums, _ = descend_by_autograd(loss, *as_tensors, steps=20)
    path = trajectory(name, start, target, steps=20)
    np.testing.assert_allclose(np.abs(path - target).sum(axis=1), sums, rtol=1e-10)


def test_threads_change_nothing_and_progress_counts_every_point():
    done = []
    one = simulate(points=200, steps=5, threads=1)
    three = simulate(points=200, steps=5, threads=3, on_progress=lambda *n: done.append(n))
    assert done[0] < done[-1] == (200, 200)
    for loss in LOSSES:
        assert np.array_equal(one.error[loss], three.error[loss])
        assert np.array_equal(one.final_error[loss], three.final_error[loss])
        assert one.final_error[loss].sum() == pytest.approx(one.error[loss][-1])


def test_start_points_fill_the_disc_evenly_and_follow_the_seed():
    points = start_points(Settings(radius=5, points=20_000))
    distances = np.hypot(*(points - 10).T)
    assert 4.99 < distances.max() <= 5
    assert (distances < 2.5).mean() == pytest.approx(1 / 4, abs=0.01)
    assert (points > 10).all(axis=1).mean() == pytest.approx(1 / 4, abs=0.01)
    assert np.array_equal(points[:7], start_points(Settings(radius=5, points=7)))
    assert not np.allclose(points[:7], start_points(Settings(radius=5, points=7, seed=1)))


def test_the_rate_falls_at_the_same_shares_of_any_run():
    assert learning_rates(200).tolist() == [0.1] * 160 + [0.01] * 20 + [0.001] * 20
    assert learning_rates(10).tolist() == [0.1] * 8 + [0.01, 0.001]
    assert learning_rates(1).tolist() == [0.1]


@pytest.mark.parametrize("gradient", ERROR_SUMS)
@pytest.mark.parametrize("radius", [0, 1e-9, 30, 1000])
def test_every_allowed_radius_stays_finite(gradient, radius):
    result = simulate(gradient, radius=radius, points=4)
    assert np.isfinite(list(result.error.values())).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": "papre"}, "Did you mean 'paper'"),
        ({"losses": "ciou,mse"}, "mse is one on deltas"),
        ({"losses": ["ciou", "CIoU"]}, "named twice"),
        ({"losses": []}, "at least one loss"),
        ({"losses": ["siou"], "gradient": "paper"}, "For siou, use the true gradients"),
        ({"radius": -1}, "radius must be"),
        ({"radius": float("nan")}, "radius must be"),
        ({"points": 0}, "points must be"),
        ({"points": 10**9}, "1,000,000"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(UserError, match=message):
        simulate(**options)


def test_bad_trajectories_are_named():
    with pytest.raises(UserError, match="Did you mean 'diou'"):
        trajectory("dioux", (0, 0, 1, 1), (0, 0, 1, 1))
    with pytest.raises(UserError, match="target must be cx, cy, w, h"):
        trajectory("diou", (0, 0, 1, 1), (0, 0, 0, 1))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
def test_the_full_run_needs_no_torch_and_under_1_gb():
    # ru_maxrss would start from this process's size, which a child inherits.
    script = (
        "import sys; from mmdet_diou.simulation import simulate; simulate();"
        "assert 'torch' not in sys.modules;"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1_000_000
