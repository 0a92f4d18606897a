"""What holds for any formula in the table. A new one is tested by being added.

Its reference is its own function, run on tensors under autograd, and also the function of its name
in ``references``, if there is one. Compiling a loop takes over a second, so beyond the first four
formulas and one with each rarer operation, the compiled path is slow.
"""

import itertools
import math
import pickle

import pytest
import torch

from mmdet_diou import formulas
from mmdet_diou.ops import box_loss, box_overlap, inputs
from tests.formulas import references
from tests.formulas.eager import eager_loss
from tests.ops.test_loss import pairs, with_gradients

NAMES = list(formulas.shipped())
ALWAYS_COMPILED = {*formulas.PAPERS, "shape_iou"}
# From the authors' code, or else the most used implementations.
KNOWN_PAIRS = [
    [(0, 0, 10, 10), (0, 0, 10, 20)],
    [(2, 11, 40, 30), (10, 0, 30, 40)],
    [(0, 0, 10, 10), (20, 20, 40, 30)],
]
KNOWN_LOSSES = {
    "eiou": (0.80000, 1.16766, 1.47250),
    "focal_eiou": (0.56569, 0.67356, 0.00000),
    "siou": (0.57074, 0.69181, 1.35974),
    "wiou_v1": (0.52564, 0.66752, 1.50682),
    "alpha_ciou": (0.87513, 0.96320, 1.06892),
    "inner_ciou": (0.69841, 0.70139, 1.41169),
    "shape_iou": (0.56198, 0.69171, 1.42198),
    "nwd": (0.42445, 0.66174, 0.92046),
    "mpdiou": (0.50012, 0.66772, 1.00256),
}


@pytest.fixture(
    params=[
        pytest.param(
            (name, path),
            id=f"{name}-{path}",
            marks=[pytest.mark.slow] * (path == "compiled" and name not in ALWAYS_COMPILED),
        )
        for name in NAMES
        for path in ("compiled", "tensor")
    ]
)
def name(request, monkeypatch):
    if request.param[1] == "tensor":
        monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
    return request.param[0]


def choices_of_options(name):
    """The defaults, and all of them changed."""

    def changed(value):
        if isinstance(value, tuple):
            return tuple(changed(each) + index for index, each in enumerate(value))
        return not value if isinstance(value, bool) else 1.25 * value + 0.5

    defaults = formulas.lookup(name).options
    return [{}, {key: changed(value) for key, value in defaults.items()}][: 1 + bool(defaults)]


def test_value_and_both_gradients_equal_autograd(name):
    boxes = pairs(333, "cpu")
    for options in choices_of_options(name):
        ours = with_gradients(lambda a, b, o=options: box_loss(a, b, name, **o), *boxes)
        eager = with_gradients(lambda a, b, o=options: eager_loss(name, a, b, **o), *boxes)
        torch.testing.assert_close(ours, eager, atol=1e-12, rtol=1e-11)
        if plain := getattr(references, name, None):
            expected = with_gradients(
                lambda a, b, f=plain, o=options: f(references.Plain(a, b), **o), *boxes
            )
            torch.testing.assert_close(ours, expected, atol=1e-11, rtol=1e-10)


def test_float32_and_corners_in_either_order_give_the_same(name):
    pred, target = pairs(333, "cpu", torch.float32)
    expected = with_gradients(lambda a, b: box_loss(a, b, name), pred.double(), target.double())
    found = with_gradients(
        lambda a, b: box_loss(a[:, [2, 1, 0, 3]], b[:, [2, 3, 0, 1]], name), pred, target
    )
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4, check_dtype=False)


def test_the_overlap_is_one_less_the_loss(name):
    a, b = pairs(40, "cpu", torch.float32)
    for options, few in itertools.product(choices_of_options(name), (3, 40)):
        expected = 1 - box_loss(a[:, None], b[:few], name, **options)
        torch.testing.assert_close(box_overlap(a, b[:few], name, **options), expected)
    torch.testing.assert_close(
        box_overlap(a, b, name, aligned=True, **options), expected.diagonal()
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_finite_for_points_lines_and_the_extremes_of_each_precision(name, dtype):
    limits = torch.finfo(dtype)
    # In pixels, the true loss of still larger boxes can be past what a float holds.
    largest = min(2e20, limits.max) if formulas.lookup(name).defaults.in_pixels else limits.max
    sizes = [0, limits.tiny * limits.eps, limits.tiny, 1e-4, 1, 300, min(1e20, largest), largest]
    values = torch.tensor(sizes + [-size for size in sizes], dtype=dtype)
    picks = torch.randint(len(values), (2, 5000, 4), generator=torch.Generator().manual_seed(0))
    picks[:, :500] %= 3  # the smallest numbers alone, whose gradients are the largest
    for options in choices_of_options(name):
        results = with_gradients(lambda a, b, o=options: box_loss(a, b, name, **o), *values[picks])
        assert all(each.isfinite().all() for each in results)


def test_equal_boxes_have_no_loss_and_no_gradient(name):
    boxes = pairs(100, "cpu", torch.float32)[1]
    results = with_gradients(lambda a, b: box_loss(a, b, name), boxes, boxes)
    assert all(each.abs().max() < 1e-6 for each in results)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_number_adds_nothing_at_weight_zero_and_shows_otherwise(name, bad):
    boxes = torch.stack(pairs(8, "cpu", torch.float32))
    for row in range(8):
        boxes[row // 4, row, row % 4] = bad
    unweighted = with_gradients(lambda a, b: box_loss(a, b, name, torch.zeros(8)), *boxes)
    assert not any(each.any() for each in unweighted)
    weighted = with_gradients(lambda a, b: box_loss(a, b, name), *boxes)
    assert all(each.isnan().all() for each in (*weighted, box_overlap(*boxes, name, True)))


@pytest.mark.parametrize("kind", NAMES)
def test_known_values_and_what_is_proved_of_it(kind, monkeypatch):
    monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
    if kind in KNOWN_LOSSES:
        found = box_loss(*torch.tensor(KNOWN_PAIRS).unbind(1), kind)
        assert found.tolist() == pytest.approx(KNOWN_LOSSES[kind], abs=1e-5)
    a, b = pairs(900, "cpu")
    for options in choices_of_options(kind):
        bound, loss = formulas.lookup(kind).bind(**options), box_loss(a, b, kind, **options)
        assert not bound.symmetric or torch.allclose(box_loss(b, a, kind, **options), loss)
        assert bound.in_pixels != torch.allclose(box_loss(3 * a, 3 * b, kind, **options), loss)
        assert not bound.never_above_iou or (loss >= box_loss(a, b, "iou") - 1e-12).all()
        if kind in (*formulas.PAPERS, "eiou", "siou", "alpha_ciou", "wiou_v1"):
            assert bound.symmetric and bound.scale_invariant and bound.never_above_iou


@pytest.mark.parametrize("kind", NAMES)
def test_its_record_is_whole_and_survives_as_data(kind):
    formula = formulas.lookup(kind)
    others = [each for each in formulas.shipped().values() if each is not formula]
    for field in ("label", "colour", "loss_type", "digest", "summary"):
        assert getattr(formula, field) not in [None, "", *(getattr(each, field) for each in others)]
    assert formula.loss_type.removeprefix("mmdet_diou.").isidentifier()
    assert formulas.of_config(formula.config()) is pickle.loads(pickle.dumps(formula)) is formula
    assert formulas.lookup(formula.to_data()).digest == formula.digest
