"""Numbers with their scale, currency and unit, and how close two of them are."""

import functools
import re
import threading
from decimal import Context
from enum import IntEnum
from fractions import Fraction
from typing import Any, NamedTuple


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


_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
NUMBER_WORDS = {word: n for n, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
NUMBER_WORDS |= {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80}
NUMBER_WORDS |= {"ninety": 90}
_SPELT = re.compile(rf"\b(?:(\w+ty)[- ](?=(?:{'|'.join(_SMALL.split()[1:10])})\b))?({'|'.join(NUMBER_WORDS)})\b", re.I)
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\[dt]?frac\s*(?:\{\s*(-?[\d.]+)\s*\}|(\d))\s*(?:\{\s*([\d.]+)\s*\}|(\d))", r" \1\2/\3\4 "),
        (r"\^\s*\{?\\circ\}?|\\degree|º", "°"),
        (r"\^\s*[{(]\s*([-+]?\d+)\s*[})]", r"^\1"),
        (r"\\times|\\cdot|[×·⋅]", "*"),
        (r"\\Omega|\u2126", "Ω"),
        (r"\\mu\s*|μ", "µ"),
        (r"\\(?=[%$])", ""),
        (r"(?i)\bper ?cent\b", "%"),
        (r"(?i)\bUS ?\$|\bUSD\b|\b(?:US )?dollars?\b", "$"),
        (r"(?i)\bEUR\b|\beuros?\b", "€"),
        (r"(?i)\bGBP\b|\bpounds? sterling\b", "£"),
        (r"([$€£][\d.,]+) ?[kK]\b", r"\1 thousand"),
        (r"([$€£][\d.,]+) ?(?:[mM]|mn)\b", r"\1 million"),
        (r"([$€£][\d.,]+) ?(?:B|bn)\b", r"\1 billion"),
        (r"(?i)(?:°|\bdeg(?:rees?)?) ?([CF])(?:elsius|ahrenheit)?\b", r"°\1"),
        (r"(?i)\bdegrees?\b", "°"),
        (r"\bper\b", "/"),
        (r"/ ?\(([^()]*)\)$", r"/\1"),
        (r"\bNm\b", "N*m"),  # pint reads it as a yarn count
        (r"\b[aA]mps?\b", "A"),
        (r"\b(square|sq\.?) (\w+)", r"\2^2"),
        (r"\bcubic (\w+)", r"\1^3"),
        (r"(?<=\w) squared\b", "^2"),
    ]
]
_MONEY = "$€£¥₹"
_DECIMAL = r"(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,2}(?: \d{3})+(?![\d/])|\d+)(?:\.\d+)?|\.\d+"
# One name with at most a one-digit power. Names go to pint one by one, so its expression parser never sees an answer.
_FACTOR = r"(°?[^\W\d_]+|[°%])(?:\^([-+]?\d))?"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<money>[{_MONEY}]?) ?(?P<inner>-?)"
    rf"(?:(?:(?P<whole>\d+) )?(?P<top>[\d.]+) ?/ ?(?P<bottom>[\d.]+)|10\^(?P<power>[-+]?\d{{1,3}})"
    rf"|(?P<decimal>{_DECIMAL})(?:(?:[eE]| ?[*x] ?10\^)(?P<exponent>[-+]?\d{{1,3}}))?)"
    rf"(?: (?P<scale>(?i:{'|'.join(_SCALES)}))\b)?"
    rf" ?(?P<unit>[{_MONEY}]|{_FACTOR}(?:(?: ?[*/] ?| ){_FACTOR}){{0,4}})?",
)
_NO_UNIT = re.compile(r"\b(?:n?or|not?|and|but|to|is|was|are|maybe|perhaps|wrong|less|more)\b", re.I)
# People also write these for something else: C and F for temperatures, pounds for money or force, M for million.
_AMBIGUOUS = {"C", "F", "°", "M", "B", "K", "k", "G", "lb", "lbs", "pound", "pounds", "oz", "ounces", "ton", "tons"}
# Only these always mean one thing. Elsewhere another dimension may be a convention: ppm for mg/L, MeV for a mass.
_PLAIN_UNIT = re.compile(r"(?:(?:[kcm]?m|kg|s|k?J|k?W|k?Pa|V)\b[-^*/ \d]*)+")
_VARYING = re.compile(r"calorie|gallon|quart|pint|ounce|\bton\b|byte|bit\b|month")
# pint drops what tells these apart, so that 1 Hz is 1 rad/s and 1 Gy is 1 Sv.
_CONFLATED = re.compile(r"(hertz|gray).*(radian|revolution|turn|sievert)")
_PINT_LOCK = threading.Lock()


def with_digits(text: str) -> str:
    """Write the numbers from zero to ninety-nine in digits."""

    def digits(found: re.Match[str]) -> str:
        tens, ones = (NUMBER_WORDS.get(word.casefold()) for word in found.groups(""))
        if ones is None:
            return found[0]
        return f"{found[1]} {ones}" if found[1] and not tens else str((tens or 0) + ones)

    return _SPELT.sub(digits, text)


def with_carets(text: str) -> str:
    """Write superscripts as LaTeX does, and ½ as a fraction."""
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda found: f"^{{{found[0].translate(_SUPERSCRIPTS)}}}", text)
    for sign, parts in {"½": "{1}{2}", "⅓": "{1}{3}", "⅔": "{2}{3}", "¼": "{1}{4}", "¾": "{3}{4}"}.items():
        text = text.replace(sign, rf"\frac{parts}")
    return text


def read_quantity(text: str) -> Quantity | None:
    """Read a text that is one number, perhaps with a unit, and nothing else."""
    if len(text) > 120 or re.fullmatch(r"\d+(?:0s|st|nd|rd|th)", text):  # the 1920s are not seconds, nor 1st a stone
        return None
    text = with_digits(with_carets(text))
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    found = _QUANTITY.fullmatch(" ".join(text.split()))
    if not found or _NO_UNIT.search(found["unit"] or ""):
        return None
    part = found.groupdict("")
    try:
        if part["top"]:
            value = int(part["whole"] or 0) + Fraction(part["top"]) / Fraction(part["bottom"])
        else:
            value = Fraction(re.sub("[, ]", "", part["decimal"]) or 1)
    except (ValueError, ZeroDivisionError):
        return None
    rounded = bool(part["exponent"] or part["scale"]) or (bool(part["decimal"]) and value.denominator > 1)
    value *= Fraction(10) ** int(part["exponent"] or part["power"] or 0) * _SCALES.get(part["scale"].lower(), 1)
    unit = part["unit"] if part["unit"] == part["money"] else f"{part['money']} {part['unit']}".strip()
    digits = len(re.sub(r"\D", "", part["decimal"]).lstrip("0")) if "." in part["decimal"] else 0
    return Quantity(-value if "-" in part["sign"] + part["inner"] else value, rounded, unit, digits)


def _digits_shared(short: Quantity, long: Quantity) -> int:
    """Count the significant digits of `short` if it is `long` rounded, else give 0."""
    written, full = (Context(prec=15).divide(*n.value.as_integer_ratio()).normalize() for n in (short, long))
    digits = max(len(written.as_tuple().digits), short.digits)
    return digits if Context(prec=digits, rounding="ROUND_HALF_UP").plus(full) == written else 0


def closeness(a: Quantity, b: Quantity, tolerance: float) -> Match:
    """Compare two values that are in the same unit."""
    if a.value == b.value:
        return Match.SAME
    gap = abs(a.value - b.value) / max(abs(a.value), abs(b.value))
    shared = [(x.rounded, _digits_shared(x, y)) for x, y in ((a, b), (b, a))]
    digits = max(count for _, count in shared)
    if a.rounded or b.rounded:
        if gap <= tolerance or any(rounded and count >= 3 for rounded, count in shared):
            return Match.SAME
        if gap <= 0.01 or digits >= 2:
            return Match.LIKELY
        return Match.UNLIKELY if gap <= 0.05 or digits else Match.DIFFERENT
    # Whole numbers and fractions are exact, unless a unit says that they were measured.
    if a.unit and gap <= tolerance:
        return Match.SAME
    if gap > 0.05 or not (a.unit or digits):
        return Match.DIFFERENT
    return Match.LIKELY if a.unit and digits >= 2 else Match.UNLIKELY


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry(cache_folder=None)


def _unit(text: str) -> Any:
    """Give pint's unit for a text, or None. Everything after a slash divides: J/mol K."""
    units = _registry()
    powers: dict[str, int] = {}
    for found in re.finditer(_FACTOR, text):
        word = found[1]
        # Case tells symbols apart (mW, MW) but not names (Newtons).
        names = [word, word.lower()] if len(word) > 3 else [word]
        known = next((name for name in names if units.parse_unit_name(name)), None)
        if known is None:
            return None
        name = units.get_name(known)
        powers[name] = powers.get(name, 0) + int(found[2] or 1) * (-1 if "/" in text[: found.start()] else 1)
    return units.Unit(units.UnitsContainer(powers))


def _converted(reference: Quantity, answer: Quantity, tolerance: float) -> Match:
    from pint import PintError

    try:
        wanted, given = _unit(reference.unit), _unit(answer.unit)
        if wanted is None or given is None:
            return Match.UNKNOWN
        if wanted.dimensionality != given.dimensionality:
            per_mole = set(wanted.dimensionality / given.dimensionality) == {"[substance]"}
            if per_mole or {reference.unit, answer.unit} & _AMBIGUOUS or reference.unit.lower() == answer.unit.lower():
                return Match.UNKNOWN
            certain = all(_PLAIN_UNIT.fullmatch(side.unit) for side in (reference, answer))
            return Match.DIFFERENT if certain else Match.UNLIKELY
        names = f"{wanted} {given} {wanted}"
        if _CONFLATED.search(names):
            return Match.UNLIKELY
        value = _registry().convert(float(answer.value), given, wanted)
        back = _registry().convert(float(reference.value), wanted, given)
        # Twelve digits drop the noise of floating point. Rounding may have been done in either unit.
        there = closeness(reference, Quantity(Fraction(f"{value:.12g}"), value % 1 != 0, reference.unit), tolerance)
        found = max(there, closeness(Quantity(Fraction(f"{back:.12g}"), False, answer.unit), answer, tolerance))
        return max(found, Match.UNLIKELY) if _VARYING.search(names) and wanted != given else found
    except (PintError, ArithmeticError, ValueError):
        return Match.UNKNOWN


def compare_quantities(reference: Quantity, answer: Quantity, tolerance: float) -> Match:
    """Compare two quantities, converting units where both have one."""
    as_written = closeness(reference, answer, tolerance)
    units = {reference.unit, answer.unit}
    if len(units) == 1:
        return as_written
    if units == {"", "%"}:
        a, b = (q._replace(value=q.value / 100, unit="") if q.unit else q for q in (reference, answer))
        return max(closeness(a, b, tolerance), min(as_written, Match.LIKELY))
    if units <= {"", *_MONEY}:
        return as_written if "" in units else Match.DIFFERENT if as_written == Match.SAME else Match.UNLIKELY
    if "" in units:
        # The question may have fixed the unit, or another one.
        return Match.UNKNOWN if as_written < Match.LIKELY else Match.LIKELY
    if any(sign in unit for unit in units for sign in _MONEY):
        return Match.UNKNOWN
    with _PINT_LOCK:  # a registry adds prefixed units to itself as it meets them
        return _converted(reference, answer, tolerance)
