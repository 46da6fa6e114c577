"""The real numbers that intervals, sets and inequalities in one variable stand for."""

import itertools
from fractions import Fraction
from typing import Any

from qakit.graders.maths.arithmetic import NO_VALUE, Number, add, approximate, are_equal, divide, multiply, subtract
from qakit.graders.maths.parsing import INFINITIES, SET_OPERATORS, Formula, Group, Point, Relation, combine, symbol
from qakit.graders.quantities import Match

_ORDERS = {"<": [-1], "\\le": [-1, 0], "=": [0], "\\ne": [-1, 1], "\\ge": [0, 1], ">": [1]}
_END_SIGNS = {"(": "<", ")": "<", "[": "\\le", "]": "\\le"}
_LINE_CHECKS = (Fraction(-(10**9), 7), Fraction(3, 7), Fraction(10**9, 7))
_X = symbol("")


def solved(gap: Formula, name: str) -> Formula:
    """Return the value of one symbol at which a formula is 0. It has none unless the formula is linear in it."""

    def root(point: Point) -> Number:
        def at(x: Fraction) -> Number:
            return gap.at(lambda other: x if other == name else point(other))

        start = at(Fraction(0))
        slope = subtract(at(Fraction(1)), start)
        if not all(are_equal(at(x), add(start, multiply(slope, x))) for x in _LINE_CHECKS):
            raise ValueError("not linear")
        return divide(-start, slope)

    return Formula(root, gap.symbols - {name}, gap.rounded)


def variables(value: Any) -> frozenset[str]:
    """Return the symbols of the inequalities in a value."""
    if isinstance(value, Relation) and not value.name:
        return frozenset().union(*(side.symbols for side in value.sides if isinstance(side, Formula)))
    return frozenset().union(*map(variables, value.parts if isinstance(value, Group) else []))


def _conditions(value: Any) -> Any:
    """Write each point and interval as a `Relation`, and each list as an operation on sets."""
    if isinstance(value, Formula):
        value = Relation(["="], [_X, value])
    elif isinstance(value, Relation) and value.name:
        return _conditions(value.sides[1])
    elif isinstance(value, Group) and value.brackets in ("", "{}", *SET_OPERATORS):
        joined = Group(value.brackets if value.brackets in SET_OPERATORS else "\\cup", [*map(_conditions, value.parts)])
        # "x > 1, x < 3" means both, and "x < 1, x > 3" either.
        both = Group("\\cap", value.parts)
        overlap = value.brackets == "" and all(map(variables, value.parts)) and pieces(both)
        return joined._replace(brackets="\\cap") if overlap and overlap.parts else joined
    elif isinstance(value, Group) and value.brackets != "matrix":
        start, end = value.parts
        value = Relation([_END_SIGNS[bracket] for bracket in value.brackets], [start, _X, end])
    is_plain = isinstance(value, Relation) and all(isinstance(side, Formula) for side in value.sides)
    if not is_plain or len(variables(value)) != 1 or "\\in" in value.signs:
        raise ValueError("no condition on one number")
    return value


def _holds(condition: Any, x: Number) -> bool:
    if isinstance(condition, Group):
        found = [_holds(part, x) for part in condition.parts]
        if condition.brackets == "\\setminus":
            return found[0] and not any(found[1:])
        return all(found) if condition.brackets == "\\cap" else any(found)
    try:
        pairs = itertools.pairwise(side.at(lambda _: x) for side in condition.sides)
        orders = [0 if are_equal(a, b) else -1 if approximate(a) < approximate(b) else 1 for a, b in pairs]
    except NO_VALUE:  # 1/x at 0
        return False
    return all(order in _ORDERS[sign] for order, sign in zip(orders, condition.signs, strict=True))


def _ends(condition: Any) -> dict[Number, Formula]:
    """Return the values at which a condition may begin or cease to hold, with how each was written."""
    if isinstance(condition, Group):
        return {x: end for part in condition.parts for x, end in _ends(part).items()}
    finite = [side for side in condition.sides if side not in INFINITIES]
    gaps = [combine(subtract, *pair) for pair in itertools.pairwise(finite)]
    ends = [solved(gap, *gap.symbols) for gap in gaps if gap.symbols]
    return {approximate(end.at(Fraction)): end for end in ends}


def _between(ends: list[Number]) -> list[Number]:
    """Return a number from each of the stretches into which sorted ends cut the line."""
    far = 4 * max(map(abs, ends), default=approximate(Fraction(0))) + 1
    return [(a + b) / 2 for a, b in itertools.pairwise([-far, *ends, far])]


def pieces(value: Any) -> Group | None:
    """Return a set of numbers as its intervals and points, or None if that takes more than solving linear equations."""
    try:
        condition = _conditions(value)
        ends = _ends(condition)
        in_order = sorted(ends)
        inside = [_holds(condition, x) for x in _between(in_order)]
    except NO_VALUE:
        return None
    parts: list[Any] = []
    opening, start = "(", INFINITIES[0]
    for x, (before, after) in zip(in_order, itertools.pairwise(inside), strict=True):
        at = _holds(condition, x)
        if before and not (at and after):
            parts.append(Group(opening + ("]" if at else ")"), [start, ends[x]]))
        if after and not (at and before):
            opening, start = "[" if at else "(", ends[x]
        if at and not (before or after):
            parts.append(ends[x])
    if inside[-1]:
        parts.append(Group(opening + ")", [start, INFINITIES[1]]))
    return Group("{}", parts) if len(variables(value)) <= 1 else None


def compare_near_ends(known: Any, unsolved: Any) -> Match:
    """Try an inequality such as x^2 < 4 at and around the ends of a set that has `pieces`."""
    try:
        a, b = _conditions(known), _conditions(unsolved)
    except NO_VALUE:
        return Match.UNLIKELY
    if not variables(unsolved):
        return Match.UNLIKELY
    ends = _ends(a)
    near = [x + side * (abs(x) / 100 if end.rounded else 1e-12) for x, end in ends.items() for side in (-1, 1)]
    if any(_holds(a, x) != _holds(b, x) for x in near + _between(sorted(ends))):
        return Match.DIFFERENT
    agree = all(_holds(a, x) == _holds(b, x) for x, end in ends.items() if not end.rounded)
    return Match.LIKELY if agree else Match.UNLIKELY
