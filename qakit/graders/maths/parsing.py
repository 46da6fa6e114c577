"""From LaTeX to sympy's values, and to the lists and assignments that hold them. Only `worker` imports this."""

import functools
import re
from typing import Any, NamedTuple

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy

from qakit.graders.rewriting import rewriter

_NAME = r"(?:[a-zA-Z]|\\[a-zA-Z]+)(?:_\{?\w+\}?)?"  # x, \alpha, x_{1}
_ASSIGNMENT = re.compile(
    rf"""
    (?P<name> {_NAME} (?: \([a-z, ]+\) )?     # x, f(x)
            | \( (?: {_NAME} ,?[ ]? )+ \)     # (x, y)
    )
    [ ]? (?: = | \\in(?![a-z]) )
    (?P<value> [^=<>]+ )
    """,
    re.VERBOSE,
)
_RELATION = re.compile(r"[=<>]|\\(?:le|ge|ne)(?![a-z])")
_BRACKETED = re.compile(r"(?P<opening>\\\{|\\langle|[(\[])(?P<inside>.*)(?P<closing>\\\}|\\rangle|[)\]])")
_OPENING = ("(", "[", "{", "\\langle")
_CLOSING = (")", "]", "}", "\\rangle")
# No relation, list, bar or matrix, and a function only with its argument in brackets.
_ONLY_ARITHMETIC = re.compile(
    r"""
    (?: [-+*/^(){}. 0-9a-zA-Z]                          # 2*x^{3} - 1
      | \\ (?: frac | sqrt | cdot | pi )
      | \\ (?: exp | sin | cos | tan | ln | log ) (?=\()  # \sin(x)
    )*+
    """,
    re.VERBOSE,
)
_MULTIPLE_OF_A_POWER = re.compile(  # "- 12*x^{3}/5"
    r"(?P<sign>-?)[ ]?(?P<top>[1-9]\d*)\*?(?P<power>[a-zA-Z]\^\{\d+\})(?:/(?P<bottom>[1-9]\d*))?"
)
_ENDS_A_TERM = re.compile(r"[0-9a-zA-Z)}](?<!\\cdot) ?\Z")
_PLUS_MINUS = re.compile(r"\\pm|\\mp")

_FUNCTION_BEFORE_OPERATOR = r"""(?x)
    ( \\ (?: (?:arc)? (?:sin|cos|tan|cot|sec|csc) h? | ln | log ) (?: \^\{\d\} )? )   # \sin^{2}
    [ ] (\d*[a-z]) [ ]?                                                               # 2x
    (?= \\cdot | \\times | [*/] )
"""
# latex2sympy would misread each of these.
_disambiguate = rewriter(
    (r"(?<![a-zA-Z])I|I(?![a-z])", r"\\iota "),  # I^2 as i squared
    (r"\\gamma", r"\\upsilon "),  # as the gamma function
    (r"\^\{?T(?:\}|(?<!\{T))", "^{(T)}"),  # as a transpose
    (_FUNCTION_BEFORE_OPERATOR, r"\1(\2)"),  # \sin x / x as sin(x / x)
    # It takes any whole number before a fraction for a mixed number, which makes 2(3) five.
    (r"(?<![\w.^])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),
    (r"((?<![\w.^])\d+|\)) ?(?=\((?:[\d/ {}]|\\frac)+\)|\\binom)", r"\1\\cdot "),
    (r"(?<=\)) ?(?=\d|\\frac)", r"\\cdot "),
)


class Group(NamedTuple):
    """A tuple or an interval ("()", "[)"), a set ("{}"), a "matrix", or with no brackets a bare list."""

    brackets: str
    parts: list[Any]


class Named(NamedTuple):
    """An assignment, such as `f(x) = 2x`."""

    name: str
    value: Any
    text: str


def parse(text: str) -> Any:
    """Read a whole answer, which may be a bare list."""
    items = []
    for part in _split(text) or [text]:
        holds_a_set = "\\{" in part  # which takes both signs in itself
        items += [part] if holds_a_set else _both_signs(part)
    if len(items) == 1:
        return _parse_item(items[0])
    return Group("", [_parse_item(item) for item in items])


@functools.lru_cache(maxsize=4096)  # samples share their reference, and sums their terms
def parse_latex(text: str) -> Any:
    """Read one expression, relation or matrix."""
    # The parser's time grows much faster than a sum's length, so it is given one term at a time.
    terms = _terms(text) if _ONLY_ARITHMETIC.fullmatch(text) else []
    if len(terms) > 1:
        return sympy.Add(*map(parse_latex, terms), evaluate=False)
    if term := _MULTIPLE_OF_A_POWER.fullmatch(text):
        factor = sympy.Rational(int(term["sign"] + term["top"]), int(term["bottom"] or 1))
        return factor * parse_latex(term["power"])
    config = ConversionConfig(lowercase_symbols=False)
    value = latex2sympy(_disambiguate(text), normalization_config=None, conversion_config=config)
    if not isinstance(value, sympy.MatrixBase):
        return value
    is_vector = 1 in value.shape
    if is_vector:
        return Group("matrix", list(value))
    return Group("matrix", [Group("()", row) for row in value.tolist()])


def _parse_item(text: str) -> Any:
    assignment = _ASSIGNMENT.fullmatch(text)
    if assignment and not _RELATION.search(assignment["value"]):
        name = re.sub("[ {}]", "", assignment["name"])
        return Named(name, _parse_item(assignment["value"].strip()), text)
    bracketed = _BRACKETED.fullmatch(text)
    if bracketed and (parts := _split(bracketed["inside"])):
        opening = bracketed["opening"]
        if opening + bracketed["closing"] == "()" and _ONLY_ARITHMETIC.fullmatch(bracketed["inside"]):
            return parse_latex(parts[0])
        if opening == "\\{":
            return Group("{}", [_parse_item(signed) for part in parts for signed in _both_signs(part)])
        if len(parts) > 1:
            brackets = "matrix" if opening == "\\langle" else opening + bracketed["closing"]
            return Group(brackets, [_parse_item(part) for part in parts])
    return parse_latex(text)


def _split(text: str) -> list[str] | None:
    """Split at the commas outside brackets; None if a bracket closes that was not opened."""
    parts = [""]
    depth = 0
    for token in re.findall(r"\\[lr]angle|.", text):
        if token in _OPENING:
            depth += 1
        elif token in _CLOSING:
            depth -= 1
        if depth < 0:
            return None
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def _terms(text: str) -> list[str]:
    """Split a sum outside brackets: "2*x^{2} - 3" has the terms "2*x^{2}" and "- 3"."""
    terms = [""]
    depth = 0
    for char in text:
        depth += (char in "({") - (char in ")}")
        if char in "+-" and depth == 0 and _ENDS_A_TERM.search(terms[-1]):
            terms.append("")
        terms[-1] += char
    return [term.strip().removeprefix("+").strip() for term in terms]


def _both_signs(text: str) -> list[str]:
    r"""Return 1 + x and 1 - x for 1 \pm x."""
    count = len(_PLUS_MINUS.findall(text))
    if count > 1:
        raise ValueError("the signs may or may not go together")
    return [_PLUS_MINUS.sub(sign, text) for sign in "+-"] if count else [text]
