"""The fused kernels: on a GPU or else by Triton's interpreter, and compiled ahead of time."""

import functools
import logging
import math
import re
import sys
from types import SimpleNamespace

import pytest
import torch

from mmdet_diou import formulas
from mmdet_diou.formulas import atan2, log, maximum, minimum, sqrt, where
from mmdet_diou.jit import generated
from mmdet_diou.ops import fused, pair_tensors, triton_kernels
from tests.ops import references

triton = pytest.importorskip("triton", minversion="3.4")
# The interpreter computes with numpy, which warns of each NaN.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LIMIT = torch.finfo(torch.float32).max
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@formulas.formula
def every_operation(pair, power=3.0, on=True):
    turn = atan2(pair.dx, pair.dy) ** 2 + abs(log(pair.pred.w / pair.target.w))
    odd = (pair.dx / pair.enclosing.w) ** power + sqrt(pair.distance)
    wide = ~(pair.pred.w <= pair.target.w) & (pair.dx != 0) | (pair.iou == 0)
    return where(wide, minimum(turn, 2.0), maximum(odd, -0.01)) + where(on, pair.union / 1e4, 0)


def fresh_kernels(monkeypatch, interpret):
    """Triton decides whether to interpret a function when it is defined."""
    monkeypatch.setenv("TRITON_INTERPRET", str(int(interpret)))
    monkeypatch.delitem(sys.modules, "mmdet_diou.ops.triton_functions", raising=False)
    monkeypatch.setattr(generated, "load", generated.load.__wrapped__)
    kernel = functools.cache(triton_kernels._kernel.__wrapped__)
    monkeypatch.setattr(triton_kernels, "_kernel", kernel)
    monkeypatch.setattr(fused, "_obstacles", {})
    monkeypatch.setattr(fused, "_paths", {})


@pytest.fixture
def runnable(monkeypatch):
    fresh_kernels(monkeypatch, interpret=DEVICE == "cpu")


def pairs(count=200):
    target = references.spread_boxes(count)
    close, far = references.jittered(target, 0.3), references.spread_boxes(count, 1)
    pred = torch.where(torch.arange(count)[:, None] % 4 == 3, far, close)
    return pred.to(DEVICE), target.to(DEVICE)


def checked(kind, own, other, weight=None, *, for_target=False, limit=LIMIT, **options):
    """The kernel's result, which is checked against tensor operations in double precision."""
    bound = formulas.lookup(kind).bind(**options)
    means = own.new_full((len(bound.momenta),), 0.7, dtype=torch.float32)
    values = (*bound.values[: len(bound.values) - len(means)], *means.unbind())
    found = fused.losses_and_gradients(bound, for_target, own, other, values, weight, 0.5, limit)
    assert found is not None, fused.path_of(bound)
    weight = None if weight is None else weight.double()
    expected = pair_tensors.losses_and_gradients(
        bound, for_target, own.double(), other.double(), values, weight, 0.5, limit
    )
    assert found[0].dtype == found[1].dtype == torch.float32
    torch.testing.assert_close(
        found, expected, rtol=2e-4, atol=2e-6, equal_nan=True, check_dtype=False
    )
    return found


@pytest.mark.usefixtures("runnable")
class TestRunning:
    @pytest.mark.parametrize("kind", [*formulas.shipped(), "every_operation"])
    def test_any_formula_equals_the_tensor_path(self, kind):
        pred, target = pairs()
        pred[0], pred[1], pred[2] = target[0], pred[1, [2, 3, 0, 1]], pred[2, [0, 1, 0, 1]]
        if kind == "every_operation":  # which has the logarithm of a width
            pred[2, 2:] += 1
        assert checked(kind, pred, target)[1].any()
        if not formulas.lookup(kind).defaults.symmetric:
            assert checked(kind, target, pred, for_target=True)[1].any()

    def test_options_reach_one_and_the_same_kernel(self):
        pred, target = pairs(20)
        results = [checked("ciou", pred, target, alpha_gate=gate)[0] for gate in (False, True)]
        assert not torch.equal(*results) and len(fused._obstacles) == 1

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int64])
    def test_narrow_boxes_are_widened_first(self, dtype):
        pred, target = pairs(20)
        checked("giou", (pred * 8).to(dtype), target * 8, torch.ones_like(pred[:, 0], dtype=dtype))

    @pytest.mark.parametrize("size", [1e-30, 1e30])
    def test_any_unit_of_length(self, size):
        pred, target = pairs(20)
        bound = formulas.lookup("diou").defaults
        arguments = (bound, False, pred * size, target * size, (), None, 0.5, LIMIT)
        losses, gradients = fused.losses_and_gradients(*arguments)
        torch.testing.assert_close((losses, gradients * size), checked("diou", pred, target))

    def test_the_gradient_is_capped(self):
        pred, target = pairs(20)
        assert checked("iou", pred / 2**30, target / 2**30, limit=65504.0)[1].max() == 65504

    @pytest.mark.parametrize("shape", ["rows", "fours", "bool", "one number"])
    def test_weights_and_rows_that_are_not_finite(self, shape):
        pred, target = pairs(20)
        pred[0, 0], pred[1, 2], target[2, 1], target[3, 3] = math.nan, math.inf, math.nan, math.inf
        weight = torch.linspace(0.1, 2, 80, device=DEVICE).view(20, 4)
        weight[[0, 3]] = 0
        by_shape = {"rows": weight[:, 0], "fours": weight, "bool": weight[:, 0] != 0}
        losses, gradients = checked(
            "iou", pred, target, by_shape.get(shape, weight[0, 0].expand(20))
        )
        assert not losses[[0, 3]].any() and not gradients[[0, 3]].any()
        assert shape == "one number" or (losses[1:3].isnan().all() and gradients[1:3].isnan().all())

    def test_any_strides_and_shape(self):
        pred, target = pairs(24)
        wider = torch.cat([target, pred], 1)[::2, 4:]
        checked("iou", wider, target[:12].T.contiguous().T)
        checked(
            "iou", pred.view(2, 12, 4), target[:12].expand(2, 12, 4), pred[:12, 0].expand(2, 12)
        )
        assert checked("iou", pred[0], target[0], pred[0, 0])[0].shape == ()

    @pytest.mark.parametrize("kind", [*formulas.shipped(), "every_operation"])
    def test_any_overlap_equals_the_tensor_path(self, kind):
        bound, (a, b) = formulas.lookup(kind).defaults, pairs(30)
        a[0], a[1] = b[0], a[1, [2, 3, 0, 1]]
        a[2, 0], a, b = math.nan, a.view(2, 15, 4)[:, :11], b.view(2, 15, 4)
        expected = pair_tensors.pairwise_overlaps(bound, a.double(), b.double())
        found = fused.pair_values(bound, None, a, b, bound.values, aligned=False)
        close = dict(rtol=2e-4, atol=2e-6, equal_nan=True)
        torch.testing.assert_close(found, expected.float(), **close)
        aligned = fused.pair_values(bound, None, a, b[:, :11], bound.values, aligned=True)
        torch.testing.assert_close(aligned, expected.diagonal(0, 1, 2).float(), **close)

    def test_the_probe_leaves_the_random_numbers_alone(self):
        before = torch.get_rng_state()
        checked("iou", *pairs(3))
        assert torch.equal(torch.get_rng_state(), before)

    def test_the_path_is_logged_once(self, caplog):
        with caplog.at_level(logging.INFO, "mmdet_diou"):
            for _ in range(2):
                checked("iou", *pairs(3))
        assert caplog.messages == ["The IoU loss runs as one fused Triton kernel."]


@pytest.mark.usefixtures("runnable")
class TestFallingBack:
    @staticmethod
    def why_not(pred, target):
        bound = formulas.lookup("ciou").defaults
        arguments = (bound, False, pred, target, bound.values, None, 1.0, LIMIT)
        assert fused.losses_and_gradients(*arguments) is None
        return fused.path_of(bound)

    @pytest.mark.parametrize(
        ("operation", "wrong"), [("atan2", "1.1 * atan2({0}, {1})"), ("sign", "0 * {0}")]
    )
    def test_a_kernel_that_is_wrong(self, monkeypatch, operation, wrong):
        monkeypatch.setitem(triton_kernels._SPELLINGS, operation, wrong)
        assert "differ from theirs" in self.why_not(*pairs(3))

    def test_an_overlap_that_is_wrong(self, monkeypatch):
        monkeypatch.setitem(triton_kernels._SPELLINGS, "atan2", "1.1 * atan2({0}, {1})")
        bound = formulas.lookup("ciou").defaults
        assert fused.pair_values(bound, None, *pairs(3), bound.values, aligned=False) is None

    def test_no_triton_is_tried_once(self, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "triton", None)
            assert "ModuleNotFoundError" in self.why_not(*pairs(3))
        assert "ModuleNotFoundError" in self.why_not(*pairs(3))

    @pytest.mark.skipif(DEVICE == "cuda", reason="needs a machine without a GPU")
    def test_no_driver(self, monkeypatch):
        monkeypatch.setenv("TRITON_INTERPRET", "0")
        assert "tensor operations, because Triton failed" in self.why_not(*pairs(3))

    def test_a_failure_after_the_probe(self, monkeypatch):
        checked("ciou", *pairs(3))
        monkeypatch.setattr(triton_kernels, "launch_loss", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in self.why_not(*pairs(3))

    def test_inputs_that_it_is_not_for(self, monkeypatch):
        class Wrapped(torch.Tensor):
            pass

        pred, target = pairs(3)
        assert self.why_not(pred[:0], target[:0]) is None
        assert "float64" in self.why_not(pred, target.double())
        assert "Wrapped" in self.why_not(pred, target.as_subclass(Wrapped))
        assert "several devices" in self.why_not(pred, target.to("meta"))
        monkeypatch.setenv("MMDET_DIOU_FUSED", "0")
        assert "MMDET_DIOU_FUSED is 0" in self.why_not(pred, target)


_QUICK = {("ciou", 80), ("wiou", 90)}


@pytest.mark.parametrize(
    ("kind", "architecture"),
    [
        pytest.param(kind, sm, marks=() if (kind, sm) in _QUICK else pytest.mark.slow)
        for kind in (*formulas.shipped(), "every_operation")
        for sm in (80, 90)
    ],
)
def test_compiles_for_a_gpu_with_exact_arithmetic(kind, architecture, monkeypatch, tmp_path):
    """Through the real launch, as far as the driver, of which there is only what names the GPU."""
    from triton.backends.compiler import GPUTarget

    fresh_kernels(monkeypatch, interpret=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    compiled = set()

    def compile_only(kernel, grid):
        return lambda *given, **named: compiled.add(
            kernel.run(*given, grid=grid, warmup=True, **named)
        )

    monkeypatch.setattr(triton.JITFunction, "__getitem__", compile_only)
    bound = formulas.lookup(kind).defaults
    means = torch.ones(len(bound.momenta))
    options = bound.values[: len(bound.values) - len(means)]
    boxes, weight = torch.ones(40, 5, dtype=torch.float16), torch.ones(40, 4)
    if architecture == 90:
        boxes, weight = boxes.bfloat16(), weight[:, 0].bool()
    for rows, scale in ((slice(0, 32), 1.0), (slice(1, 2), 0.0), (slice(3, 40, 2), 16.0)):
        own, other = boxes[rows, 1:], boxes[rows, :4].float()
        values = (*(scale * each for each in options), *means)
        triton_kernels.launch_loss(
            bound.loss_program(), own, other, values, weight[rows], scale, LIMIT
        )
        triton_kernels.launch_values(bound.value_program(), own, other, values, scale == 0)

    # One kernel for the loss and one for the overlap serve any count, strides and options.
    assert len(compiled) == 2
    for code in (each.asm for each in compiled):
        assert code["cubin"] and f".target sm_{architecture}" in code["ptx"]
        # What the interpreter cannot show: rough division or roots, half precision, atomic sums.
        rough = r"div\.(full|approx)|sqrt\.approx|(add|sub|mul)\S*\.b?f16|atom\."
        assert "div.rn" in code["ptx"] and not re.search(rough, code["ptx"])
        assert not re.search(r"arith\.muli .*i32", code["ttir"])
