"""The namespace that compiled kernels hand to :mod:`mmdet_diou.geometry` as ``xp``.

These are numpy's functions for single numbers, free of branches and library calls so that LLVM can
vectorise a loop over them. They can be called from compiled code only. Unlike numpy's, ``minimum``
and ``maximum`` may drop a NaN, so a kernel that has to show one looks for it itself.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from mmdet_diou import geometry
from mmdet_diou.geometry import INFINITY, ONE, ZERO, Number, constant

# The wrapper that only C callers need would add to the time of compiling.
JIT_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS: Any = {**JIT_OPTIONS, "forceinline": True}
inlined = extending.register_jitable(**_INLINE_OPTIONS)
# numba's type stubs expect callers to pass an intrinsic's first argument, which numba supplies.
intrinsic: Any = extending.intrinsic
# By the width of a float: the bits of its fraction, and the bias of its exponent.
FLOAT_LAYOUT = {32: (23, 127), 64: (52, 1023)}

for _, _formula in inspect.getmembers(geometry, inspect.isfunction):
    if _formula is not constant:
        inlined(_formula)


def _extreme(comparison: str) -> Callable[..., Number]:
    @intrinsic
    def extreme(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *values), *values)

        common = typing.unify_types(a, b, types.float32)
        return common(common, common), emit

    return extreme


minimum = _extreme("<")
maximum = _extreme(">")
exp = math.exp


@intrinsic
def where(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    common = typing.unify_types(a, b)
    return common(types.boolean, common, common), lambda _, builder, __, values: builder.select(
        *values
    )


@intrinsic
def cast(typing: Any, value: Any, like: Any) -> Any:
    """``value`` in the precision of ``like``."""
    return like(like, like), lambda context, builder, signature, values: values[0]


@extending.overload(constant, jit_options=_INLINE_OPTIONS, strict=False)
def _compiled_constant(value: Any, like: Any) -> Any:
    return lambda value, like: cast(value, like)


@intrinsic
def inverse_power_of_two(typing: Any, value: Any) -> Any:
    """2 ** -floor(log2(value)), for a ``value`` from 0 to a quarter of the largest float."""
    fraction_bits, bias = FLOAT_LAYOUT[value.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = ir.IntType(value.bitwidth)
        exponent = builder.lshr(builder.bitcast(values[0], integer), integer(fraction_bits))
        negated = builder.sub(integer(2 * bias), exponent)
        return builder.bitcast(builder.shl(negated, integer(fraction_bits)), values[0].type)

    return value(value), emit


@inlined
def sign(value: Number) -> Number:
    return where(value > ZERO, ONE, where(value < ZERO, -ONE, ZERO))


@inlined
def divisor(value: Number) -> Number:
    return where(abs(value) <= geometry.NEGLIGIBLE, INFINITY, value)
