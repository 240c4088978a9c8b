"""Torch's elementary functions of float32, where a region has no op for them.

Both sides of a `where` are computed, so one of them may well overflow or be NaN.
"""

import functools
import math
from collections.abc import Callable, Sequence

from attnc._ir.scalar import Scalar

Real = Scalar | float


def _function(name: str) -> Callable[..., Scalar]:
    def apply(*operands: Real) -> Scalar:
        body = next(x.body for x in operands if isinstance(x, Scalar))
        return body.apply(None, f"math.{name}", *operands)

    return apply


acos, asin, atan, ceil, copysign, erf, erfc, exp, _exp2, expm1 = map(
    _function,
    ("acos", "asin", "atan", "ceil", "copysign", "erf", "erfc", "exp", "exp2", "expm1"),
)
floor, fma, log, log1p, log2, rsqrt, sqrt, tanh = map(
    _function, ("floor", "fma", "log", "log1p", "log2", "rsqrt", "sqrt", "tanh")
)


def where(condition: Scalar, chosen: Real, otherwise: Real) -> Scalar:
    return condition.body.where(condition, chosen, otherwise)


def exp2(x: Scalar) -> Scalar:
    """The CPU's own overflows from 127.5 on."""
    return _exp2(where(x > 127, x - 1, x)) * where(x > 127, 2.0, 1.0)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The constant comes first."""
    last = x.body.lift(float(coefficients[-1]))
    return functools.reduce(lambda sum, c: fma(sum, x, c), reversed(coefficients[:-1]), last)


def bits(x: Scalar) -> Scalar:
    return x.body.emit(f"arith.bitcast {x.name} : f32 to i32", "i32").cast("i64")


def from_bits(x: Scalar) -> Scalar:
    return x.body.emit(f"arith.bitcast {x.cast('i32').name} : i32 to f32", "f32")


def signbit(x: Scalar) -> Scalar:
    return (bits(x) if x.type == "f32" else x) < 0


def trunc(x: Scalar) -> Scalar:
    return copysign(floor(abs(x)), x)


def round_to_even(x: Scalar) -> Scalar:
    """From 2 ** 23 on, a real has no bits for a fraction."""
    return copysign(where(abs(x) < 2.0**23, abs(x) + 2.0**23 - 2.0**23, x), x)


def fmod(x: Scalar, y: Scalar) -> Scalar:
    """Exact, as each step is, and each takes at least 22 bits off the quotient."""
    rest, size = abs(x), abs(y)
    for _ in range(6):
        rest = fma(round_to_even(rest / size), -size, rest)
    rest = where(rest < 0, rest + size, rest)
    return where(abs(x) < size, x, copysign(rest, x))


def frexp(x: Scalar) -> tuple[Scalar, Scalar]:
    is_tiny, is_special = abs(x) < 2.0**-126, (x == 0) | ~(abs(x) < math.inf)
    word = bits(where(is_tiny, x * 2.0**24, x))
    exponent = ((word >> 23) & 255) - where(is_tiny, 150, 126)
    mantissa = from_bits((word & ~(255 << 23)) | (126 << 23))
    return where(is_special, x, mantissa), where(is_special, 0, exponent)


def nextafter(x: Scalar, y: Scalar) -> Scalar:
    moved = from_bits(bits(x) + where((x < y) ^ (x < 0), 1, -1))
    moved = where(x == 0, copysign(2.0**-149, y), moved)
    return where((x < y) | (x > y), moved, where(x == y, y, math.nan))


def hypot(x: Scalar, y: Scalar) -> Scalar:
    larger = x.body.apply(None, "arith.maxnumf", abs(x), abs(y))
    # A power of two changes no digit.
    scale = where(larger > 2.0**50, 2.0**-80, where(larger < 2.0**-50, 2.0**90, 1.0))
    x, y = x * scale, y * scale
    return where(larger == math.inf, math.inf, sqrt(fma(x, x, y * y)) / scale)


def power(x: Scalar, y: Scalar) -> Scalar:
    """Small whole exponents multiply, so that 10 ** 2 is 100 and no less."""
    size, is_whole = abs(x), floor(y) == y
    is_small = is_whole & (abs(y) < 64)
    count = where(is_small, abs(y), 0).cast("i32")
    product, square = x.body.lift(1.0), size
    for bit in range(6):
        product, square = (
            where((count & (1 << bit)) != 0, product * square, product),
            square * square,
        )
    result = where(size == 1, 1, where(y == 0.5, sqrt(size), exp2(y * log2(size))))
    result = where(is_small, where(y < 0, 1 / product, product), result)
    result = where(is_whole & (floor(y * 0.5) * 2 != y), copysign(result, x), result)
    return where(~is_whole & (x < 0) & (size < math.inf), math.nan, result)


def log10(x: Scalar) -> Scalar:
    """The factor has twice the bits, so that powers of ten give whole numbers."""
    high = 14572487 / 2**25
    return fma(log(x), high, where(abs(log(x)) < math.inf, log(x), 0) * (1 / math.log(10) - high))


def sinh(x: Scalar) -> Scalar:
    grown = expm1(abs(x))
    return copysign(where(abs(x) < 10, (grown + grown / (grown + 1)) * 0.5, cosh(x)), x)


def cosh(x: Scalar) -> Scalar:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / (root * root)


def asinh(x: Scalar) -> Scalar:
    a = abs(x)
    near = log1p(a + a * a / (1 + sqrt(fma(a, a, 1))))
    return copysign(where(a < 2.0**16, near, log(a) + math.log(2)), x)


def acosh(x: Scalar) -> Scalar:
    near = log1p(x - 1 + sqrt((x - 1) * (x + 1)))
    return where(x < 1, math.nan, where(x < 2.0**16, near, log(x) + math.log(2)))


def atanh(x: Scalar) -> Scalar:
    return (log1p(x) - log1p(-x)) * 0.5


def atan2(y: Scalar, x: Scalar) -> Scalar:
    # Two zeros, or two infinities, have no quotient.
    angle = atan(where(abs(y) == abs(x), (y != 0).cast("f32"), abs(y / x)))
    return copysign(where(signbit(x), math.pi - angle, angle), y)


# 2 ** 168 / (2 pi).
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F


def _turns(x: Scalar) -> Scalar:
    """The fraction of a turn that |x| >= 1/2 is, in units of 2 ** -64.

    |x| is a whole number times a power of two. That power picks the 64 bits of 1 / (2 pi) that
    matter, and the product wraps just as the angle does, so even the largest x loses nothing.
    """
    mantissa, shift = (bits(x) & (2**23 - 1)) | 2**23, 254 - ((bits(x) >> 23) & 255)
    words = [_TURNS_PER_RADIAN >> (64 * word) for word in range(4)]
    low, high = (
        where(shift < 64, a, where(shift < 128, b, c)) for a, b, c in (words[:3], words[1:])
    )
    low = x.body.apply("arith.shrui", None, low, shift & 63)
    return mantissa * (low | (high << 1 << (63 - (shift & 63))))


def sin_and_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    turns, is_small = _turns(x), abs(x) < 0.5
    quarter = where(is_small, 0, ((turns + 2**61) >> 62) & 3)
    angle = where(is_small, abs(x), (turns << 2).cast("f32") * (math.pi / 2**65))
    angle = where(abs(x) < math.inf, angle, math.nan)
    even, odd = (
        polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + first) for k in range(6)])
        for first in (0, 1)
    )
    is_turned = (quarter & 1) != 0
    sine, cosine = where(is_turned, even, angle * odd), where(is_turned, angle * odd, even)
    return (
        where((quarter >= 2) ^ signbit(x), -sine, sine),
        where((quarter == 1) | (quarter == 2), -cosine, cosine),
    )
