"""Compare pure maths. This is the program that `symbolic` starts: importing it elsewhere is never needed.

math-verify's verdict alone is not enough: it rounds to six decimals, and "not shown equal" is not "different".
So values are compared here, at sample points, and math-verify is asked about equations and inequalities.
"""

import contextlib
import faulthandler
import json
import random
import re
import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from qakit.graders.quantities import Match, Quantity, closeness

_NAME = r"(?:[a-zA-Z]|\\[a-zA-Z]+)(?:_\{?\w+\}?)?"
_LABEL = re.compile(rf"({_NAME}(?:\([a-z, ]+\))?|\((?:{_NAME},? ?)+\)) ?(?:=|\\in(?![a-z]))([^=<>]+)")
_RELATION = re.compile(r"[=<>]|\\(?:le|ge|ne)(?![a-z])")
_BRACKETS = re.compile(r"(\\\{|\\langle|[(\[])(.*)(\\\}|\\rangle|[)\]])")

# What latex2sympy would misread: I^2 as i, \gamma as a function, ^T as a transpose, \sin x / x as sin(x / x).
# It also takes any whole number before a fraction for a mixed number, which makes 2(3) five.
_MISREAD = [
    (r"(?<![a-zA-Z])I|I(?![a-z])", r"\\iota "),
    (r"\\gamma", r"\\upsilon "),
    (r"\^\{?T(?:\}|(?<!\{T))", "^{(T)}"),
    (
        r"(\\(?:(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|ln|log)(?:\^\{\d\})?) (\d*[a-z]) ?(?=\\cdot|\\times|[*/])",
        r"\1(\2)",
    ),
    (r"(?<![\w.^])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),
    (r"((?<![\w.^])\d+|\)) ?(?=\((?:[\d/ {}]|\\frac)+\)|\\binom)", r"\1\\cdot "),
    (r"(?<=\)) ?(?=\d|\\frac)", r"\\cdot "),
]
# The other way to read what is ambiguous: a degree or percent sign left out, log for ln, 1/2x for x/2.
_LOOSE = [(r"\^\\circ|%", ""), (r"\\log(?! ?_)", r"\\ln"), (r"(\d+/\d+) ?(?=[a-zA-Z(\\])", r"(\1)")]


class Group(NamedTuple):
    """A tuple, interval, set or matrix, or with no brackets a bare list."""

    brackets: str
    parts: list[Any]


class Named(NamedTuple):
    """An assignment, such as `f(x) = 2x`."""

    name: str
    value: Any
    text: str


def _split(text: str) -> list[str] | None:
    """Split at the commas outside brackets; None if a bracket closes that was not opened."""
    parts, depth = [""], 0
    for char in re.findall(r"\\[lr]angle|.", text):
        depth += (char in ("(", "[", "{", "\\langle")) - (char in (")", "]", "}", "\\rangle"))
        if depth < 0:
            return None
        if char == "," and not depth:
            parts.append("")
        else:
            parts[-1] += char
    return [part.strip() for part in parts if part.strip()]


def _signs(text: str) -> list[str]:
    if text.count("\\pm") + text.count("\\mp") > 1:
        raise ValueError("the signs may or may not go together")
    return [re.sub(r"\\pm|\\mp", sign, text) for sign in "+-"] if "\\pm" in text or "\\mp" in text else [text]


def _latex(text: str) -> Any:
    import sympy
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy

    for pattern, replacement in _MISREAD:
        text = re.sub(pattern, replacement, text)
    value = latex2sympy(text, normalization_config=None, conversion_config=ConversionConfig(lowercase_symbols=False))
    if isinstance(value, sympy.MatrixBase):
        rows = [Group("()", row) for row in value.tolist()]
        return Group("matrix", list(value) if 1 in value.shape else rows)
    return value


def _item(text: str) -> Any:
    if (named := _LABEL.fullmatch(text)) and not _RELATION.search(named[2]):
        return Named(re.sub("[ {}]", "", named[1]), _item(named[2].strip()), text)
    if (found := _BRACKETS.fullmatch(text)) and (parts := _split(found[2])):
        if found[1] == "\\{":
            return Group("{}", [_item(signed) for part in parts for signed in _signs(part)])
        if len(parts) > 1:
            return Group("matrix" if found[1] == "\\langle" else found[1] + found[3], [_item(part) for part in parts])
    return _latex(text)


def _read(text: str) -> Any:
    texts = [each for part in _split(text) or [text] for each in ([part] if "\\{" in part else _signs(part))]
    return _item(texts[0]) if len(texts) == 1 else Group("", [_item(each) for each in texts])


def _number(a: Any, b: Any, rounded: list[bool], tolerance: float) -> Match:
    import sympy

    if a.is_infinite or b.is_infinite:
        return Match.UNKNOWN if sympy.zoo in (a, b) else Match.SAME if a == b else Match.DIFFERENT
    a, b = sympy.real_root(a), sympy.real_root(b)  # the cube root of -8 is -2
    found = []
    for pair in zip(a.evalf(60, chop=1e-300).as_real_imag(), b.evalf(60, chop=1e-300).as_real_imag(), strict=True):
        # A zero that is reached by cancelling comes back as noise, which sympy marks as having no precision.
        x, y = (Fraction(str(n.evalf(45))) if n.is_comparable else Fraction(0) for n in pair)
        if not all(n.is_Number and n.is_finite for n in pair):
            return Match.UNKNOWN
        found.append(closeness(Quantity(x, rounded[0]), Quantity(y, rounded[1]), tolerance))
    # Sixty digits cannot tell 2^{500} from 2^{500} + 1.
    if min(found) == Match.SAME and not any(rounded) and (gap := (a - b).doit()).is_Rational and gap != 0:
        return Match.DIFFERENT
    return min(found)


def _expressions(a: Any, b: Any, tolerance: float) -> Match:
    import sympy

    rounded = [side.has(sympy.Float) for side in (a, b)]
    a, b = (side.xreplace({n: sympy.Rational(str(n)) for n in side.atoms(sympy.Float)}) for side in (a, b))
    a, b = (side.xreplace({s: sympy.I for s in side.free_symbols if s.name == "i"}) for side in (a, b))
    symbols = sorted(a.free_symbols | b.free_symbols, key=str)
    if not symbols:
        return _number(a, b, rounded, tolerance)
    # A variable may stand for whole, small, positive or any numbers, and the two may agree on one kind only.
    draw = random.Random(0).randint
    kinds = []
    for low, high, scale in [(2, 13, 1), (5, 95, 101), (110, 900, 101), (-900, -5, 101), (-900, 900, 101)]:
        points = [{s: sympy.Rational(draw(low, high), scale) for s in symbols} for _ in range(5)]
        found = [_number(a.subs(point), b.subs(point), rounded, tolerance) for point in points]
        kinds.append(min((each for each in found if each != Match.UNKNOWN), default=Match.UNKNOWN))
    if min(kinds) == Match.SAME:
        return Match.SAME
    if max(kinds[:3]) >= Match.LIKELY:
        return Match.LIKELY
    # Other letters may name the same things, and a constant of integration takes up any difference.
    doubtful = a.free_symbols != b.free_symbols or any(s.name == "C" for s in symbols)
    return Match.UNLIKELY if doubtful else max(kinds)


def _as_set(value: Any) -> Any:
    """Give the real numbers that an interval, a list or an inequality in one variable stands for."""
    import sympy

    if isinstance(value, Named):
        return _as_set(value.value)
    if isinstance(value, Group):
        if value.brackets in ("", "{}"):
            return sympy.Union(*map(_as_set, value.parts))
        start, end = (part.doit() for part in value.parts)
        return sympy.Interval(start, end, value.brackets[0] == "(", value.brackets[1] == ")")
    if isinstance(value, sympy.Expr):
        return sympy.FiniteSet(value.doit())
    if isinstance(value, sympy.Set):
        return value.doit()
    (symbol,) = value.free_symbols
    relations = value.args if isinstance(value, sympy.And) else [value]
    return sympy.Intersection(*(sympy.solveset(each.doit(), symbol, sympy.S.Reals) for each in relations))


def _pieces(numbers: Any) -> Group:
    import sympy

    parts = []
    for piece in numbers.args if isinstance(numbers, sympy.Union) else [numbers]:
        if isinstance(piece, sympy.Interval):
            parts.append(Group("[("[bool(piece.left_open)] + "])"[bool(piece.right_open)], [piece.start, piece.end]))
        elif piece.is_FiniteSet:
            parts += piece.args
        else:
            raise ValueError("neither intervals nor points")
    return Group("{}", parts)


def _is_range(value: Any) -> bool:
    import sympy

    if isinstance(value, Group):
        return value.brackets == "" and any(map(_is_range, value.parts))
    return not isinstance(value, Named | sympy.Expr | sympy.Eq)


def _in_order(a: Sequence[Any], b: Sequence[Any], tolerance: float) -> Match:
    return min(_compare(x, y, tolerance) for x, y in zip(a, b, strict=True))


def _groups(a: Group, b: Group, tolerance: float) -> Match:
    kinds = {a.brackets, b.brackets}
    ordered = _in_order(a.parts, b.parts, tolerance) if len(a.parts) == len(b.parts) else Match.UNLIKELY
    if not kinds & {"", "{}"}:
        # Whether an end belongs to an interval is sometimes a matter of convention.
        alike = len(kinds) == 1 or "matrix" in kinds
        return ordered if alike else min(ordered, Match.UNLIKELY)
    if ordered == Match.SAME:
        return Match.SAME if kinds <= {"", "{}"} else Match.LIKELY if kinds == {"", "()"} else Match.UNLIKELY
    if not kinds <= {"", "{}"}:
        return Match.UNLIKELY
    table = [[_compare(x, y, tolerance) for y in b.parts] for x in a.parts]
    found = min(*map(max, table), *map(max, zip(*table, strict=True)))
    if len(a.parts) != len(b.parts):
        return min(found, Match.UNLIKELY)
    # The order of a bare list matters in some questions and not in others.
    named = all(isinstance(part, Named) for part in a.parts + b.parts)
    return found if named or "{}" in kinds else min(found, Match.LIKELY)


def _verified(a: Any, b: Any) -> Match:
    import sympy
    from math_verify import verify

    a, b = (_latex(side.text) if isinstance(side, Named) else side for side in (a, b))
    if not all(isinstance(side, sympy.Rel | sympy.And) for side in (a, b)) or a.free_symbols != b.free_symbols:
        return Match.UNLIKELY
    a, b = (side.xreplace({n: sympy.Rational(str(n)) for n in side.atoms(sympy.Float)}) for side in (a, b))
    return Match.SAME if a.free_symbols and verify(a, b, timeout_seconds=None) else Match.UNLIKELY


def _compare(a: Any, b: Any, tolerance: float) -> Match:
    import sympy

    if isinstance(a, Named) and isinstance(b, Named):
        if a.name == b.name:
            return _compare(a.value, b.value, tolerance)
        return _verified(a, b)
    if isinstance(a, sympy.Eq) or isinstance(b, sympy.Eq):
        return _verified(a, b)
    if isinstance(a, Named) or isinstance(b, Named):
        return _compare(a.value if isinstance(a, Named) else a, b.value if isinstance(b, Named) else b, tolerance)
    if _is_range(a) or _is_range(b):
        try:
            found = _groups(_pieces(_as_set(a)), _pieces(_as_set(b)), tolerance)
        except Exception:
            return _verified(a, b)
        letters = [side.free_symbols for side in (a, b) if isinstance(side, sympy.Rel | sympy.And)]
        return min(found, Match.UNLIKELY) if len(letters) == 2 and letters[0] != letters[1] else found
    if isinstance(a, Group) and isinstance(b, Group):
        return _groups(a, b, tolerance)
    if isinstance(a, Group) or isinstance(b, Group):
        group, single = (a, b) if isinstance(a, Group) else (b, a)
        alone = len(group.parts) == 1
        return min(_compare(group.parts[0], single, tolerance), Match.LIKELY) if alone else Match.UNLIKELY
    return _expressions(a, b, tolerance)


def compare(reference: str, answer: str, tolerance: float) -> Match:
    """Compare as written; then, if they differ, as they might have been meant."""
    strict = [
        text.replace("^\\circ", r"\cdot\frac{\pi}{180}").replace("%", r"\cdot\frac{1}{100}")
        for text in (reference, answer)
    ]
    loose = [reference, answer]
    for pattern, replacement in _LOOSE:
        loose = [re.sub(pattern, replacement, text) for text in loose]
    found = _compare(_read(strict[0]), _read(strict[1]), tolerance)
    if found < Match.LIKELY and loose != strict:
        found = max(found, min(_compare(_read(loose[0]), _read(loose[1]), tolerance), Match.LIKELY))
    return found


def _only_numbers(text: str, *args: Any, **kwargs: Any) -> Any:
    """Stand in for sympy's `parse_expr`, which runs text as Python. latex2sympy sends its numerals there."""
    import sympy

    if not re.fullmatch(r"-?(\d+|\d*\.\d+)", text):
        raise ValueError("not a number")
    return sympy.Float(text) if "." in text else sympy.Integer(int(text))


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # the parser prints its complaints
    try:
        import sympy.parsing.sympy_parser
        import sympy.physics.units  # `simplify` would import it later, and it parses its own names

        sympy.parsing.sympy_parser.parse_expr = _only_numbers
        sympy.parsing.sympy_parser.eval_expr = None
        compare("x^{2}=1", "\\frac{1}{2}=x", 0)
    except Exception as error:
        print(repr(error), file=replies, flush=True)
        return
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system can limit memory
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        reference, answer, tolerance, seconds = json.loads(line)
        # This timer is a C thread: it ends the process even inside one endless multiplication, parent or no parent.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            found = compare(reference, answer, tolerance)
        except Exception:
            found = Match.UNKNOWN
        faulthandler.cancel_dump_traceback_later()
        print(int(found), file=replies, flush=True)


if __name__ == "__main__":
    main()
