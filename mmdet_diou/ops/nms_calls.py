"""How compiled NMS calls a formula: through the address of a small loop that is the formula's own.

So the large kernel is compiled once, and a further formula costs only its loop.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from mmdet_diou.formulas import Formula, programs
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


def _single_for(pair: Callable[..., Any]) -> Callable[..., None]:
    def single(kept: Any, count: int, box: Any, options: Any, out: Any) -> None:
        out[0] = pair((kept[0], kept[LANES], kept[2 * LANES], kept[3 * LANES]), box, 1, options)[0]

    return single


def _argument_types(number: types.Type) -> tuple[types.Type, ...]:
    numbers = types.CPointer(number)
    return numbers, types.intp, types.UniTuple(number, 4), numbers, numbers


@functools.cache
def _compiled(formula: Formula, dtype: np.dtype) -> dict[tuple[Graph, bool], Any]:
    """Each form of the formula that options can call for, so that changing them compiles nothing.

    The cache also keeps the machine code alive.
    """
    arguments, forms = _argument_types(numba.from_dtype(dtype)), {}
    for graph in {programs.overlap(formula, beta=powered) for powered in (False, True)}:
        for single, factory in ((True, _single_for), (False, _loop_for)):
            loop = generated.specialised(factory, graph, vectorised=not single)
            loop.compile(arguments)
            forms[graph, single] = loop.overloads[arguments]
    return forms


def address(formula: Formula, graph: Graph, dtype: np.dtype, single: bool) -> int:
    """Where the loop for the formula's overlap ``graph`` is, for :func:`overlaps`.

    A ``single`` one is quicker, and takes a count of 1 alone.
    """
    compiled = _compiled(formula, dtype)[graph, single]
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
