"""A parser for the LaTeX that `as_maths` returns. It only joins the functions of `arithmetic`, and runs no text."""

import functools
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from qakit.graders.maths import arithmetic
from qakit.graders.maths.arithmetic import CONSTANTS, FUNCTIONS, Number, add, divide, multiply, power, subtract
from qakit.graders.maths.checker import GREEK
from qakit.graders.rewriting import rewriter

Point = Callable[[str], Number]  # the value of each symbol


class Formula(NamedTuple):
    at: Callable[[Point], Number]
    symbols: frozenset[str] = frozenset()
    rounded: bool = False  # written with decimals


class Group(NamedTuple):
    r"""A tuple or an interval ("()", "[)"), a set ("{}"), a "matrix", sets joined by "\cup", or a bare list ("")."""

    brackets: str
    parts: list[Any]


class Relation(NamedTuple):
    """An equation or a chain of inequalities. An assignment, such as `f(x) = 2x`, has a `name`."""

    signs: list[str]
    sides: list[Any]
    name: str = ""


def constant(value: Number, rounded: bool = False) -> Formula:
    return Formula(lambda _: value, rounded=rounded)


def symbol(name: str) -> Formula:
    return Formula(lambda point: point(name), frozenset([name]))


def combine(function: Callable[..., Number], *parts: Any) -> Formula:
    """Return the formula that applies a function to the values of other formulas."""
    readers, symbols, rounded = [], frozenset[str](), False
    for part in parts:
        if not isinstance(part, Formula):
            raise ValueError("arithmetic on a list or a relation")
        readers.append(part.at)
        symbols |= part.symbols
        rounded |= part.rounded
    formula = Formula(lambda point: function(*[read(point) for read in readers]), symbols, rounded)
    return formula if symbols else constant(formula.at(Fraction), rounded)  # worked out once, at any point


INFINITIES = [constant(-CONSTANTS["\\infty"]), constant(CONSTANTS["\\infty"])]
SET_OPERATORS = ("\\cup", "\\setminus", "\\cap")
_FIXED: dict[str, Any] = {name: constant(value) for name, value in CONSTANTS.items()}
_FIXED |= {"\\minusinfty": INFINITIES[0], "\\infty": INFINITIES[1]}
_FIXED |= {"\\emptyset": Group("{}", []), "\\mathbb{R}": Group("()", INFINITIES)}
_RELATIONS = ("=", "\\in", "\\ne", "<", "\\le", ">", "\\ge")
_MIRRORED = {">": "<", "\\ge": "\\le"}
_SIGNS = ("+", "-", "\\pm", "\\mp")
_PRODUCTS = {"*": multiply, "\\cdot": multiply, "\\times": multiply, "/": divide, "\\div": divide}
_SUFFIXES: dict[str, Callable[[Number], Number]] = {
    "!": arithmetic.factorial,
    "%": lambda x: divide(x, Fraction(100)),
    "^\\circ": lambda x: multiply(x, CONSTANTS["\\pi"] / 180),
}
_FENCES: dict[str, tuple[str, Callable[[Number], Number]]] = {
    "|": ("|", abs),
    "\\lfloor": ("\\rfloor", arithmetic.floor),
    "\\lceil": ("\\rceil", arithmetic.ceiling),
}
_BRACKETS = {"(": (")", "]"), "[": (")", "]"), "{": ("}",), "\\{": ("\\}",), "\\langle": ("\\rangle",)}
_ENDS_A_PRODUCT = {"", ",", "&", "\\\\", "\\end", ")", "]", "}", "\\}", "\\rangle", "\\rfloor", "\\rceil"}
_ENDS_A_PRODUCT |= {*_RELATIONS, *SET_OPERATORS, *_SIGNS, *_PRODUCTS}

_SYMBOL = rf"""
    (?: \\(?:bar|hat|mathbb) [ ]? \{{[^{{}}]+\}} | \\(?:hbar|{GREEK.replace(" ", "|")}) (?![a-zA-Z]) | [a-zA-Z] )
    (?: [ ]?_ (?: \{{[^{{}}]+\}} | \\[a-zA-Z]+ | \d+ | \w ) )?      # x, \alpha, \bar{{x}}, a_{{n+1}}
"""
_TOKEN = re.compile(rf"\d*\.?\d+ | {_SYMBOL} | \^\\circ | !! | \\[a-zA-Z]+ | \\. | \S", re.VERBOSE)
_IS_SYMBOL = re.compile(_SYMBOL, re.VERBOSE).fullmatch
_IS_NAME = re.compile(rf"{_SYMBOL} (?: \([a-z,]+\) )? | \( (?: {_SYMBOL} ,? )+ \)", re.VERBOSE).fullmatch  # f(x), (x,y)
_DERIVATIVE = re.compile(r"\bd.*(?:\}\{|/) ?d ?[a-z\\]")  # dy/dx is not y/x
_disambiguate = rewriter(
    (r",[, ]*", ","),
    (r"(?<![\w.^])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),  # a mixed number
    (r"(\\(?:sin|cos|tan|cot|sec|csc)) ?(\d* ?\\pi ?/ ?\d+)", r"\1(\2)"),  # \sin \pi/2, unlike \sin x/2
    (r"- ?\\infty", r"\\minusinfty "),  # infinity takes no part in arithmetic
    (r"\\(sin|cos|tan) ?\^\{-1\}", r"\\arc\1 "),
    (r"_\{ ?(\w+) ?\}", r"_{\1}"),
    (r"_(\d+|[a-zA-Z])", r"_{\1}"),
    (r"(?:\\\\ ?)?(\\begin|\\end)\{[pb]?matrix\}", r"\1 "),
)


@functools.lru_cache(maxsize=1024)  # samples share their reference
def parse(text: str) -> Any:
    """Return the `Formula`, `Group` or `Relation` that a whole answer is, or raise ValueError."""
    if _DERIVATIVE.search(text):
        raise ValueError("a derivative")
    parser = _Parser(_TOKEN.findall(_disambiguate(text.strip(", "))))
    items = parser.items(with_both_signs=True)
    parser.expect("")
    return items[0] if len(items) == 1 else Group("", items)


class _Parser:
    """Recursive descent, with a method for each level of precedence, the loosest first."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = [*tokens, "", "", "", ""]  # room to look ahead
        self.move_to(0)
        self.in_bars = False

    def move_to(self, position: int) -> None:
        self.position = position
        self.next = self.tokens[position]

    def take(self, *wanted: str) -> str:
        """Move past the next token and return it, if it is one of these."""
        token = self.next
        if token not in wanted:
            return ""
        self.move_to(self.position + 1)
        return token

    def expect(self, *wanted: str) -> str:
        if self.next not in wanted:
            raise ValueError(f"unexpected {self.next!r}")
        return self.take(*wanted)

    def items(self, with_both_signs: bool = False, separator: str = ",") -> list[Any]:
        items: list[Any] = []
        while not items or self.take(separator):
            start = self.position
            items.append(self.relation())
            signs = [at for at in range(start, self.position) if self.tokens[at] in ("\\pm", "\\mp")]
            if with_both_signs and signs:  # it was read as a plus
                (at,) = signs  # several may or may not go together
                self.tokens[at] = "-"
                self.move_to(start)
                items.append(self.relation())
        return items

    def relation(self) -> Any:
        start = self.position
        signs, sides = [], [self.sets()]
        left = "".join(self.tokens[start : self.position])
        while sign := self.take(*_RELATIONS):
            signs.append(sign)
            sides.append(self.sets())
        if not signs:
            return sides[0]
        if all(sign in _MIRRORED for sign in signs):
            return Relation([_MIRRORED[sign] for sign in reversed(signs)], sides[::-1])
        return Relation(signs, sides, left if signs in (["="], ["\\in"]) and _IS_NAME(left) else "")

    def sets(self) -> Any:
        value = self.sum()
        while operator := self.take(*SET_OPERATORS):
            is_chain = isinstance(value, Group) and value.brackets == operator
            value = Group(operator, [*(value.parts if is_chain else [value]), self.sum()])
        return value

    def sum(self) -> Any:
        value = self.term()
        while sign := self.take(*_SIGNS):
            value = combine(subtract if sign == "-" else add, value, self.term())
        return value

    def term(self) -> Any:
        value = self.signed(self.product)
        while sign := self.take(*_PRODUCTS):
            value = _multiplied(_PRODUCTS[sign], value, self.signed(self.product))
        return value

    def signed(self, read: Callable[[], Any]) -> Any:
        sign = self.take(*_SIGNS)
        value = self.signed(read) if sign else read()
        return _multiplied(multiply, constant(Fraction(-1)), value) if sign == "-" else value

    def product(self, *until: str) -> Any:
        """Read factors that stand side by side. They bind more tightly than division, as in 1/2x."""
        value = self.factor()
        while not (self.next in _ENDS_A_PRODUCT or self.next in until or (self.next == "|" and self.in_bars)):
            value = _multiplied(multiply, value, self.factor())
        return value

    def factor(self) -> Any:
        value = self.atom()
        while suffix := self.take("^", *_SUFFIXES):
            value = combine(power, value, self.exponent()) if suffix == "^" else combine(_SUFFIXES[suffix], value)
        return value

    def exponent(self) -> Any:
        value = self.signed(lambda: self.atom(may_call=False))
        return combine(power, value, self.exponent()) if self.take("^") else value

    def atom(self, may_call: bool = True) -> Any:
        token = self.take(self.next)
        if token[-1:].isdigit():
            return constant(Fraction(token), "." in token)
        if token in _FIXED:
            return _FIXED[token]
        if token in _BRACKETS or token in _FENCES:
            return self.enclosed(token)
        if token in FUNCTIONS:
            return self.function(token)
        if token in ("\\frac", "\\binom"):
            return combine(divide if token == "\\frac" else arithmetic.binomial, self.atom(False), self.atom(False))
        if token == "\\sqrt":
            degree = self.atom() if self.next == "[" else constant(Fraction(2))
            return combine(lambda x, n: power(x, divide(Fraction(1), n)), self.atom(False), degree)
        if token == "\\begin":
            return self.matrix()
        if not _IS_SYMBOL(token):
            raise ValueError(f"unexpected {token!r}")
        # u(t) and f(x + 1) are calls, and n(n + 1) is a product.
        is_call = token in ("f", "O", "\\Theta") or self.tokens[self.position + 2] in (")", ",")
        if may_call and self.next == "(" and is_call:
            return combine(_unknown_function, symbol(f"{token}()"), *self.arguments())
        return symbol(token)

    def enclosed(self, opening: str) -> Any:
        was_in_bars, self.in_bars = self.in_bars, opening == "|"
        parts = [] if self.next == "\\}" else self.items(with_both_signs=opening == "\\{")
        self.in_bars = was_in_bars
        if opening in _FENCES:
            closing, function = _FENCES[opening]
            if self.expect(closing) == "|" and self.next.isalnum() and "|" in self.tokens[self.position :]:
                raise ValueError("the bars may be nested, as in |2|x| - 1|")
            return combine(function, *parts)
        brackets = opening + self.expect(*_BRACKETS[opening])
        if len(parts) == 1 and brackets in ("()", "[]", "{}"):
            return parts[0]
        return Group({"\\{\\}": "{}", "\\langle\\rangle": "matrix"}.get(brackets, brackets), parts)

    def arguments(self) -> list[Any]:
        inside = self.atom()
        return inside.parts if isinstance(inside, Group) else [inside]

    def function(self, name: str) -> Formula:
        base = [self.atom()] if name == "\\log" and self.take("_") else []
        exponent = self.exponent() if self.take("^") else None
        if self.next in _BRACKETS or self.next in _FENCES:
            arguments = self.arguments()
        else:  # \sin 2x \cos x
            arguments = [self.signed(lambda: self.product("e", *FUNCTIONS, *([] if self.next.isdigit() else "(")))]
        value = combine(FUNCTIONS[name], *arguments, *base)
        return combine(power, value, exponent) if exponent else value

    def matrix(self) -> Group:
        rows: list[list[Any]] = []
        while not rows or self.expect("\\\\", "\\end") != "\\end":
            rows.append(self.items(separator="&"))
        is_vector = len(rows) == 1 or all(len(row) == 1 for row in rows)
        return Group("matrix", [x for row in rows for x in row] if is_vector else [Group("()", row) for row in rows])


def _multiplied(operation: Callable[[Number, Number], Number], left: Any, right: Any) -> Any:
    """Combine two factors, of which the second may be a vector or a matrix."""
    if isinstance(right, Group) and right.brackets in ("matrix", "()") and operation is not divide:
        return Group(right.brackets, [_multiplied(operation, left, part) for part in right.parts])
    return combine(operation, left, right)


def _unknown_function(seed: Number, *arguments: Number) -> Number:
    """Stand in for the f of f(x), with a function that has no symmetry to make two formulas equal by chance."""
    for argument in arguments:
        seed = add(power(add(argument, seed), Fraction(3)), divide(seed, Fraction(7)))
    return seed
