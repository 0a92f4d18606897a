"""Whether the loss on a GPU runs as one fused kernel, or as tensor operations.

The kernel is trusted only once it has matched the tensor operations on a few pairs: on this device,
for this formula, and with inputs of these types. If anything fails, those operations run instead.
"""

import logging
import math
import os
from typing import Any

import torch
from torch import Tensor

from mmdet_diou.formulas import Bound
from mmdet_diou.ops import inputs, pair_tensors, triton_kernels
from mmdet_diou.ops.pair_tensors import Values

SWITCH = "MMDET_DIOU_FUSED"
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
    if inputs.is_compiling() or torch.jit.is_tracing():
        return None
    graph, tensors = bound.loss_program(for_target), (own, other, weight, *values)
    obstacle = _obstacle_in([each for each in tensors if isinstance(each, Tensor)])
    if obstacle:
        _note(bound, obstacle)
    if obstacle or not own.numel():
        return None
    types = (getattr(each, "dtype", None) for each in tensors)
    use = graph, own.device, weight is not None and weight.ndim == own.ndim, *types
    # The probe waits for the device, which would spoil a CUDA graph.
    if use not in _obstacles and own.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    result = None
    try:
        if use not in _obstacles:
            _obstacles[use] = _probe(bound, for_target, own, other, values, weight, limit)
        if not _obstacles[use]:
            result = triton_kernels.launch(graph, own, other, values, weight, factor, limit)
    except torch.cuda.OutOfMemoryError:
        raise  # The tensor operations need more, and a caller may try again with a smaller batch.
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2].rstrip(".")
        _obstacles[use] = f"Triton failed ({type(error).__name__}: {cause})"
    _note(bound, _obstacles[use])
    return result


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


def _probe(
    bound: Bound,
    for_target: bool,
    own: Tensor,
    other: Tensor,
    values: Values,
    weight: Tensor | None,
    limit: float,
) -> str:
    """Try the kernel on inputs of the same types as these, and say what is wrong with it."""
    # With a generator of its own, so that the run's random numbers stay as they are.
    drawn = torch.rand(
        (triton_kernels.BLOCK + 9, 9), generator=torch.Generator().manual_seed(0), device="cpu"
    )
    spans, starts = [40] * 8 + [2], [0, 0, 45, 45] * 2 + [0]
    rows = drawn * drawn.new_tensor(spans) + drawn.new_tensor(starts)
    rows = torch.cat([rows, drawn.new_tensor(_ODD_ROWS)]).to(own.device)
    first, second = rows[:, :4].to(own.dtype), rows[:, 4:8].to(other.dtype)
    if weight is not None:
        four = rows[:, 8:] * rows.new_tensor([1, 2, 0, 4])
        weight = (four if weight.ndim == own.ndim else rows[:, 8]).to(weight.dtype)
    # A running mean may be NaN by now, which would match whatever the kernel does.
    values = [
        torch.full_like(each, start) if isinstance(each, Tensor) else each
        for each, start in zip(values, bound.values, strict=True)
    ]
    graph = bound.loss_program(for_target)
    found = triton_kernels.launch(graph, first, second, values, weight, 0.75, limit)
    weight = None if weight is None else weight.float()
    expected = pair_tensors.losses_and_gradients(
        bound, for_target, first.float(), second.float(), values, weight, 0.75, limit
    )
    for name, ours, theirs in zip(("values", "gradients"), found, expected, strict=True):
        if not torch.allclose(ours, theirs, rtol=1e-3, atol=1e-5, equal_nan=True):
            return f"the fused kernel's {name} differ from theirs on this device"
    return ""
