"""The Triton kernel for a formula's loss and gradient: its source, and its launch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmdet_diou.formulas import emit
from mmdet_diou.formulas.graph import NEGLIGIBLE, Graph
from mmdet_diou.jit import generated

BLOCK = 128
# With fused multiply-adds, a * b - b * a is not 0, and equal boxes would have a gradient.
COMPILER_OPTIONS = {"enable_fp_fusion": False}

_SPELLINGS = {
    "pred": "a{0}",
    "target": "b{0}",
    "scale": "scale",
    "option": "o{0}",
    "constant": "tl.full([BLOCK], {0!r}, tl.float32)",
    # On a GPU, Triton's / and sqrt are approximate, and its != is false for NaN.
    "div": "tl.div_rn({0}, {1})",
    "sqrt": "tl.sqrt_rn({0})",
    "ne": "~({0} == {1})",
    "not": "~{0}",
    **{name: f"tl.{name}({{0}})" for name in ("abs", "exp", "log")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("minimum", "maximum", "atan2")},
    "sign": "sign({0})",
    "pow": "power({0}, {1})",
    "where": "tl.where({0}, {1}, {2})",
    "divisor": f"tl.where(tl.abs({{0}}) <= {NEGLIGIBLE!r}, infinity, {{0}})",
}
_ARGUMENTS = (
    "own", "own_row", "own_step", "other", "other_row", "other_step",
    "weight", "weight_row", "weight_step", "losses", "gradients", "rows", "factor", "limit",
)  # fmt: skip
# Triton would otherwise compile again for a count or a stride of 1, or one divisible by 16.
_SOURCE = """\
import triton
import triton.language as tl
from mmdet_diou.ops.triton_functions import (
    atan2, load_four, magnitude, maximum, minimum, power, scale_for, sign, weighted,
)

@triton.jit(do_not_specialize={names!r})
def box_loss({arguments}, WEIGHTS: tl.constexpr, BLOCK: tl.constexpr):
    # In 64 bits, since a row's number times its stride can pass 2 ** 31.
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = row < rows
    zero = tl.full([BLOCK], 0.0, tl.float32)
    infinity = tl.full([BLOCK], float("inf"), tl.float32)
    a0, a1, a2, a3 = load_four(own + row * own_row, own_step, inside)
    b0, b1, b2, b3 = load_four(other + row * other_row, other_step, inside)
    scale = scale_for(maximum(magnitude(a0, a1, a2, a3), magnitude(b0, b1, b2, b3)))
    share = zero + factor
    if WEIGHTS == 1:
        share *= tl.load(weight + row * weight_row, inside, 0).to(tl.float32)
    if WEIGHTS == 4:
        w0, w1, w2, w3 = load_four(weight + row * weight_row, weight_step, inside)
        share *= 0.25 * ((w0 + w1) + (w2 + w3))
    {body}
"""


@functools.cache
def kernel(graph: Graph, in_memory: tuple[bool, ...]) -> Any:
    """The kernel for a loss's program. ``in_memory`` says which of its options are tensors."""
    given = [f"given{i}" for i in range(len(in_memory))]
    lines, (loss, *slopes) = emit.statements(graph, _SPELLINGS)
    body = [
        *(
            f"o{i} = zero + " + (f"tl.load({name}).to(tl.float32)" if in_memory[i] else name)
            for i, name in enumerate(given)
        ),
        *lines,
        f"tl.store(losses + row, weighted({loss}, share, infinity), inside)",
        *(
            f"tl.store(gradients + 4 * row + {i}, weighted({slope}, share, zero + limit), inside)"
            for i, slope in enumerate(slopes)
        ),
    ]
    names = [*_ARGUMENTS, *given]
    source = _SOURCE.format(names=names, arguments=", ".join(names), body="\n    ".join(body))
    return generated.load(source).box_loss


def launch(
    graph: Graph,
    own: Tensor,
    other: Tensor,
    values: Sequence[float | Tensor],
    weight: Tensor | None,
    factor: float,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """Each row's weighted loss, and its gradient in ``own``, for at least one row.

    Nothing is summed here: atomic additions would come in any order, and runs would not repeat.
    """
    losses = own.new_empty(own.shape[:-1], dtype=torch.float32)
    gradients = own.new_empty(own.shape, dtype=torch.float32)
    rows = losses.numel()
    tables = [each.reshape(rows, -1) for each in (own, other, own if weight is None else weight)]
    run = kernel(graph, tuple(isinstance(each, Tensor) for each in values))[(-(-rows // BLOCK),)]
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(own):
        run(
            *(each for table in tables for each in (table, *table.stride())),
            *(losses, gradients, rows, float(factor), limit, *values),
            WEIGHTS=0 if weight is None else tables[2].shape[1],
            BLOCK=BLOCK,
            **COMPILER_OPTIONS,
        )
    return losses, gradients
