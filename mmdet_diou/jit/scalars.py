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
from mmdet_diou.geometry import ONE, ZERO, Number, constant

# The wrapper that only C callers need would add to the time of compiling.
JIT_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS: Any = {**JIT_OPTIONS, "forceinline": True}
inlined = extending.register_jitable(**_INLINE_OPTIONS)
# numba's type stubs expect callers to pass an intrinsic's first argument, which numba supplies.
intrinsic: Any = extending.intrinsic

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
def _cast(typing: Any, value: Any, like: Any) -> Any:
    return like(like, like), lambda context, builder, signature, values: values[0]


@extending.overload(constant, jit_options=_INLINE_OPTIONS, strict=False)
def _compiled_constant(value: Any, like: Any) -> Any:
    return lambda value, like: _cast(value, like)


@intrinsic
def inverse_power_of_two(typing: Any, value: Any) -> Any:
    """2 ** -floor(log2(value)), for a ``value`` from 0 to a quarter of the largest float."""
    fraction_bits, bias = {32: (23, 127), 64: (52, 1023)}[value.bitwidth]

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
def arctan2(y: Number, x: Number) -> Number:
    """The angle of a point with ``x >= 0``, to double precision.

    The coefficients are those of the Cephes library's rational approximation on [−0.66, 0.66].
    """
    small, large = minimum(abs(y), x), maximum(abs(y), x)
    near_diagonal = small > _cast(0.66, x) * large
    below = where(near_diagonal, small + large, where(large > ZERO, large, ONE))
    tangent = where(near_diagonal, small - large, small) / below
    z = tangent * tangent
    p = _cast(-0.8750608600031904, z) * z - _cast(16.157537187333652, z)
    p = (p * z - _cast(75.00855792314705, z)) * z - _cast(122.88666844901361, z)
    p = p * z - _cast(64.85021904942025, z)
    q = (z + _cast(24.858464901423062, z)) * z + _cast(165.02700983169885, z)
    q = (q * z + _cast(432.88106049129027, z)) * z + _cast(485.3903996359137, z)
    q = q * z + _cast(194.5506571482614, z)
    angle = tangent + tangent * (z * p / q) + where(near_diagonal, _cast(math.pi / 4, z), ZERO)
    angle = where(abs(y) > x, _cast(math.pi / 2, z) - angle, angle)
    return where(y < ZERO, -angle, angle)
