"""Reading numbers with their scale, currency and unit, and how close two values are."""

import functools
import re
from decimal import Context, Decimal
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

from qakit.graders.rewriting import rewriter
from qakit.graders.scripts import NO_WORD_BREAKS, SCALES, with_han_numerals_in_digits


class Match(IntEnum):
    """How well an answer matches. Ordered, so that parts combine with `min` and alternatives with `max`."""

    DIFFERENT = 0
    UNLIKELY = 1
    UNKNOWN = 2
    LIKELY = 3
    SAME = 4


class Quantity(NamedTuple):
    value: Fraction
    rounded: bool = False  # written with decimals or a power of ten, so perhaps not exact
    unit: str = ""
    digits: int = 0  # significant ones, where zeros at the end are: 12.50 has four


_ONES = "one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: number for number, word in enumerate(["zero", *_ONES.split(), *_TEENS.split()])}
_NUMBER_WORDS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_NUMBER_IN_WORDS = re.compile(
    rf"""
    \b (?=[zotfsen])                                                                        # to skip other words fast
    (?: (?P<tens>{"|".join(_TENS.split())}) [- ] (?= (?:{"|".join(_ONES.split())}) \b ) )?  # "forty-" in forty-two
    (?P<last> {"|".join(_NUMBER_WORDS)} ) \b
    """,
    re.I | re.VERBOSE,
)
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
_FROM_SUPERSCRIPT = str.maketrans(_SUPERSCRIPTS, "0123456789-+")
_FRACTION_SIGNS = {"½": "{1}{2}", "⅓": "{1}{3}", "⅔": "{2}{3}", "¼": "{1}{4}", "¾": "{3}{4}"}

_LATEX_FRACTION = r"""(?x)
    \\[dt]?frac                                 # \frac{1}{2} or \frac12
    \s* (?: \{ \s* (-?[\d.]+) \s* \} | (\d) )
    \s* (?: \{ \s* ([\d.]+) \s* \} | (\d) )
"""
_REPEATING = r"(?<![\d.,])(?P<whole>\d*)\.(?P<fixed>\d*) ?\\(?:overline|bar) ?\{(?P<period>\d+)\}"  # 0.1\overline{6}


def _as_fraction(repeating: re.Match[str]) -> str:
    fixed, period = repeating["fixed"], repeating["period"]
    tail = Fraction(int(period), 10 ** len(period) - 1)
    return str((int(repeating["whole"] + fixed or 0) + tail) / 10 ** len(fixed))


_normalise = rewriter(
    # LaTeX and Unicode
    (_REPEATING, _as_fraction),
    (_LATEX_FRACTION, r" \1\2/\3\4 "),
    (r"\^\s*\{?\\circ\}?|\\degree|º", "°"),
    (r"\^\s*[{(]\s*([-+]?\d+)\s*[})]", r"^\1"),  # ^{-2}
    (r" \^", "^"),
    (r"\\times|\\cdot|[×·⋅]", "*"),
    (r"\* ?1[eE](?=[-+]?\d)", "*10^"),  # 4.2*1e5
    (r"(?i)^(?:[~≈∼约約]|\\approx|\\sim|大约|about|approximately|approx\.?|roughly) ?", ""),
    (r"(?<=\d)'(?=\d{3}\b)", ","),  # 1'500
    # Years
    (r"(?i)(?<=\d) ?B\.?C\.?(?:E\.?)?$", " BCE"),
    (r"(?<=\d) ?(?:A\.?D|C\.?E)\.?$", " CE"),
    (r"\\Omega|\u2126", "Ω"),
    (r"\\mu\s*|μ", "µ"),
    (r"\\(?=[%$])", ""),
    # Percentages and money
    (r"(?i)\bper ?cent\b", "%"),
    (r"(?i)\bUS ?\$|\bUSD\b|\b(?:US )?dollars?\b", "$"),
    (r"(?i)\bEUR\b|\beuros?\b", "€"),
    (r"(?i)\bGBP\b|\bpounds? sterling\b", "£"),
    (r"([$€£][\d.,]+) ?[kK]\b", r"\1 thousand"),
    (r"([$€£][\d.,]+) ?(?:[mM]|mn)\b", r"\1 million"),
    (r"([$€£][\d.,]+) ?(?:B|bn)\b", r"\1 billion"),
    # Units in words
    (r"(?i)(?:°|\bdeg(?:rees?)?) ?([CF])(?:elsius|ahrenheit)?\b", r"°\1"),  # degrees Celsius
    (r"(?i)\bdegrees?\b", "°"),
    (r"\bper\b", "/"),
    (r"/ ?\(([^()]*)\)$", r"/\1"),  # J/(mol K)
    (r"\bNm\b", "N*m"),  # pint reads it as a yarn count
    (r"\b[aA]mps?\b", "A"),
    (r"\b(square|sq\.?) (\w+)", r"\2^2"),
    (r"\bcubic (\w+)", r"\1^3"),
    (r"(?<=\w) squared\b", "^2"),
)

CURRENCIES = "$€£¥₹"
# One name with at most a one-digit power, such as s^-2. Names go to pint one by one, so its expression parser never
# sees an answer.
UNIT_FACTOR = r"(°?[^\W\d_]+|[°%])(?:\^([-+]?\d))?"
_DECIMAL = r"""
    (?: [1-9]\d{0,2} (?:,\d{3})+                # 1,500
      | [1-9]\d? (?:,\d\d)+ ,\d{3}              # 1,00,000
      | [1-9]\d{0,2} (?:[ ]\d{3})+ (?![\d/])    # 1 500
      | \d+
    ) (?:\.\d+)?
    | \.\d+
"""
_QUANTITY = re.compile(
    rf"""
    (?P<sign>[-+]?) [ ]? (?P<currency>[{CURRENCIES}]?) [ ]? (?P<inner_sign>-?)      # -$5, $-5
    (?: (?:(?P<whole>\d+)[ ])? (?P<top>[\d.]+) [ ]?/[ ]? (?P<bottom>[\d.]+)         # 2 1/2
      | 10\^ (?P<power>[-+]?\d{{1,3}})                                              # 10^-3
      | (?P<decimal>{_DECIMAL})
        (?: (?: [eE] | [ ]?[*x][ ]?10\^ ) (?P<exponent>[-+]?\d{{1,3}}) )?           # 1.5e3, 1.5 x 10^3
    )
    (?: [ ]? (?P<scale>(?i:{"|".join(sorted(SCALES, key=len, reverse=True))}))      # million, 万
        (?: (?<=[{NO_WORD_BREAKS}]) (?![米克瓦卡帕焦赫]) | (?!\w) )                        # but 千米 is a kilometre
    )?
    [ ]?
    (?P<unit> [{CURRENCIES}]
      | {UNIT_FACTOR} (?: (?: [ ]?[*/][ ]? | [ ] ) {UNIT_FACTOR} ){{0,4}}           # kg m/s^2
    )?
    """,
    re.VERBOSE,
)
# After a number these make a sentence, as in "5 or more".
_NOT_A_UNIT = re.compile(r"\b(?:n?or|not?|and|but|to|is|was|are|maybe|perhaps|wrong|less|more)\b", re.I)
# The 1920s are not seconds, nor 1st a stone.
_DECADE_OR_ORDINAL = re.compile(r"\d+(?:0s|st|nd|rd|th)")
# Years are counted, not measured: 597 BCE is not nearly 586 BCE.
YEAR_UNITS = ("BCE", "CE", "年", "년")
# "3,5" or "1.234,56", as much of the world writes decimals
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d+|\d{1,3}(?:\.\d{3})+),(\d+)(?![\d.,])")
_DIGIT = re.compile(r"\d")
_LONGEST = 120  # characters

# Relative gaps between two values.
_CLOSE = 0.01
_NEAR = 0.05
_FAR = 0.5  # no rounding goes so far


def with_digits(text: str) -> str:
    """Write the numbers from zero to ninety-nine in digits."""

    def digits(found: re.Match[str]) -> str:
        if not found[0].isascii():  # the pattern ignores case more loosely than `lower` does
            return found[0]
        return str(sum(_NUMBER_WORDS[word.lower()] for word in found.groups() if word))

    return _NUMBER_IN_WORDS.sub(digits, text)


def with_carets(text: str) -> str:
    """Write superscripts as LaTeX does, and ½ as a fraction."""
    text = re.sub(f"[{_SUPERSCRIPTS}]+", lambda found: "^{" + found[0].translate(_FROM_SUPERSCRIPT) + "}", text)
    for sign, parts in _FRACTION_SIGNS.items():
        text = text.replace(sign, rf"\frac{parts}")
    return text


def with_decimal_point(text: str) -> str:
    """Return 1234.5 for 1.234,5."""
    if len(text) > _LONGEST:
        return text
    return _DECIMAL_COMMA.sub(lambda found: f"{found[1].replace('.', '')}.{found[2]}", text)


@functools.lru_cache(maxsize=4096)  # each grader in a list asks again
def read_quantity(text: str) -> Quantity | None:
    """Read a text that is one number, perhaps with a unit, and nothing else."""
    if len(text) > _LONGEST or _DECADE_OR_ORDINAL.fullmatch(text):
        return None
    text = with_digits(with_carets(with_han_numerals_in_digits(text)))
    found = _DIGIT.search(text) and _QUANTITY.fullmatch(" ".join(_normalise(text).split()))
    if not found:
        return None
    part = found.groupdict("")
    if _NOT_A_UNIT.search(part["unit"]):
        return None
    try:
        mantissa = _mantissa(part)
    except (ValueError, ZeroDivisionError):
        return None

    exponent = int(part["exponent"] or part["power"] or 0)
    value = mantissa * Fraction(10) ** exponent * SCALES.get(part["scale"].lower(), 1)
    if "-" in (part["sign"], part["inner_sign"]):
        value = -value
    has_decimals = bool(part["decimal"]) and mantissa.denominator > 1
    rounded = has_decimals or bool(part["exponent"] or part["scale"])
    unit = part["unit"]
    if part["currency"] != unit:  # "$5 dollars" names its currency twice
        unit = f"{part['currency']} {unit}".strip()
    return Quantity(value, rounded, unit, _significant_digits(part["decimal"]))


def _mantissa(part: dict[str, str]) -> Fraction:
    """Return the number before any power of ten or word of scale."""
    if part["top"]:
        return int(part["whole"] or 0) + Fraction(part["top"]) / Fraction(part["bottom"])
    if part["decimal"]:
        return Fraction(re.sub("[, ]", "", part["decimal"]))
    return Fraction(1)


def _significant_digits(decimal: str) -> int:
    """Count them for a number with a decimal point. Without one, the zeros of 1500 may or may not count."""
    if "." not in decimal:
        return 0
    return len(re.sub(r"\D", "", decimal).lstrip("0"))


def closeness(a: Quantity, b: Quantity, tolerance: float) -> Match:
    """Compare two values that are in the same unit."""
    if a.value == b.value:
        return Match.SAME
    gap = abs(a.value - b.value) / max(abs(a.value), abs(b.value))
    if gap > max(tolerance, _FAR):
        return Match.DIFFERENT
    a_digits = _digits_if_rounding(a, b)
    b_digits = _digits_if_rounding(b, a)
    digits = max(a_digits, b_digits)
    if a.rounded or b.rounded:
        is_fine_rounding = (a.rounded and a_digits >= 3) or (b.rounded and b_digits >= 3)
        if gap <= tolerance or is_fine_rounding:
            return Match.SAME
        if gap <= _CLOSE or digits >= 2:
            return Match.LIKELY
        return Match.UNLIKELY if gap <= _NEAR or digits else Match.DIFFERENT
    # Whole numbers and fractions are exact, unless a unit says that they were measured.
    is_measured = bool(a.unit) and a.unit not in YEAR_UNITS
    if is_measured and gap <= tolerance:
        return Match.SAME
    if gap > _NEAR or not (is_measured or digits):
        return Match.DIFFERENT
    return Match.LIKELY if is_measured and digits >= 2 else Match.UNLIKELY


def _digits_if_rounding(short: Quantity, long: Quantity) -> int:
    """Count the significant digits of `short` if it is `long` rounded, else return 0."""
    written = _as_decimal(short.value)
    digits = max(len(written.as_tuple().digits), short.digits)
    long_rounded = Context(prec=digits, rounding="ROUND_HALF_UP").plus(_as_decimal(long.value))
    return digits if long_rounded == written else 0


def _as_decimal(value: Fraction) -> Decimal:
    return Context(prec=15).divide(value.numerator, value.denominator).normalize()
