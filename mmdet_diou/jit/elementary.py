"""exp, log, powers and the arctangent for compiled loops, in the precision of their argument.

A call to the C library would stop LLVM from vectorising a loop. These have no call and no branch.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from mmdet_diou.geometry import HALF, INFINITY, ONE, TWO, ZERO, Number
from mmdet_diou.jit.scalars import (
    FLOAT_LAYOUT,
    cast,
    inlined,
    intrinsic,
    maximum,
    minimum,
    where,
)

# log 2 in two parts. The first has so few digits that its product with an exponent is exact.
_LOG_2_HIGH = 355 / 512
_LOG_2_LOW = -2.1219444005469058277e-4
_NAN = np.float32("nan")


def _series(coefficients: list[float], enough_for_float32: int | None = None) -> Any:
    """The polynomial with these coefficients, lowest first. float32 may stop sooner."""

    @intrinsic
    def series(typing: Any, x: Any) -> Any:
        *lower, highest = coefficients[: enough_for_float32 if x.bitwidth == 32 else None]

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            total = context.get_constant(x, highest)
            for each in reversed(lower):
                total = builder.fadd(builder.fmul(total, values[0]), context.get_constant(x, each))
            return total

        return x(x), emit

    return series


_exp_series = _series([1 / math.factorial(n) for n in range(14)], 8)  # for |x| <= log(2) / 2
_artanh_series = _series([1 / (2 * n + 1) for n in range(11)], 5)  # in x², for |x| <= 0.172
# (arctan(t) / t − 1) / t² in t², for |t| <= tan(π / 8): a polynomial for float32, else a quotient.
_arctan_single = _series([-0.333329491539, 0.199777106478, -0.138776856032, 0.0805374449538])
_arctan_top = _series([
    -64.85021904942025, -122.88666844901361, -75.00855792314705, -16.157537187333652,
    -0.8750608600031904,
])  # fmt: skip
_arctan_bottom = _series([
    194.5506571482614, 485.3903996359137, 432.88106049129027, 165.02700983169885,
    24.858464901423062, 1.0,
])  # fmt: skip


@intrinsic
def _by_precision(typing: Any, like: Any, single: Any, double: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[1 if like.bitwidth == 32 else 2]

    return like(like, like, like), emit


@intrinsic
def _two_to_the(typing: Any, whole: Any) -> Any:
    """For a whole number, held as a float, within the exponents of that type."""
    fraction_bits, bias = FLOAT_LAYOUT[whole.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = ir.IntType(whole.bitwidth)
        # In this sum, the lowest bits of the fraction are the biased exponent.
        shifted = builder.fadd(values[0], context.get_constant(whole, 2.0**fraction_bits + bias))
        exponent = builder.shl(builder.bitcast(shifted, integer), integer(fraction_bits))
        return builder.bitcast(exponent, values[0].type)

    return whole(whole), emit


@intrinsic
def _exponent_of(typing: Any, value: Any) -> Any:
    """floor(log2(value)) as a float, for a positive normal number."""
    fraction_bits, bias = FLOAT_LAYOUT[value.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = ir.IntType(value.bitwidth)
        biased = builder.lshr(builder.bitcast(values[0], integer), integer(fraction_bits))
        small = biased if value.bitwidth == 32 else builder.trunc(biased, ir.IntType(32))
        return builder.fsub(
            builder.sitofp(small, values[0].type), context.get_constant(value, bias)
        )

    return value(value), emit


@inlined
def exp(x: Number) -> Number:
    reach = _by_precision(x, 110.0, 750.0)  # past which the result is 0 or infinite
    bounded = minimum(maximum(x, -reach), reach)
    doublings = np.rint(bounded * cast(1 / math.log(2), x))
    rest = bounded - doublings * cast(_LOG_2_HIGH, x) - doublings * cast(_LOG_2_LOW, x)
    # In two halves, each of which is a normal number also where the result is not.
    half = np.rint(HALF * doublings)
    return where(x == x, _exp_series(rest) * _two_to_the(half) * _two_to_the(doublings - half), x)


@inlined
def log(x: Number) -> Number:
    # Both the subnormal numbers and the largest are moved to where their exponent can be negated.
    shift = where(x < cast(2.0**-64, x), cast(64.0, x), where(x > cast(2.0**64, x), -TWO, ZERO))
    moved = x * _two_to_the(shift)
    doublings = _exponent_of(moved * cast(math.sqrt(2), x))
    near_one = moved * _two_to_the(-doublings)
    ratio = (near_one - ONE) / (near_one + ONE)
    doublings = doublings - shift
    rest = TWO * ratio * _artanh_series(ratio * ratio) + doublings * cast(_LOG_2_LOW, x)
    result = where(x == INFINITY, x, rest + doublings * cast(_LOG_2_HIGH, x))
    return where(x > ZERO, result, where(x == ZERO, -INFINITY, _NAN))


@inlined
def power(base: Number, exponent: Number) -> Number:
    """As in C and torch: a negative base needs a whole exponent, and 0 ** 0 is 1."""
    size = where(exponent == ZERO, ONE, exp(exponent * log(abs(base))))
    is_even = np.rint(HALF * exponent) == HALF * exponent
    sign = where(is_even, ONE, where(np.rint(exponent) == exponent, -ONE, _NAN))
    return where(base < ZERO, sign * size, size)


@inlined
def arctan2(y: Number, x: Number) -> Number:
    """The angle of a point. The coefficients are those of the Cephes library."""
    small, large = minimum(abs(y), abs(x)), maximum(abs(y), abs(x))
    near_diagonal = small > cast(math.tan(math.pi / 8), x) * large
    below = where(near_diagonal, small + large, where(large > ZERO, large, ONE))
    tangent = where(near_diagonal, small - large, small) / below
    z = tangent * tangent
    excess = z * _by_precision(z, _arctan_single(z), _arctan_top(z) / _arctan_bottom(z))
    angle = tangent + tangent * excess + where(near_diagonal, cast(math.pi / 4, z), ZERO)
    angle = where(abs(y) > abs(x), cast(math.pi / 2, z) - angle, angle)
    angle = where(x < ZERO, cast(math.pi, z) - angle, angle)
    return where(y < ZERO, -angle, angle)
