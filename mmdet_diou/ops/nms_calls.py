"""How compiled NMS calls a formula: through the address of a small loop that is the formula's own.

So the large kernel is compiled once, and a further formula costs only its loop.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from mmdet_diou.formulas.graph import Graph
from mmdet_diou.jit import generated
from mmdet_diou.jit.scalars import intrinsic
from mmdet_diou.ops.pair_kernels import LANES


def _loop_for(pair: Callable[..., Any]) -> Callable[..., None]:
    def loop(kept: Any, count: int, box: Any, options: Any, out: Any) -> None:
        for j in range(count):
            other = kept[j], kept[j + LANES], kept[j + 2 * LANES], kept[j + 3 * LANES]
            out[j] = pair(other, box, 1, options)[0]

    return loop


def _argument_types(number: types.Type) -> tuple[types.Type, ...]:
    numbers, options = types.CPointer(number), types.CPointer(types.float64)
    return numbers, types.intp, types.UniTuple(number, 4), options, numbers


@functools.cache
def _compiled(graph: Graph, dtype: np.dtype) -> Any:
    """The machine code, which the cache also keeps alive."""
    loop, arguments = (
        generated.specialised(_loop_for, graph),
        _argument_types(numba.from_dtype(dtype)),
    )
    loop.compile(arguments)
    return loop.overloads[arguments]


def address(graph: Graph, dtype: np.dtype) -> int:
    """Where the loop for an overlap's ``graph`` is, for :func:`overlaps` on tables of ``dtype``."""
    compiled = _compiled(graph, dtype)
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def overlaps(
    typing: Any, loop: Any, options: Any, table: Any, start: Any, count: Any, box: Any, out: Any
) -> Any:
    """Fill ``out`` with the overlaps of ``box`` and ``count`` boxes in one block of ``table``.

    ``start`` counts the numbers in the table before the first box's x1.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = _argument_types(table.dtype)
        kind = context.call_conv.get_function_type(types.none, arguments)
        settings, boxes, results = (
            context.make_array(signature.args[i])(context, builder, values[i]).data
            for i in (1, 2, 6)
        )
        passed = builder.gep(boxes, [values[3]]), values[4], values[5], settings, results
        function = builder.inttoptr(values[0], kind.as_pointer())
        context.call_conv.call_function(builder, function, types.none, arguments, passed)

    return types.void(types.intp, options, table, types.intp, types.intp, box, out), emit
