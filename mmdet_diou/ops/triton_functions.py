"""The parts of the fused kernels that are the same for every formula, in Triton.

Every value is a block of float32. Triton's interpreter has no libdevice, so the power and the
arctangent are written out here, and the tests run the code that a GPU runs.
"""

from typing import Any

import triton
import triton.language as tl

jit: Any = triton.jit


@jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def sign(x: tl.tensor) -> tl.tensor:
    return (x > 0).to(tl.float32) - (x < 0).to(tl.float32)


@jit
def power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """As in torch: a negative base needs a whole exponent, and 0 ** 0 is 1."""
    size = tl.where(exponent == 0, 1.0, tl.exp(exponent * tl.log(tl.abs(base))))
    half = 0.5 * exponent
    odd = tl.where(tl.floor(exponent) == exponent, -size, float("nan"))
    return tl.where(base < 0, tl.where(tl.floor(half) == half, size, odd), size)


@jit
def atan2(y: tl.tensor, x: tl.tensor) -> tl.tensor:
    small, large = minimum(tl.abs(y), tl.abs(x)), maximum(tl.abs(y), tl.abs(x))
    tangent = tl.where(large == 0, 0.0, tl.div_rn(small, large))
    # Halving the angle twice leaves so little that five terms of the series reach full precision.
    for _ in tl.static_range(2):
        tangent = tl.div_rn(tangent, 1 + tl.sqrt_rn(1 + tangent * tangent))
    z = tangent * tangent
    angle = 4 * tangent * (1 - z * (1 / 3 - z * (1 / 5 - z * (1 / 7 - z * (1 / 9)))))
    angle = tl.where(tl.abs(y) > tl.abs(x), 1.5707963267948966 - angle, angle)
    angle = tl.where(x < 0, 3.141592653589793 - angle, angle)
    return tl.where(y < 0, -angle, angle)


@jit
def load_four(first: tl.tensor, step: tl.tensor, inside: tl.tensor) -> tuple:
    """The four numbers of each row, widened before any arithmetic, which could overflow."""
    a = tl.load(first, inside, 0).to(tl.float32)
    b = tl.load(first + step, inside, 0).to(tl.float32)
    c = tl.load(first + step + step, inside, 0).to(tl.float32)
    d = tl.load(first + step + step + step, inside, 0).to(tl.float32)
    return a, b, c, d


@jit
def ordered(first: tl.tensor, inside: tl.tensor) -> tuple:
    x1, y1, x2, y2 = load_four(first, 1, inside)
    return minimum(x1, x2), minimum(y1, y2), maximum(x1, x2), maximum(y1, y2)


@jit
def magnitude(x1: tl.tensor, y1: tl.tensor, x2: tl.tensor, y2: tl.tensor) -> tl.tensor:
    return maximum(maximum(tl.abs(x1), tl.abs(y1)), maximum(tl.abs(x2), tl.abs(y2)))


@jit
def scale_for(size: tl.tensor) -> tl.tensor:
    """The power of two that takes ``size`` near 1, made from its bits; NaN if it is not finite."""
    exponent = tl.minimum(tl.maximum(size.to(tl.int32, bitcast=True) >> 23, 1), 253)
    return ((254 - exponent) << 23).to(tl.float32, bitcast=True) + (size - size)


@jit
def weighted(value: tl.tensor, weight: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """Chosen rather than multiplied where the weight is 0, since the value there may be NaN."""
    return tl.where(weight == 0, 0.0, minimum(maximum(value * weight, -limit), limit))
