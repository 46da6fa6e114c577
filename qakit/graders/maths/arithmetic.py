"""Arithmetic in which no step can take long. A value is a `Fraction` while it is exact, and otherwise mpmath's.

A step that has no value, or none that can be trusted, raises one of `NO_VALUE`.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import mpmath

from qakit.graders.quantities import Match, Quantity, closeness

Number = Any
NO_VALUE = (ArithmeticError, ValueError, TypeError)  # the last for putting complex numbers in order

_mp = mpmath.MPContext()  # the user's own precision is left alone
_mp.prec = 420
_NOISE = 200  # bits; what is smaller than a value by so many is a rounding error
_EXACT_BITS = 32_768
_ARGUMENT_BITS = 40  # of an exponent or an angle

CONSTANTS = {"e": +_mp.e, "\\pi": +_mp.pi, "i": _mp.j, "\\infty": _mp.inf}


def approximate(value: Number) -> Number:
    return _mp.fdiv(value.numerator, value.denominator) if type(value) is Fraction else value


def _bits(value: Fraction) -> int:
    return value.numerator.bit_length() + 4 * (value.denominator - 1).bit_length()  # reducing is the slow part


def _is_noise(small: Number, large: Number) -> bool:
    return bool(_mp.mag(small) < _mp.mag(large) - _NOISE)


def _cleaned(value: Number) -> Number:
    """Keep a result within bounds, and drop its rounding error where that hides a real or a whole number."""
    if type(value) is Fraction:
        return value if _bits(value) <= _EXACT_BITS else approximate(value)
    if value and not abs(_mp.mag(value)) < 2**_ARGUMENT_BITS:
        raise OverflowError
    if value.imag and not _is_noise(value.imag, value):
        return _mp.mpc(0, value.imag) if _is_noise(value.real, value) else value
    value = value.real
    is_whole = not value or (0 <= _mp.mag(value) < _ARGUMENT_BITS and _is_noise(value - _mp.nint(value), value))
    return Fraction(int(_mp.nint(value))) if is_whole else value


def _argument(value: Number) -> Number:
    value = approximate(value)
    if value and not -_EXACT_BITS < _mp.mag(value) < _ARGUMENT_BITS:
        raise OverflowError
    return value


def _exact_if_possible(operation: Callable[[Number, Number], Number]) -> Callable[[Number, Number], Number]:
    def apply(a: Number, b: Number) -> Number:
        return _cleaned(operation(a, b) if type(a) is type(b) else operation(approximate(a), approximate(b)))

    return apply


@_exact_if_possible
def add(a: Number, b: Number) -> Number:
    if type(a) is Fraction or not (a and b):
        return a + b
    if _is_noise(a, b) or _is_noise(b, a):  # e^{500} + 1 would pass for e^{500}
        raise OverflowError
    return Fraction(0) if _is_noise(a + b, a) else a + b


def subtract(a: Number, b: Number) -> Number:
    return add(a, -b)


multiply = _exact_if_possible(operator.mul)
divide = _exact_if_possible(operator.truediv)


def power(base: Number, exponent: Number) -> Number:
    if type(exponent) is Fraction:
        if type(base) is Fraction and exponent.denominator == 1 and _bits(base) * abs(exponent.numerator) < _EXACT_BITS:
            return base**exponent.numerator
        if exponent.denominator in range(3, 100, 2) and not base.imag and base < 0:  # the cube root of -8 is -2
            return (-1) ** (exponent.numerator % 2) * power(-base, exponent)
    return _cleaned(approximate(base) ** _argument(exponent))


def factorial(n: Number) -> Number:
    if type(n) is Fraction and n.denominator == 1 and 0 <= n <= 3000:
        return Fraction(math.factorial(n.numerator))
    return _cleaned(_mp.gamma(_argument(n) + 1))


def binomial(n: Number, k: Number) -> Number:
    if type(n) is type(k) is Fraction and n.denominator == k.denominator == 1 and 0 <= n < k:
        return Fraction(0)
    return divide(factorial(n), multiply(factorial(k), factorial(subtract(n, k))))


def _inexact(function: Callable[[Number], Number]) -> Callable[[Number], Number]:
    def apply(value: Number) -> Number:
        value = _argument(value)
        result = function(value)
        return Fraction(0) if function in (_mp.sin, _mp.cos) and _is_noise(result, value) else _cleaned(result)

    return apply


_sin, _cos = _inexact(_mp.sin), _inexact(_mp.cos)
FUNCTIONS: dict[str, Callable[..., Number]] = {
    **{f"\\{name}": _inexact(getattr(_mp, name)) for name in ("exp", "sinh", "cosh", "tanh")},
    **{f"\\arc{name}": _inexact(getattr(_mp, f"a{name}")) for name in ("sin", "cos", "tan")},
    "\\sin": _sin,
    "\\cos": _cos,
    "\\tan": lambda x: divide(_sin(x), _cos(x)),
    "\\cot": lambda x: divide(_cos(x), _sin(x)),
    "\\sec": lambda x: divide(Fraction(1), _cos(x)),
    "\\csc": lambda x: divide(Fraction(1), _sin(x)),
    "\\ln": lambda x: _cleaned(_mp.ln(approximate(x))),
    "\\log": lambda x, base=Fraction(10): divide(FUNCTIONS["\\ln"](x), FUNCTIONS["\\ln"](base)),
    "\\min": lambda first, second, *rest: min(first, second, *rest, key=approximate),
    "\\max": lambda first, second, *rest: max(first, second, *rest, key=approximate),
}


def ceiling(value: Number) -> Number:
    return -floor(-value)


def floor(value: Number) -> Number:
    return Fraction(math.floor(value)) if type(value) is Fraction else _cleaned(_mp.floor(_argument(value)))


def are_equal(a: Number, b: Number) -> bool:
    if type(a) is type(b) is Fraction:
        return bool(a == b)
    a, b = approximate(a), approximate(b)
    return bool(a == b or _is_noise(a - b, a))


def compare_values(a: Number, b: Number, rounded: tuple[bool, bool], tolerance: float) -> Match:
    """Compare two values, each of which may have been written with decimals."""
    if are_equal(a, b):
        return Match.SAME
    if a.imag or b.imag:
        return min(compare_values(x, y, rounded, tolerance) for x, y in ((a.real, b.real), (a.imag, b.imag)))
    x, y = _mp.mpf(approximate(a)), _mp.mpf(approximate(b))
    gap = abs(x - y) / max(abs(x), abs(y))
    if not gap < 0.5 or (gap < 1e-15 and not any(rounded)):  # no rounding explains either
        return Match.DIFFERENT
    if abs(_mp.mag(x)) > _EXACT_BITS // 8:  # too long to write out
        return Match.UNLIKELY if any(rounded) else Match.DIFFERENT
    wanted, given = (Fraction(_mp.nstr(value, 45)) for value in (x, y))
    return closeness(Quantity(wanted, rounded[0]), Quantity(given, rounded[1]), tolerance)
