"""The Triton kernels for a formula's loss and its overlap: their source, and their launch."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmdet_diou.formulas import emit
from mmdet_diou.formulas.graph import NEGLIGIBLE, Graph
from mmdet_diou.jit import generated
from mmdet_diou.ops.pair_tensors import Values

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
# Triton would otherwise compile again for a count or a stride of 1, or one divisible by 16.
_SOURCE = """\
import triton
import triton.language as tl
from mmdet_diou.ops.triton_functions import (
    atan2, load_four, magnitude, maximum, minimum, ordered, power, scale_for, sign, weighted,
)

@triton.jit(do_not_specialize={names!r})
def on_pairs({arguments}, BLOCK: tl.constexpr):
    # In 64 bits, since a row's number times its stride can pass 2 ** 31.
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = row < rows
    zero = tl.full([BLOCK], 0.0, tl.float32)
    infinity = tl.full([BLOCK], float("inf"), tl.float32)
    {body}
"""
_SCALE = "scale = scale_for(maximum(magnitude(a0, a1, a2, a3), magnitude(b0, b1, b2, b3)))"


class _Frame(NamedTuple):
    """What stands around a formula in a kernel. ``{0}`` is the formula's first output."""

    arguments: str
    before: tuple[str, ...]
    after: tuple[str, ...]


_WEIGHT = {
    0: (),
    1: ("share *= tl.load(weight + row * weight_row, inside, 0).to(tl.float32)",),
    4: (
        "w0, w1, w2, w3 = load_four(weight + row * weight_row, weight_step, inside)",
        "share *= 0.25 * ((w0 + w1) + (w2 + w3))",
    ),
}
# By the number of weights that a row has.
_LOSS = {
    count: _Frame(
        "own own_row own_step other other_row other_step weight weight_row weight_step "
        "losses gradients rows factor limit",
        (
            "a0, a1, a2, a3 = load_four(own + row * own_row, own_step, inside)",
            "b0, b1, b2, b3 = load_four(other + row * other_row, other_step, inside)",
            "share = zero + factor",
            *weighing,
        ),
        (
            "tl.store(losses + row, weighted({0}, share, infinity), inside)",
            *(
                f"tl.store(gradients + 4 * row + {i}, weighted({{{i + 1}}}, share, zero + limit), "
                "inside)"
                for i in range(4)
            ),
        ),
    )
    for count, weighing in _WEIGHT.items()
}
# A row is a cell of a batch of n × m matrices. Aligned pairs are a batch of 1 × 1 matrices.
_VALUES = _Frame(
    "a b out rows n m",
    (
        "first = row // m",
        "second = first // n * m + (row - first * m)",
        "a0, a1, a2, a3 = ordered(a + 4 * first, inside)",
        "b0, b1, b2, b3 = ordered(b + 4 * second, inside)",
    ),
    ("tl.store(out + row, {0}, inside)",),
)


@functools.cache
def _kernel(frame: _Frame, graph: Graph, in_memory: tuple[bool, ...]) -> Any:
    """``in_memory`` says which of the formula's options are tensors."""
    given = [f"given{i}" for i in range(len(in_memory))]
    options = [
        f"o{i} = zero + " + (f"tl.load({name}).to(tl.float32)" if in_memory[i] else name)
        for i, name in enumerate(given)
    ]
    lines, outputs = emit.statements(graph, _SPELLINGS)
    stores = [line.format(*outputs) for line in frame.after]
    body = "\n    ".join([*frame.before, _SCALE, *options, *lines, *stores])
    names = [*frame.arguments.split(), *given]
    source = _SOURCE.format(names=names, arguments=", ".join(names), body=body)
    return generated.load(source).on_pairs


def _launch(frame: _Frame, graph: Graph, rows: int, values: Values, *arguments: Any) -> None:
    kernel = _kernel(frame, graph, tuple(isinstance(each, Tensor) for each in values))
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(arguments[0]):
        kernel[(-(-rows // BLOCK),)](*arguments, *values, BLOCK=BLOCK, **COMPILER_OPTIONS)


def launch_loss(
    graph: Graph,
    own: Tensor,
    other: Tensor,
    values: Values,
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
    frame = _LOSS[0 if weight is None else tables[2].shape[1]]
    given = (each for table in tables for each in (table, *table.stride()))
    _launch(frame, graph, rows, values, *given, losses, gradients, rows, float(factor), limit)
    return losses, gradients


def launch_values(graph: Graph, a: Tensor, b: Tensor, values: Values, aligned: bool) -> Tensor:
    """The graph's value for each pair: row by row, or each box of ``a`` with each of ``b``."""
    n, m = (1, 1) if aligned else (a.shape[-2], b.shape[-2])
    out = a.new_empty(a.shape[:-1] if aligned else (*a.shape[:-1], m), dtype=torch.float32)
    rows = out.numel()
    _launch(_VALUES, graph, rows, values, a.contiguous(), b.contiguous(), out, rows, n, m)
    return out
