"""Whether two pieces of pure maths are equal, by their values at sample points."""

import functools
import itertools
import random
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from qakit.graders.maths import ranges
from qakit.graders.maths.arithmetic import NO_VALUE, Number, are_equal, compare_values, divide, subtract
from qakit.graders.maths.parsing import SET_OPERATORS, Formula, Group, Relation, combine, constant, parse
from qakit.graders.quantities import Match
from qakit.graders.rewriting import rewriter

# The other way to read what is ambiguous.
_loosely = rewriter(
    (r"\^\\circ|%", ""),  # a degree or percent sign that one side left out
    (r"\\log(?! ?_)", r"\\ln"),
    (r"(\d+/\d+) ?(?=[a-zA-Z(\\])", r"(\1)"),  # 1/2x for x/2
)
# A variable may stand for any of these kinds of number, and two expressions may agree on one kind only.
# Each is (numerators, denominator, number of points).
_DOMAINS = {
    "whole": (range(2, 14), 1, 7),  # enough to hold both odd and even ones
    "small": (range(5, 96), 101, 4),
    "positive": (range(110, 900), 101, 4),
    "negative": (range(-900, -5), 101, 4),
    "any": (range(-900, 900), 101, 5),
}
_USUAL_DOMAINS = ("whole", "small", "positive")
_UNORDERED = {"", "{}"}  # the brackets of a bare list and of a set
_STEP = Fraction(1, 1000)


def compare(reference: str, answer: str, tolerance: float) -> Match:
    """Compare as written; then, if they differ, as they might have been meant."""
    try:
        level = _compare(parse(reference), parse(answer), tolerance)
        loose = (_loosely(reference), _loosely(answer))
        if level >= Match.LIKELY or loose == (reference, answer):
            return level
        return max(level, min(_compare(parse(loose[0]), parse(loose[1]), tolerance), Match.LIKELY))
    except (*NO_VALUE, RecursionError):
        return Match.UNKNOWN


def _name(value: Any) -> str:
    return value.name if isinstance(value, Relation) else ""


def _compare(a: Any, b: Any, tolerance: float) -> Match:
    if _name(a) and _name(b):
        return _compare(a.sides[1], b.sides[1], tolerance) if a.name == b.name else _compare_relations(a, b)
    if any(isinstance(each, Relation) and each.signs == ["="] and not each.name for each in (a, b)):
        return _compare_relations(a, b)
    a, b = (each.sides[1] if _name(each) else each for each in (a, b))
    if _is_range(a) or _is_range(b):
        return _compare_ranges(a, b, tolerance)
    if isinstance(a, Group) and isinstance(b, Group):
        return _compare_groups(a, b, tolerance)
    if isinstance(a, Group):
        return _compare_with_single(a, b, tolerance)
    if isinstance(b, Group):
        return _compare_with_single(b, a, tolerance)
    return _compare_expressions(a, b, tolerance)


def _compare_expressions(a: Formula, b: Formula, tolerance: float) -> Match:
    symbols = a.symbols | b.symbols
    if not symbols:
        return compare_values(_value(a), _value(b), (a.rounded, b.rounded), tolerance)
    usual = _compare_at_points(a, b, tolerance, _USUAL_DOMAINS)
    if not usual:
        return Match.UNKNOWN
    if usual == {Match.SAME} and _compare_at_points(a, b, tolerance, ["negative", "any"]) <= usual:
        return Match.SAME
    if max(usual) >= Match.LIKELY:
        # Below 1 most floors are equal, so an exact difference at whole numbers outweighs that.
        are_exact = all(type(_value(each, "whole")) is Fraction for each in (a, b))
        if are_exact and _compare_at_points(a, b, tolerance, ["whole"]) == {Match.DIFFERENT}:
            return Match.UNLIKELY
        # Where decimals make the comparison loose, a large leading term can hide a wrong one in some domain.
        return Match.UNLIKELY if (a.rounded or b.rounded) and Match.DIFFERENT in usual else Match.LIKELY
    if len(symbols) == 2 and _adds_a_constant(a) and _adds_a_constant(b):
        (variable,) = symbols - {"C"}
        if _compare_at_points(_rise(a, variable), _rise(b, variable), tolerance, ["small"]) == {Match.SAME}:
            return Match.LIKELY  # two antiderivatives of one function
    # Other letters may name the same things, a constant of integration takes up any difference, and f may be even.
    if a.symbols != b.symbols or any(symbol == "C" or symbol.endswith("()") for symbol in symbols):
        return Match.UNLIKELY
    return min(max(usual | _compare_at_points(a, b, tolerance, ["negative"])), Match.LIKELY)


def _rise(formula: Formula, symbol: str) -> Formula:
    """Return how much a formula grows when a symbol grows by `_STEP`."""
    moved = formula._replace(at=lambda point: formula.at(lambda name: point(name) + (_STEP if name == symbol else 0)))
    return combine(subtract, moved, formula)


def _adds_a_constant(formula: Formula) -> bool:
    rise = _value(_rise(formula, "C")) if "C" in formula.symbols else None
    return rise is not None and are_equal(rise, _STEP)


@functools.lru_cache(maxsize=1024)
def _samples(symbol: str, domain: str) -> list[Fraction]:
    numerators, denominator, count = _DOMAINS[domain]
    return [Fraction(each, denominator) for each in random.Random(f"{symbol} {domain}").sample(numerators, count)]


@functools.lru_cache(maxsize=4096)  # samples share their reference
def _value(formula: Formula, domain: str = "small", index: int = 0) -> Number | None:
    try:
        return formula.at(lambda symbol: _samples(symbol, domain)[index])
    except NO_VALUE:
        return None


def _compare_at_points(a: Formula, b: Formula, tolerance: float, domains: Iterable[str] = _DOMAINS) -> set[Match]:
    """Return the worst match of each domain in which both have a value. One difference settles a domain."""
    by_domain: dict[str, Match] = {}
    for domain in domains:
        for index in range(_DOMAINS[domain][2]):
            x, y = _value(a, domain, index), _value(b, domain, index)
            if x is None or y is None:
                continue
            level = compare_values(x, y, (a.rounded, b.rounded), tolerance)
            by_domain[domain] = min(level, by_domain.get(domain, level))
            if level == Match.DIFFERENT:
                break
    return set(by_domain.values())


def _compare_groups(a: Group, b: Group, tolerance: float) -> Match:
    brackets = {a.brackets, b.brackets}
    if not (a.parts and b.parts):
        return Match.UNLIKELY if a.parts or b.parts else Match.SAME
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
    all_named = all(map(_name, a.parts + b.parts))
    if all_named or "{}" in (a.brackets, b.brackets):
        return level
    # The order of a bare list matters in some questions and not in others.
    return min(level, Match.LIKELY)


def _compare_with_single(group: Group, single: Any, tolerance: float) -> Match:
    if len(group.parts) != 1:
        return Match.UNLIKELY
    return min(_compare(group.parts[0], single, tolerance), Match.LIKELY)


def _compare_relations(a: Any, b: Any) -> Match:
    """Two relations are the same if, with all moved to one side, each is a multiple of the other."""
    if not (isinstance(a, Relation) and isinstance(b, Relation)) or a.signs != b.signs:
        return Match.UNLIKELY
    if not all(isinstance(side, Formula) for side in a.sides + b.sides):
        return Match.UNLIKELY
    gaps = [[combine(subtract, *pair)._replace(rounded=False) for pair in itertools.pairwise(r.sides)] for r in (a, b)]
    return min(map(_compare_gaps, *gaps, a.signs))


def _compare_gaps(a: Formula, b: Formula, sign: str) -> Match:
    if not a.symbols or a.symbols != b.symbols:
        return Match.UNLIKELY
    ratio = combine(divide, a, b)
    factor = _value(ratio) or _value(ratio, "positive")
    keeps_sign = factor and (sign in ("=", "\\ne") or (not factor.imag and factor > 0))
    if keeps_sign and _compare_expressions(ratio, constant(factor), 0) == Match.SAME:
        return Match.SAME
    # xy = 1 is y = 1/x, but multiplying by a variable can add solutions.
    solutions = (_compare_at_points(ranges.solved(a, name), ranges.solved(b, name), 0) for name in a.symbols)
    return Match.LIKELY if sign == "=" and {Match.SAME} in solutions else Match.UNLIKELY


def _is_range(value: Any) -> bool:
    """Return whether a value is an inequality or made of sets, or a bare list that holds such a one."""
    if isinstance(value, Group):
        return value.brackets in SET_OPERATORS or (value.brackets == "" and any(map(_is_range, value.parts)))
    return isinstance(value, Relation) and not value.name and value.signs != ["="]


def _compare_ranges(a: Any, b: Any, tolerance: float) -> Match:
    wanted, given = ranges.pieces(a), ranges.pieces(b)
    if wanted and given:
        level = _compare_groups(wanted, given, tolerance)
    elif isinstance(a, Group) and isinstance(b, Group) and {a.brackets, b.brackets} <= {"", "\\cup"}:
        return max(_compare_groups(Group("{}", a.parts), Group("{}", b.parts), tolerance), Match.UNLIKELY)
    elif (level := _compare_relations(a, b)) != Match.SAME and (wanted or given):
        level = ranges.compare_near_ends(a, b) if wanted else ranges.compare_near_ends(b, a)
    names = ranges.variables(a), ranges.variables(b)
    return min(level, Match.UNLIKELY) if all(names) and names[0] != names[1] else level
