"""Recognising pure maths, and comparing it."""

import functools
import re
import unicodedata

from qakit.graders.quantities import Match, with_carets
from qakit.graders.rewriting import rewriter

_FUNCTIONS = "arcsin arccos arctan sinh cosh tanh sin cos tan cot sec csc exp log ln min max"
GREEK = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi varphi chi "
    "psi omega Delta Theta Lambda Sigma Phi Psi Omega"
)
_OTHERS = (
    "frac sqrt binom cdot times div pm mp infty le ge ne in cup cap setminus emptyset mathbb circ lfloor rfloor lceil "
    "rceil langle rangle hbar bar hat"
)
_COMMANDS = {*_FUNCTIONS.split(), *GREEK.split(), *_OTHERS.split()}
_SIGNS = {"≤": "le", "⩽": "le", "≥": "ge", "⩾": "ge", "≠": "ne", "∞": "infty", "∪": "cup", "∩": "cap", "∈": "in"}
_SIGNS |= {"×": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "±": "pm", "∅": "emptyset", "π": "pi", "θ": "theta"}
_SIGNS |= {"√": "sqrt", "Δ": "Delta", "Φ": "Phi", "ϕ": "phi", "λ": "lambda"}
_SMALL_GREEK = [name for name in GREEK.split() if name.islower() and not name.startswith(("var", "lambda"))]
_SIGNS |= {unicodedata.lookup(f"GREEK SMALL LETTER {name}"): name for name in _SMALL_GREEK}
# "xi" may be x times i, and "psi" a unit.
_BARE_NAMES = [
    *_FUNCTIONS.split(),
    "sqrt",
    "lambda",
    *(name for name in _SMALL_GREEK if name not in ("mu", "nu", "xi", "psi")),
]
_BARE_NAME = rf"(?<![\\a-zA-Z])({'|'.join(_BARE_NAMES)})(?![a-zA-Z])"
_ROUND_ARGUMENT = r"(\\sqrt|\^)\s*\(((?:[^()]|\([^()]*\))*)\)"  # \sqrt(x + 1), 2^(n - 1)
_normalise = rewriter(
    # Commands that only change the look
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\$", ""),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    # Signs
    (r"\\([lg]e)q(?:slant)?(?![a-z])", r"\\\1"),
    (r"\\neq", r"\\ne"),
    (r"\\lt(?![a-z])", "<"),
    (r"\\gt(?![a-z])", ">"),
    (r"^<([^<>]*,[^<>]*)>$", r"\\langle \1\\rangle"),  # the vector <1, 2>
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"\\varnothing", r"\\emptyset"),
    (r"\*\*", "^"),
    (r"°|\^\s*\{\s*\\circ\s*\}", r"^\\circ "),
    (r"\\%", "%"),
    (r"\+\s*\\infty", r"\\infty"),
    (r"\b(?:np|numpy|math|sympy)\.(?=[a-z])", ""),
    (r"\\overline(?= ?\{[a-z]\})", r"\\bar"),
    (r"(?<![\\a-zA-Z])a(sin|cos|tan)(?= ?\()", r"arc\1"),  # asin(x), as programs write it
    (_BARE_NAME, r"\\\1"),  # sin x, 2 pi
    # Arguments go in braces
    (_ROUND_ARGUMENT, r"\1{\2}"),
    (_ROUND_ARGUMENT, r"\1{\2}"),  # again, for one inside another
    (r"(\\sqrt)\s*(\d+|[a-z])", r"\1{\2}"),  # \sqrt 2
    (r"(\\log)_(\d+)", r"\1_{\2}"),  # \log_2 8
    (r"\^(-?\d+(?:\.\d+)?)", r"^{\1}"),  # x^10
    (r"(\\frac|\\binom)\s*(\w)", r"\1{\2}"),  # \frac12, its top
    (r"((?:\\frac|\\binom)\s*\{[^{}]*\})\s*(\w)", r"\1{\2}"),  # and its bottom
    # Numbers and lists
    (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)", r"(\1 \\cdot 10^{\2})"),  # 1.5e3
    (r"(?<![\w.^/])(\d+) (\d+)/(\d+)", r"(\1+\2/\3)"),  # 2 1/2
    (r",?\s*\b(?:and|or)\b|;", ","),
)
_MATRIX_MARKUP = re.compile(r"\\(?:begin|end)\{[pb]?matrix\}|\\\\")
_COMMAND = re.compile(r"\\([a-zA-Z]+)")
# Text that would parse as maths and is not.
_NOT_MATHS = re.compile(
    r"""
    [a-zA-Z]{4} | [A-Z]{3}                          # words, USA
    | \b (?i: in|is|it|of|on|to|so|if|no|the|not|for|was|are ) \b
    | [a-zA-Z]\d                                    # H2O
    | ^ [\d .%/]+ (?: -[\d .%/]+ )+ $               # 1939-45
    | \d/\d+/\d                                     # 7/4/1776
    | \.(?!\d) | \.\d+\.                            # a full stop, 1.2.3
    | (?<![\d.]) 0\d | \d[ ]+\d                     # 007, 1,000 within a list, 1 000
    | ^ (?: \d+0s | ii+ ) $                         # the 60s, Roman numerals
    | ^ \d+ [ ]?[x&][ ]? \d+ $                      # a 2x3 size
    | ^ \( [\d.]+ \) $                              # an accountant's (500)
    | \d_                                           # a base, as in 101_2
    | [^-+*/^_=<>()\[\]{}|!%.,&\\ 0-9a-zA-Z]        # any other character
    """,
    re.VERBOSE,
)
_SHORT_WORD = re.compile("[a-zA-Z]{3}|[a-zA-Z]{2} ")
_OPERATOR = re.compile(r"[+^=&]")
_LONGEST = 1000  # characters


@functools.lru_cache(maxsize=4096)  # samples share their reference
def as_maths(text: str) -> str | None:
    """Return a text as normalised LaTeX, or None if it is not pure maths."""
    if len(text) > _LONGEST:
        return None
    text = "".join(f"\\{_SIGNS[char]} " if char in _SIGNS else char for char in with_carets(text))
    text = " ".join(_normalise(text).split())
    return text if text and _is_pure_maths(text) else None


def _is_pure_maths(latex: str) -> bool:
    opened = sum(latex.count(bracket) for bracket in "([{")
    closed = sum(latex.count(bracket) for bracket in ")]}")
    if opened != closed:
        return False
    # "&" stands for each command, so that its name is not taken for a word.
    skeleton = _MATRIX_MARKUP.sub("&", latex)
    if not _COMMANDS.issuperset(_COMMAND.findall(skeleton)):
        return False
    skeleton = _COMMAND.sub("&", skeleton)
    # Three letters are a product only beside an operator: "xyz + 1", but not "3 men".
    if _SHORT_WORD.search(skeleton) and not _OPERATOR.search(skeleton):
        return False
    return not _NOT_MATHS.search(skeleton)


@functools.lru_cache(maxsize=4096)  # `Overlap` asks again about what `Rules` passed on
def compare_maths(reference: str, answer: str, tolerance: float) -> Match:
    """Compare two results of `as_maths`. What cannot be read, or is too large to work out, is unknown."""
    from qakit.graders.maths.comparing import compare  # imports mpmath

    return compare(reference, answer, tolerance)
