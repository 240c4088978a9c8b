"""The ops that torch's decompositions end in, by name.

The operands of one are all i1, all i64 or all f32. Its result is then converted to torch's type.
No operand makes one undefined, since a kernel also computes on rows and keys that are padding.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, cast

from attnc._ir.scalar import Scalar
from attnc._mods import reals, special
from attnc._mods.builder import Builder
from attnc._mods.reals import where

DIVISIONS = ("div", "floor_divide", "fmod", "remainder")


def _constant(x: Scalar) -> float | None:
    return cast(Builder, x.body).constants.get(x.name)


def _op(integer: str, real: str | None = None) -> Callable[..., Scalar]:
    return lambda x, y: x.body.apply(f"arith.{integer}", f"arith.{real}", x, y)


def _by_type(integer: Callable[..., Scalar], real: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda x, *rest: (real if x.type == "f32" else integer)(x, *rest)


def _whole(real: Callable[[Scalar], Scalar]) -> Callable[..., Scalar]:
    return _by_type(lambda x: x, real)


def _divide(op: str, x: Scalar, y: Scalar) -> Scalar:
    """Dividing by 0 gives what dividing by 1 does. The least integer over -1 wraps."""
    if _constant(y) not in (None, -1):
        return _op(op)(x, y)
    result = _op(op)(x, where((y == 0) | (y == -1), 1, y))
    return result if op == "remsi" else where(y == -1, -x, result)


_fmod = _by_type(functools.partial(_divide, "remsi"), reals.fmod)


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = _fmod(x, y)
    return where((rest != 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def _shift_left(x: Scalar, count: Scalar) -> Scalar:
    if 0 <= (_constant(count) or -1) < 64:
        return x << count
    return where((count & 63) == count, x << (count & 63), 0)


def _shift_right(x: Scalar, count: Scalar) -> Scalar:
    return x >> _op("minui")(count, 63)


def _power(x: Scalar, y: Scalar) -> Scalar:
    exponent = _constant(y)
    if exponent is not None and exponent < 0 and x.type != "f32":
        raise ValueError("an integer has no negative power")
    if exponent == -0.5:
        return reals.rsqrt(x)
    if exponent in (-2, -1, 1, 2, 3, 4):
        product = functools.reduce(operator.mul, [x] * abs(int(exponent)))
        return product if exponent > 0 else 1 / product
    return reals.power(x, y) if x.type == "f32" else x.body.apply("math.ipowi", None, x, y)


def _bessel(function: Callable[[int, Scalar], Scalar], *names: str) -> dict[str, Any]:
    return {n.format(order): functools.partial(function, order) for n in names for order in (0, 1)}


_ELEMENTARY = (
    "acos acosh asin asinh atan atan2 atanh cosh erf erfc exp exp2 expm1 frexp hypot "
    "log log10 log1p log2 nextafter rsqrt signbit sinh sqrt tanh"
)

PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name) for name in ("add", "sub", "eq", "ne", "lt", "le", "gt", "ge")
    },
    **{name: getattr(reals, name) for name in _ELEMENTARY.split()},
    **{name: getattr(special, name) for name in ("digamma", "erfcx", "lgamma", "ndtri")},
    **_bessel(special.bessel_i, "bessel_i{}", "special_modified_bessel_i{}"),
    **_bessel(special.scaled_bessel_i, "bessel_i{}e"),
    **_bessel(special.bessel_j, "bessel_j{}"),
    **_bessel(special.bessel_y, "special_bessel_y{}"),
    # As the greater of two, a distance is a bound on the keys.
    "abs": _by_type(lambda x: _op("maxsi")(x, 0 - x), abs),
    "bitwise_and": operator.and_,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "ceil": _whole(reals.ceil),
    "cos": lambda x: reals.sin_and_cos(x)[1],
    "div": _by_type(functools.partial(_divide, "divsi"), operator.truediv),
    "erf_inv": special.erfinv,
    "floor": _whole(reals.floor),
    "floor_divide": functools.partial(_divide, "floordivsi"),
    "fmax": _op("maxsi", "maxnumf"),
    "fmin": _op("minsi", "minnumf"),
    "fmod": _fmod,
    "isfinite": lambda x: abs(x.cast("f32")) < math.inf,
    "maximum": _op("maxsi", "maximumf"),
    "minimum": _op("minsi", "minimumf"),
    "mul": lambda x, y: x & y if x.type == "i1" else x * y,
    "neg": operator.neg,
    "pow": _power,
    "reciprocal": lambda x: 1 / x,
    "remainder": _remainder,
    "round": _whole(reals.round_to_even),
    "shift_left": _shift_left,
    "shift_right_arithmetic": _shift_right,
    "sign": lambda x: (x > 0).cast(x.type) - (x < 0).cast(x.type),
    "sin": lambda x: reals.sin_and_cos(x)[0],
    "tan": lambda x: operator.truediv(*reals.sin_and_cos(x)),
    "trunc": _whole(reals.trunc),
}
