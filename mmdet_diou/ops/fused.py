"""Whether a loss or an overlap on a GPU runs as one fused kernel, or as tensor operations.

A kernel is trusted only once it has matched the tensor operations on a few pairs: on this device,
for this formula, and with inputs of these types. If anything fails, those operations run instead.
"""

import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from mmdet_diou.formulas import Bound
from mmdet_diou.ops import inputs, pair_tensors, triton_kernels
from mmdet_diou.ops.pair_tensors import Values

SWITCH = "MMDET_DIOU_FUSED"
_Result = TypeVar("_Result")
_LOG = logging.getLogger(__name__)
# Prediction, target and weight: equal, inverted, apart, touching, a point, and not finite.
_ODD_ROWS = (
    (8, 8, 40, 24, 8, 8, 40, 24, 1),
    (40, 24, 8, 8, 12, 4, 44, 32, 1),
    (0, 0, 10, 10, 20, 20, 40, 30, 1),
    (0, 0, 10, 10, 10, 0, 30, 10, 1),
    (5, 5, 5, 5, 0, 0, 12, 10, 1),
    (math.nan, 0, 9, 9, 0, 0, math.inf, 9, 0),
    (0, 0, math.inf, 9, 0, 0, 9, 9, 1),
)

# For each use that has been tried, why the kernel does not run; or nothing, if it does.
_obstacles: dict[tuple[Any, ...], str] = {}
_paths: dict[str, str] = {}


def path_of(bound: Bound) -> str | None:
    """How this formula's loss last ran on a GPU, as a sentence for a log."""
    return _paths.get(bound.formula.name)


def losses_and_gradients(
    bound: Bound,
    for_target: bool,
    own: Tensor,
    other: Tensor,
    values: Values,
    weight: Tensor | None,
    factor: float,
    limit: float,
) -> tuple[Tensor, Tensor] | None:
    """As in :mod:`pair_tensors`, for inputs of any type; or None, to have that module run."""
    if inputs.is_compiling() or torch.jit.is_tracing() or not own.numel():
        return None
    graph, by_corner = (
        bound.loss_program(for_target),
        weight is not None and weight.ndim == own.ndim,
    )
    result, obstacle = _attempt(
        (graph, by_corner),
        (own, other, weight, *values),
        lambda: _probe_loss(bound, for_target, own, other, values, weight, limit),
        lambda: triton_kernels.launch_loss(graph, own, other, values, weight, factor, limit),
    )
    _note(bound, obstacle)
    return result


def pair_values(
    bound: Bound, mean: int | None, a: Tensor, b: Tensor, values: Values, aligned: bool
) -> Tensor | None:
    """The overlaps, or the terms of running mean number ``mean``; or None, as above."""
    if inputs.is_compiling() or torch.jit.is_tracing() or not (a.numel() and b.numel()):
        return None
    graph = bound.value_program(mean)
    return _attempt(
        (graph,),
        (a, b, *values),
        lambda: _probe_values(bound, mean, a, b, values),
        lambda: triton_kernels.launch_values(graph, a, b, values, aligned),
    )[0]


def _attempt(
    kernel: tuple[Any, ...],
    given: tuple[Any, ...],
    probe: Callable[[], str],
    launch: Callable[[], _Result],
) -> tuple[_Result | None, str]:
    """The kernel's result, or why there is none."""
    if obstacle := _obstacle_in([each for each in given if isinstance(each, Tensor)]):
        return None, obstacle
    use = *kernel, given[0].device, *(getattr(each, "dtype", None) for each in given)
    # The probe waits for the device, which would spoil a CUDA graph.
    if use not in _obstacles and given[0].is_cuda and torch.cuda.is_current_stream_capturing():
        return None, "its first call is in a CUDA graph"
    try:
        if use not in _obstacles:
            _obstacles[use] = probe()
        if not _obstacles[use]:
            return launch(), ""
    except torch.cuda.OutOfMemoryError:
        raise  # The tensor operations need more, and a caller may try again with a smaller batch.
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2].rstrip(".")
        _obstacles[use] = f"Triton failed ({type(error).__name__}: {cause})"
    return None, _obstacles[use]


def _obstacle_in(tensors: list[Tensor]) -> str:
    if os.environ.get(SWITCH) == "0":
        return f"{SWITCH} is 0"
    if inputs.working_dtype(*tensors[:2]) is torch.float64:
        return "the boxes are float64"
    for each in tensors:
        # A kernel that reads where there is no memory ends all use of the GPU in this process.
        if type(each) not in (Tensor, torch.nn.Parameter):
            return f"a {type(each).__name__} may have no memory for a kernel to read"
        if each.device != tensors[0].device:
            return "its inputs are on several devices"
    return ""


def _note(bound: Bound, obstacle: str) -> None:
    path = f"tensor operations, because {obstacle}" if obstacle else "one fused Triton kernel"
    sentence = f"The {bound.formula.label} loss runs as {path}."
    if path_of(bound) != sentence:
        _paths[bound.formula.name] = sentence
        _LOG.info(sentence)


def _probe_inputs(
    bound: Bound, a: Tensor, b: Tensor, values: Values
) -> tuple[Tensor, Tensor, Tensor, Values]:
    """Boxes and values of the same types as these, and a weight for each pair."""
    # With a generator of its own, so that the run's random numbers stay as they are.
    drawn = torch.rand(
        (triton_kernels.BLOCK + 9, 9), generator=torch.Generator().manual_seed(0), device="cpu"
    )
    spans, starts = [40] * 8 + [2], [0, 0, 45, 45] * 2 + [0]
    rows = drawn * drawn.new_tensor(spans) + drawn.new_tensor(starts)
    rows = torch.cat([rows, drawn.new_tensor(_ODD_ROWS)]).to(a.device)
    # A running mean may be NaN by now, which would match whatever the kernel does.
    values = [
        torch.full_like(each, start) if isinstance(each, Tensor) else each
        for each, start in zip(values, bound.values, strict=True)
    ]
    return rows[:, :4].to(a.dtype), rows[:, 4:8].to(b.dtype), rows[:, 8], values


def _difference(found: Sequence[Tensor], expected: Sequence[Tensor]) -> str:
    for name, ours, theirs in zip(("values", "gradients"), found, expected, strict=False):
        if not torch.allclose(ours, theirs, rtol=1e-3, atol=1e-5, equal_nan=True):
            return f"the fused kernel's {name} differ from theirs on this device"
    return ""


def _probe_loss(
    bound: Bound,
    for_target: bool,
    own: Tensor,
    other: Tensor,
    values: Values,
    weight: Tensor | None,
    limit: float,
) -> str:
    first, second, by_row, values = _probe_inputs(bound, own, other, values)
    if weight is not None:
        four = by_row[:, None] * by_row.new_tensor([1, 2, 0, 4])
        weight = (four if weight.ndim == own.ndim else by_row).to(weight.dtype)
    graph = bound.loss_program(for_target)
    found = triton_kernels.launch_loss(graph, first, second, values, weight, 0.75, limit)
    weight = None if weight is None else weight.float()
    expected = pair_tensors.losses_and_gradients(
        bound, for_target, first.float(), second.float(), values, weight, 0.75, limit
    )
    return _difference(found, expected)


def _probe_values(bound: Bound, mean: int | None, a: Tensor, b: Tensor, values: Values) -> str:
    first, second, _, values = _probe_inputs(bound, a, b, values)
    found = triton_kernels.launch_values(bound.value_program(mean), first, second, values, True)
    expected = pair_tensors.aligned_values(bound, mean, first.float(), second.float(), values)
    return _difference([found], [expected])
