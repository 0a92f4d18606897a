"""The tables in which compiled NMS holds boxes, and the machine instructions that work on them.

A table has a row for each coordinate and a column for each box, and is cut into blocks whose
columns one vector instruction tests at once. So its shape is (blocks, rows, ``LANES``). numba has
no words for such instructions, and they are written in LLVM's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers

from mmdet_diou.geometry import Box, Number
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.jit.scalars import intrinsic
from mmdet_diou.ops.pair_kernels import LANES

# numba's type stubs expect callers to pass an intrinsic's first argument, which numba supplies.
leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros

LANE_BITS = LANES.bit_length() - 1
_CACHE_LINE = 64
# A table has x1, y1, x2, y2 in its first rows. One of groups has the box around each group there,
# and then the least and the greatest area of a box in it.
LEAST_AREA, GREATEST_AREA = 4, 5


@njit
def empty_table(blocks: int, rows: int, like: np.ndarray) -> np.ndarray:
    """A table whose blocks each start a cache line. A column that holds no box is NaN."""
    size = blocks * rows * LANES
    memory = np.empty(size + LANES, like.dtype)
    for i in range(len(memory)):
        memory[i] = np.nan
    first = (-np.int64(memory.ctypes.data) % _CACHE_LINE) // like.itemsize
    return memory[first : first + size].reshape(blocks, rows, LANES)


@inlined
def place(column: int) -> tuple[Number, Number]:
    """A column's block and lane. Unsigned, so that numba adds no test for a negative index."""
    return np.uint64(column >> LANE_BITS), np.uint64(column & (LANES - 1))


@inlined
def get(table: np.ndarray, column: int) -> Box:
    i, j = place(column)
    return table[i, 0, j], table[i, 1, j], table[i, 2, j], table[i, 3, j]


@inlined
def put(table: np.ndarray, column: int, box: Box) -> None:
    i, j = place(column)
    table[i, 0, j], table[i, 1, j], table[i, 2, j], table[i, 3, j] = box


def _passing(of_groups: bool) -> Callable[..., int]:
    @intrinsic
    def passing(typing: Any, table: Any, block: Any, box: Any, floor: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            array = context.make_array(table)(context, builder, values[0])
            vector = ir.VectorType(context.get_data_type(table.dtype), LANES)
            add, sub, mul = builder.fadd, builder.fsub, builder.fmul

            def row(number: int) -> Any:
                at = [values[1], *(context.get_constant(types.intp, i) for i in (number, 0))]
                first = cgutils.get_item_pointer(context, builder, table, array, at)
                return builder.load(builder.bitcast(first, vector.as_pointer()), align=4)

            def repeated(number: Any) -> Any:
                one = builder.insert_element(vector(None), number, ir.IntType(32)(0))
                return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))

            def least(a: Any, b: Any) -> Any:
                return builder.select(builder.fcmp_ordered("<", a, b), a, b)

            def greatest(a: Any, b: Any) -> Any:
                return builder.select(builder.fcmp_ordered(">", a, b), a, b)

            def area(x1: Any, y1: Any, x2: Any, y2: Any) -> Any:
                return mul(sub(x2, x1), sub(y2, y1))

            own = [repeated(each) for each in cgutils.unpack_tuple(builder, values[2])]
            other = [row(number) for number in range(4)]
            width, height = (
                sub(least(own[axis + 2], other[axis + 2]), greatest(own[axis], other[axis]))
                for axis in range(2)
            )
            # A negative height needs no such care: it gives an IoU below 0, which fails as 0 does.
            shared = mul(greatest(width, vector(None)), height)
            if of_groups:
                shared, other_area = least(shared, row(GREATEST_AREA)), row(LEAST_AREA)
            else:
                other_area = area(*other)
            iou = builder.fdiv(shared, sub(add(other_area, area(*own)), shared))
            passes = builder.fcmp_ordered(">", iou, repeated(values[3]))
            return builder.zext(builder.bitcast(passes, ir.IntType(LANES)), ir.IntType(64))

        return types.int64(table, types.intp, box, table.dtype), emit

    return passing


# Called as (table, block, box, floor), these give a bit for each column whose IoU with the box is
# above the floor; a column of NaN never is. For a group it is an upper bound on the IoU of its
# boxes. Rounding cannot break that bound, since each step rounds monotonically.
boxes_passing = _passing(of_groups=False)
groups_passing = _passing(of_groups=True)


@intrinsic
def pointer(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.intp), emit


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start to fetch the ``position``-th number of a contiguous array into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # To be read, into the nearest cache, as data.
        builder.call(function, [address, word(0), word(3), word(1)])

    return types.void(array, types.intp), emit


@inlined
def prefetch_block(table: np.ndarray, block: int, rows: int) -> None:
    for row in range(rows):
        prefetch(table, LANES * (rows * block + row))
