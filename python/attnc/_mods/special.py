"""The functions of `torch.special`, from their power series and asymptotic expansions."""

import functools
import math
import operator

from attnc._ir.scalar import Scalar
from attnc._mods.reals import (
    copysign,
    erf,
    erfc,
    exp,
    log,
    log1p,
    polynomial,
    round_to_even,
    sin_and_cos,
    sqrt,
    where,
)

_EULER = 0.5772156649015329
_SHIFT = 4
"""Gamma's recurrence moves an argument this far, to where Stirling's series is good."""


def _sin_and_cos_pi(x: Scalar) -> tuple[Scalar, Scalar]:
    """Of pi * x, both up to the same sign."""
    return sin_and_cos((x - round_to_even(x)) * math.pi)


def lgamma(x: Scalar) -> Scalar:
    a = abs(x)
    z = where(a < _SHIFT, a + _SHIFT, a)
    series = polynomial(1 / (z * z), [1 / 12, -1 / 360, 1 / 1260]) / z
    result = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    skipped = functools.reduce(operator.mul, [a + k for k in range(_SHIFT)])
    result = where((a == 1) | (a == 2), 0, where(a < _SHIFT, result - log(skipped), result))
    reflected = math.log(math.pi) - log(a) - log(abs(_sin_and_cos_pi(x)[0])) - result
    return where(a == math.inf, a, where(x < 0, reflected, result))


def digamma(x: Scalar) -> Scalar:
    a = where(x < 0, 1 - x, x)
    z = a + _SHIFT
    result = log(z) - 0.5 / z - polynomial(1 / (z * z), [0, 1 / 12, -1 / 120, 1 / 252])
    result = functools.reduce(operator.sub, [1 / (a + k) for k in range(1, _SHIFT)], result) - 1 / a
    sine, cosine = _sin_and_cos_pi(x)
    return where(x < 0, where(sine == 0, math.nan, result - math.pi * cosine / sine), result)


def erfcx(x: Scalar) -> Scalar:
    terms = [(-0.5) ** k * math.prod(range(1, 2 * k, 2)) for k in range(8)]
    far = polynomial(1 / (x * x), terms) / x / math.sqrt(math.pi)
    return where(x < 5, exp(x * x) * erfc(x), far)


def _invert_erf(y: Scalar, rest: Scalar) -> Scalar:
    """Of y >= 0. `rest` is 1 - y, which may have more digits than y does."""
    # Winitzki's approximation has three digits, and each of Newton's steps doubles them.
    w = where(y < 0.5, log1p(-y * y), log(rest * (1 + y))) / -0.147
    middle = 2 / (math.pi * 0.147) - w * (0.147 / 2)
    x = sqrt(sqrt(middle * middle + w) - middle)
    for _ in range(2):
        step = where(y < 0.5, y - erf(x), log(erfc(x) / rest) * erfc(x))
        x = x + step * exp(x * x) * (math.sqrt(math.pi) / 2)
    return where(rest == 0, math.inf, x)


def erfinv(x: Scalar) -> Scalar:
    return copysign(_invert_erf(abs(x), 1 - abs(x)), x)


def ndtri(p: Scalar) -> Scalar:
    y = 2 * p - 1
    return copysign(_invert_erf(abs(y), 2 * where(p < 0.5, p, 1 - p)) * math.sqrt(2), y)


def _series_terms(order: int, count: int) -> list[float]:
    """Of a Bessel function over (x / 2) ** order, in powers of x ** 2 / 4 or its negation."""
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]


def _hankel_terms(order: int, count: int) -> list[float]:
    """Of a Bessel function's expansion in powers of 1 / x."""
    return [
        math.prod((4 * order**2 - (2 * n - 1) ** 2) / (8 * n) for n in range(1, k + 1))
        for k in range(count)
    ]


def scaled_bessel_i(order: int, x: Scalar) -> Scalar:
    a = abs(x)
    near = polynomial(a * a / 4, _series_terms(order, 17)) * exp(-a)
    far = polynomial(-1 / a, _hankel_terms(order, 9)) / sqrt(a) / math.sqrt(2 * math.pi)
    return copysign(where(a < 9, near * a / 2, far), x) if order else where(a < 9, near, far)


def bessel_i(order: int, x: Scalar) -> Scalar:
    root = exp(abs(x) / 2)
    return scaled_bessel_i(order, x) * root * root


def _far_bessel(order: int, x: Scalar) -> tuple[Scalar, Scalar]:
    """Those of the first and the second kind, for x >= 6."""
    terms = _hankel_terms(order, 12)
    p, q = polynomial(-1 / (x * x), terms[::2]), polynomial(-1 / (x * x), terms[1::2]) / x
    sine, cosine = sin_and_cos(x)
    # The phase lags by an eighth of a turn, and by a quarter for each order.
    sine, cosine = (-sine - cosine, sine - cosine) if order else (sine - cosine, sine + cosine)
    size = sqrt(x) * math.sqrt(math.pi)
    return (p * cosine - q * sine) / size, (p * sine + q * cosine) / size


def bessel_j(order: int, x: Scalar) -> Scalar:
    a = abs(x)
    near = polynomial(a * a / -4, _series_terms(order, 15))
    result = where(a < 6, near * a / 2 if order else near, _far_bessel(order, a)[0])
    return where(x < 0, -result, result) if order else result


def bessel_y(order: int, x: Scalar) -> Scalar:
    def harmonic(n: int) -> float:
        return sum(1 / k for k in range(1, n + 1))

    terms = [
        c * (harmonic(k) + harmonic(k + order)) for k, c in enumerate(_series_terms(order, 16))
    ]
    series = polynomial(x * x / -4, terms)
    near = 2 * (log(x / 2) + _EULER) * bessel_j(order, x)
    near = near - (series * x / 2 + 2 / x if order else series)
    return where(x == 0, -math.inf, where(x < 6, near / math.pi, _far_bessel(order, x)[1]))
