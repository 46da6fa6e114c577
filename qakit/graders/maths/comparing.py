"""Whether two pieces of pure maths are equal. Only `worker` imports this.

math-verify's verdict alone is not enough: it rounds to six decimals, and "not shown equal" is not "different".
So values are compared here, at sample points, and math-verify is asked about equations and inequalities.
"""

import random
from fractions import Fraction
from typing import Any

import sympy
from math_verify import verify

from qakit.graders.maths.parsing import Group, Named, parse, parse_latex
from qakit.graders.quantities import Match, Quantity, closeness
from qakit.graders.rewriting import rewriter

# The other way to read what is ambiguous.
_loosely = rewriter(
    (r"\^\\circ|%", ""),  # a degree or percent sign that one side left out
    (r"\\log(?! ?_)", r"\\ln"),
    (r"(\d+/\d+) ?(?=[a-zA-Z(\\])", r"(\1)"),  # 1/2x for x/2
)
# A variable may stand for any of these kinds of number, and two expressions may agree on one kind only.
# Each is (lowest numerator, highest numerator, denominator).
_DOMAINS = {
    "whole": (2, 13, 1),
    "small": (5, 95, 101),
    "positive": (110, 900, 101),
    "negative": (-900, -5, 101),
    "any": (-900, 900, 101),
}
_USUAL_DOMAINS = ("whole", "small", "positive")
_POINTS = 5  # in each domain
_UNORDERED = {"", "{}"}  # the brackets of a bare list and of a set


def compare(reference: str, answer: str, tolerance: float) -> Match:
    """Compare as written; then, if they differ, as they might have been meant."""
    strict = (_strictly(reference), _strictly(answer))
    level = _compare(parse(strict[0]), parse(strict[1]), tolerance)
    loose = (_loosely(reference), _loosely(answer))
    if level >= Match.LIKELY or loose == strict:
        return level
    loose_level = _compare(parse(loose[0]), parse(loose[1]), tolerance)
    return max(level, min(loose_level, Match.LIKELY))


def _strictly(text: str) -> str:
    return text.replace("^\\circ", r"\cdot\frac{\pi}{180}").replace("%", r"\cdot\frac{1}{100}")


def _compare(a: Any, b: Any, tolerance: float) -> Match:
    if isinstance(a, Named) and isinstance(b, Named):
        return _compare(a.value, b.value, tolerance) if a.name == b.name else _compare_relations(a, b)
    if isinstance(a, sympy.Eq) or isinstance(b, sympy.Eq):
        return _compare_relations(a, b)
    if isinstance(a, Named):
        return _compare(a.value, b, tolerance)
    if isinstance(b, Named):
        return _compare(a, b.value, tolerance)
    if _is_range(a) or _is_range(b):
        return _compare_ranges(a, b, tolerance)
    if isinstance(a, Group) and isinstance(b, Group):
        return _compare_groups(a, b, tolerance)
    if isinstance(a, Group):
        return _compare_with_single(a, b, tolerance)
    if isinstance(b, Group):
        return _compare_with_single(b, a, tolerance)
    return _compare_expressions(a, b, tolerance)


def _compare_expressions(a: Any, b: Any, tolerance: float) -> Match:
    rounded = (a.has(sympy.Float), b.has(sympy.Float))
    a = _with_imaginary_unit(_exact(a))
    b = _with_imaginary_unit(_exact(b))
    symbols = sorted(a.free_symbols | b.free_symbols, key=str)
    if not symbols:
        return _compare_numbers(a, b, rounded, tolerance)

    by_domain = _compare_at_points(a, b, symbols, rounded, tolerance)
    if min(by_domain.values()) == Match.SAME:
        return Match.SAME
    usual = [by_domain[domain] for domain in _USUAL_DOMAINS]
    if max(usual) >= Match.LIKELY:
        # Where decimals make the comparison loose, a large leading term can hide a wrong one in some domain.
        return Match.UNLIKELY if any(rounded) and Match.DIFFERENT in usual else Match.LIKELY
    if len(symbols) == 2 and _adds_a_constant(a) and _adds_a_constant(b):
        (variable,) = (symbol for symbol in symbols if symbol.name != "C")
        slopes = _compare_at_points(a.diff(variable), b.diff(variable), symbols, rounded, tolerance)
        if all(slopes[domain] == Match.SAME for domain in _USUAL_DOMAINS):
            return Match.LIKELY  # two antiderivatives of one function
    # Other letters may name the same things, and a constant of integration takes up any difference.
    if a.free_symbols != b.free_symbols or any(symbol.name == "C" for symbol in symbols):
        return Match.UNLIKELY
    return max(by_domain.values())


def _adds_a_constant(value: Any) -> bool:
    return any(symbol.name == "C" and value.diff(symbol) == 1 for symbol in value.free_symbols)


def _compare_at_points(
    a: Any, b: Any, symbols: list[Any], rounded: tuple[bool, bool], tolerance: float
) -> dict[str, Match]:
    """Return the worst match among each domain's points."""
    draw = random.Random(0)
    by_domain = {}
    for domain, (low, high, denominator) in _DOMAINS.items():
        levels = []
        points = [
            {symbol: sympy.Rational(draw.randint(low, high), denominator) for symbol in symbols} for _ in range(_POINTS)
        ]
        for point in points:
            levels.append(_compare_numbers(a.xreplace(point), b.xreplace(point), rounded, tolerance))
            if levels[-1] == Match.DIFFERENT:
                break
        by_domain[domain] = min((level for level in levels if level != Match.UNKNOWN), default=Match.UNKNOWN)
    return by_domain


def _exact(value: Any) -> Any:
    """Write 0.1 as 1/10."""
    return value.xreplace({number: sympy.Rational(str(number)) for number in value.atoms(sympy.Float)})


def _with_imaginary_unit(value: Any) -> Any:
    return value.xreplace({symbol: sympy.I for symbol in value.free_symbols if symbol.name == "i"})


def _compare_numbers(a: Any, b: Any, rounded: tuple[bool, bool], tolerance: float) -> Match:
    if a.is_infinite or b.is_infinite:
        if sympy.zoo in (a, b):  # a division by zero
            return Match.UNKNOWN
        return Match.SAME if a == b else Match.DIFFERENT
    a = sympy.real_root(a)  # the cube root of -8 is -2
    b = sympy.real_root(b)
    level = Match.SAME
    for a_part, b_part in zip(_real_and_imaginary(a), _real_and_imaginary(b), strict=True):
        if not all(part.is_Number and part.is_finite for part in (a_part, b_part)):
            return Match.UNKNOWN
        level = min(level, closeness(_quantity(a_part, rounded[0]), _quantity(b_part, rounded[1]), tolerance))
    # Sixty digits cannot tell 2^{500} from 2^{500} + 1.
    if level == Match.SAME and not any(rounded):
        gap = (a - b).doit()
        if gap.is_Rational and gap != 0:
            return Match.DIFFERENT
    return level


def _real_and_imaginary(number: Any) -> Any:
    return number.evalf(60, chop=1e-300).as_real_imag()


def _quantity(number: Any, rounded: bool) -> Quantity:
    # A zero that is reached by cancelling comes back as noise, which sympy marks as having no precision.
    value = Fraction(str(number.evalf(45))) if number.is_comparable else Fraction(0)
    return Quantity(value, rounded)


def _compare_groups(a: Group, b: Group, tolerance: float) -> Match:
    brackets = {a.brackets, b.brackets}
    if len(a.parts) == len(b.parts):
        in_order = min(_compare(x, y, tolerance) for x, y in zip(a.parts, b.parts, strict=True))
    else:
        in_order = Match.UNLIKELY
    if brackets <= _UNORDERED:
        return Match.SAME if in_order == Match.SAME else _compare_in_any_order(a, b, tolerance)
    if brackets & _UNORDERED:
        is_tuple_without_brackets = brackets == {"", "()"} and in_order == Match.SAME
        return Match.LIKELY if is_tuple_without_brackets else Match.UNLIKELY
    if len(brackets) == 1 or "matrix" in brackets:
        return in_order
    # Whether an end belongs to an interval is sometimes a matter of convention.
    return min(in_order, Match.UNLIKELY)


def _compare_in_any_order(a: Group, b: Group, tolerance: float) -> Match:
    table = [[_compare(x, y, tolerance) for y in b.parts] for x in a.parts]
    best_for_a = [max(row) for row in table]
    best_for_b = [max(column) for column in zip(*table, strict=True)]
    level = min(best_for_a + best_for_b)
    if len(a.parts) != len(b.parts):
        return min(level, Match.UNLIKELY)
    all_named = all(isinstance(part, Named) for part in a.parts + b.parts)
    if all_named or "{}" in (a.brackets, b.brackets):
        return level
    # The order of a bare list matters in some questions and not in others.
    return min(level, Match.LIKELY)


def _compare_with_single(group: Group, single: Any, tolerance: float) -> Match:
    if len(group.parts) != 1:
        return Match.UNLIKELY
    return min(_compare(group.parts[0], single, tolerance), Match.LIKELY)


def _compare_relations(a: Any, b: Any) -> Match:
    a = parse_latex(a.text) if isinstance(a, Named) else a
    b = parse_latex(b.text) if isinstance(b, Named) else b
    if not (_is_relation(a) and _is_relation(b)) or a.free_symbols != b.free_symbols:
        return Match.UNLIKELY
    a = _exact(a)
    b = _exact(b)
    return Match.SAME if a.free_symbols and verify(a, b, timeout_seconds=None) else Match.UNLIKELY


def _is_relation(value: Any) -> bool:
    return isinstance(value, sympy.Rel | sympy.And)


def _is_range(value: Any) -> bool:
    """Return whether a value is an inequality or a set of numbers, or a bare list that holds one."""
    if isinstance(value, Group):
        return value.brackets == "" and any(map(_is_range, value.parts))
    return not isinstance(value, Named | sympy.Expr | sympy.Eq)


def _compare_ranges(a: Any, b: Any, tolerance: float) -> Match:
    try:
        level = _compare_groups(_pieces(_as_set(a)), _pieces(_as_set(b)), tolerance)
    except Exception:  # sympy has many ways of saying that it cannot solve something
        return _compare_relations(a, b)
    if _is_relation(a) and _is_relation(b) and a.free_symbols != b.free_symbols:
        return min(level, Match.UNLIKELY)
    return level


def _as_set(value: Any) -> Any:
    """Return the real numbers that an interval, a list or an inequality in one variable stands for."""
    if isinstance(value, Named):
        return _as_set(value.value)
    if isinstance(value, Group):
        if value.brackets in _UNORDERED:
            return sympy.Union(*map(_as_set, value.parts))
        start, end = (part.doit() for part in value.parts)
        return sympy.Interval(start, end, left_open=value.brackets[0] == "(", right_open=value.brackets[1] == ")")
    if isinstance(value, sympy.Expr):
        return sympy.FiniteSet(value.doit())
    if isinstance(value, sympy.Set):
        return value.doit()
    (symbol,) = value.free_symbols
    relations = value.args if isinstance(value, sympy.And) else [value]
    return sympy.Intersection(*(sympy.solveset(each.doit(), symbol, sympy.S.Reals) for each in relations))


def _pieces(numbers: Any) -> Group:
    """Return a set of numbers as its intervals and points."""
    parts = []
    for piece in numbers.args if isinstance(numbers, sympy.Union) else [numbers]:
        if isinstance(piece, sympy.Interval):
            opening = "(" if piece.left_open else "["
            closing = ")" if piece.right_open else "]"
            parts.append(Group(opening + closing, [piece.start, piece.end]))
        elif piece.is_FiniteSet:
            parts += piece.args
        else:
            raise ValueError("neither intervals nor points")
    return Group("{}", parts)
